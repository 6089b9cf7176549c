#include "examples/digits/model.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

// The line gets a margin, and is cut into windows that start a hop apart. All are in pixels.
enum { WINDOW = 32, HOP = 16, MARGIN = 8, PIXELS_PER_FRAME = 2 };
enum { BLANK = 10 };  // The class after the ten digits.

// A graph serves one shape and holds memory of its own, so only the usual widths get one.
enum { GRAPHS = 16 };

struct digit_model {
  tenon_weights *weights;
  _Atomic(tenon_graph *) graphs[GRAPHS];  // By the image's width in hops.
};

// The tensors of one reading. Zeroed tensors ask ops to allocate their outputs, and releasing them
// all in one place lets every step return early on failure.
typedef struct workspace {
  tenon_request *request;
  const tenon_weights *weights;
  tenon_tensor tensors[40];
  int count;
} workspace;

static tenon_tensor *new_tensor(workspace *w) { return &w->tensors[w->count++]; }

static tenon_status finish(workspace *w, tenon_status status) {
  for (int i = 0; i < w->count; i++) tenon_tensor_release(&w->tensors[i]);
  return status;
}

static tenon_status find_weight(const workspace *w, const char *layer, const char *name,
                                const tenon_tensor **out) {
  char path[64];
  snprintf(path, sizeof path, "%s.%s", layer, name);
  return tenon_weights_find(w->weights, path, out);
}

// Makes `image` the line with its margins, as floats from 0 to 1 on the host.
static tenon_status make_image(workspace *w, digit_line line, tenon_tensor *image) {
  const int64_t width = (line.width + 2 * MARGIN + HOP - 1) / HOP * HOP;
  TENON_TRY(
      tenon_tensor_empty_host(w->request, TENON_FLOAT32, TENON_DIMS(1, LINE_HEIGHT, width), image));
  float *pixel = image->data;
  for (int64_t y = 0; y < LINE_HEIGHT; y++) {
    for (int64_t x = -MARGIN; x < width - MARGIN; x++) {
      *pixel++ = x >= 0 && x < line.width ? (float)line.pixels[y * line.width + x] / 255 : 0;
    }
  }
  return TENON_OK;
}

// A convolution is unfold and then sgemm. Batch norm and relu follow, in place.
static tenon_status run_layer(workspace *w, const char *layer, int64_t stride, int64_t padding_y,
                              tenon_tensor **x) {
  const tenon_tensor *kernel, *scale, *bias, *mean, *variance;
  TENON_TRY(find_weight(w, layer, "conv.weight", &kernel));
  TENON_TRY(find_weight(w, layer, "norm.weight", &scale));
  TENON_TRY(find_weight(w, layer, "norm.bias", &bias));
  TENON_TRY(find_weight(w, layer, "norm.running_mean", &mean));
  TENON_TRY(find_weight(w, layer, "norm.running_var", &variance));

  const tenon_unfold_options patches = {.struct_size = sizeof patches,
                                        .kernel = {kernel->shape[2], kernel->shape[3]},
                                        .stride = {stride, stride},
                                        .padding = {padding_y, kernel->shape[3] / 2},
                                        .dilation = {1, 1}};
  const int64_t windows = (*x)->shape[0], channels = kernel->shape[0],
                width = (*x)->shape[3] / stride;
  tenon_tensor *columns = new_tensor(w), *matrix = new_tensor(w), *y = new_tensor(w);
  TENON_TRY(tenon_unfold(w->request, *x, &patches, columns));
  TENON_TRY(tenon_tensor_reshape(kernel, TENON_DIMS(channels, -1), matrix));
  TENON_TRY(tenon_sgemm(w->request, matrix, columns, NULL, NULL, y));
  TENON_TRY(tenon_batch_norm(w->request, y, scale, bias, mean, variance, NULL, y, NULL, NULL));
  TENON_TRY(tenon_relu(w->request, y, y));
  *x = y;
  return tenon_tensor_reshape(y, TENON_DIMS(windows, channels, -1, width), y);
}

