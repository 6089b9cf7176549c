// A Triton backend. Triton forms the batches, and each of its model instances has a batcher with
// one worker, which joins the requests where that is safe.
#ifndef TENON_SERVER_TRITON_BACKEND_H_
#define TENON_SERVER_TRITON_BACKEND_H_

#include "server/protocol.h"
#include "server/triton/api.h"

typedef struct loaded_model {
  tenon_runtime *runtime;
  tenon_model *model;
  tenon_batcher_options batching;
} loaded_model;

typedef struct worker {
  const loaded_model *loaded;
  tenon_batcher *batcher;
} worker;

#endif  // TENON_SERVER_TRITON_BACKEND_H_
