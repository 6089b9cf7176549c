// From ordered items to outputs, in one pass. A tile finds where its runs start, publishes
// how many there are, and finds its place by decoupled look-back. The outputs are
// reserved at their longest, and cut down after the wait. One read and one write bound the speed.
//
// CUDA may start blocks in any order, so each takes the next tile from a counter. The tiles that it
// waits for are then all running or finished.
#include "ops/unique/unique.cuh"

namespace {

constexpr int THREADS = 512, WARPS = THREADS / TN_WARP;

// Items for each thread.
template <typename Bits>
constexpr int MOST_ROUNDS = sizeof(Bits) == 8 ? 16 : 32;
constexpr int FEWEST_ROUNDS = 4;
// Up to here, large tiles would leave most multiprocessors idle.
constexpr int64_t MOST_FOR_SMALL_TILES = 1 << 20;

// Each tile has a word in each. It is 0 until it is written.
template <typename Word>
struct tile_statuses {
  unsigned *next_tile;
  Word *runs;         // Times 4, plus OWN or TOTAL.
  Word *last_starts;  // Plus 2, so that 1 means none. Only counts need them.
};

// Small tiles are many for their items, but the numbers in their statuses are small too.
template <int ROUNDS>
using status_word = std::conditional_t<ROUNDS == FEWEST_ROUNDS, uint32_t, uint64_t>;

constexpr uint64_t OWN = 1, TOTAL = 2;

struct runs_job {
  tn_sequence s;
  const tn_key_summary *summary;
  int64_t *total;
  void *values;
  int64_t *inverse, *counts;
  tn_item_list firsts;
};

struct tally {
  int runs, last_start;  // The latter within the tile.

