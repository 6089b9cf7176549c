// The buffers that CUPTI writes its records into. It holds one for each launching thread, and one
// more for each that is full of unfinished work. Before CUDA 12.9 it crashes if it is refused one.
#ifndef TENON_PROFILER_CUPTI_BUFFERS_H_
#define TENON_PROFILER_CUPTI_BUFFERS_H_

#include <stdbool.h>

enum { TN_CUPTI_BUFFER_BYTES = 64 << 10, TN_RESERVE_CUPTI_BUFFERS = 16 };

// Falls back on a reserve when there is no memory. Once that is gone too, it returns NULL if it
// `may_refuse`, and otherwise waits for either.
void *tn_lend_cupti_buffer(bool may_refuse);
void tn_return_cupti_buffer(void *buffer);

// For those that a finalized CUPTI never returned.
void tn_reclaim_cupti_buffers(void);

#endif  // TENON_PROFILER_CUPTI_BUFFERS_H_
