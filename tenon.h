// Tenon: a tensor runtime that embeds in inference servers. This header includes the whole API.
#ifndef TENON_TENON_H_
#define TENON_TENON_H_

#include "tenon/batcher.h"
#include "tenon/dlpack.h"
#include "tenon/graph.h"
#include "tenon/host.h"
#include "tenon/index_ops.h"
#include "tenon/kernel.h"
#include "tenon/memory.h"
#include "tenon/model.h"
#include "tenon/nn_ops.h"
#include "tenon/op.h"
#include "tenon/ops.h"
#include "tenon/plugin.h"
#include "tenon/profiler.h"
#include "tenon/request.h"
#include "tenon/runtime.h"
#include "tenon/status.h"
#include "tenon/tensor.h"
#include "tenon/vision_ops.h"
#include "tenon/weights.h"

// Of these headers. tenon_version gives the library's.
#define TENON_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif

// Creates a runtime with the built-in ops. `options` may be NULL. Having no GPU is not an error.
TENON_MUST_USE tenon_status tenon_runtime_create(const tenon_runtime_options *options,
                                                 tenon_runtime **out);

#ifdef __cplusplus
}
#endif

#endif  // TENON_TENON_H_
