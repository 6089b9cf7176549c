#include "examples/digits/model.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

// The line gets a margin, and a width that the model's windows, which start a hop apart, cover.
enum { HOP = 16, MARGIN = 8 };  // In pixels.
enum { BLANK = 10 };            // The class after the ten digits.

// A graph serves one shape and holds memory of its own, so only the usual widths get one.
enum { GRAPHS = 16 };

struct digit_model {
  tenon_model *network;
  _Atomic(tenon_graph *) graphs[GRAPHS];  // By the image's width in hops.
};

// Makes `image` the line with its margins, as floats from 0 to 1 on the host.
static tenon_status make_image(tenon_request *request, digit_line line, tenon_tensor *image) {
  const int64_t width = (line.width + 2 * MARGIN + HOP - 1) / HOP * HOP;
  TENON_TRY(
      tenon_tensor_empty_host(request, TENON_FLOAT32, TENON_DIMS(1, LINE_HEIGHT, width), image));
  float *pixel = image->data;
  for (int64_t y = 0; y < LINE_HEIGHT; y++) {
    for (int64_t x = -MARGIN; x < width - MARGIN; x++) {
      *pixel++ = x >= 0 && x < line.width ? (float)line.pixels[y * line.width + x] / 255 : 0;
    }
  }
  return TENON_OK;
}

// Makes `log_probs` [frames, 1, classes]. It has the form that a graph captures.
static tenon_status score_frames(void *network, tenon_request *request, const tenon_tensor *image,
                                 tenon_tensor *log_probs) {
  TENON_SCOPED tenon_tensor scores = {0};  // A zeroed output is allocated.
  TENON_TRY(tenon_model_run(request, network, image, 1, &scores, 1));
  TENON_REQUIRE(scores.rank == 3 && scores.shape[0] <= image->shape[2] / 2 &&
                    scores.shape[1] == 1 && scores.shape[2] == BLANK + 1,
                "the model gives %s, which is not a digit reader's [frames, 1, %d]",
                tenon_format_shape(scores.rank, scores.shape).text, BLANK + 1);
  return tenon_log_softmax(request, &scores, -1, log_probs);
}

// The first request of each width captures the network, and the others replay it.
static tenon_status run_network(tenon_request *request, digit_model *model,
                                const tenon_tensor *image, tenon_tensor *log_probs) {
  const int64_t hops = image->shape[2] / HOP;
  if (hops >= GRAPHS || !tenon_request_is_caching(request))
    return score_frames(model->network, request, image, log_probs);
  tenon_graph *graph = atomic_load(&model->graphs[hops]), *none = NULL;
  if (graph) return tenon_graph_replay(request, graph, image, 1, log_probs, 1);
  TENON_TRY(
      tenon_graph_capture(request, score_frames, model->network, image, 1, log_probs, 1, &graph));
  if (!atomic_compare_exchange_strong(&model->graphs[hops], &none, graph))
    tenon_graph_destroy(graph);
  return TENON_OK;
}

// Takes each frame's likeliest class, merges repeats, and drops the blanks.
static tenon_status decode(tenon_request *request, const tenon_tensor *log_probs, char *text,
                           int64_t *length) {
  tenon_unique_options runs = TENON_UNIQUE_DEFAULTS;
  runs.consecutive = true;
  TENON_SCOPED tenon_tensor best = {0}, merged = {0};
  TENON_TRY(tenon_argmax(request, log_probs, -1, &best));
  TENON_TRY(tenon_unique(request, &best, &runs, &merged, NULL, NULL));
  TENON_TRY(tenon_to_host(request, &merged, &merged));
  TENON_TRY(tenon_request_wait(request));
  const int64_t *classes = merged.data;
  *length = 0;
  for (int64_t i = 0; i < merged.shape[0]; i++) {
    if (classes[i] != BLANK) text[(*length)++] = (char)('0' + classes[i]);
  }
  text[*length] = '\0';
  return TENON_OK;
}

// The CTC loss of a text is minus the logarithm of its probability.
static tenon_status rate(tenon_request *request, const tenon_tensor *log_probs, int64_t length,
                         reading *out) {
  TENON_SCOPED tenon_tensor labels = {0}, frames = {0}, count = {0}, loss = {0};
  TENON_TRY(tenon_tensor_empty_host(request, TENON_INT32, TENON_DIMS(1, length), &labels));
  for (int64_t i = 0; i < length; i++) ((int32_t *)labels.data)[i] = out->text[i] - '0';
  TENON_TRY(
      tenon_tensor_from_values(request, &log_probs->shape[0], TENON_INT64, TENON_DIMS(1), &frames));
  TENON_TRY(tenon_tensor_from_values(request, &length, TENON_INT64, TENON_DIMS(1), &count));

  tenon_ctc_loss_options options = TENON_CTC_LOSS_DEFAULTS;
  options.blank = BLANK;
  options.reduction = TENON_REDUCTION_NONE;
  TENON_TRY(tenon_ctc_loss(request, log_probs, &labels, &frames, &count, &options, &loss));
  TENON_TRY(tenon_to_host(request, &loss, &loss));
  TENON_TRY(tenon_request_wait(request));
  out->confidence = expf(-*(const float *)loss.data);
  return TENON_OK;
}

tenon_status read_digits(tenon_request *request, digit_model *model, digit_line line,
                         reading *out) {
  TENON_SCOPED tenon_tensor image = {0}, log_probs = {0};
  int64_t length;
  TENON_REQUIRE(line.width > 0 && line.width <= MOST_LINE_WIDTH,
                "the line is %lld pixels wide, but must be 1 to %d", (long long)line.width,
                MOST_LINE_WIDTH);
  TENON_TRY(make_image(request, line, &image));
  TENON_TRY(run_network(request, model, &image, &log_probs));
  tenon_span_begin(request, "decode");  // Spans name the parts of a profiled request.
  TENON_TRY(decode(request, &log_probs, out->text, &length));
  TENON_TRY(rate(request, &log_probs, length, out));
  tenon_span_end(request);
  return TENON_OK;
}

tenon_status load_digit_model(tenon_runtime *runtime, const char *path, digit_model **out) {
  digit_model *model = calloc(1, sizeof *model);
  if (!model) return TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
  const tenon_status status = tenon_model_load(runtime, path, NULL, &model->network);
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
  tenon_model_destroy(model->network);
  free(model);
}
