// Ops made of other ops, so that they run on both devices.
#ifndef TESTS_RUNTIME_SAMPLE_OPS_H_
#define TESTS_RUNTIME_SAMPLE_OPS_H_

#include "tenon/tenon.h"

#ifdef __cplusplus
extern "C" {
#endif

// These join and cut float32 vectors. The second cuts equal parts, one for each output.
extern const tenon_op concat_op, split_op;

// y = x + 2 * weight. Preparing doubles the weight once.
extern const tenon_op shift_op;
int shift_op_live_states(void);

#ifdef __cplusplus
}
#endif

#endif  // TESTS_RUNTIME_SAMPLE_OPS_H_
