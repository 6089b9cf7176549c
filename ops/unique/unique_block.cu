// A bitonic sort of a few elements in one block's shared memory. The launch bounds the time.
#include "ops/unique/unique.cuh"

namespace {

constexpr int MOST_THREADS = 1024;

// Ties go by index, which makes it stable and puts the padding last.
template <typename Bits>
__global__ void __launch_bounds__(MOST_THREADS)
    sort_in_block(const tn_sequence s, unsigned padded, Bits *sorted, uint32_t *order) {
  __shared__ Bits keys[TN_MOST_FOR_ONE_BLOCK];
  __shared__ uint16_t indices[TN_MOST_FOR_ONE_BLOCK];
  const tn_keys<Bits> format(s.format);
  for (unsigned i = threadIdx.x; i < padded; i += blockDim.x) {
    keys[i] = i < s.count ? format.key(static_cast<const Bits *>(s.items)[i])
                          : static_cast<Bits>(~Bits{0});
    indices[i] = i;
  }
  for (unsigned length = 2; length <= padded; length *= 2) {
    for (unsigned distance = length / 2; distance > 0; distance /= 2) {
      // A warp's 32 pairs stay among the same 64 places for as long as the distances are short.
      const bool follows_own_warp = length > 2 && (distance < TN_WARP || length == 2 * TN_WARP);
      follows_own_warp ? __syncwarp() : __syncthreads();
      for (unsigned pair = threadIdx.x; pair < padded / 2; pair += blockDim.x) {
        const unsigned low = 2 * pair - (pair & (distance - 1)), high = low + distance;
        const Bits a = keys[low], b = keys[high];
        const uint16_t a_index = indices[low], b_index = indices[high];
        if ((a > b || (a == b && a_index > b_index)) != ((low & length) == 0)) continue;
        keys[low] = b, indices[low] = b_index;
        keys[high] = a, indices[high] = a_index;
      }
    }
  }
  __syncthreads();
  for (unsigned i = threadIdx.x; i < s.count; i += blockDim.x) {
    sorted[i] = format.bits(keys[i]);
    if (order) order[i] = indices[i];
  }
}

template <typename Bits>
tenon_status launch(tenon_call *call, const tn_sequence &s, void *sorted, uint32_t *order) {
  unsigned padded = 2 * TN_WARP;
  while (padded < s.count) padded *= 2;
  const auto threads = static_cast<unsigned>(tn_min(padded / 2, MOST_THREADS));
  return tenon_launch(call, sort_in_block<Bits>, {1, threads}, s, padded,
                      static_cast<Bits *>(sorted), order);
}

}  // namespace

tenon_status tn_sort_in_block(tenon_call *call, tn_sequence *sequence, void *sorted,
                              bool with_order) {
  uint32_t *order = nullptr;
  if (with_order) TENON_TRY(tn_scratch_array(call, sequence->count, &order));
  sequence->ordered = sorted;
  sequence->order = order;
  return TN_DISPATCH_BITS(sequence->format.size, launch, call, *sequence, sorted, order);
}
