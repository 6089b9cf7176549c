// Orders and compares slices. As many leading columns as fit are packed into one key and sorted as
// elements, which nearly always settles the order. Where it does not, a merge sort follows. A team
// compares two slices: one thread, or if they are wide and few, a warp or a block. Scattered reads
// bound the speed.
#include "ops/unique/unique.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int COLUMNS_IN_FLIGHT = 4;
constexpr int64_t WIDEST_FOR_A_THREAD = 16, WIDEST_FOR_A_WARP = 2048, MANY_SLICES = 8192;
constexpr unsigned NOWHERE = UINT32_MAX;
// Up to here, merging alone takes no more launches.
constexpr int64_t MOST_TO_MERGE_AT_ONCE = 64;

template <int TEAM>
__device__ unsigned team_min(unsigned value) {
  if constexpr (TEAM == 1) return value;
  if constexpr (TEAM == TN_WARP) return __reduce_min_sync(TN_ALL_LANES, value);
  __shared__ unsigned of_warp[THREADS / TN_WARP];
  if (!__syncthreads_or(value != NOWHERE)) return NOWHERE;
  value = __reduce_min_sync(TN_ALL_LANES, value);
  if (threadIdx.x % TN_WARP == 0) of_warp[threadIdx.x / TN_WARP] = value;
  __syncthreads();
  for (const unsigned other : of_warp) value = min(value, other);
  return value;
}

// Returns -1, 0 or 1 to the whole team. With NAN_DIFFERS, a NaN in both counts as a difference.
template <typename Bits, int TEAM, bool NAN_DIFFERS>
__device__ int compare(const tn_sequence &s, int64_t first, int64_t second) {
  const Bits *a = static_cast<const Bits *>(s.items) + first * s.width;
  const Bits *b = static_cast<const Bits *>(s.items) + second * s.width;
  for (int64_t base = 0; base < s.width; base += TEAM * COLUMNS_IN_FLIGHT) {
    unsigned found = NOWHERE;  // The first differing column, doubled, plus whether a's is greater.
#pragma unroll
    for (int i = 0; i < COLUMNS_IN_FLIGHT; i++) {
      const unsigned column = i * TEAM + threadIdx.x % TEAM;
      const bool inside = base + column < s.width;
      const uint64_t x = tn_key_of(&s.format, inside ? a[base + column] : 0);
      const uint64_t y = tn_key_of(&s.format, inside ? b[base + column] : 0);
      if (x != y || (NAN_DIFFERS && tn_is_nan_key(&s.format, x)))
        found = min(found, 2 * column + (x > y));
    }
    found = team_min<TEAM>(found);
    if (found != NOWHERE) return found % 2 ? 1 : -1;
  }
  return 0;
}

// Also clears `unsorted`.
template <typename Bits>
__global__ void __launch_bounds__(THREADS)
    pack(const tn_sequence s, const tn_survey *survey, uint64_t *packed, int *unsorted) {
  tn_await_previous();
  const tn_key_range range = survey->summary.range;
  if (tn_thread_index() == 0) *unsorted = 0;
  for (int64_t item = tn_thread_index(); item < s.count; item += tn_thread_count()) {
    const Bits *columns = static_cast<const Bits *>(s.items) + item * s.width;
    uint64_t key = 0;
    for (int column = 0, room = 64; column < s.width && room > 0; column++, room -= range.bits) {
      const uint64_t part = (tn_key_of(&s.format, columns[column]) - range.low) >> range.shift;
      key |= room >= range.bits ? part << (room - range.bits) : part >> (range.bits - room);
    }
    packed[item] = key;
  }
}

template <typename Bits, int TEAM>
__global__ void __launch_bounds__(THREADS) check_order(const tn_sequence s, int *unsorted) {
  tn_await_previous();
  for (int64_t position = 1 + tn_thread_index() / TEAM; position < s.count;
       position += tn_thread_count() / TEAM) {
    if (compare<Bits, TEAM, false>(s, s.item_at(position - 1), s.item_at(position)) > 0)
      *unsorted = 1;
  }
}

// Merges each two neighbouring runs of `length`. A team finds where `each` places of the result
// begin in both runs, and merges from there. Equal slices of the left run go first.
template <typename Bits, int TEAM>
__global__ void __launch_bounds__(THREADS)
    merge(const tn_sequence s, const int *unsorted, int64_t length, int each, uint32_t *merged) {
  tn_await_previous();
  if (unsorted && !*unsorted) return;
  const auto in_order = [&](int64_t left, int64_t right) {
    return compare<Bits, TEAM, false>(s, s.item_at(left), s.item_at(right)) <= 0;
  };
  for (int64_t first = tn_thread_index() / TEAM * each; first < s.count;
       first += tn_thread_count() / TEAM * each) {
    const int64_t begin = first & -(2 * length), middle = tn_min(begin + length, s.count),
                  end = tn_min(middle + length, s.count);
    int64_t left = tn_max(begin, first - (end - middle));
    for (int64_t high = tn_min(first, middle); left < high;) {
      const int64_t guess = (left + high) / 2;
      if (in_order(guess, middle + (first - 1 - guess))) {
        left = guess + 1;
      } else {
        high = guess;
      }
    }
    for (int64_t place = first, right = middle + (first - left); place < tn_min(first + each, end);
         place++) {
      const int64_t next =
          right == end || (left < middle && in_order(left, right)) ? left++ : right++;
      if (threadIdx.x % TEAM == 0) merged[place] = static_cast<uint32_t>(s.item_at(next));
    }
  }
}

