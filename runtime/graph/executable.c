#include "runtime/graph/executable.h"

#include <pthread.h>

// These are touched only inside the gate, so whoever has closed it has them to itself.
static bool use_traced;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static tn_executable *traced_list;

static void enlist(tn_executable *executable) {
  pthread_mutex_lock(&list_lock);
  executable->next = traced_list;
  executable->link = &traced_list;
  if (traced_list) traced_list->link = &executable->next;
  traced_list = executable;
  pthread_mutex_unlock(&list_lock);
}

static void destroy_traced(tn_executable *executable) {
  pthread_mutex_lock(&list_lock);
  *executable->link = executable->next;
  if (executable->next) executable->next->link = executable->link;
  pthread_mutex_unlock(&list_lock);
  TN_DRIVER_RELEASE(executable->target, graphs->destroy_executable(executable->traced));
  executable->traced = NULL;
}

static tenon_status launch(tn_executable *executable, void *graph, void *stream) {
  void **form = use_traced ? &executable->traced : &executable->plain;
  if (!*form) {
    TENON_TRY(TN_DRIVER_MAKE(executable->target, graphs->instantiate(graph, &tn_made), form));
    if (use_traced) enlist(executable);
  }
  return TN_DRIVER_CALL(executable->target, graphs->launch(*form, stream));
}

tenon_status tn_executable_launch(tn_executable *executable, void *graph, void *stream) {
  tn_gate_enter();
  const tenon_status status = launch(executable, graph, stream);
  tn_gate_leave();
  return status;
}

void tn_executable_destroy(tn_executable *executable) {
  tn_gate_enter();
  if (executable->traced) destroy_traced(executable);
  if (executable->plain) {
    TN_DRIVER_RELEASE(executable->target, graphs->destroy_executable(executable->plain));
  }
  tn_gate_leave();
}

void tn_use_traced_executables(bool traced) {
  use_traced = traced;
  while (!traced && traced_list) destroy_traced(traced_list);
}
