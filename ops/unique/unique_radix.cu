// A stable radix sort over only the bits in which the keys differ, after Adinets and Merrill's
// Onesweep (2022). CUB's cannot serve, because its host must know how many passes there are.
//
// All the passes are one launch. Blocks take tiles by ticket, so whatever a block waits for belongs
// to a block that is already running. A tile ranks its keys, publishes how many it has
// of each digit, and finds its place by decoupled look-back. Each pass reads and writes
// every key, which bounds the speed.
#include "ops/unique/unique.cuh"

namespace {

constexpr int THREADS = 384, WARPS = THREADS / TN_WARP, BLOCKS_PER_PROCESSOR = 2;
constexpr int COUNTING_THREADS = 1024;
constexpr int LOOK_BACK = 8;  // Tiles asked at once.

// Keys for each thread.
template <typename Bits>
constexpr int MOST_KEYS = sizeof(Bits) == 8   ? 16
                          : sizeof(Bits) == 4 ? 24
                                              : 28;
constexpr int FEWEST_KEYS = 8;
// Small tiles keep more multiprocessors busy, but their statuses take more scratch. Only a sort
// that keeps an order has that to spare, in the room that the outputs will take.
constexpr int64_t MOST_FOR_SMALL_TILES = 1 << 19;

// What a tile says of one digit: a count, whether that includes all the earlier tiles, and the
// parity of the pass, which tells it from what the pass before left.
template <typename Word>
struct tile_status {
  static constexpr Word ODD_PASS = Word{1} << (8 * sizeof(Word) - 1), TOTAL = ODD_PASS / 2,
                        COUNT = TOTAL - 1;
};

struct sort_job {
  tn_sequence s;
  const tn_key_summary *summary;
  tn_radix_counts *counts;
  void *keys[2];  // The last pass writes the first of each pair.
  uint32_t *orders[2];
  void *statuses;  // [tile][digit]
  int64_t tiles, status_vectors;
};

__device__ int passes_for(const tn_key_range &range) {
  return (range.bits + TN_DIGIT_BITS - 1) / TN_DIGIT_BITS;
}

template <typename Bits>
__device__ unsigned digit_of(Bits key, int shift) {
  return static_cast<unsigned>(key >> shift) % TN_DIGITS;
}

template <typename Bits>
__global__ void __launch_bounds__(COUNTING_THREADS) count_digits(const sort_job job) {
  __shared__ unsigned counts[sizeof(Bits)][TN_DIGITS];
  tn_await_primary();
  const tn_key_range range = job.summary->range;
  const int passes = passes_for(range);
  if (job.summary->needs_no_sort() || passes == 0) return;
  for (int64_t i = tn_thread_index(); i < job.status_vectors; i += tn_thread_count())
    static_cast<int4 *>(job.statuses)[i] = {-1, -1, -1, -1};
  // With an odd number of passes, the first writes over the order that it is to go on from.
  for (int64_t i = tn_thread_index(); job.s.order && passes % 2 && i < job.s.count;
       i += tn_thread_count())
    job.orders[1][i] = job.orders[0][i];
  for (int i = threadIdx.x; i < passes * TN_DIGITS; i += COUNTING_THREADS)
    counts[i / TN_DIGITS][i % TN_DIGITS] = 0;
  __syncthreads();
  tn_for_each_batch<Bits>(job.s.format, job.s.items, job.s.count, [&](const auto &batch) {
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT; i++) {
      const Bits varying =
          static_cast<Bits>(batch.keys[i] - static_cast<Bits>(range.low)) >> range.shift;
#pragma unroll
      for (int pass = 0; pass < static_cast<int>(sizeof(Bits)); pass++) {
        if (pass < passes && batch.has(i))
          atomicAdd(&counts[pass][digit_of(varying, pass * TN_DIGIT_BITS)], 1);
      }
    }
    return true;
  });
  __syncthreads();
  for (int i = threadIdx.x; i < passes * TN_DIGITS; i += COUNTING_THREADS) {
    const unsigned count = counts[i / TN_DIGITS][i % TN_DIGITS];
    if (count) atomicAdd(&job.counts->histograms[i / TN_DIGITS][i % TN_DIGITS], count);
  }
}

