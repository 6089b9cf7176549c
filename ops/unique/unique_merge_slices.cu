// A merge sort of slices, with a pass for each doubling of the runs. Only the order moves, so the
// scattered reads of comparing bound the speed.
#include "ops/unique/unique_slices.cuh"

namespace {

// Positions fit 32 bits, and arithmetic on them is much of the work.
struct two_runs {
  uint32_t begin, middle, end;
};

// Fills the places from `first` up to `stop`. The team finds where they begin in both runs, and
// merges from there. Equal slices of the left run go first. With `keys`, only the slices that share
// a prefix across the two runs can move.
template <typename Bits, int TEAM>
__device__ void merge_places(const tn_sequence &s, const uint32_t *keys, two_runs runs,
                             uint32_t first, uint32_t stop, uint32_t warp_first, uint32_t *merged) {
  const uint32_t middle = runs.middle, end = runs.end;
  const auto item = [&](uint32_t position) { return static_cast<uint32_t>(s.item_at(position)); };
  const auto differ = [&](uint32_t left, uint32_t right) {
    return keys && keys[left] != keys[right];
  };
  if (middle == end || differ(min(stop, middle) - 1, max(first, middle))) {
    for (uint32_t i = threadIdx.x % TEAM; i < stop - first; i += TEAM)
      merged[first + i] = item(first + i);
    return;
  }
  const bool keys_help = differ(runs.begin, end - 1);
  const auto in_order = [&](uint32_t left, uint32_t right) {
    return (keys_help && differ(left, right)) ||
           tn_compare_slices<Bits, TEAM, false>(s, item(left), item(right)) <= 0;
  };
  // How far the left run has been used at `place`, which is between `low` and `high`.
  const auto search = [&](uint32_t place, uint32_t low, uint32_t high) {
    for (low = max(low, place - min(place, end - middle)), high = min(high, middle); low < high;) {
      const uint32_t guess = low + (high - low) / 2;
      if (in_order(guess, middle + (place - 1 - guess))) {
        low = guess + 1;
      } else {
        high = guess;
      }
    }
    return low;
  };
  // Lone threads first make the same search as the rest of their warp, and share its reads.
  const uint32_t common = TEAM == 1 ? max(runs.begin, warp_first) : runs.begin;
  uint32_t left = TEAM == 1 ? search(common, runs.begin, common) : common;
  left = search(first, left, left + (first - common));
  for (uint32_t place = first, right = middle + (first - left); place < stop; place++) {
    const uint32_t next =
        right == end || (left < middle && in_order(left, right)) ? left++ : right++;
    if (threadIdx.x % TEAM == 0) merged[place] = item(next);
  }
}

struct passes {
  int64_t first_length, end_length;  // Of the runs.
  int places_for_a_team;
  uint32_t *home, *away;
};

// A block has a span of places, and may make several passes only if their runs lie within that.
template <typename Bits, int TEAM>
__global__ void __launch_bounds__(TN_SLICE_THREADS, 4)
    merge(const tn_sequence s, tn_prefixes sorted, const passes p) {
  tn_await_primary();
  if (sorted.keys && !sorted.found->is_unsettled) return;
  const auto clamped = [&](int64_t place) { return static_cast<uint32_t>(tn_min(place, s.count)); };
  const int64_t span = TN_SLICE_THREADS / TEAM * p.places_for_a_team;
  for (int64_t start = blockIdx.x * span; start < s.count; start += gridDim.x * span) {
    const int64_t own = start + threadIdx.x / TEAM * p.places_for_a_team;
    const uint32_t own_end = clamped(own + p.places_for_a_team),
                   warp_first = clamped(own & -(p.places_for_a_team * TN_WARP));
    tn_sequence so_far = s;
    for (int64_t length = p.first_length; length < p.end_length; length *= 2) {
      uint32_t *merged = so_far.order == p.away ? p.home : p.away;
      if (length > p.first_length) __syncthreads();
      for (uint32_t first = clamped(own), stop; first < own_end; first = stop) {
        const int64_t begin = first & -(2 * length);
        const two_runs runs = {clamped(begin), clamped(begin + length),
                               clamped(begin + 2 * length)};
        stop = min(own_end, runs.end);
        merge_places<Bits, TEAM>(so_far, sorted.keys, runs, first, stop, warp_first, merged);
      }
      so_far.order = merged;
    }
  }
}

// More places share one search for their start, but fewer keep more teams busy.
int places_for_a_team(const tn_sequence &s) {
  if (s.count < TN_MANY_SLICES) return 1;
  const int64_t threads = s.count * tn_team_size(s);
  return threads < 1 << 18 ? 2 : threads < 1 << 20 ? 4 : 8;
}

// Makes an even number of passes, so that the order ends in `home` whether or not they do anything.
template <typename Bits>
tenon_status merge_sort(tenon_call *call, tn_sequence *s, tn_prefixes sorted, uint32_t *home,
                        uint32_t *away) {
  const int places = places_for_a_team(*s), span = TN_SLICE_THREADS / tn_team_size(*s) * places;
  const tenon_launch_shape shape = {tn_persistent_blocks(call, s->count, span, 8),
                                    TN_SLICE_THREADS};
  int64_t length = 1;
  const auto is_done = [&] { return length >= s->count && s->order == home; };
  while (!is_done()) {
    const tn_sequence before = *s;
    const int64_t first_length = length;
    do {
      length *= 2;
      s->order = s->order == away ? home : away;
    } while (!is_done() && tn_min(2 * length, s->count) <= span);
    TENON_TRY(tn_launch_dependent(call, TN_FOR_TEAM(merge, *s), shape, before, sorted,
                                  passes{first_length, length, places, home, away}));
  }
  return TENON_OK;
}

}  // namespace

tenon_status tn_merge_slices(tenon_call *call, tn_sequence *sequence, tn_prefixes sorted,
                             uint32_t *home, uint32_t *away) {
  return TN_DISPATCH_BITS(sequence->format.size, merge_sort, call, sequence, sorted, home, away);
}
