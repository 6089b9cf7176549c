// Shares a loop between the calling thread and helpers, which are the host's or the pool's own.
//
// The caller takes ranges too, and waits only for those that a helper has begun. So many loops can
// run at once, and a busy pool makes a loop serial but never stalls it. Each other
// caller in a loop means one helper fewer.
#ifndef TENON_RUNTIME_BASE_THREAD_POOL_H_
#define TENON_RUNTIME_BASE_THREAD_POOL_H_

#include "tenon/kernel.h"

typedef struct tn_thread_pool tn_thread_pool;

// Starts no thread yet.
tenon_status tn_thread_pool_create(const tenon_runtime_options *options, tn_thread_pool **out);
int tn_thread_pool_size(const tn_thread_pool *pool);
// No loop may be running. Does nothing for NULL.
void tn_thread_pool_destroy(tn_thread_pool *pool);

// See tenon_call_parallel_for. Short of memory or threads, it does the work with fewer.
void tn_parallel_for(tn_thread_pool *pool, int64_t count, int64_t grain, tenon_range_function body,
                     void *context);

#endif  // TENON_RUNTIME_BASE_THREAD_POOL_H_
