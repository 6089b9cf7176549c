#include "examples/resnet/model.h"

#include <limits.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STAGES = 4, BLOCKS = 2 * STAGES, STEM_CHANNELS = 64, FEATURES = 512, TENSORS = 102 };

// Launching is much of a small batch's time, so each of those sizes gets a graph.
enum { GRAPHS = 4 };

static const double NORM_EPS = 1e-5;

typedef struct layer {
  tenon_tensor weight, bias;
  int64_t stride;
} layer;

typedef struct block {
  layer first, second, shortcut;  // The last is unset where the shape does not change.
} block;

struct resnet {
  tenon_precision precision;
  layer stem, head;
  block blocks[BLOCKS];
  _Atomic(tenon_graph *) graphs[GRAPHS];
};

// ---- Loading ----

typedef struct loader {
  tenon_request *request, *on_cpu;
  const tenon_weights *checkpoint;  // On the host.
  char wrapper[128], prefix[16];
  tenon_tensor found[TENSORS];  // In float32.
  int count;
} loader;

// Wrappers such as DataParallel and torch.compile put their own names before every other.
static void find_wrapper(loader *l) {
  const char *first = "layer1.0.conv1.weight", *name;
  for (int i = 0; (name = tenon_weights_name_at(l->checkpoint, i)); i++) {
    const int length = (int)strlen(name) - (int)strlen(first);
    if (length < 0 || strcmp(name + length, first) != 0) continue;
    if (length == 0 || !*l->wrapper) snprintf(l->wrapper, sizeof l->wrapper, "%.*s", length, name);
    if (length == 0) return;
  }
}

static tenon_status find(loader *l, const char *module, const char *name, int rank,
                         const int64_t *shape, const float **out) {
  char path[256];
  const tenon_tensor *tensor;
  snprintf(path, sizeof path, "%s%s%s.%s", l->wrapper, l->prefix, module, name);
  TENON_TRY(tenon_weights_find(l->checkpoint, path, &tensor));
  bool fits = tensor->dtype >= TENON_FLOAT16 && tensor->rank == rank;
  for (int i = 0; fits && i < rank; i++) fits = tensor->shape[i] == shape[i];
  if (!fits)
    return TENON_FAIL(TENON_BAD_FILE, "%s is %s %s, but ResNet-18 has floats %s", path,
                      tenon_dtype_name(tensor->dtype),
                      tenon_format_shape(tensor->rank, tensor->shape).text,
                      tenon_format_shape(rank, shape).text);
  TENON_TRY(tenon_cast(l->on_cpu, tensor, TENON_FLOAT32, &l->found[l->count]));
  *out = l->found[l->count++].data;
  return TENON_OK;
}

static tenon_status load_layer(loader *l, const char *conv, const char *norm, int64_t outputs,
                               int64_t inputs, int64_t side, int64_t stride, layer *out) {
  const int64_t shape[] = {outputs, inputs, side, side}, per_output = inputs * side * side;
  const float *kernel, *gain, *shift, *mean, *variance;
  TENON_TRY(find(l, conv, "weight", 4, shape, &kernel));
  TENON_TRY(find(l, norm, "weight", 1, shape, &gain));
  TENON_TRY(find(l, norm, "bias", 1, shape, &shift));
  TENON_TRY(find(l, norm, "running_mean", 1, shape, &mean));
  TENON_TRY(find(l, norm, "running_var", 1, shape, &variance));

  TENON_TRY(tenon_tensor_empty_host(l->request, TENON_FLOAT32, 4, shape, &out->weight));
  TENON_TRY(tenon_tensor_empty_host(l->request, TENON_FLOAT32, 1, shape, &out->bias));
  float *weight = out->weight.data, *bias = out->bias.data;
  for (int64_t k = 0; k < outputs; k++) {
    const double scale = gain[k] / sqrt(variance[k] + NORM_EPS);
    for (int64_t i = k * per_output; i < (k + 1) * per_output; i++)
      weight[i] = (float)(kernel[i] * scale);
    bias[k] = (float)(shift[k] - mean[k] * scale);
  }
  out->stride = stride;
  TENON_TRY(tenon_contiguous(l->request, &out->weight, &out->weight));
  return tenon_contiguous(l->request, &out->bias, &out->bias);
}