// Makes `scores` [windows, classes, frames in a window].
static tenon_status score_windows(workspace *w, const tenon_tensor *image, tenon_tensor *scores) {
  tenon_unfold_options windows = TENON_UNFOLD_DEFAULTS;
  windows.kernel[0] = LINE_HEIGHT;
  windows.kernel[1] = WINDOW;
  windows.stride[1] = HOP;
  tenon_tensor *x = new_tensor(w);
  TENON_TRY(tenon_unfold(w->request, image, &windows, x));
  // Views copy nothing, and may replace their source.
  TENON_TRY(tenon_tensor_permute(x, TENON_DIMS(1, 0), x));
  TENON_TRY(tenon_tensor_reshape(x, TENON_DIMS(-1, 1, LINE_HEIGHT, WINDOW), x));

  TENON_TRY(run_layer(w, "layers.0", 1, 1, &x));
  TENON_TRY(run_layer(w, "layers.1", 2, 1, &x));
  TENON_TRY(run_layer(w, "layers.2", 1, 0, &x));

  const tenon_tensor *head_weight, *head_bias;
  tenon_tensor *matrix = new_tensor(w), *bias = new_tensor(w);
  TENON_TRY(find_weight(w, "head", "weight", &head_weight));
  TENON_TRY(find_weight(w, "head", "bias", &head_bias));
  TENON_TRY(tenon_tensor_reshape(head_weight, TENON_DIMS(BLANK + 1, -1), matrix));
  TENON_TRY(tenon_tensor_reshape(head_bias, TENON_DIMS(BLANK + 1, 1), bias));
  TENON_TRY(tenon_tensor_reshape(x, TENON_DIMS(x->shape[0], x->shape[1], -1), x));
  return tenon_sgemm(w->request, matrix, x, bias, NULL, scores);
}

// Makes `log_probs` [frames, 1, classes]. fold adds the scores of windows where they overlap.
static tenon_status score_frames(workspace *w, const tenon_tensor *image, tenon_tensor *log_probs) {
  tenon_tensor *scores = new_tensor(w), *joined = new_tensor(w);
  TENON_TRY(score_windows(w, image, scores));
  TENON_TRY(tenon_tensor_reshape(scores, TENON_DIMS(scores->shape[0], -1), scores));
  TENON_TRY(tenon_tensor_permute(scores, TENON_DIMS(1, 0), scores));

  tenon_fold_options overlap = TENON_FOLD_DEFAULTS;
  overlap.output_size[0] = overlap.kernel[0] = 1;
  overlap.output_size[1] = image->shape[2] / PIXELS_PER_FRAME;
  overlap.kernel[1] = WINDOW / PIXELS_PER_FRAME;
  overlap.stride[1] = HOP / PIXELS_PER_FRAME;
  TENON_TRY(tenon_fold(w->request, scores, &overlap, joined));
  TENON_TRY(tenon_log_softmax(w->request, joined, 0, log_probs));
  return tenon_tensor_permute(log_probs, TENON_DIMS(2, 1, 0), log_probs);
}

// The whole network, in the form that a graph captures.
static tenon_status network(void *model, tenon_request *request, const tenon_tensor *image,
                            tenon_tensor *log_probs) {
  workspace w = {.request = request, .weights = ((digit_model *)model)->weights};
  return finish(&w, score_frames(&w, image, log_probs));
}

// The first request of each width captures the network, and the others replay it.
static tenon_status run_network(tenon_request *request, digit_model *model, tenon_tensor *image,
                                tenon_tensor *log_probs) {
  const int64_t hops = image->shape[2] / HOP;
  if (hops >= GRAPHS || !tenon_request_is_caching(request)) {
    TENON_TRY(tenon_contiguous(request, image, image));
    return network(model, request, image, log_probs);
  }
  tenon_graph *graph = atomic_load(&model->graphs[hops]), *none = NULL;
  if (graph) return tenon_graph_replay(request, graph, image, 1, log_probs, 1);
  TENON_TRY(tenon_graph_capture(request, network, model, image, 1, log_probs, 1, &graph));
  if (!atomic_compare_exchange_strong(&model->graphs[hops], &none, graph))
    tenon_graph_destroy(graph);
  return TENON_OK;
}

