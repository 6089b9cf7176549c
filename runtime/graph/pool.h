// What graphs that take turns have in common. A graph that is captured alone has a pool to itself.
//
// Their calls are made on its capture context: a request that the pool keeps for its whole life. It
// has a stream only during a capture, which no other thread has a reason to touch. Its arena is
// held, so what the calls free is reused among them and by nobody else.
#ifndef TENON_RUNTIME_GRAPH_POOL_H_
#define TENON_RUNTIME_GRAPH_POOL_H_

#include "runtime/request/request.h"
#include "tenon/graph.h"

struct tenon_graph_pool {
  atomic_int references;  // Its creator's, and one for each graph.
  tenon_request *context;
  pthread_mutex_t turn;  // Guards the graphs, and the order in which replays are queued.
  // On a GPU.
  void *last_replay;   // An event.
  tenon_tensor fault;  // A tenon_fault on the device.
};

tenon_status tn_create_graph_pool(tenon_request *request, size_t budget, tenon_graph_pool **out);

// Memory that is poisoned as it is freed cannot go on serving a graph.
static inline bool tn_can_share_memory(const tenon_request *request) {
  return request->timeline && !request->runtime->options.poison_memory;
}

// Gives a tensor, whose dtype and shape are set, some of the pool's memory outside any capture.
tenon_status tn_allocate_in_pool(const tenon_graph_pool *pool, tenon_tensor *tensor);

// If the tensor's memory is the pool's, frees it for other graphs and leaves a view of it.
tenon_status tn_lend_to_pool(const tenon_graph_pool *pool, tenon_tensor *tensor);

#endif  // TENON_RUNTIME_GRAPH_POOL_H_