// The sum of the values of the threads before this one. Only the first TN_DIGITS threads have any.
template <typename T>
__device__ T sum_before(T value) {
  __shared__ T of_warp[WARPS];
  const unsigned lane = threadIdx.x % TN_WARP, warp = threadIdx.x / TN_WARP;
  T sum = value;
#pragma unroll
  for (unsigned distance = 1; distance < TN_WARP; distance *= 2) {
    const T below = __shfl_up_sync(TN_ALL_LANES, sum, distance);
    if (lane >= distance) sum += below;
  }
  if (lane == TN_WARP - 1) of_warp[warp] = sum;
  __syncthreads();
#pragma unroll
  for (unsigned other = 0; other < TN_DIGITS / TN_WARP - 1; other++)
    sum += other < warp ? of_warp[other] : 0;
  return sum - value;
}

// How many keys with this digit the warp has met before this lane's.
__device__ unsigned rank_in_warp(unsigned digit, unsigned *counts) {
  unsigned same = TN_ALL_LANES;
#pragma unroll
  for (int bit = 0; bit < TN_DIGIT_BITS; bit++) {
    // In C++ this compiles to twice the instructions, in the loop that the sort spends most in.
    unsigned agreeing;
    asm volatile(
        "{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, -1; "
        "@!p not.b32 %0, %0; }"
        : "=r"(agreeing)
        : "r"(digit), "r"(1 << bit));
    same &= agreeing;
  }
  const unsigned lane = threadIdx.x % TN_WARP, last = TN_WARP - 1 - __clz(same),
                 below = __popc(same & ((1U << lane) - 1));
  const unsigned earlier = lane == last ? atomicAdd(&counts[digit], below + 1) : 0;
  return __shfl_sync(TN_ALL_LANES, earlier, last) + below;
}

// Each result is the key's rank times TN_DIGITS, plus its digit.
template <typename Bits, int KEYS>
__device__ void rank_keys(const Bits (&keys)[KEYS], int shift, unsigned *counts,
                          unsigned (&ranks)[KEYS]) {
#pragma unroll
  for (int i = 0; i < KEYS; i++) {
    const unsigned digit = digit_of(keys[i], shift);
    ranks[i] = rank_in_warp(digit, counts) * TN_DIGITS + digit;
    asm volatile("" : "+r"(ranks[i]));  // Keeps the two in one register.
  }
}

// Replaces each warp's count of the thread's digit with the place of its first such key.
__device__ void turn_into_places(unsigned (&counts)[WARPS][TN_DIGITS], unsigned next) {
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) {
    const unsigned in_warp = counts[warp][threadIdx.x];
    counts[warp][threadIdx.x] = next;
    next += in_warp;
  }
}

// The thread's items lie a warp apart from `first`. Past `known` positions, each is its position.
template <int KEYS>
__device__ void stage_order(const uint32_t *order, int known, int64_t first,
                            const unsigned (&places)[KEYS], uint32_t *staged) {
  uint32_t items[KEYS];
#pragma unroll
  for (int i = 0; i < KEYS; i++) {
    items[i] = i * TN_WARP < known ? __ldcg(order + first + i * TN_WARP)
                                   : static_cast<uint32_t>(first) + i * TN_WARP;
  }
#pragma unroll
  for (int i = 0; i < KEYS; i++) staged[places[i]] = items[i];
}

// `own` is this tile's status for the thread's digit. Returns the count of the earlier tiles.
template <typename Word>
__device__ Word look_back(const volatile Word *own, int64_t tile, Word parity) {
  Word earlier = 0;
  for (;;) {
    Word seen[LOOK_BACK];
#pragma unroll
    for (int i = 0; i < LOOK_BACK; i++)
      seen[i] = i < tile ? own[-(i + 1) * TN_DIGITS] : parity | tile_status<Word>::TOTAL;
#pragma unroll
    for (int i = 0; i < LOOK_BACK; i++, tile--, own -= TN_DIGITS) {
      if ((seen[i] & tile_status<Word>::ODD_PASS) != parity) break;
      earlier += seen[i] & tile_status<Word>::COUNT;
      if (seen[i] & tile_status<Word>::TOTAL) return earlier;
    }
  }
}

