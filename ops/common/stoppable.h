// For CPU kernels whose work grows faster than their tensors, and so may take long.
#ifndef TENON_OPS_COMMON_STOPPABLE_H_
#define TENON_OPS_COMMON_STOPPABLE_H_

#include "ops/common/op_support.h"

typedef struct tn_stoppable_loop {
  const tenon_call *call;
  int64_t piece;
  tenon_range_function body;
  void *context;
} tn_stoppable_loop;

static inline void tn_run_in_pieces(void *context, int64_t begin, int64_t end) {
  const tn_stoppable_loop *loop = context;
  for (; begin < end && !tenon_call_should_stop(loop->call); begin += loop->piece)
    loop->body(loop->context, begin, tn_min(begin + loop->piece, end));
}

// tenon_call_parallel_for, which leaves out what remains once the request should stop.
static inline void tn_parallel_until_stopped(const tenon_call *call, int64_t count, int64_t grain,
                                             tenon_range_function body, void *context) {
  enum { GRAINS_IN_A_PIECE = 16 };
  tenon_call_parallel_for(
      call, count, grain, tn_run_in_pieces,
      &(tn_stoppable_loop){call, GRAINS_IN_A_PIECE * tn_max(grain, 1), body, context});
}

#endif  // TENON_OPS_COMMON_STOPPABLE_H_
