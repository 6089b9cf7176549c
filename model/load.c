// A model's life: read it, run the passes, and place its weights.
#include <stdatomic.h>

#include "model/onnx/onnx.h"
#include "model/passes/passes.h"
#include "model/run/model.h"
#include "tenon/host.h"

typedef struct tallies {
  tn_tallies file_ops, passes, ops;
} tallies;

// Runs the passes on a graph, and then on the bodies that it still has.
static tenon_status optimize(tenon_model *model, tn_graph *graph,
                             const tenon_model_options *options, tallies *t) {
  const tenon_status status = tn_run_passes(graph, options, &t->passes);
  TENON_TRY(status == TENON_INVALID_ARGUMENT ? TENON_BAD_FILE : status);
  TENON_TRY(tn_finish_graph(graph));
  for (int i = 0; i < graph->nodes.count; i++)
    TN_TRY_MEMORY(tn_tally(&graph->region, &t->ops, tn_op_name(graph->nodes.items[i]), 1));
  for (int i = 0; i < graph->weights.count; i++)
    model->summary.weight_bytes += (uint64_t)tn_bytes(graph->weights.items[i]->constant);
  for (int i = 0; i < graph->bodies.count; i++) {
    if (graph->bodies.items[i]->is_used)
      TENON_TRY(optimize(model, graph->bodies.items[i], options, t));
  }
  return TENON_OK;
}

static tenon_status summarize(tenon_model *model, tallies *t) {
  tn_graph *graph = &model->graph;
  tenon_model_summary *summary = &model->summary;
  TN_TRY_MEMORY(tn_tally(&graph->region, &t->file_ops, NULL, 0) &&
                tn_tally(&graph->region, &t->passes, NULL, 0) &&
                tn_tally(&graph->region, &t->ops, NULL, 0));
  summary->struct_size = sizeof *summary;
  summary->input_count = graph->inputs.count;
  summary->output_count = graph->outputs.count;
  summary->file_ops = t->file_ops.items;
  summary->passes = t->passes.items;
  summary->ops = t->ops.items;
  return TENON_OK;
}

static tenon_status build(tenon_model *model, tenon_runtime *runtime, const tn_onnx_source *source,
                          const tenon_model_options *options) {
  tallies t = {0};
  TENON_TRY(tn_read_onnx(source, options, &model->graph, &t.file_ops, &model->summary.opset));
  TENON_TRY(optimize(model, &model->graph, options, &t));
  TENON_TRY(summarize(model, &t));
  return tn_place_model(model, runtime, options);
}

// Refuses what would only fail after the file had been read.
static tenon_status read_options(tenon_runtime *runtime, const tenon_model_options *given,
                                 tenon_model_options *options) {
  TENON_TRY(tn_read_options("tenon_model_options", given, options, sizeof *options));
  TENON_TRY(tn_check_pass_options(options));
  tenon_request *request = NULL;
  TENON_TRY(tn_begin_on(runtime, options->device, &request));
  tenon_request_end(request);
  return TENON_OK;
}

static tenon_status load(tenon_runtime *runtime, const tn_onnx_source *source,
                         const tenon_model_options *given, tenon_model **out) {
  TENON_REQUIRE(runtime && out, "runtime or out is NULL");
  tenon_model_options options;
  TENON_TRY(read_options(runtime, given, &options));
  const int devices = 1 + tenon_runtime_gpu_count(runtime);
  tenon_model *model =
      tenon_host_alloc(1, sizeof *model + (size_t)devices * sizeof(tn_placement *));
  TN_TRY_MEMORY(model);
  model->device_count = devices;
  pthread_mutex_init(&model->placing, NULL);
  tenon_request *host = NULL;
  tenon_status status = tn_begin_on(runtime, tenon_cpu(), &host);
  tn_begin_graph(&model->graph, host);
  if (status == TENON_OK) status = build(model, runtime, source, &options);
  tenon_request_end(host);
  if (status == TENON_OK) {
    *out = model;
    return TENON_OK;
  }
  tenon_model_destroy(model);
  return source->path ? TENON_FAIL(status, "%s: %s", source->path, tenon_error_message()) : status;
}

tenon_status tenon_model_load(tenon_runtime *runtime, const char *path,
                              const tenon_model_options *options, tenon_model **out) {
  TENON_REQUIRE(path, "path is NULL");
  return load(runtime, &(tn_onnx_source){.path = path}, options, out);
}

tenon_status tenon_model_parse(tenon_runtime *runtime, const void *bytes, size_t size,
                               const tenon_model_options *options, tenon_model **out) {
  TENON_REQUIRE(bytes || size == 0, "bytes is NULL");
  return load(runtime, &(tn_onnx_source){.bytes = bytes, .size = size}, options, out);
}

void tenon_model_destroy(tenon_model *model) {
  if (!model) return;
  for (int i = 0; i < model->device_count; i++)
    tn_free_placement(&model->graph, atomic_load(&model->placements[i]));
  tn_free_graph(&model->graph);
  pthread_mutex_destroy(&model->placing);
  tenon_host_free(model);
}

static const tenon_model_port *port_at(const tn_ports *ports, int index) {
  return ports && index >= 0 && index < ports->count ? &ports->items[index].about : NULL;
}

const tenon_model_port *tenon_model_input_at(const tenon_model *model, int index) {
  return port_at(model ? &model->graph.inputs : NULL, index);
}

const tenon_model_port *tenon_model_output_at(const tenon_model *model, int index) {
  return port_at(model ? &model->graph.outputs : NULL, index);
}

const tenon_model_summary *tenon_model_summarize(const tenon_model *model) {
  return model ? &model->summary : NULL;
}