  __device__ void add(unsigned starts, int first) {
    runs += __popc(starts);
    if (starts) last_start = first + TN_WARP - 1 - __clz(starts);
  }
};

// Each thread waits for a word of the tile that is its own index before `tile`.
template <typename Word>
__device__ uint64_t await(const Word *words, int64_t tile, uint64_t before_first) {
  tile -= threadIdx.x;
  if (tile < 0) return before_first;
  const volatile Word *address = words + tile;
  uint64_t word;
  while ((word = *address) == 0) __nanosleep(100);
  return word;
}

// The whole block looks back at once, because hundreds of tiles are in flight.
template <typename Word>
__device__ int64_t runs_before(const Word *words, int64_t tile) {
  __shared__ uint64_t of_warp[WARPS];
  if (tile > 0) __nanosleep(300);  // Looking at once holds up the writes that it looks for.
  for (int64_t runs = 0;; tile -= THREADS) {
    const uint64_t word = await(words, tile - 1, TOTAL);
    const unsigned totals = __ballot_sync(TN_ALL_LANES, word % 4 == TOTAL),
                   lane = threadIdx.x % TN_WARP;
    const uint64_t sum = tn_warp_sum(totals & ((1U << lane) - 1) ? 0 : word / 4);
    if (lane == 0) of_warp[threadIdx.x / TN_WARP] = 4 * sum + (totals ? TOTAL : OWN);
    __syncthreads();
    for (const uint64_t part : of_warp) {
      runs += part / 4;
      if (part % 4 == TOTAL) return runs;
    }
    __syncthreads();
  }
}

// For the first warp.
template <typename Word>
__device__ int64_t last_start_before(const Word *words, int64_t tile) {
  for (;; tile -= TN_WARP) {
    const uint64_t word = await(words, tile - 1, 2);
    const unsigned found = __ballot_sync(TN_ALL_LANES, word > 1);
    if (found) return __shfl_sync(TN_ALL_LANES, word, __ffs(found) - 1) - 2;
  }
}

// Makes equal values equal bits. Returns whether it is a NaN.
template <typename Bits>
__device__ bool normalize(const tn_key_format &format, Bits &bits) {
  const Bits magnitude = bits & ~static_cast<Bits>(format.sign);
  bits = sizeof(Bits) == 1 ? bits != 0 : magnitude ? bits : 0;
  return sizeof(Bits) > 1 && magnitude > static_cast<Bits>(format.infinity);
}

// Returns a bit for each round in which this lane's item starts a run. `above` is the item before
// the warp's first.
template <typename Bits, int ROUNDS>
__device__ unsigned find_starts(const tn_key_format &format, Bits (&items)[ROUNDS], Bits above) {
  unsigned starts = 0;
  if (format.infinity || format.is_bool) {
    normalize(format, above);
#pragma unroll
    for (int round = 0; round < ROUNDS; round++)
      starts |= unsigned{normalize(format, items[round])} << round;
  }
  const int lane = threadIdx.x % TN_WARP;
#pragma unroll
  for (int round = 0; round < ROUNDS; round++) {
    const auto before = static_cast<Bits>(
        __shfl_sync(TN_ALL_LANES, lane == TN_WARP - 1 ? above : items[round], lane - 1));
    if (items[round] != before) starts |= 1U << round;
    above = items[round];
  }
  return starts;
}

__global__ void __launch_bounds__(THREADS) clear(uint32_t *words, int64_t count) {
  tn_await_primary();
  for (int64_t i = tn_thread_index(); i < count; i += tn_thread_count()) words[i] = 0;
}

struct placed_tile {
  int64_t start;
  int size;
  int64_t earlier_runs, earlier_start;  // The latter is where the last of those starts.
};

// The start of a run writes the count of the one before, and the last position that of the last.
// `so_far` is of the tile's earlier warps.
template <bool MARKS, int ROUNDS>
__device__ void write_indices(const runs_job &job, const placed_tile tile, unsigned own_starts,
                              tally so_far) {
  const tn_sequence &s = job.s;
  const int lane = threadIdx.x % TN_WARP, first = threadIdx.x / TN_WARP * ROUNDS * TN_WARP;
#pragma unroll 4
  for (int round = 0; round < ROUNDS && first + round * TN_WARP < tile.size; round++) {
    const bool is_start = own_starts >> round & 1;
    const unsigned starts = __ballot_sync(TN_ALL_LANES, is_start);
    tally before = so_far;
    before.add(starts & ((1U << lane) - 1), first + round * TN_WARP);
    so_far.add(starts, first + round * TN_WARP);
    const int64_t position = tile.start + first + round * TN_WARP + lane,
                  item = s.order && position < s.count ? __ldg(&s.order[position]) : position;
    const int64_t run = tile.earlier_runs + before.runs + is_start - 1;
    const int64_t length =
        position - (before.runs ? tile.start + before.last_start : tile.earlier_start);
    if (job.inverse && position < s.count) job.inverse[item] = run;
    if (MARKS && is_start) job.firsts.set(run, item);
    if (job.counts && is_start && run > 0) job.counts[run - 1] = length;
    if (job.counts && position == s.count - 1) job.counts[run] = is_start ? 1 : length + 1;
  }
}

// A warp takes ROUNDS times 32 items in a row. With MARKS, they are bytes that say where runs
// start.
template <typename Bits, bool MARKS, int ROUNDS>
__global__ void __launch_bounds__(THREADS, 2)
    write_runs(const runs_job job, const tile_statuses<status_word<ROUNDS>> published) {
  __shared__ tally of_warp[WARPS];
  __shared__ int64_t earlier_start;
  __shared__ unsigned tile;
  constexpr int TILE = THREADS * ROUNDS;
  tn_await_primary();
  if (job.summary && job.summary->needs_no_sort()) return;
  const tn_sequence &s = job.s;
  if (threadIdx.x == 0) tile = gridDim.x > 1 ? atomicAdd(published.next_tile, 1) : 0;
  __syncthreads();
  const int64_t start = tile * int64_t{TILE};
  const Bits *items = static_cast<const Bits *>(s.ordered) + start;
  const int size = static_cast<int>(tn_min(TILE, s.count - start));
  const int lane = threadIdx.x % TN_WARP, warp = threadIdx.x / TN_WARP,
            first = warp * ROUNDS * TN_WARP;
  const int rounds =
      min(max(size - first - lane + TN_WARP - 1, 0) / TN_WARP, ROUNDS);  // That this lane has.
  Bits loaded[ROUNDS];
#pragma unroll
  for (int round = 0; round < ROUNDS; round++)
    loaded[round] = round < rounds ? items[first + lane + round * TN_WARP] : 0;
  unsigned own_starts = start + threadIdx.x == 0;
  if constexpr (MARKS) {
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) own_starts |= unsigned{loaded[round]} << round;
  } else {
    own_starts |=
        find_starts(s.format, loaded, items[start + first > 0 ? min(first, size) - 1 : 0]);
    own_starts &= static_cast<unsigned>((UINT64_C(1) << rounds) - 1);
  }
  const int own_last = own_starts ? first + (31 - __clz(own_starts)) * TN_WARP + lane : 0;
  const tally in_warp = {__reduce_add_sync(TN_ALL_LANES, __popc(own_starts)),
                         __reduce_max_sync(TN_ALL_LANES, own_last)};
  if (lane == 0) of_warp[warp] = in_warp;
  __syncthreads();

