// Sorts a few elements by counting, for each, how many come before it. That is quadratic, but it
// spreads over the whole GPU with nothing to wait for, so the launch bounds the time.
#include "ops/unique/unique.cuh"

namespace {

constexpr int THREADS = 1024, WARPS = THREADS / TN_WARP;

// A block places a warp's worth of elements, and its warps share out those to compare them with.
template <typename Bits>
__global__ void __launch_bounds__(THREADS)
    sort_by_rank(const tn_sequence s, Bits *sorted, uint32_t *order) {
  __shared__ alignas(16) Bits others[WARPS][TN_WARP];
  __shared__ unsigned ranks[TN_WARP];
  tn_trigger_dependents();
  const tn_keys<Bits> format(s.format);
  const Bits *items = static_cast<const Bits *>(s.items);
  const int count = static_cast<int>(s.count), lane = threadIdx.x % TN_WARP,
            warp = threadIdx.x / TN_WARP;
  const int first = blockIdx.x * TN_WARP, index = first + lane;
  const Bits bits = items[min(index, count - 1)];
  Bits next = items[min(static_cast<int>(threadIdx.x), count - 1)];
  const Bits own = format.key(bits);
  if (warp == 0) ranks[lane] = 0;
  __syncthreads();

  unsigned rank = 0;
  for (int base = warp * TN_WARP; base < count; base += THREADS) {
    others[warp][lane] = base + lane < count ? format.key(next) : static_cast<Bits>(~Bits{0});
    next = items[min(base + THREADS + lane, count - 1)];
    __syncwarp();
    // Ties go by index, which keeps NaNs in their order.
    if (base < first) {
      for (const Bits other : others[warp]) rank += other <= own;
    } else {
      for (const Bits other : others[warp]) rank += other < own;
    }
    for (int i = 0; base == first && i < lane; i++) rank += others[warp][i] == own;
    __syncwarp();
  }
  atomicAdd(&ranks[lane], rank);
  __syncthreads();
  if (warp > 0 || index >= count) return;
  if (sorted) sorted[ranks[lane]] = bits;
  if (order) order[ranks[lane]] = index;
}

template <typename Bits>
tenon_status launch(tenon_call *call, const tn_sequence &s, void *sorted, uint32_t *order) {
  return tenon_launch(call, sort_by_rank<Bits>, {tenon_grid_size(s.count, TN_WARP), THREADS}, s,
                      static_cast<Bits *>(sorted), order);
}

}  // namespace

tenon_status tn_sort_by_rank(tenon_call *call, tn_sequence *sequence, void *sorted,
                             uint32_t *order) {
  sequence->ordered = sorted;
  sequence->order = order;
  return TN_DISPATCH_BITS(sequence->format.size, launch, call, *sequence,
                          sorted == sequence->items ? nullptr : sorted, order);
}
