// The fake GPU's stream capture and graphs.
#include <stdlib.h>

#include "tests/support/fake_state.h"

typedef struct executable {
  const fake_graph *graph;
  bool traced;
} executable;

int fake_captures, fake_traced_executables;

static tenon_status take_stream(int device, tn_capture_stream **out) {
  FAKE_CALL_INTO(out);
  *out = calloc(1, sizeof **out);
  **out = (tn_capture_stream){fake_new_stream(), !fake_settings.lacks_green_contexts, device, NULL};
  fake_live.streams++;
  return TENON_OK;
}

static void return_stream(tn_capture_stream *stream) {
  FAKE_LOCKED();
  if (*fake_capture_of(stream->stream)) fake_violate("a stream was returned during its capture");
  fake_live.streams--;
  free(stream);
}

static tenon_status begin_capture(void *stream) {
  FAKE_CALL();
  *fake_capture_of(stream) = calloc(1, sizeof(fake_graph));
  fake_captures++;
  return TENON_OK;
}

static tenon_status count_captured(void *stream, void **out, size_t *nodes) {
  FAKE_SCRIBBLE(out);
  FAKE_CALL_INTO(nodes);
  fake_graph *graph = *fake_capture_of(stream);
  if (graph->is_broken) return TENON_FAIL(TENON_INVALID_STATE, "a wait broke the capture");
  *out = graph;
  *nodes = graph->count;
  return TENON_OK;
}

static void free_graph(fake_graph *graph) {
  free(graph->nodes);
  free(graph);
}

static tenon_status end_capture(void *stream, void **out) {
  FAKE_SCRIBBLE(out);
  FAKE_LOCKED();
  fake_graph *graph = *fake_capture_of(stream);
  *fake_capture_of(stream) = NULL;
  fake_captures--;
  const tenon_status status = graph->is_broken
                                  ? TENON_FAIL(TENON_DEVICE_ERROR, "the capture was invalidated")
                                  : fake_begin_call(__func__);
  if (status == TENON_OK) {
    fake_live.graphs++;
    *out = graph;
  } else {
    free_graph(graph);
  }
  return status;
}

static tenon_status count_work(void *graph, size_t *nodes) {
  FAKE_CALL_INTO(nodes);
  *nodes = ((fake_graph *)graph)->count;
  return TENON_OK;
}

static tenon_status destroy(void *graph) {
  FAKE_CALL();
  fake_live.graphs--;
  free_graph(graph);
  return TENON_OK;
}

static void note_tracing(executable *form) {
  if (!fake_cupti_state()->attached || form->traced) return;
  form->traced = true;
  fake_traced_executables++;
}

static tenon_status instantiate(void *graph, void **out) {
  FAKE_CALL_INTO(out);
  executable *form = calloc(1, sizeof *form);
  form->graph = graph;
  note_tracing(form);
  fake_live.executables++;
  *out = form;
  return TENON_OK;
}

static tenon_status destroy_executable(void *form) {
  FAKE_CALL();
  fake_traced_executables -= ((executable *)form)->traced;
  fake_live.executables--;
  free(form);
  return TENON_OK;
}

static tenon_status launch(void *handle, void *stream) {
  executable *form = handle;
  bool races = false;
  for (size_t i = 0; i < form->graph->count; i++) {
    const fake_work *node = &form->graph->nodes[i];
    races |= node->address && fake_may_race(node->address, node->bytes, stream);
  }
  FAKE_LAUNCH();
  if (races) fake_violate("a graph was launched over memory that another stream is using");
  note_tracing(form);
  for (size_t i = 0; i < form->graph->count; i++) fake_queue(stream, form->graph->nodes[i]);
  return TENON_OK;
}

static tenon_status describe_nodes(const fake_graph *graph, tn_array *list) {
  for (fake_work *node = graph->nodes; node != graph->nodes + graph->count; node++) {
    tn_work *work = TN_ARRAY_PUSH(list, tn_work);
    if (!work) return TENON_OUT_OF_MEMORY;
    *work = node->is_kernel ? (tn_work){.kind = TN_WORK_KERNEL,
                                        .name = FAKE_KERNEL_NAME,
                                        .grid = {(unsigned)node->bytes, 1, 1},
                                        .block = {1, 1, 1}}
                            : (tn_work){.kind = node->fills ? TN_WORK_FILL : TN_WORK_COPY,
                                        .bytes = node->bytes};
    work->node = node;
  }
  return TENON_OK;
}

static tenon_status begin_listing(void) {
  FAKE_CALL();
  return TENON_OK;
}

// Without the lock, which allocating takes.
static tenon_status list_work(void *graph, tn_array *list) {
  TENON_TRY(begin_listing());
  return ((fake_graph *)graph)->count ? describe_nodes(graph, list) : TENON_OK;
}

static tenon_status launch_work(const tn_work *work, void *stream) {
  const fake_work *node = work->node;
  const bool races = node->address && fake_may_race(node->address, node->bytes, stream);
  FAKE_LAUNCH();
  if (races) fake_violate("a node was launched over memory that another stream is using");
  fake_queue(stream, *node);
  return TENON_OK;
}

const tn_graph_driver fake_graph_driver = {
    take_stream, return_stream, begin_capture,      count_captured, end_capture, count_work,
    destroy,     instantiate,   destroy_executable, launch,         list_work,   launch_work};