// Between passes, keys are kept less the least of them.
template <typename Bits, typename Word, int KEYS>
__device__ void sort_tile(const sort_job &job, const tn_key_range &range, int pass, int64_t tile,
                          Word digit_start) {
  constexpr int TILE = THREADS * KEYS;
  extern __shared__ uint64_t staging[];
  __shared__ unsigned counts[WARPS][TN_DIGITS];
  __shared__ Word offsets[TN_DIGITS];  // From a place in the tile to its place in the output.
  Bits *staged_keys = reinterpret_cast<Bits *>(staging);
  uint32_t *staged_order = reinterpret_cast<uint32_t *>(staged_keys + TILE);

  const tn_keys<Bits> format(job.s.format);
  const Bits low = static_cast<Bits>(range.low);
  const int passes_left = passes_for(range) - 1 - pass, shift = range.shift + pass * TN_DIGIT_BITS;
  // Which of each pair this pass writes. Keys that lie in the first must start by leaving it.
  const bool odd = passes_left % 2, odd_keys = job.keys[0] == job.s.items ? pass % 2 == 0 : odd;
  int thread = threadIdx.x;
  asm volatile("" : "+r"(thread));  // Or every key's index is kept in a register from tile to tile.
  const int warp = thread / TN_WARP, first = warp * TN_WARP * KEYS + thread % TN_WARP;
  const int64_t start = tile * TILE;
  const int size = static_cast<int>(tn_min(TILE, job.s.count - start));

  const Bits *from = static_cast<const Bits *>(pass == 0  ? job.s.items
                                               : odd_keys ? job.keys[0]
                                                          : job.keys[1]) +
                     start + first;
  Bits keys[KEYS];
#pragma unroll
  for (int i = 0; i < KEYS; i++)
    keys[i] = first + i * TN_WARP < size ? __ldcg(from + i * TN_WARP) : static_cast<Bits>(~Bits{0});
  for (int digit = threadIdx.x % TN_WARP; digit < TN_DIGITS; digit += TN_WARP)
    counts[warp][digit] = 0;
  __syncwarp();
  if (pass == 0) {
#pragma unroll
    for (int i = 0; i < KEYS; i++) {
      if (first + i * TN_WARP < size) keys[i] = format.key(keys[i]) - low;
    }
  }
  unsigned places[KEYS];
  rank_keys(keys, shift, counts[warp], places);
  __syncthreads();

  // Each of the first threads now sees to one digit.
  const bool has_digit = threadIdx.x < TN_DIGITS;
  const Word parity = pass % 2 ? tile_status<Word>::ODD_PASS : 0;
  volatile Word *own_status = static_cast<Word *>(job.statuses) + tile * TN_DIGITS + threadIdx.x;
  unsigned count = 0;
  if (has_digit) {
#pragma unroll
    for (int w = 0; w < WARPS; w++) count += counts[w][threadIdx.x];
    *own_status = parity | count;
  }
  const unsigned before = sum_before(count);
  if (has_digit) turn_into_places(counts, before);
  __syncthreads();

#pragma unroll
  for (int i = 0; i < KEYS; i++) {
    places[i] = places[i] / TN_DIGITS + counts[warp][places[i] % TN_DIGITS];
    staged_keys[places[i]] = keys[i];
  }
  uint32_t *order_out = odd ? job.orders[1] : job.orders[0];
  if (order_out) {
    const uint32_t *order_in = odd ? job.orders[0] : job.orders[1];
    stage_order(order_in, pass > 0 || job.s.order ? size - first : 0, start + first, places,
                staged_order);
  }
  if (has_digit) {
    const Word earlier = look_back(own_status, tile, parity);
    *own_status =
        parity | tile_status<Word>::TOTAL | ((earlier + count) & tile_status<Word>::COUNT);
    offsets[threadIdx.x] = digit_start + earlier - before;
  }
  __syncthreads();

  Bits *to = static_cast<Bits *>(odd_keys ? job.keys[1] : job.keys[0]);
#pragma unroll 8
  for (int place = threadIdx.x; place < size; place += THREADS) {
    const Bits key = staged_keys[place];
    const Word destination = offsets[digit_of(key, shift)] + place;
    to[destination] = passes_left ? key : format.bits(key + low);
    if (order_out) order_out[destination] = staged_order[place];
  }
}

