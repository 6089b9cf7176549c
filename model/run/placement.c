// Weights and prepared ops on each device. They come from a request of the model's own, so they
// count against no caller's budget.
#include <stdatomic.h>

#include "model/run/model.h"
#include "tenon/host.h"
#include "tenon/ops.h"

enum { PREPARED_BETWEEN_TRIMS = 4 };

static int slot_of(tenon_device device) {
  return device.type == TENON_DEVICE_CPU ? 0 : 1 + device.index;
}

void tn_free_placement(const tn_graph *graph, tn_placement *placement) {
  if (!placement) return;
  for (int i = 0; i < graph->bodies.count; i++)
    tn_free_placement(graph->bodies.items[i], placement->bodies[i]);
  tn_dismiss_workers(&placement->workers);
  pthread_mutex_destroy(&placement->workers.lock);
  tn_empty_plan_cache(&placement->plans);
  pthread_mutex_destroy(&placement->plans.lock);
  for (int i = 0; i < graph->nodes.count; i++) {
    if (!graph->nodes.items[i]->twin) tenon_prepared_op_destroy(placement->prepared[i]);
  }
  for (int i = 0; i < graph->weights.count; i++) tenon_tensor_release(&placement->weights[i]);
  tenon_host_free(placement);
}

static tenon_status prepare_node(tenon_request *request, const tn_node *node,
                                 tn_placement *placement, int index) {
  const tenon_tensor **constants =
      (const tenon_tensor **)tenon_host_alloc((size_t)node->input_count, sizeof(tenon_tensor *));
  TN_TRY_MEMORY(constants);
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i] && node->inputs[i]->weight >= 0)
      constants[i] = &placement->weights[node->inputs[i]->weight];
  }
  const tenon_status status = tenon_op_prepare(request, node->op, constants, node->input_count,
                                               node->options, &placement->prepared[index]);
  tenon_host_free((void *)constants);
  return tn_at_node(node->name, status);
}

// The host keeps only what planning may read.
static tenon_status move_weights(tn_graph *graph, tenon_request *request,
                                 const tenon_model_options *options, tenon_tensor *weights) {
  for (int i = 0; i < graph->weights.count; i++) {
    tenon_tensor *constant = graph->weights.items[i]->constant;
    tn_report_progress(options, "placing weights", i, graph->weights.count);
    TENON_TRY(tenon_contiguous(request, constant, &weights[i]));
    if (!tn_is_small(constant)) tenon_tensor_release(constant);
  }
  return TENON_OK;
}

static tenon_status copy_weights(const tn_graph *graph, const tn_placement *home,
                                 tenon_request *request, tenon_tensor *weights) {
  tenon_request *at_home = NULL, *on_cpu = NULL;
  tenon_status status = tn_begin_on(tenon_request_runtime(request), home->device, &at_home);
  if (status == TENON_OK)
    status = tn_begin_on(tenon_request_runtime(request), tenon_cpu(), &on_cpu);
  for (int i = 0; i < graph->weights.count && status == TENON_OK; i++) {
    const tenon_tensor *source = &home->weights[i];
    TENON_SCOPED tenon_tensor on_host = {0};
    if (source->device.type != TENON_DEVICE_CPU) {
      status = tenon_tensor_empty(on_cpu, source->dtype, source->rank, source->shape, &on_host);
      if (status == TENON_OK) status = tenon_tensor_transfer(at_home, source, &on_host);
      source = &on_host;
    }
    if (status == TENON_OK) status = tenon_contiguous(request, source, &weights[i]);
  }
  tenon_request_end(on_cpu);
  tenon_request_end(at_home);
  return status;
}

// A prepared op keeps what it needs. So where no other device could ask for a weight, it goes once
// all its readers are prepared, and only its description stays.
static void release_prepared(const tn_node *node, tn_placement *placement) {
  for (int i = 0; i < node->input_count; i++) {
    tn_value *input = node->inputs[i];
    if (!input || input->weight < 0 || --input->uses > 0) continue;
    tenon_tensor *weight = &placement->weights[input->weight], described = *weight;
    tenon_tensor_release(weight);
    described.data = described.storage = NULL;
    *weight = described;
  }
}

typedef struct placing {
  tenon_request *request;
  const tenon_model_options *options;  // NULL unless this is the first device.
  bool is_only_device;
} placing;

