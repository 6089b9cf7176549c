// Sorts the picks by where they go. The first for each place then makes all its updates in their
// order, so repeated indices give the same bits every time. The sort bounds the speed.
#include "ops/common/kernel_support.cuh"
#include "ops/gather/gather.h"

namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS)
    find_runs(const __grid_constant__ tn_gather g, const void *indices, int64_t *runs,
              tenon_fault_reporter reporter) {
  for (int64_t pick = tn_thread_index(), bad[2]; pick < g.picks; pick += tn_thread_count()) {
    runs[pick] = tn_picked_run(&g, indices, 0, pick, bad);
    if (runs[pick] < 0) tenon_report_fault(reporter, bad[0], -bad[1], bad[1] - 1);
  }
}

__global__ void __launch_bounds__(THREADS)
    update_runs(int64_t picks, int64_t inner, const int64_t *runs, const int64_t *order,
                tenon_join join, tenon_dtype dtype, const void *updates, void *out) {
  for (int64_t i = tn_thread_index(); i < picks * inner; i += tn_thread_count()) {
    const int64_t first = i / inner, within = i % inner, run = runs[first];
    if (run < 0 || (first > 0 && runs[first - 1] == run)) continue;
    for (int64_t at = first; at < picks && runs[at] == run; at++)
      tn_update(join, dtype, out, run * inner + within, updates, order[at] * inner + within);
  }
}

}  // namespace

tenon_status tn_scatter_cuda(tenon_call *call) {
  const auto &g = *static_cast<const tn_gather *>(call->plan);
  tenon_tensor out = *call->outputs[0];
  const int64_t count = tenon_tensor_count(call->inputs[2]);
  TENON_TRY(tenon_copy(call->request, call->inputs[0], &out));
  if (count == 0) return TENON_OK;
  TENON_SCOPED tenon_tensor runs = {}, sorted = {}, order = {};
  TENON_TRY(tenon_tensor_empty(call->request, TENON_INT64, 1, &g.picks, &runs));
  TENON_TRY(tenon_launch(call, find_runs, {tenon_grid_size(g.picks, THREADS), THREADS}, g,
                         call->inputs[1]->data, static_cast<int64_t *>(runs.data),
                         tenon_call_fault_reporter(call, TN_BAD_INDEX)));
  const tenon_topk_options all = {sizeof all, g.picks, 0, false};
  TENON_TRY(tenon_topk(call->request, &runs, &all, &sorted, &order));
  return tenon_launch(call, update_runs, {tenon_grid_size(count, THREADS), THREADS}, g.picks,
                      g.inner, static_cast<const int64_t *>(sorted.data),
                      static_cast<const int64_t *>(order.data),
                      static_cast<const tn_scatter_options *>(call->options)->join, out.dtype,
                      call->inputs[2]->data, out.data);
}