template <typename Bits, typename Word, int KEYS>
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR) radix_sort(const sort_job job) {
  __shared__ int64_t ticket;
  tn_await_primary();
  tn_radix_counts *counts = job.counts;
  const tn_key_range range = job.summary->range;
  if (job.summary->needs_no_sort()) return;
  Word digit_start = 0;
  int pass = -1;
  int64_t pass_end = 0;  // The first ticket of the next pass.
  for (unsigned long long finished = 0;; finished++) {
    if (threadIdx.x == 0) ticket = static_cast<int64_t>(atomicAdd(&counts->tickets, 1));
    __syncthreads();
    const int64_t own = ticket;
    if (own >= pass_end) {
      while (own >= pass_end) pass++, pass_end += job.tiles;
      const bool is_over = pass >= passes_for(range);
      if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(&counts->finished_tiles, finished);
        const volatile unsigned long long &all_finished = counts->finished_tiles;
        while (!is_over && static_cast<int64_t>(all_finished) < pass_end - job.tiles)
          __nanosleep(100);
        __threadfence();
      }
      if (is_over) return;
      finished = 0;
      digit_start = static_cast<Word>(
          sum_before(threadIdx.x < TN_DIGITS ? counts->histograms[pass][threadIdx.x] : 0));
    }
    sort_tile<Bits, Word, KEYS>(job, range, pass, own - (pass_end - job.tiles), digit_start);
  }
}

template <typename Bits, typename Word, int KEYS>
tenon_status launch(tenon_call *call, sort_job job) {
  constexpr int TILE = THREADS * KEYS;
  const int64_t count = job.s.count;
  const int shared_bytes = TILE * (sizeof(Bits) + (job.orders[0] ? sizeof(uint32_t) : 0));
  TENON_TRY((tn_allow_shared_bytes<radix_sort<Bits, Word, KEYS>>(
      call, TILE * (sizeof(Bits) + sizeof(uint32_t)))));
  job.tiles = tn_ceil_div(count, TILE);
  job.status_vectors = job.tiles * TN_DIGITS * sizeof(Word) / sizeof(int4);
  const int64_t status_bytes = job.status_vectors * sizeof(int4),
                order_bytes = job.orders[0] ? tn_ceil_div(count, 4) * 16 : 0;
  tn_temporary<char> spare;
  TENON_TRY(spare.allocate(call, status_bytes + order_bytes + count * sizeof(Bits)));
  job.statuses = spare.data();
  job.orders[1] = order_bytes ? reinterpret_cast<uint32_t *>(spare.data() + status_bytes) : nullptr;
  job.keys[1] = spare.data() + status_bytes + order_bytes;
  TENON_TRY(tn_launch_dependent(
      call, count_digits<Bits>,
      {tn_persistent_blocks(call, count, COUNTING_THREADS * TN_KEYS_IN_FLIGHT, 2),
       COUNTING_THREADS},
      job));
  return tn_launch_dependent(call, radix_sort<Bits, Word, KEYS>,
                             {tn_persistent_blocks(call, job.tiles, 1, BLOCKS_PER_PROCESSOR),
                              THREADS, static_cast<size_t>(shared_bytes)},
                             job);
}

template <typename Bits>
tenon_status dispatch(tenon_call *call, const sort_job &job) {
  if (job.orders[0] && job.s.count <= MOST_FOR_SMALL_TILES)
    return launch<Bits, uint32_t, FEWEST_KEYS>(call, job);
  return job.s.count <= tile_status<uint32_t>::COUNT
             ? launch<Bits, uint32_t, MOST_KEYS<Bits>>(call, job)
             : launch<Bits, uint64_t, MOST_KEYS<Bits>>(call, job);
}

}  // namespace

tenon_status tn_radix_sort(tenon_call *call, tn_sequence *sequence, void *sorted, uint32_t *order,
                           const tn_key_summary *summary, tn_radix_counts *counts) {
  sort_job job = {*sequence, summary, counts, {sorted}, {order}, nullptr, 0, 0};
  sequence->ordered = sorted;
  sequence->order = order;
  const size_t size = sequence->format.size;
  return (size == 8   ? dispatch<uint64_t>
          : size == 4 ? dispatch<uint32_t>
                      : dispatch<uint16_t>)(call, job);
}