static tenon_status fill(const placing *p, tn_graph *graph, const tn_placement *home,
                         tn_placement *placement) {
  tenon_request *request = p->request;
  TENON_TRY(home ? copy_weights(graph, home, request, placement->weights)
                 : move_weights(graph, request, p->options, placement->weights));
  for (int i = 0, prepared = 0; i < graph->nodes.count; i++) {
    const tn_node *node = graph->nodes.items[i];
    if (!node->op || node->control) continue;
    if (!(placement->device.type == TENON_DEVICE_CPU ? node->op->cpu : node->op->cuda)) {
      return tn_at_node(node->name,
                        TENON_FAIL(TENON_UNSUPPORTED, "%s has no %s kernel", node->op->name,
                                   placement->device.type == TENON_DEVICE_CPU ? "CPU" : "CUDA"));
    }
    if (node->twin) placement->prepared[i] = placement->prepared[node->twin - 1];
    if (node->op->prepare && !node->twin) TENON_TRY(prepare_node(request, node, placement, i));
    if (node->op->prepare && p->is_only_device) release_prepared(node, placement);
    if (node->op->prepare && prepared++ % PREPARED_BETWEEN_TRIMS == 0)
      TENON_TRY(tn_return_freed_pages(request));
  }
  return TENON_OK;
}

// `*out` needs freeing whether or not this fails.
static tenon_status place_graph(const placing *p, tn_graph *graph, const tn_placement *home,
                                tn_placement **out) {
  tn_placement *placement = *out =
      tenon_host_alloc(1, sizeof *placement + (size_t)graph->weights.count * sizeof(tenon_tensor) +
                              (size_t)(graph->nodes.count + graph->bodies.count) * sizeof(void *));
  TN_TRY_MEMORY(placement);
  placement->device = tenon_request_device(p->request);
  placement->weights = (tenon_tensor *)(placement + 1);
  placement->prepared = (tenon_prepared_op **)(placement->weights + graph->weights.count);
  placement->bodies = (tn_placement **)(placement->prepared + graph->nodes.count);
  pthread_mutex_init(&placement->plans.lock, NULL);
  pthread_mutex_init(&placement->workers.lock, NULL);
  TENON_TRY(fill(p, graph, home, placement));
  for (int i = 0; i < graph->bodies.count; i++) {
    if (graph->bodies.items[i]->is_used)
      TENON_TRY(place_graph(p, graph->bodies.items[i], home ? home->bodies[i] : NULL,
                            &placement->bodies[i]));
  }
  return TENON_OK;
}

static tenon_status place(tenon_model *model, tenon_runtime *runtime, tenon_device device,
                          const tenon_model_options *options) {
  placing p = {NULL, options, model->device_count == 1};
  tn_placement *placement = NULL;
  TENON_TRY(tn_begin_on(runtime, device, &p.request));
  tenon_status status = place_graph(&p, &model->graph, model->home, &placement);
  if (status == TENON_OK) status = tn_return_freed_pages(p.request);
  if (status == TENON_OK) status = tenon_request_wait(p.request);
  tenon_request_end(p.request);
  if (status != TENON_OK) {
    tn_free_placement(&model->graph, placement);
    return status;
  }
  if (options) model->home = placement;
  atomic_store(&model->placements[slot_of(placement->device)], placement);
  return TENON_OK;
}

tenon_status tn_place_model(tenon_model *model, tenon_runtime *runtime,
                            const tenon_model_options *options) {
  return place(model, runtime, options->device, options);
}

tenon_status tn_find_placement(const tenon_model *model, tenon_request *request,
                               tn_placement **out) {
  tenon_model *shared = (tenon_model *)model;
  const tenon_device device = tenon_request_device(request);
  TENON_REQUIRE(slot_of(device) < model->device_count,
                "the model was loaded by a runtime without the request's GPU");
  _Atomic(tn_placement *) *slot = &shared->placements[slot_of(device)];
  if ((*out = atomic_load(slot))) return TENON_OK;
  pthread_mutex_lock(&shared->placing);
  const tenon_status status =
      atomic_load(slot) ? TENON_OK : place(shared, tenon_request_runtime(request), device, NULL);
  pthread_mutex_unlock(&shared->placing);
  *out = atomic_load(slot);
  return status;
}
