// The min and max pass. Finds the least and greatest key, and the low bits in which all keys agree,
// as floats that hold whole numbers do: of all the elements, or of each column of slices. One read
// bounds the speed. A second kernel adds up the first's results, so nothing has to be zeroed
// beforehand.
#include <cub/block/block_reduce.cuh>

#include "ops/unique/unique.cuh"

namespace {

constexpr int THREADS = 512, BLOCKS_PER_PROCESSOR = 4;

struct extent {
  uint64_t least, greatest, varying;
};

constexpr extent NOTHING = {UINT64_MAX, 0, 0};

struct combine {
  __device__ extent operator()(const extent &a, const extent &b) const {
    return {min(a.least, b.least), max(a.greatest, b.greatest), a.varying | b.varying};
  }
};

// The first thread gets the result.
__device__ extent reduce_block(const extent &own) {
  using reduce = cub::BlockReduce<extent, THREADS>;
  __shared__ reduce::TempStorage storage;
  return reduce(storage).Reduce(own, combine());
}

__device__ int agreeing_low_bits(uint64_t varying) {
  return varying ? __ffsll(static_cast<long long>(varying)) - 1 : 0;
}

// A thread stops once its own keys span more than `widest_of_use`, as more keys only widen that.
template <typename Bits>
__global__ void __launch_bounds__(THREADS)
    measure(const tn_key_format format, const void *elements, int64_t count, uint64_t widest_of_use,
            extent *of_block) {
  tn_trigger_dependents();
  const Bits first = tn_keys<Bits>(format).key(*static_cast<const Bits *>(elements));
  Bits least = static_cast<Bits>(NOTHING.least), greatest = 0, varying = 0;
  tn_for_each_batch<Bits>(format, elements, count, [&](const auto &batch) {
    for (const Bits key : batch.keys) {
      least = key < least ? key : least;
      greatest = key > greatest ? key : greatest;
      varying |= key ^ first;
    }
    if (static_cast<uint64_t>(greatest - least) >> agreeing_low_bits(varying) <= widest_of_use)
      return true;
    least = 0, greatest = varying = static_cast<Bits>(~Bits{0});
    return false;
  });
  const extent total = reduce_block({least, greatest, varying});
  if (threadIdx.x == 0) of_block[blockIdx.x] = total;
}

// Each NaN is a value of its own, so a bit cannot stand for them.
__device__ tn_key_range plan(const tn_key_format &format, const extent &all, int64_t capacity) {
  const int shift = agreeing_low_bits(all.varying);
  const uint64_t last = (all.greatest - all.least) >> shift;
  const bool fits =
      last / 32 < static_cast<uint64_t>(capacity) && !tn_is_nan_key(&format, all.greatest);
  return {all.least, static_cast<int16_t>(shift),
          static_cast<int16_t>(64 - __clzll(static_cast<long long>(last | 1))),
          fits ? static_cast<uint32_t>(last / 32 + 1) : 0};
}

__global__ void __launch_bounds__(THREADS)
    choose(const tn_key_format format, const extent *of_block, unsigned blocks, tn_bitmap bitmap,
           tn_radix_counts *counts, tn_key_summary *summary) {
  __shared__ tn_key_range range;
  tn_await_primary();
  extent all = {NOTHING.least, NOTHING.greatest, NOTHING.varying};
  for (unsigned i = threadIdx.x; i < blocks; i += THREADS) all = combine()(all, of_block[i]);
  all = reduce_block(all);
  if (threadIdx.x == 0) range = plan(format, all, bitmap.capacity);
  __syncthreads();
  for (int64_t i = tn_thread_index(); i < range.bitmap_words; i += tn_thread_count())
    bitmap.words[i] = {};
  if (tn_thread_index() == 0) *summary = {0, range};
  if (blockIdx.x == 0 && counts) counts->clear(static_cast<int>(format.size));
}

// The threads lie in rows of `columns`. Each of the first row gets its column's result.
__device__ extent reduce_columns(extent own, unsigned columns) {
  __shared__ extent of_thread[THREADS];
  of_thread[threadIdx.x] = own;
  for (unsigned rows = THREADS / columns, kept; rows > 1; rows = kept) {
    kept = (rows + 1) / 2;
    __syncthreads();
    if (threadIdx.x < (rows - kept) * columns)
      of_thread[threadIdx.x] = own = combine()(own, of_thread[threadIdx.x + kept * columns]);
  }
  return own;
}

template <typename Bits>
__global__ void __launch_bounds__(THREADS)
    measure_columns(const tn_sequence s, unsigned columns, extent *of_block) {
  tn_trigger_dependents();
  const tn_keys<Bits> format(s.format);
  const Bits *column = static_cast<const Bits *>(s.items) + threadIdx.x % columns;
  const int64_t rows = THREADS / columns, tile = rows * TN_KEYS_IN_FLIGHT;
  const Bits first = format.key(*column);
  extent own = {first, first, 0};
  for (int64_t row = blockIdx.x * tile + threadIdx.x / columns; row < s.count;
       row += gridDim.x * tile) {
    Bits elements[TN_KEYS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT; i++)
      elements[i] = __ldg(column + tn_min(row + i * rows, s.count - 1) * s.width);
    for (const Bits element : elements) {
      const uint64_t key = format.key(element);
      own = combine()(own, {key, key, key ^ first});
    }
  }
  own = reduce_columns(own, columns);
  if (threadIdx.x < columns) of_block[blockIdx.x * columns + threadIdx.x] = own;
}

__global__ void __launch_bounds__(THREADS)
    plan_columns(const tn_key_format format, const extent *of_block, unsigned blocks,
                 unsigned columns, tn_key_range *ranges) {
  tn_await_primary();
  extent all = {NOTHING.least, NOTHING.greatest, NOTHING.varying};
  for (unsigned i = threadIdx.x; i < blocks * columns; i += THREADS / columns * columns)
    all = combine()(all, of_block[i]);
  all = reduce_columns(all, columns);
  if (threadIdx.x < columns)
    ranges[threadIdx.x] = all.varying ? plan(format, all, 0) : tn_key_range{};
}

template <typename Bits>
tenon_status min_max_of_columns(tenon_call *call, const tn_sequence &s, tn_key_range *ranges) {
  const unsigned columns = tn_measured_columns(s),
                 blocks = tn_persistent_blocks(call, s.count, THREADS / columns * TN_KEYS_IN_FLIGHT,
                                               BLOCKS_PER_PROCESSOR);
  tn_temporary<extent> of_block;
  TENON_TRY(of_block.allocate(call, blocks * columns));
  TENON_TRY(
      tenon_launch(call, measure_columns<Bits>, {blocks, THREADS}, s, columns, of_block.data()));
  return tn_launch_dependent(call, plan_columns, {1, THREADS}, s.format, of_block.data(), blocks,
                             columns, ranges);
}

template <typename Bits>
tenon_status min_max_of_keys(tenon_call *call, const tn_sequence &s, tn_bitmap bitmap,
                             tn_radix_counts *counts, tn_key_summary *out) {
  const int64_t saves_a_pass = INT64_C(1) << (8 * sizeof(Bits) - TN_DIGIT_BITS);
  const uint64_t widest_of_use = tn_max(32 * bitmap.capacity, saves_a_pass);
  const unsigned blocks =
      tn_persistent_blocks(call, s.count, THREADS * TN_KEYS_IN_FLIGHT, BLOCKS_PER_PROCESSOR);
  tn_temporary<extent> of_block;
  TENON_TRY(of_block.allocate(call, blocks));
  TENON_TRY(tenon_launch(call, measure<Bits>, {blocks, THREADS}, s.format, s.items, s.count,
                         widest_of_use, of_block.data()));
  return tn_launch_dependent(
      call, choose, {tn_persistent_blocks(call, bitmap.capacity + 1, THREADS * 8, 1), THREADS},
      s.format, of_block.data(), blocks, bitmap, counts, out);
}

}  // namespace

tenon_status tn_min_max_of_keys(tenon_call *call, const tn_sequence &elements, tn_bitmap bitmap,
                                tn_radix_counts *counts, tn_key_summary *out) {
  return TN_DISPATCH_BITS(elements.format.size, min_max_of_keys, call, elements, bitmap, counts,
                          out);
}

tenon_status tn_min_max_of_columns(tenon_call *call, const tn_sequence &slices, tn_key_range *out) {
  return TN_DISPATCH_BITS(slices.format.size, min_max_of_columns, call, slices, out);
}