static tenon_status load_layers(loader *l, resnet *model) {
  const int64_t head_shape[] = {RESNET_CLASSES, FEATURES};
  const float *weight, *bias;
  TENON_TRY(find(l, "fc", "weight", 2, head_shape, &weight));
  TENON_TRY(find(l, "fc", "bias", 1, head_shape, &bias));
  TENON_TRY(tenon_tensor_from_values(l->request, weight, TENON_FLOAT32, 2, head_shape,
                                     &model->head.weight));
  TENON_TRY(
      tenon_tensor_from_values(l->request, bias, TENON_FLOAT32, 1, head_shape, &model->head.bias));
  TENON_TRY(load_layer(l, "conv1", "bn1", STEM_CHANNELS, 3, 7, 2, &model->stem));
  for (int i = 0; i < BLOCKS; i++) {
    block *b = &model->blocks[i];
    const int64_t stride = i > 0 && i % 2 == 0 ? 2 : 1, outputs = STEM_CHANNELS << i / 2,
                  inputs = outputs / stride;
    snprintf(l->prefix, sizeof l->prefix, "layer%d.%d.", 1 + i / 2, i % 2);
    TENON_TRY(load_layer(l, "conv1", "bn1", outputs, inputs, 3, stride, &b->first));
    TENON_TRY(load_layer(l, "conv2", "bn2", outputs, outputs, 3, 1, &b->second));
    if (stride > 1)
      TENON_TRY(
          load_layer(l, "downsample.0", "downsample.1", outputs, inputs, 1, stride, &b->shortcut));
  }
  return tenon_request_wait(l->request);
}

static tenon_status read_checkpoint(tenon_request *request, const char *folder, resnet *model) {
  const tenon_request_options on_cpu = {.struct_size = sizeof on_cpu, .device = tenon_cpu()};
  char path[PATH_MAX + 32];
  loader l = {.request = request};
  tenon_weights *checkpoint = NULL;
  snprintf(path, sizeof path, "%s/model.safetensors", folder);
  TENON_TRY(tenon_request_begin(tenon_request_runtime(request), &on_cpu, &l.on_cpu));
  tenon_status status = tenon_weights_load(l.on_cpu, path, &checkpoint);
  l.checkpoint = checkpoint;
  find_wrapper(&l);
  if (status == TENON_OK) status = load_layers(&l, model);
  while (l.count) tenon_tensor_release(&l.found[--l.count]);
  tenon_weights_destroy(checkpoint);
  tenon_request_end(l.on_cpu);
  return status;
}

tenon_status load_resnet(tenon_request *request, const char *folder, tenon_precision precision,
                         resnet **out) {
  resnet *model = calloc(1, sizeof *model);
  if (!model) return TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
  const tenon_status status = read_checkpoint(request, folder, model);
  if (status == TENON_OK) {
    model->precision = precision;
    *out = model;
  } else {
    destroy_resnet(model);
  }
  return status;
}

static void release_layer(layer *l) {
  tenon_tensor_release(&l->weight);
  tenon_tensor_release(&l->bias);
}

void destroy_resnet(resnet *model) {
  if (!model) return;
  for (int i = 0; i < GRAPHS; i++) tenon_graph_destroy(model->graphs[i]);
  for (block *b = model->blocks; b < model->blocks + BLOCKS; b++) {
    release_layer(&b->first);
    release_layer(&b->second);
    release_layer(&b->shortcut);
  }
  release_layer(&model->stem);
  release_layer(&model->head);
  free(model);
}

// ---- Running ----

// Only three tensors live at a time, and one place releases them.
typedef struct pass {
  tenon_request *request;
  const resnet *model;
  tenon_tensor x, y, skipped;
} pass;

