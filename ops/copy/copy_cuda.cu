// Copies between contiguous tensors of one type go to the copy engines. Anything else is one thread
// an element, in the target's order, so writes coalesce and memory bounds the speed. Kernels reach
// pinned memory directly; other host memory is packed or unpacked by the host.
#include "ops/common/loop.cuh"
#include "ops/copy/copy.h"

namespace {

constexpr int THREADS = 256;

struct copy_job {
  const char *from;
  char *to;
  tenon_dtype from_type, to_type;
  int64_t count;
  tn_device_loop<2> loop;
};

// With Bits void it converts; otherwise it moves that type.
template <typename Bits>
__global__ void __launch_bounds__(THREADS) copy_elements(const copy_job job) {
  for (int64_t i = tn_thread_index(); i < job.count; i += tn_thread_count()) {
    const auto place = job.loop.locate(i);
    const char *from = job.from + place.offsets[TN_FROM];
    char *to = job.to + place.offsets[TN_TO];
    if constexpr (std::is_void_v<Bits>) {
      tn_convert(job.from_type, from, job.to_type, to);
    } else {
      *reinterpret_cast<Bits *>(to) = *reinterpret_cast<const Bits *>(from);
    }
  }
}

template <typename Bits>
tenon_status launch(const tenon_call *call, const copy_job &job) {
  return tenon_launch(call, copy_elements<Bits>, {tenon_grid_size(job.count, THREADS), THREADS},
                      job);
}

// Makes each element 16 bytes of the fastest dimension, where everything lines up for that.
bool widen_to_vectors(tn_loop *loop, int64_t size) {
  bool lined_up = loop->strides[TN_FROM][0] == size && loop->strides[TN_TO][0] == size &&
                  loop->shape[0] * size % 16 == 0;
  for (int dim = 1; dim < loop->rank; dim++) {
    lined_up &= loop->strides[TN_FROM][dim] % 16 == 0 && loop->strides[TN_TO][dim] % 16 == 0;
  }
  if (!lined_up) return false;
  loop->shape[0] /= 16 / size;
  loop->strides[TN_FROM][0] = loop->strides[TN_TO][0] = 16;
  return true;
}

tenon_status copy_by_kernel(const tenon_call *call, const tenon_tensor *from,
                            const tenon_tensor *to) {
  tn_loop loop = tn_plan_loop(to, from, nullptr, nullptr);
  const auto size = static_cast<int64_t>(tenon_dtype_size(to->dtype));
  const bool as_vectors = from->dtype == to->dtype && tn_is_vector_aligned(from->data) &&
                          tn_is_vector_aligned(to->data) && widen_to_vectors(&loop, size);
  const int64_t count = tenon_tensor_count(to) / (as_vectors ? 16 / size : 1);
  const copy_job job = {static_cast<const char *>(from->data),
                        static_cast<char *>(to->data),
                        from->dtype,
                        to->dtype,
                        count,
                        tn_device_loop<2>(loop)};
  if (as_vectors) return launch<uint4>(call, job);
  return from->dtype == to->dtype ? TN_DISPATCH_BITS(size, launch, call, job)
                                  : launch<void>(call, job);
}

bool is_pageable(const tenon_tensor *tensor) {
  return tensor->device.type == TENON_DEVICE_CPU && !tenon_tensor_is_pinned(tensor);
}

tenon_status copy(tenon_call *call, const tenon_tensor *from, const tenon_tensor *to);

tenon_status copy_through_pinned(tenon_call *call, const tenon_tensor *from,
                                 const tenon_tensor *to) {
  tenon_tensor pinned;
  TENON_TRY(tenon_tensor_empty_host(call->request, from->dtype, to->rank, to->shape, &pinned));
  tenon_status status = TENON_OK;
  if (is_pageable(from)) {
    tn_copy_on_host(call, from, &pinned);
    status = copy(call, &pinned, to);
  } else {
    status = copy(call, from, &pinned);
    if (status == TENON_OK) status = tenon_call_read(call, nullptr, 0, nullptr);
    if (status == TENON_OK) tn_copy_on_host(call, &pinned, to);
  }
  tenon_tensor_release(&pinned);
  return status;
}

tenon_status copy(tenon_call *call, const tenon_tensor *from, const tenon_tensor *to) {
  if (from->dtype == to->dtype && tenon_tensor_is_contiguous(from) &&
      tenon_tensor_is_contiguous(to)) {
    return tenon_tensor_transfer(call->request, from, to);
  }
  if (!is_pageable(from) && !is_pageable(to)) return copy_by_kernel(call, from, to);
  if (!is_pageable(from) || !is_pageable(to)) return copy_through_pinned(call, from, to);
  tn_copy_on_host(call, from, to);
  return TENON_OK;
}

}  // namespace

tenon_status tn_copy_cuda(tenon_call *call) {
  const tenon_tensor *from = call->inputs[0], *to = call->outputs[0];
  return tenon_tensor_count(to) == 0 || from->data == to->data ? TENON_OK : copy(call, from, to);
}