  const tally of_other = lane < (warp == 0 ? WARPS : warp) ? of_warp[lane] : tally{};
  tally so_far = {__reduce_add_sync(TN_ALL_LANES, of_other.runs),
                  __reduce_max_sync(TN_ALL_LANES, of_other.last_start)};
  volatile status_word<ROUNDS> *const runs = published.runs, *const last_starts =
                                                                 published.last_starts;
  const bool is_last = tile == gridDim.x - 1;
  if (threadIdx.x == 0) {
    runs[tile] = uint64_t{4} * so_far.runs + OWN;
    if (job.counts) last_starts[tile] = so_far.runs ? start + so_far.last_start + 2 : 1;
  }
  const int64_t earlier_runs = runs_before(published.runs, tile);
  if (warp == 0) {
    if (lane == 0) runs[tile] = 4 * (earlier_runs + so_far.runs) + TOTAL;
    if (lane == 0 && is_last) *job.total = earlier_runs + so_far.runs;
    const int64_t last_start =
        job.counts && (so_far.runs || is_last) ? last_start_before(published.last_starts, tile) : 0;
    if (lane == 0) earlier_start = last_start;
    so_far = {};
  }

  if constexpr (!MARKS) {
    Bits *values = static_cast<Bits *>(job.values) + earlier_runs + so_far.runs;
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
      const unsigned starts = __ballot_sync(TN_ALL_LANES, own_starts >> round & 1);
      if (own_starts >> round & 1) values[__popc(starts & ((1U << lane) - 1))] = loaded[round];
      values += __popc(starts);
    }
  }
  if (!job.inverse && !job.counts && !MARKS) return;
  __syncthreads();
  write_indices<MARKS, ROUNDS>(job, {start, size, earlier_runs, earlier_start}, own_starts, so_far);
}

constexpr int ELEMENTS_IN_FLIGHT = 4;

// values is [outer, runs, inner].
template <typename Bits>
__global__ void __launch_bounds__(THREADS)
    write_slices(const tn_sequence s, const tn_item_list firsts, tn_divisor runs, tn_divisor inner,
                 Bits *values) {
  constexpr int TILE = THREADS * ELEMENTS_IN_FLIGHT;
  const int64_t count = runs.value * s.width;
  for (int64_t first = int64_t{blockIdx.x} * TILE + threadIdx.x; first < count;
       first += int64_t{gridDim.x} * TILE) {
    Bits elements[ELEMENTS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < ELEMENTS_IN_FLIGHT; i++) {
      int64_t outer = tn_min(first + i * THREADS, count - 1);
      const int64_t within = tn_peel(outer, inner), item = firsts.get(tn_peel(outer, runs));
      elements[i] =
          static_cast<const Bits *>(s.items)[item * s.width + outer * inner.value + within];
    }
#pragma unroll
    for (int i = 0; i < ELEMENTS_IN_FLIGHT; i++) {
      if (first + i * THREADS < count) values[first + i * THREADS] = elements[i];
    }
  }
}

