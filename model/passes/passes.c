#include "model/passes/passes.h"

#include "model/passes/rewrite.h"

static const struct {
  const char *name;
  tn_pass *run;
} passes[] = {
    {"remove_dead", tn_remove_dead},
    {"fold_constants", tn_fold_constants},
    {"remove_duplicates", tn_remove_duplicates},
    {"fuse_layer_norm", tn_fuse_layer_norm},
    {"fuse_gelu", tn_fuse_gelu},
    {"fuse_attention", tn_fuse_attention},  // Before a constant mask is taken for a bias.
    {"fuse_bias", tn_fuse_bias},
    {"shrink_masks", tn_shrink_masks},
    {"simplify_views", tn_simplify_views},
    {"fuse_epilogues", tn_fuse_epilogues},
    {"merge_products", tn_merge_products},
    {"choose_precision", tn_choose_precision},
    {"choose_layouts", tn_choose_layouts},
    {"fuse_pointwise", tn_fuse_pointwise},  // Last, to take in the casts.
};

enum { PASS_COUNT = sizeof passes / sizeof *passes };

// Sets a bit for each pass that is named.
static tenon_status parse_names(const char *names, unsigned *named) {
  *named = 0;
  while (names && *(names += strspn(names, ", "))) {
    const size_t length = strcspn(names, ", ");
    unsigned bits = length == strlen("all") && strncmp(names, "all", length) == 0 ? ~0U : 0;
    char known[512] = "all", *end = known + strlen(known);
    for (int i = 0; i < PASS_COUNT; i++) {
      if (length == strlen(passes[i].name) && strncmp(names, passes[i].name, length) == 0)
        bits = 1U << i;
      end += sprintf(end, ", %s", passes[i].name);
    }
    TENON_REQUIRE(bits, "there is no pass '%.*s'; choose from %s", (int)length, names, known);
    *named |= bits;
    names += length;
  }
  return TENON_OK;
}

static tenon_status parse_precision(const char *name, tn_precision *out) {
  static const char *const names[] = {
      [TN_FP32] = "fp32", [TN_TF32] = "tf32", [TN_FP16] = "fp16", [TN_BF16] = "bf16"};
  for (*out = TN_FP32; name && strcmp(name, names[*out]) != 0; ++*out)
    TENON_REQUIRE(*out < TN_BF16, "precision is '%s', but must be fp32, tf32, fp16 or bf16", name);
  return TENON_OK;
}

tenon_status tn_check_pass_options(const tenon_model_options *options) {
  TENON_TRY(parse_precision(options->precision, &(tn_precision){0}));
  return parse_names(options->disabled_passes, &(unsigned){0});
}

tenon_status tn_run_passes(tn_graph *graph, const tenon_model_options *options,
                           tn_tallies *changes) {
  unsigned disabled;
  TENON_TRY(parse_names(options->disabled_passes, &disabled));
  TENON_TRY(parse_precision(options->precision, &graph->precision));
  if (options->dump) tn_dump_graph(graph, "as read", options->dump);
  for (int i = 0; i < PASS_COUNT; i++) {
    if (disabled >> i & 1) continue;
    int64_t count = 0;
    tn_report_progress(options, "optimizing", i, PASS_COUNT);
    TENON_TRY(passes[i].run(graph, &count));
    TN_TRY_MEMORY(tn_tally(&graph->region, changes, passes[i].name, count));
    if (options->dump) tn_dump_graph(graph, passes[i].name, options->dump);
  }
  return TENON_OK;
}
