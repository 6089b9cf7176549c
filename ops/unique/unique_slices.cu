// Orders slices. Their leading 64 bits, once each column's range is taken out, are sorted as
// elements. Slices that tie are then ranked among themselves. Where too many tie, and are out of
// order, a merge sort of the slices follows. The sort and scattered reads bound the speed.
#include "ops/unique/unique_slices.cuh"

namespace {

// Ranking a tie compares each of its slices with every other.
constexpr int64_t LONGEST_TIE = 32, MOST_ELEMENTS_IN_A_TIE = 512;
// Up to here, merging alone takes no more launches.
constexpr int64_t MOST_TO_MERGE_AT_ONCE = 64;

constexpr int QUARTER_BITS = 16;

struct prefix {
  uint64_t bits;
  bool is_whole;
};

// The leading `wanted` bits.
template <typename Bits>
__device__ prefix prefix_of(const tn_sequence &s, const tn_key_range *ranges, int64_t item,
                            int wanted) {
  const tn_keys<Bits> format(s.format);
  const Bits *columns = static_cast<const Bits *>(s.items) + item * s.width;
  const int measured = tn_measured_columns(s);
  uint64_t bits = 0;
  int room = wanted;
  for (int column = 0; column < measured && room >= 0; room -= ranges[column++].bits) {
    const tn_key_range range = ranges[column];
    if (range.bits == 0 || room == 0) continue;
    const uint64_t value = (format.key(columns[column]) - range.low) >> range.shift;
    bits |= room >= range.bits ? value << (room - range.bits) : value >> (range.bits - room);
  }
  return {bits, measured == s.width && room >= 0};
}

// What a key holds of its prefix. Neighbours whose digests differ have different prefixes.
enum class part { HIGH, LOW, DIGEST };

// Writes the keys in the sequence's order.
template <typename Bits>
__global__ void __launch_bounds__(TN_SLICE_THREADS)
    pack(const tn_sequence s, const tn_key_range *ranges, part wanted, tn_prefixes out) {
  tn_await_primary();
  for (int64_t position = tn_thread_index(); position < s.count; position += tn_thread_count()) {
    const auto [bits, is_whole] =
        prefix_of<Bits>(s, ranges, s.item_at(position), wanted == part::HIGH ? 32 : 64);
    if (position == 0) *out.found = {is_whole, false};
    out.keys[position] = bits + (wanted == part::DIGEST ? (bits >> 32) * 0x9E3779B1 : 0);
  }
}

struct quarter {
  int end;  // Within the prefix, in bits from its most significant.
  uint16_t *keys;
  uint32_t *order;
  tn_key_summary *summary;
  tn_radix_counts *counts;
};

// Readies a radix sort. A quarter that the columns do not reach has no keys, and takes no pass.
template <typename Bits>
__global__ void __launch_bounds__(TN_SLICE_THREADS)
    pack_quarter(const tn_sequence s, const tn_key_range *ranges, const quarter q) {
  tn_await_primary();
  int unused = q.end;
  for (int column = 0; column < tn_measured_columns(s) && unused > 0; column++)
    unused -= ranges[column].bits;
  const auto shift = static_cast<int16_t>(min(max(unused, 0), QUARTER_BITS));
  if (tn_thread_index() == 0)
    *q.summary = {0, {0, shift, static_cast<int16_t>(QUARTER_BITS - shift), 0}};
  if (blockIdx.x == 0) q.counts->clear(sizeof *q.keys);
  for (int64_t position = tn_thread_index(); position < s.count; position += tn_thread_count()) {
    if (!s.order) q.order[position] = static_cast<uint32_t>(position);
    if (shift < QUARTER_BITS)
      q.keys[position] = prefix_of<Bits>(s, ranges, s.item_at(position), q.end).bits;
  }
}

struct tie {
  int64_t first, end;
};

// The whole warp calls it, for positions that are `in_warp` past its first. It sees a warp's width
// to either side, so a longer tie comes out cut, but still longer than that.
__device__ tie find_tie(const uint32_t *keys, int64_t count, int64_t position, int in_warp) {
  static_assert(LONGEST_TIE <= TN_WARP);
  const auto starts_from = [&](int offset) {
    const int64_t at = position - in_warp + offset + threadIdx.x % TN_WARP;
    return __ballot_sync(TN_ALL_LANES, at <= 0 || at >= count || keys[at] != keys[at - 1]);
  };
  const unsigned before = starts_from(-TN_WARP), here = starts_from(0),
                 after = starts_from(TN_WARP);
  const int up_to_own = static_cast<int>(__funnelshift_rc(before, here, in_warp + 1)),
            past_own = static_cast<int>(__funnelshift_rc(here, after, in_warp + 1));
  return {position - __clz(up_to_own), position + (past_own ? __ffs(past_own) : TN_WARP + 1)};
}

// Ranks each slice among those with its prefix. A tie of more than `longest` is only checked.
template <typename Bits, int TEAM>
__global__ void __launch_bounds__(TN_SLICE_THREADS)
    settle_ties(const tn_sequence s, tn_prefixes sorted, int longest, uint32_t *settled) {
  tn_await_primary();
  const bool ties_are_equal = sorted.found->is_whole;
  bool is_unsettled = false;
  const int in_warp = threadIdx.x % TN_WARP / TEAM;
  for (int64_t position = tn_thread_index() / TEAM; position - in_warp < s.count;
       position += tn_thread_count() / TEAM) {
    const auto [first, end] = ties_are_equal ? tie{position, position + 1}
                                             : find_tie(sorted.keys, s.count, position, in_warp);
    if (position >= s.count) break;
    const int64_t item = s.item_at(position);
    int64_t place = position;
    if (end - first <= longest) {
      place = first;
      for (int64_t other = first; other < end; other++) {
        if (other == position) continue;
        const int order = tn_compare_slices<Bits, TEAM, false>(s, s.item_at(other), item);
        place += order < 0 || (order == 0 && other < position);
      }
    } else if (first < position && !is_unsettled) {
      is_unsettled = tn_compare_slices<Bits, TEAM, false>(s, s.item_at(position - 1), item) > 0;
    }
    if (threadIdx.x % TEAM == 0) settled[place] = static_cast<uint32_t>(item);
  }
  // Once for a block, since writes to one address queue up.
  if (__syncthreads_or(is_unsettled) && threadIdx.x == 0) sorted.found->is_unsettled = true;
}

template <typename Bits, int TEAM>
__global__ void __launch_bounds__(TN_SLICE_THREADS) mark(const tn_sequence s, uint8_t *starts_run) {
  tn_await_primary();
  for (int64_t position = tn_thread_index() / TEAM; position < s.count;
       position += tn_thread_count() / TEAM) {
    const bool starts = position == 0 || tn_compare_slices<Bits, TEAM, true>(
                                             s, s.item_at(position - 1), s.item_at(position)) != 0;
    if (threadIdx.x % TEAM == 0) starts_run[position] = starts;
  }
}

tenon_launch_shape shape_for(const tenon_call *call, const tn_sequence &s) {
  return {tn_persistent_blocks(call, s.count, TN_SLICE_THREADS / tn_team_size(s), 16),
          TN_SLICE_THREADS};
}

// Sorting 32 bits at a time would take more than 16 bytes of scratch for each slice.
template <typename Bits>
tenon_status sort_by_quarters(tenon_call *call, tn_sequence *s, const tn_key_range *ranges,
                              uint16_t *room, uint32_t *order) {
  tn_temporary<tn_key_summary> summary;
  tn_temporary<tn_radix_counts> counts;
  TENON_TRY(summary.allocate(call, 1));
  TENON_TRY(counts.allocate(call, 1));
  tn_sequence keys = {{sizeof *room, UINT16_MAX, 0, 0, false}, room, s->count, 1, nullptr, order};
  for (int end = 64; end > 0; end -= QUARTER_BITS) {
    TENON_TRY(tn_launch_dependent(
        call, pack_quarter<Bits>,
        {tn_persistent_blocks(call, s->count, TN_SLICE_THREADS, 32), TN_SLICE_THREADS}, *s, ranges,
        quarter{end, room, order, summary.data(), counts.data()}));
    TENON_TRY(tn_radix_sort(call, &keys, room, order, summary.data(), counts.data()));
    s->order = order;
  }
  return TENON_OK;
}

// Sorts by one part after another from the lowest, which needs less scratch than whole prefixes
// would. A few slices need only the high half. Leaves keys that tell which neighbours tie.
template <typename Bits>
tenon_status sort_by_prefixes(tenon_call *call, tn_sequence *s, tn_prefixes packed,
                              uint32_t *order) {
  tn_temporary<tn_key_range> ranges;
  TENON_TRY(ranges.allocate(call, tn_measured_columns(*s)));
  TENON_TRY(tn_min_max_of_columns(call, *s, ranges.data()));
  const auto write_keys = [&](part wanted) {
    return tn_launch_dependent(call, pack<Bits>,
                               {tenon_grid_size(s->count, TN_SLICE_THREADS), TN_SLICE_THREADS}, *s,
                               ranges.data(), wanted, packed);
  };
  tn_sequence keys = {
      {sizeof(uint32_t), UINT32_MAX, 0, 0, false}, packed.keys, s->count, 1, nullptr, nullptr};
  if (s->count <= TN_MOST_TO_RANK) {
    TENON_TRY(write_keys(part::HIGH));
    TENON_TRY(tn_sort_by_rank(call, &keys, packed.keys, order));
    s->order = order;
    return write_keys(part::HIGH);
  }
  if (tn_suits_merging(keys)) {
    for (const part half : {part::LOW, part::HIGH}) {
      TENON_TRY(write_keys(half));
      TENON_TRY(tn_merge_sort(call, &keys, packed.keys, order, nullptr));
      s->order = order;
    }
  } else {
    TENON_TRY(sort_by_quarters<Bits>(call, s, ranges.data(),
                                     reinterpret_cast<uint16_t *>(packed.keys), order));
  }
  return write_keys(part::DIGEST);
}

template <typename Bits>
tenon_status sort(tenon_call *call, tn_sequence *s, tn_temporary<uint32_t> *order) {
  tn_temporary<uint32_t> away, keys;
  tn_prefixes packed = {};
  TENON_TRY(away.allocate(call, s->count));
  if (s->count > MOST_TO_MERGE_AT_ONCE) {
    TENON_TRY(keys.allocate(call, s->count + sizeof(tn_verdict) / sizeof(uint32_t)));
    packed = {keys.data(), reinterpret_cast<tn_verdict *>(keys.data() + s->count)};
    TENON_TRY(sort_by_prefixes<Bits>(call, s, packed, away.data()));
  }
  // Only now, so that it takes the place of that sort's own scratch.
  TENON_TRY(order->allocate(call, s->count));
  uint32_t *home = order->data();
  if (packed.keys) {
    const auto longest =
        static_cast<int>(tn_min(tn_max(MOST_ELEMENTS_IN_A_TIE / s->width, 2), LONGEST_TIE));
    TENON_TRY(tn_launch_dependent(call, TN_FOR_TEAM(settle_ties, *s), shape_for(call, *s), *s,
                                  packed, longest, home));
    s->order = home;
  }
  return tn_merge_slices(call, s, packed, home, away.data());
}

template <typename Bits>
tenon_status launch_mark(tenon_call *call, const tn_sequence &s, uint8_t *starts_run) {
  return tn_launch_dependent(call, TN_FOR_TEAM(mark, s), shape_for(call, s), s, starts_run);
}

}  // namespace

tenon_status tn_sort_slices(tenon_call *call, tn_sequence *sequence,
                            tn_temporary<uint32_t> *order) {
  return TN_DISPATCH_BITS(sequence->format.size, sort, call, sequence, order);
}

tenon_status tn_mark_slices(tenon_call *call, const tn_sequence &sequence, uint8_t *starts_run) {
  return TN_DISPATCH_BITS(sequence.format.size, launch_mark, call, sequence, starts_run);
}
