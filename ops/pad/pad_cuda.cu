// A thread for each element of the output, which finds where it comes from. Memory bounds it.
#include "ops/common/kernel_support.cuh"
#include "ops/pad/pad.h"

namespace {

constexpr int THREADS = 256;

struct job {
  tn_pad_plan plan;
  tenon_tensor x;
  const void *value;
  char *out;
  int64_t count, size;
  tn_divisor sizes[TENON_MAX_RANK];
};

__global__ void __launch_bounds__(THREADS) pad(const __grid_constant__ job j) {
  for (int64_t i = tn_thread_index(); i < j.count; i += tn_thread_count()) {
    int64_t offset = 0, rest = i, source = 0;
    for (int dim = j.x.rank - 1; dim >= 0 && source >= 0; dim--) {
      source = tn_pad_source(&j.plan, dim, tn_peel(rest, j.sizes[dim]));
      offset += source * j.x.strides[dim];
    }
    tn_move_element(j.size, source < 0 ? j.value : static_cast<char *>(j.x.data) + offset * j.size,
                    j.out + i * j.size);
  }
}

}  // namespace

tenon_status tn_pad_cuda(tenon_call *call) {
  const tenon_tensor *out = call->outputs[0];
  job j = {*static_cast<const tn_pad_plan *>(call->plan),
           *call->inputs[0],
           tn_data_or_null(call->inputs[1]),
           static_cast<char *>(out->data),
           tenon_tensor_count(out),
           static_cast<int64_t>(tenon_dtype_size(out->dtype)),
           {}};
  if (j.count == 0) return TENON_OK;
  for (int dim = 0; dim < out->rank; dim++) j.sizes[dim] = tn_make_divisor(out->shape[dim]);
  return tenon_launch(call, pad, {tenon_grid_size(j.count, THREADS), THREADS}, j);
}
