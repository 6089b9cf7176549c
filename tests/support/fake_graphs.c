// The fake GPU's stream capture and graphs.
#include <stdlib.h>

#include "tests/support/fake_state.h"

typedef struct executable {
  const fake_graph *graph;
  bool traced;
} executable;

int fake_captures, fake_traced_executables;

static tenon_status begin_capture(void *stream) {
  FAKE_CALL();
  *fake_capture_of(stream) = calloc(1, sizeof(fake_graph));
  fake_captures++;
  return TENON_OK;
}

static tenon_status count_captured(void *stream, size_t *nodes) {
  FAKE_CALL();
  *nodes = (*fake_capture_of(stream))->count;
  return TENON_OK;
}

static void free_graph(fake_graph *graph) {
  free(graph->nodes);
  free(graph);
}

static tenon_status end_capture(void *stream, void **out) {
  FAKE_LOCKED();
  fake_graph *graph = *fake_capture_of(stream);
  *fake_capture_of(stream) = NULL;
  fake_captures--;
  const tenon_status status = fake_begin_call(__func__);
  if (status == TENON_OK) {
    fake_live.graphs++;
    *out = graph;
  } else {
    free_graph(graph);
  }
  return status;
}

static tenon_status count_work(void *graph, size_t *nodes) {
  FAKE_CALL();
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
  FAKE_CALL();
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

const tn_graph_driver fake_graph_driver = {begin_capture,      count_captured, end_capture,
                                           count_work,         destroy,        instantiate,
                                           destroy_executable, launch};
