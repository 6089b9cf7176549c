// A chain of unary and binary ops on floats becomes one `pointwise` program. Each node takes in
// those that feed it alone, as far as a program's limits allow.
#include "model/passes/rewrite.h"
#include "tenon/nn_ops.h"

enum { MOST_INPUTS = 3, LONGEST_WORD = 15 };

typedef struct program {
  char text[TENON_LONGEST_PROGRAM * (LONGEST_WORD + 1) + 1];
  double constants[TENON_LONGEST_PROGRAM];
  tn_value *inputs[MOST_INPUTS];
  int words, depth, constant_count, input_count;
  bool checks_range, is_too_large;
} program;

static bool is_narrow_float(tenon_dtype dtype) {
  return dtype >= TENON_FLOAT16 && dtype != TENON_FLOAT64;
}

static bool is_link(const tn_node *node) {
  if (tn_is_call_of(node, "pointwise")) return true;
  return (tn_is_unary(node) || tn_is_binary(node)) && is_narrow_float(node->inputs[0]->dtype) &&
         node->inputs[node->input_count - 1]->dtype == node->inputs[0]->dtype;
}

static bool is_cast_up(const tn_node *node) {
  return tn_is_call_of(node, "pointwise") && node->outputs[0]->dtype == TENON_FLOAT32 &&
         strcmp(((const tenon_pointwise_options *)node->options)->program, "a") == 0;
}

// A cast up costs nothing to repeat.
static bool can_take_in(const tn_value *value) {
  return is_link(value->producer) && (value->uses == 1 || is_cast_up(value->producer));
}

static void write_word(program *p, const char *word, size_t length, int pushes) {
  p->depth += pushes;
  p->is_too_large |= ++p->words > TENON_LONGEST_PROGRAM || p->depth > TENON_DEEPEST_STACK;
  if (!p->is_too_large) sprintf(strchr(p->text, 0), "%.*s ", (int)length, word);
}

static void write_constant(program *p, double number) {
  write_word(p, "k", 1, 1);
  if (!p->is_too_large) p->constants[p->constant_count++] = number;
}

static void write_value(program *p, tn_value *value) {
  if (value->constant && value->rank == 0 && value->dtype == TENON_FLOAT32) {
    write_constant(p, *(const float *)value->constant->data);
    return;
  }
  int slot = 0;
  while (slot < p->input_count && p->inputs[slot] != value) slot++;
  p->is_too_large |= slot == MOST_INPUTS;
  if (p->is_too_large) return;
  p->inputs[slot] = value;
  p->input_count += slot == p->input_count;
  write_word(p, &"abc"[slot], 1, 1);
}

static bool is_binary_word(const char *word, size_t length) {
#define OR_MATCHES(op, ...) || (length == strlen(#op) && strncmp(word, #op, length) == 0)
  return false TENON_BINARY_OPS(OR_MATCHES);
}

// `taken` has a bit for each input whose producer is written in its place.
static void write_node(program *p, const tn_node *node, unsigned taken) {
  char plain[sizeof "a b " + LONGEST_WORD];
  snprintf(plain, sizeof plain, "a %s%s", node->input_count > 1 ? "b " : "", node->op->name);
  const tenon_pointwise_options *own = tn_is_call_of(node, "pointwise")
                                           ? node->options
                                           : &(tenon_pointwise_options){.program = plain};
  p->checks_range |= own->check_range;
  const double *constant = own->constants.items;
  for (const char *word = own->program; *word; word += strspn(word, " ")) {
    const size_t length = strcspn(word, " ");
    if (length > 1) {
      write_word(p, word, length, -is_binary_word(word, length));
    } else if (*word == 'k' && constant) {
      write_constant(p, *constant++);
    } else if (taken >> (*word - 'a') & 1) {
      write_node(p, node->inputs[*word - 'a']->producer, 0);
    } else {
      write_value(p, node->inputs[*word - 'a']);
    }
    word += length;
  }
}

static tn_value *add_program(tn_graph *graph, const program *p, tenon_dtype dtype) {
  const tenon_named_value attributes[] = {
      {"program", TENON_ATTR_STRING, {.string = p->text}},
      {"constants", TENON_ATTR_FLOATS, {.floats = {p->constants, p->constant_count}}},
      {"dtype", TENON_ATTR_DTYPE, {.dtype = dtype}},
      TN_FLAG("check_range", p->checks_range)};
  return TN_CALL(graph, "pointwise", .inputs = {p->inputs, p->input_count},
                 .attributes = {attributes, sizeof attributes / sizeof *attributes});
}

static tenon_status fuse(tn_graph *graph, tn_node *node, void *changes) {
  if (!is_link(node)) return TENON_OK;
  unsigned eligible = 0;
  for (int i = 0; i < node->input_count; i++)
    eligible |= (unsigned)can_take_in(node->inputs[i]) << i;
  // Every subset, from the whole down.
  for (unsigned taken = eligible; taken; taken = (taken - 1) & eligible) {
    program p = {0};
    write_node(&p, node, taken);
    if (p.is_too_large || p.input_count == 0) continue;
    const tn_node *first = node->inputs[__builtin_ctz(taken)]->producer;
    if (!is_cast_up(first)) tn_name_span(graph, first, node);
    return tn_change(graph, node, add_program(graph, &p, node->outputs[0]->dtype), changes);
  }
  return TENON_OK;
}

tenon_status tn_fuse_pointwise(tn_graph *graph, int64_t *changes) {
  return tn_rewrite(graph, fuse, changes);
}