// The total, the counter and the statuses share one allocation.
template <typename Bits, bool MARKS, int ROUNDS>
tenon_status launch_tiles(tenon_call *call, runs_job *job, tn_key_summary *summary) {
  using word = status_word<ROUNDS>;
  const int64_t tiles = tn_ceil_div(job->s.count, THREADS * ROUNDS),
                bytes = (job->counts ? 2 : 1) * tiles * sizeof(word);
  int64_t *memory;
  TENON_TRY(tn_scratch_array(call, 2 + tn_ceil_div(bytes, sizeof *memory), &memory));
  job->total = summary ? &summary->runs : memory;
  auto *next_tile = reinterpret_cast<unsigned *>(memory + 1);
  word *words = reinterpret_cast<word *>(memory + 2);
  if (tiles > 1) {
    TENON_TRY(tn_launch_dependent(call, clear, {tenon_grid_size(tiles, THREADS), THREADS},
                                  next_tile, 2 + bytes / int64_t{sizeof(uint32_t)}));
  }
  return tn_launch_dependent(call, write_runs<Bits, MARKS, ROUNDS>,
                             {tenon_grid_size(tiles, 1), THREADS}, *job,
                             tile_statuses<word>{next_tile, words, words + tiles});
}

template <typename Bits, bool MARKS>
tenon_status launch_runs(tenon_call *call, runs_job *job, tn_key_summary *summary) {
  // Slices with counts have the least scratch to spare for statuses.
  return job->s.count <= MOST_FOR_SMALL_TILES / (MARKS && job->counts ? 2 : 1)
             ? launch_tiles<Bits, MARKS, FEWEST_ROUNDS>(call, job, summary)
             : launch_tiles<Bits, MARKS, MOST_ROUNDS<Bits>>(call, job, summary);
}

tenon_status launch_runs_of_slices(tenon_call *call, runs_job *job) {
  const int64_t count = job->s.count;
  TENON_TRY(tn_scratch_array(call, count, &job->firsts.low));
  if (count > UINT32_MAX) TENON_TRY(tn_scratch_array(call, count, &job->firsts.high));
  // The marks borrow the list's end. A run's entry covers none past its own, and those are read.
  uint8_t *marks = reinterpret_cast<uint8_t *>(job->firsts.low + count) - count;
  TENON_TRY(tn_mark_slices(call, job->s, marks));
  job->s.ordered = marks;
  return launch_runs<uint8_t, true>(call, job, nullptr);
}

tenon_status reserve(tenon_call *call, runs_job *job) {
  const auto &options = *static_cast<const tenon_unique_options *>(call->options);
  const auto output = [&](int index, auto **data) {
    return tenon_call_reserve_output(call, index, job->s.count, reinterpret_cast<void **>(data));
  };
  if (options.return_inverse) TENON_TRY(output(TN_UNIQUE_INVERSE, &job->inverse));
  if (options.return_counts) TENON_TRY(output(TN_UNIQUE_COUNTS, &job->counts));
  return job->s.are_slices ? TENON_OK : output(TN_UNIQUE_VALUES, &job->values);
}

template <typename Bits>
tenon_status write(tenon_call *call, const tn_sequence &s, tn_key_summary *summary, tn_runs *out) {
  runs_job job = {s, summary, nullptr, nullptr, nullptr, nullptr, {}};
  TENON_TRY(reserve(call, &job));
  TENON_TRY((s.are_slices ? launch_runs_of_slices(call, &job)
                          : launch_runs<Bits, false>(call, &job, summary)));
  out->firsts = job.firsts;
  static_assert(offsetof(tn_key_summary, runs) == 0);
  return tenon_call_read(call, job.total, summary ? sizeof *summary : sizeof *job.total,
                         &out->found);
}

template <typename Bits>
tenon_status launch_slices(tenon_call *call, const tn_sequence &s, const tn_runs &runs) {
  const int64_t inner = static_cast<const tn_unique_plan *>(call->plan)->axis.inner;
  return tenon_launch(
      call, write_slices<Bits>,
      {tenon_grid_size(runs.found.runs * s.width, THREADS * ELEMENTS_IN_FLIGHT), THREADS}, s,
      runs.firsts, tn_make_divisor(runs.found.runs), tn_make_divisor(inner),
      static_cast<Bits *>(call->outputs[TN_UNIQUE_VALUES]->data));
}

}  // namespace

tenon_status tn_write_runs(tenon_call *call, const tn_sequence &sequence, tn_key_summary *summary,
                           tn_runs *out) {
  return TN_DISPATCH_BITS(sequence.format.size, write, call, sequence, summary, out);
}

tenon_status tn_write_slices(tenon_call *call, const tn_sequence &sequence, const tn_runs &runs) {
  return TN_DISPATCH_BITS(sequence.format.size, launch_slices, call, sequence, runs);
}
