// A merge sort of slices, with a launch for each doubling of the runs. Only the order moves, so the
// scattered reads of comparing bound the speed.
#include "ops/unique/unique_slices.cuh"

namespace {

// Merges each two neighbouring runs of `length`. A team finds where `each` places of the result
// begin in both runs, and merges from there. Equal slices of the left run go first. With `sorted`,
// only the slices that share a prefix across the two runs can move.
template <typename Bits, int TEAM>
__global__ void __launch_bounds__(TN_SLICE_THREADS)
    merge(const tn_sequence s, tn_prefixes sorted, int64_t length, int each, uint32_t *merged) {
  tn_await_previous();
  if (sorted.keys && !sorted.found->is_unsettled) return;
  const auto differ = [&](int64_t left, int64_t right) {
    return sorted.keys && sorted.keys[left] != sorted.keys[right];
  };
  for (int64_t first = tn_thread_index() / TEAM * each; first < s.count;
       first += tn_thread_count() / TEAM * each) {
    const int64_t begin = first & -(2 * length), middle = tn_min(begin + length, s.count),
                  end = tn_min(middle + length, s.count), stop = tn_min(first + each, end);
    if (middle == end || differ(tn_min(stop, middle) - 1, tn_max(first, middle))) {
      for (int64_t place = first + threadIdx.x % TEAM; place < stop; place += TEAM)
        merged[place] = static_cast<uint32_t>(s.item_at(place));
      continue;
    }
    const bool keys_help = differ(begin, end - 1);
    const auto in_order = [&](int64_t left, int64_t right) {
      return (keys_help && differ(left, right)) ||
             tn_compare_slices<Bits, TEAM, false>(s, s.item_at(left), s.item_at(right)) <= 0;
    };
    // How far the left run has been used at `place`, which is between `low` and `high`.
    const auto search = [&](int64_t place, int64_t low, int64_t high) {
      for (low = tn_max(low, place - (end - middle)), high = tn_min(high, middle); low < high;) {
        const int64_t guess = (low + high) / 2;
        if (in_order(guess, middle + (place - 1 - guess))) {
          low = guess + 1;
        } else {
          high = guess;
        }
      }
      return low;
    };
    // Lone threads first make the same search as the rest of their warp, and share its reads.
    const int64_t common = TEAM == 1 ? tn_max(begin, first & -(each * TN_WARP)) : begin;
    int64_t left = search(common, begin, common);
    left = search(first, left, left + (first - common));
    for (int64_t place = first, right = middle + (first - left); place < stop; place++) {
      const int64_t next =
          right == end || (left < middle && in_order(left, right)) ? left++ : right++;
      if (threadIdx.x % TEAM == 0) merged[place] = static_cast<uint32_t>(s.item_at(next));
    }
  }
}

// More places share one search for their start, but fewer keep more teams busy.
int64_t places_for_a_team(const tn_sequence &s) {
  if (s.count < TN_MANY_SLICES) return 1;
  if (tn_team_size(s) == 1) return s.count < 128 * TN_MANY_SLICES ? 4 : 8;
  return s.count < 16 * TN_MANY_SLICES ? 4 : 16;
}

// Makes an even number of passes, so that the order ends in `home` whether or not they do anything.
template <typename Bits>
tenon_status merge_sort(tenon_call *call, tn_sequence *s, tn_prefixes sorted, uint32_t *home,
                        uint32_t *away) {
  for (int64_t length = 1; length < s->count || s->order != home; length *= 2) {
    uint32_t *merged = s->order == away ? home : away;
    const int each = static_cast<int>(tn_min(2 * length, places_for_a_team(*s)));
    const tenon_launch_shape shape = {
        tn_resident_blocks(call, s->count, TN_SLICE_THREADS / tn_team_size(*s) * each, 8),
        TN_SLICE_THREADS};
    TENON_TRY(
        tn_launch_next(call, TN_FOR_TEAM(merge, *s), shape, *s, sorted, length, each, merged));
    s->order = merged;
  }
  return TENON_OK;
}

}  // namespace

tenon_status tn_merge_slices(tenon_call *call, tn_sequence *sequence, tn_prefixes sorted,
                             uint32_t *home, uint32_t *away) {
  return TN_DISPATCH_BITS(sequence->format.size, merge_sort, call, sequence, sorted, home, away);
}