// Brings a tensor to the host and waits for it.
static tenon_status fetch(workspace *w, const tenon_tensor *tensor, const void **values) {
  tenon_tensor *on_host = new_tensor(w);
  TENON_TRY(tenon_to_host(w->request, tensor, on_host));
  *values = on_host->data;
  return tenon_request_wait(w->request);
}

// Takes each frame's likeliest class, merges repeats, and drops the blanks.
static tenon_status decode(workspace *w, const tenon_tensor *log_probs, char *text,
                           int64_t *length) {
  tenon_unique_options runs = TENON_UNIQUE_DEFAULTS;
  runs.consecutive = true;
  tenon_tensor *best = new_tensor(w), *merged = new_tensor(w);
  const void *values;
  TENON_TRY(tenon_argmax(w->request, log_probs, -1, best));
  TENON_TRY(tenon_unique(w->request, best, &runs, merged, NULL, NULL));
  TENON_TRY(fetch(w, merged, &values));
  const int64_t *classes = values;
  *length = 0;
  for (int64_t i = 0; i < merged->shape[0]; i++) {
    if (classes[i] != BLANK) text[(*length)++] = (char)('0' + classes[i]);
  }
  text[*length] = '\0';
  return TENON_OK;
}

// The CTC loss of a text is minus the logarithm of its probability.
static tenon_status rate(workspace *w, const tenon_tensor *log_probs, int64_t length,
                         reading *out) {
  tenon_tensor *labels = new_tensor(w), *frames = new_tensor(w), *count = new_tensor(w);
  TENON_TRY(tenon_tensor_empty_host(w->request, TENON_INT32, TENON_DIMS(1, length), labels));
  for (int64_t i = 0; i < length; i++) ((int32_t *)labels->data)[i] = out->text[i] - '0';
  TENON_TRY(tenon_tensor_from_values(w->request, &log_probs->shape[0], TENON_INT64, TENON_DIMS(1),
                                     frames));
  TENON_TRY(tenon_tensor_from_values(w->request, &length, TENON_INT64, TENON_DIMS(1), count));

  tenon_ctc_loss_options options = TENON_CTC_LOSS_DEFAULTS;
  options.blank = BLANK;
  options.reduction = TENON_REDUCTION_NONE;
  tenon_tensor *loss = new_tensor(w);
  const void *value;
  TENON_TRY(tenon_ctc_loss(w->request, log_probs, labels, frames, count, &options, loss));
  TENON_TRY(fetch(w, loss, &value));
  out->confidence = expf(-*(const float *)value);
  return TENON_OK;
}

static tenon_status read_line(workspace *w, digit_model *model, digit_line line, reading *out) {
  tenon_tensor *image = new_tensor(w), *log_probs = new_tensor(w);
  int64_t length;
  TENON_REQUIRE(line.width > 0 && line.width <= MOST_LINE_WIDTH,
                "the line is %lld pixels wide, but must be 1 to %d", (long long)line.width,
                MOST_LINE_WIDTH);
  TENON_TRY(make_image(w, line, image));
  TENON_TRY(run_network(w->request, model, image, log_probs));
  tenon_span_begin(w->request, "decode");  // Spans name the parts of a profiled request.
  TENON_TRY(decode(w, log_probs, out->text, &length));
  TENON_TRY(rate(w, log_probs, length, out));
  tenon_span_end(w->request);
  return TENON_OK;
}

tenon_status read_digits(tenon_request *request, digit_model *model, digit_line line,
                         reading *out) {
  workspace w = {.request = request};
  return finish(&w, read_line(&w, model, line, out));
}

tenon_status load_digit_model(tenon_request *request, const char *path, digit_model **out) {
  digit_model *model = calloc(1, sizeof *model);
  if (!model) return TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
  const tenon_status status = tenon_weights_load(request, path, &model->weights);
  if (status == TENON_OK) {
    *out = model;
  } else {
    free(model);
  }
  return status;
}

void destroy_digit_model(digit_model *model) {
  if (!model) return;
  for (int i = 0; i < GRAPHS; i++) tenon_graph_destroy(model->graphs[i]);
  tenon_weights_destroy(model->weights);
  free(model);
}