static tenon_status convolve(pass *p, const layer *l, const tenon_tensor *x,
                             const tenon_tensor *residual, bool relu, tenon_tensor *y) {
  const int64_t padding = l->weight.shape[2] / 2;
  const tenon_conv2d_options options = {sizeof options, {l->stride, l->stride}, {padding, padding},
                                        {1, 1},         p->model->precision,    relu};
  tenon_tensor_release(y);
  return tenon_conv2d(p->request, x, &l->weight, &l->bias, residual, &options, y);
}

static tenon_status run_block(pass *p, const block *b) {
  TENON_TRY(convolve(p, &b->first, &p->x, NULL, true, &p->y));
  if (b->shortcut.weight.storage) {
    TENON_TRY(convolve(p, &b->shortcut, &p->x, NULL, false, &p->skipped));
  } else {
    tenon_tensor_release(&p->skipped);
    p->skipped = tenon_tensor_retain(&p->x);
  }
  return convolve(p, &b->second, &p->y, &p->skipped, true, &p->x);
}

static tenon_status run_layers(pass *p, const tenon_tensor *images, tenon_tensor *logits) {
  const tenon_pool2d_options halving = {sizeof halving, {3, 3}, {2, 2}, {1, 1}};
  TENON_TRY(tenon_contiguous(p->request, images, &p->skipped));
  TENON_TRY(convolve(p, &p->model->stem, &p->skipped, NULL, true, &p->y));
  TENON_TRY(tenon_max_pool2d(p->request, &p->y, &halving, &p->x));
  for (int i = 0; i < BLOCKS; i++) TENON_TRY(run_block(p, &p->model->blocks[i]));

  const tenon_pool2d_options whole = {.struct_size = sizeof whole,
                                      .kernel = {p->x.shape[2], p->x.shape[3]}};
  const tenon_sgemm_options linear = {sizeof linear, 1, 1, false, true, p->model->precision};
  tenon_tensor_release(&p->y);
  TENON_TRY(tenon_avg_pool2d(p->request, &p->x, &whole, &p->y));
  TENON_TRY(tenon_tensor_reshape(&p->y, TENON_DIMS(p->y.shape[0], FEATURES), &p->y));
  return tenon_sgemm(p->request, &p->y, &p->model->head.weight, &p->model->head.bias, &linear,
                     logits);
}

static tenon_status network(void *model, tenon_request *request, const tenon_tensor *images,
                            tenon_tensor *logits) {
  pass p = {.request = request, .model = model};
  const tenon_status status = run_layers(&p, images, logits);
  tenon_tensor_release(&p.x);
  tenon_tensor_release(&p.y);
  tenon_tensor_release(&p.skipped);
  return status;
}

tenon_status run_resnet(tenon_request *request, resnet *model, const tenon_tensor *images,
                        tenon_tensor *logits) {
  const int64_t *shape = images->shape;
  TENON_REQUIRE(images->dtype == TENON_FLOAT32 && images->rank == 4 && shape[1] == 3 &&
                    shape[2] == RESNET_SIDE && shape[3] == RESNET_SIDE,
                "the input is %s %s, but must be float32 [N, 3, %d, %d]",
                tenon_dtype_name(images->dtype), tenon_format_shape(images->rank, shape).text,
                RESNET_SIDE, RESNET_SIDE);
  // On the CPU a graph saves nothing, and its replays would take turns.
  if (shape[0] < 1 || shape[0] > GRAPHS || !tenon_request_stream(request) ||
      !tenon_request_is_caching(request)) {
    return network(model, request, images, logits);
  }
  _Atomic(tenon_graph *) *slot = &model->graphs[shape[0] - 1];
  tenon_graph *graph = atomic_load(slot), *none = NULL;
  if (graph) return tenon_graph_replay(request, graph, images, 1, logits, 1);
  TENON_TRY(tenon_graph_capture(request, network, model, images, 1, logits, 1, &graph));
  if (!atomic_compare_exchange_strong(slot, &none, graph)) tenon_graph_destroy(graph);
  return TENON_OK;
}
