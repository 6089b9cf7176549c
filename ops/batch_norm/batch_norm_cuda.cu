// Chooses batch norm's method. All are bound by memory, so it takes the first of these that can
// keep the data on chip between summing and normalising it:
//
// 1. a block for each channel, in registers or the L2 cache;
// 2. a block or cluster for each tile of channels, in registers;
// 3. a persistent kernel, in shared memory;
// 4. tiles again, read a second time from the cache.
//
// Otherwise two passes over the whole GPU each read the data.
#include "ops/batch_norm/batch_norm.cuh"

tenon_status tn_batch_norm_cuda(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return tn_norm_of_nothing(call);
  const tn_norm norm = tn_norm_of_call(call);
  const tn_norm_plan &plan = norm.plan;
  if (!plan.training && !plan.backward) return tn_norm_apply(call, norm, nullptr);
  // A block for each channel fetches whole sectors, of which its planes should use over half.
  constexpr size_t SECTOR_BYTES = 32;
  const bool uses_sectors = 2 * plan.inner * tenon_dtype_size(plan.dtype) > SECTOR_BYTES;
  if (uses_sectors && tn_norm_stays_on_chip(call, norm)) return tn_norm_by_channel(call, norm);
  const int64_t batches = tn_norm_tile_batches(call, norm);
  if (batches == 1) return tn_norm_by_tile(call, norm);
  if (tn_norm_can_persist(call, norm)) return tn_norm_persistent(call, norm);
  // A thread waits for memory once for each batch, and past four that outweighs two more launches.
  if (batches <= 4) return tn_norm_by_tile(call, norm);
  void *affines;
  TENON_TRY(tn_norm_sum(call, norm, &affines));
  return tn_norm_apply(call, norm, affines);
}
