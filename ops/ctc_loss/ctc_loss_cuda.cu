// The order of CTC's kernels, and the two small ones that run over the samples: finding where
// concatenated targets start, and reducing the loss. Each is one block, bound by its launch.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "ops/ctc_loss/ctc_loss.cuh"

namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS)
    find_first_labels(const tn_ctc ctc, int64_t *first_labels, tenon_fault_reporter bad_length,
                      tenon_fault_reporter bad_total) {
  using scan = cub::BlockScan<long long, THREADS>;
  __shared__ scan::TempStorage scan_storage;
  const long long room = ctc.plan.target_room;
  long long total = 0;
  bool bad = false;
  for (int64_t base = 0; base < ctc.plan.samples; base += THREADS) {
    const int64_t sample = base + threadIdx.x;
    long long count = sample < ctc.plan.samples ? tn_integer_at(ctc.target_lengths, sample) : 0;
    if (count < 0 || count > room) {
      tenon_report_fault(bad_length, count, sample, room);
      bad = true, count = 0;
    }
    long long before, in_tile;
    scan(scan_storage).ExclusiveSum(count, before, in_tile);
    if (sample < ctc.plan.samples) first_labels[sample] = total + before;
    total += in_tile;
    bad = __syncthreads_or(bad);
  }
  if (!bad && total == room) return;
  if (!bad && threadIdx.x == 0) tenon_report_fault(bad_total, total, room);
  for (int64_t sample = threadIdx.x; sample < ctc.plan.samples; sample += THREADS) {
    first_labels[sample] = -1;
  }
}

template <typename T>
__global__ void __launch_bounds__(THREADS)
    reduce_loss(const tn_ctc ctc, const tn_wide<T> *likelihoods) {
  using reduce = cub::BlockReduce<double, THREADS>;
  __shared__ reduce::TempStorage reduce_storage;
  double sum = 0;
  for (int64_t sample = threadIdx.x; sample < ctc.plan.samples; sample += THREADS) {
    sum += tn_ctc_loss_of(ctc, likelihoods[sample]) * tn_ctc_share(&ctc, sample);
  }
  sum = reduce(reduce_storage).Sum(sum);
  const bool mean_of_nothing =
      ctc.plan.samples == 0 && ctc.options.reduction == TENON_REDUCTION_MEAN;
  if (threadIdx.x == 0) *static_cast<T *>(ctc.loss) = static_cast<T>(mean_of_nothing ? NAN : sum);
}

template <typename Item>
tenon_status allocate(tenon_call *call, int64_t count, int64_t group, Item **out) {
  return tenon_call_scratch(call, count, group * sizeof(Item), reinterpret_cast<void **>(out));
}

template <typename T>
tenon_status run(tenon_call *call) {
  const tn_ctc ctc = tn_ctc_of_call(call);
  const tn_ctc_plan &plan = ctc.plan;
  const bool reduces = ctc.options.reduction != TENON_REDUCTION_NONE;
  tn_ctc_scratch<T> scratch = {};
  if (plan.samples > 0) {
    if (plan.concatenated) {
      TENON_TRY(allocate(call, plan.samples, 1, &scratch.first_labels));
      TENON_TRY(tenon_launch(call, find_first_labels, {1, THREADS}, ctc, scratch.first_labels,
                             tenon_call_fault_reporter(call, TN_CTC_BAD_TARGET_LENGTH),
                             tenon_call_fault_reporter(call, TN_CTC_BAD_TOTAL)));
    }
    if (reduces || ctc.grad) TENON_TRY(allocate(call, plan.samples, 1, &scratch.likelihoods));
    const int64_t labels =
        plan.concatenated ? plan.target_room : plan.samples * plan.longest_target;
    if (ctc.grad && labels > 0) {
      TENON_TRY(allocate(call, labels, 2 * plan.frames, &scratch.forward));
      scratch.backward = scratch.forward + labels * plan.frames;
    }
    TENON_TRY(tn_ctc_recursion(call, ctc, scratch));
  }
  if (ctc.grad) TENON_TRY(tn_ctc_gradient(call, ctc, scratch));
  return reduces ? tenon_launch(call, reduce_loss<T>, {1, THREADS}, ctc, scratch.likelihoods)
                 : TENON_OK;
}

}  // namespace

tenon_status tn_ctc_loss_cuda(tenon_call *call) {
  return call->outputs[0]->dtype == TENON_FLOAT32 ? run<float>(call) : run<double>(call);
}