template <typename Bits, int TEAM>
__global__ void __launch_bounds__(THREADS) mark(const tn_sequence s, uint8_t *starts_run) {
  tn_await_previous();
  for (int64_t position = tn_thread_index() / TEAM; position < s.count;
       position += tn_thread_count() / TEAM) {
    const bool starts = position == 0 || compare<Bits, TEAM, true>(s, s.item_at(position - 1),
                                                                   s.item_at(position)) != 0;
    if (threadIdx.x % TEAM == 0) starts_run[position] = starts;
  }
}

int team_size(const tn_sequence &s) {
  const bool threads_fill_the_gpu = s.count >= MANY_SLICES && s.width <= 16 * WIDEST_FOR_A_THREAD;
  return s.width <= WIDEST_FOR_A_THREAD || threads_fill_the_gpu ? 1
         : s.width <= WIDEST_FOR_A_WARP                         ? TN_WARP
                                                                : THREADS;
}

tenon_launch_shape shape_for(const tenon_call *call, const tn_sequence &s) {
  return {tn_resident_blocks(call, s.count, THREADS / team_size(s), 16), THREADS};
}

#define FOR_TEAM(kernel, s)                          \
  (team_size(s) == 1         ? kernel<Bits, 1>       \
   : team_size(s) == TN_WARP ? kernel<Bits, TN_WARP> \
                             : kernel<Bits, THREADS>)

template <typename Bits>
tenon_status sort_by_packed_keys(tenon_call *call, tn_sequence *s, uint64_t *packed,
                                 int *unsorted) {
  tn_survey *survey;
  tn_sequence keys = {
      {sizeof(uint64_t), UINT64_MAX, 0, 0, false}, packed, s->count, 1, nullptr, nullptr};
  TENON_TRY(tn_survey_keys(call, s->format, s->items, s->count * s->width, {}, &survey));
  TENON_TRY(tn_launch_next(call, pack<Bits>, {tenon_grid_size(s->count, THREADS), THREADS}, *s,
                           survey, packed, unsorted));
  if (s->count <= TN_MOST_TO_RANK) {
    TENON_TRY(tn_sort_by_rank(call, &keys, packed, true));
  } else {
    TENON_TRY(tn_survey_keys(call, keys.format, packed, s->count, {}, &survey));
    TENON_TRY(tn_radix_sort(call, &keys, packed, true, survey));
  }
  s->order = keys.order;
  return tn_launch_next(call, FOR_TEAM(check_order, *s), shape_for(call, *s), *s, unsorted);
}

// Makes an even number of passes, so that the order ends in `home` whether or not they do anything.
template <typename Bits>
tenon_status merge_sort(tenon_call *call, tn_sequence *s, const int *unsorted, uint32_t *home,
                        uint32_t *away) {
  for (int64_t length = 1; length < s->count || s->order != home; length *= 2) {
    uint32_t *merged = s->order == away ? home : away;
    const int each = static_cast<int>(tn_min(2 * length, s->count < MANY_SLICES        ? 1
                                                         : s->count < 16 * MANY_SLICES ? 2
                                                                                       : 8));
    const tenon_launch_shape shape = {
        tn_resident_blocks(call, s->count, THREADS / team_size(*s) * each, 4), THREADS};
    TENON_TRY(tn_launch_next(call, FOR_TEAM(merge, *s), shape, *s, unsorted, length, each, merged));
    s->order = merged;
  }
  return TENON_OK;
}

template <typename Bits>
tenon_status sort(tenon_call *call, tn_sequence *s) {
  if (s->count <= MOST_TO_MERGE_AT_ONCE) {
    uint32_t *orders;
    TENON_TRY(tn_scratch_array(call, 2 * s->count, &orders));
    return merge_sort<Bits>(call, s, nullptr, orders, orders + s->count);
  }
  // The packed keys and a flag. The outputs can have this memory afterwards.
  const int64_t words = s->count + 1;
  tenon_tensor memory;
  TENON_TRY(tenon_tensor_empty(call->request, TENON_UINT64, 1, &words, &memory));
  auto *packed = static_cast<uint64_t *>(memory.data);
  auto *unsorted = reinterpret_cast<int *>(packed + s->count);
  tenon_status status = sort_by_packed_keys<Bits>(call, s, packed, unsorted);
  if (status == TENON_OK) {
    status = merge_sort<Bits>(call, s, unsorted, const_cast<uint32_t *>(s->order),
                              reinterpret_cast<uint32_t *>(packed));
  }
  tenon_tensor_release(&memory);
  return status;
}

template <typename Bits>
tenon_status launch_mark(tenon_call *call, const tn_sequence &s, uint8_t *starts_run) {
  return tn_launch_next(call, FOR_TEAM(mark, s), shape_for(call, s), s, starts_run);
}

}  // namespace

tenon_status tn_sort_slices(tenon_call *call, tn_sequence *sequence) {
  return TN_DISPATCH_BITS(sequence->format.size, sort, call, sequence);
}

tenon_status tn_mark_slices(tenon_call *call, const tn_sequence &sequence, uint8_t *starts_run) {
  return TN_DISPATCH_BITS(sequence.format.size, launch_mark, call, sequence, starts_run);
}
