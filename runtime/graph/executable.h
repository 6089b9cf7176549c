// The executable forms of a CUDA graph.
//
// One that was launched while CUPTI was attached ruins the context when it is launched again after
// cuptiFinalize. So a graph has a second executable for those times, which goes before CUPTI does.
#ifndef TENON_RUNTIME_GRAPH_EXECUTABLE_H_
#define TENON_RUNTIME_GRAPH_EXECUTABLE_H_

#include "runtime/device/driver.h"

typedef struct tn_executable tn_executable;
struct tn_executable {
  tn_target target;
  void *plain, *traced;         // Each is made on first need.
  tn_executable *next, **link;  // Among those that have a traced form.
};

// One thread at a time may use an executable.
tenon_status tn_executable_launch(tn_executable *executable, void *graph, void *stream);
void tn_executable_destroy(tn_executable *executable);

// Chooses the form for every launch from now on. The gate is closed, and to choose the plain one,
// which destroys the others, the devices are idle.
void tn_use_traced_executables(bool traced);

#endif  // TENON_RUNTIME_GRAPH_EXECUTABLE_H_
