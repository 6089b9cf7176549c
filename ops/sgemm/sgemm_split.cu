// Splits both operands in one launch, and plans the method of sgemm_split.cuh. A block reads a few
// lines to find their scales, and then again from cache to write their tiles. Memory bounds it.
#include "ops/sgemm/sgemm_split.cuh"

namespace {

constexpr int THREADS = 512;
constexpr int LINES = 8;  // One sector of each k, where the lines lie side by side.
constexpr int PIECE = 8, PIECES_PER_STEP = TN_TILE_K / PIECE;
constexpr int TOP_EXPONENT = 14;
constexpr float LEAST_NORMAL_HALF = 0x1p-14F, LEAST_HALF = 0x1p-24F;
// A smaller element is off by up to 2^-36, times up to 2^15. That is a last bit of 2^24 times as
// much.
constexpr float DOUBT_PER_SMALL_ELEMENT = 0x1p3F;

// Below this SGEMM itself has hardly any error to match.
constexpr int64_t SHORTEST_K = 256;

struct operand {
  tn_lines lines;
  tn_split_operand split;
  bool has_vectors;
  unsigned blocks;
};

using piece = tn_vector<float, PIECE>;

__device__ piece load_piece(const operand &o, const float *line, int64_t first, int64_t k) {
  piece values;
  if (o.has_vectors && first + PIECE <= k) {
    const auto *vectors = reinterpret_cast<const float4 *>(line + first);
    const float4 front = __ldg(vectors), back = __ldg(vectors + 1);
    return {front.x, front.y, front.z, front.w, back.x, back.y, back.z, back.w};
  }
#pragma unroll
  for (int i = 0; i < PIECE; i++)
    values.at[i] = first + i < k ? __ldg(line + (first + i) * o.lines.k_stride) : 0;
  return values;
}

__global__ void __launch_bounds__(THREADS)
    split(const operand a, const operand b, int64_t full_k, int steps) {
  constexpr int PER_LINE = THREADS / LINES;
  __shared__ unsigned largest[LINES], small_elements[LINES];
  tn_trigger_dependents();
  const operand o = blockIdx.x < a.blocks ? a : b;
  const unsigned block = blockIdx.x < a.blocks ? blockIdx.x : blockIdx.x - a.blocks;
  const bool along_k = o.lines.k_stride == 1;
  const int own = along_k ? threadIdx.x / PER_LINE : threadIdx.x % LINES;
  const int first_piece = along_k ? threadIdx.x % PER_LINE : threadIdx.x / LINES;
  const unsigned band = block / (TN_TILE / LINES), bands = o.split.bands;
  const int in_tile = block % (TN_TILE / LINES) * LINES + own;
  const int64_t index = int64_t{band % bands} * TN_TILE + in_tile,
                k = index < o.lines.count ? full_k : 0;
  const float *line = o.lines.line(band / bands, index);
  if (threadIdx.x < LINES) largest[threadIdx.x] = small_elements[threadIdx.x] = 0;
  __syncthreads();

  unsigned most = 0;
#pragma unroll 2
  for (int64_t first = first_piece * PIECE; first < k; first += PER_LINE * PIECE) {
    for (const float value : load_piece(o, line, first, k).at)
      most = max(most, isfinite(value) ? __float_as_uint(fabsf(value)) : 0);
  }
  atomicMax(&largest[own], most);
  __syncthreads();
  const int exponent = largest[own] ? ilogbf(__uint_as_float(largest[own])) - TOP_EXPONENT : 0;
  // The scale of a subnormal line is itself too large for one float.
  const float scale = ldexpf(1, -exponent / 2), more_scale = ldexpf(1, -exponent + exponent / 2);

  unsigned small = 0;
#pragma unroll 2
  for (int p = first_piece; p < steps * PIECES_PER_STEP; p += PER_LINE) {
    const piece values = load_piece(o, line, int64_t{p} * PIECE, k);
    tn_half_tile::piece high, low;
#pragma unroll
    for (int i = 0; i < PIECE; i++) {
      const float scaled = values.at[i] * scale * more_scale;
      const bool is_small = values.at[i] != 0 && fabsf(scaled) < LEAST_NORMAL_HALF;
      // Times inf, it must give an inf of the right sign, and not NaN as zero would.
      const bool would_vanish = is_small && fabsf(scaled) < LEAST_HALF;
      high.at[i] = __float2half_rn(would_vanish ? copysignf(LEAST_HALF, scaled) : scaled);
      low.at[i] = __float2half_rn((scaled - __half2float(high.at[i])) * TN_LOW_SCALE);
      small += is_small;
    }
    tn_half_tile &tile = o.split.tiles[int64_t{band} * steps + p / PIECES_PER_STEP];
    const int place = p % PIECES_PER_STEP ^ own;
    tile.high[in_tile][place] = high;
    tile.low[in_tile][place] = low;
  }
  if (small) atomicAdd(&small_elements[own], small);
  __syncthreads();
  if (first_piece > 0) return;
  o.split.scales[int64_t{band} * TN_TILE + in_tile] = {
      exponent, small_elements[own] * DOUBT_PER_SMALL_ELEMENT};
}

operand describe(const tn_lines &lines, const tn_split_operand &split) {
  return {lines, split, lines.has_vectors_along_k(),
          static_cast<unsigned>(split.batch * split.bands * (TN_TILE / LINES))};
}

tn_split_operand shape_of(const tn_lines &lines, int64_t batch) {
  return {nullptr, nullptr, lines.batch_stride ? batch : 1, tn_ceil_div(lines.count, TN_TILE)};
}

}  // namespace

bool tn_can_split(const tenon_call *call, const tn_product &p) {
  if (p.k < SHORTEST_K || p.k > INT32_MAX || !tn_has_warpgroup_mma(call)) return false;
  const tn_split_operand a = shape_of(p.a, p.batch), b = shape_of(p.b, p.batch);
  const int64_t tiles = p.batch * a.bands * b.bands,
                lines = (a.batch * a.bands + b.batch * b.bands) * TN_TILE;
  return tiles <= INT32_MAX && lines <= INT32_MAX;
}

tenon_status tn_split_and_multiply(tenon_call *call, const tn_product &p) {
  tn_split_job job = {p,
                      shape_of(p.a, p.batch),
                      shape_of(p.b, p.batch),
                      static_cast<int>(tn_ceil_div(p.k, TN_TILE_K)),
                      0,
                      nullptr};
  job.tiles = static_cast<unsigned>(p.batch * job.a.bands * job.b.bands);
  const int64_t bands_of_a = job.a.batch * job.a.bands,
                bands = bands_of_a + job.b.batch * job.b.bands;
  const int64_t bytes =
      bands * (job.steps * sizeof(tn_half_tile) + TN_TILE * sizeof(tn_line_scale)) +
      job.tiles * (TN_TILE_THREADS * sizeof(uint64_t));
  tn_temporary<char> memory;
  TENON_TRY(memory.allocate(call, bytes));
  job.a.tiles = reinterpret_cast<tn_half_tile *>(memory.data());
  job.b.tiles = job.a.tiles + bands_of_a * job.steps;
  job.a.scales = reinterpret_cast<tn_line_scale *>(job.a.tiles + bands * job.steps);
  job.b.scales = job.a.scales + bands_of_a * TN_TILE;
  job.unsure = reinterpret_cast<uint64_t *>(job.a.scales + bands * TN_TILE);

  const operand a = describe(p.a, job.a), b = describe(p.b, job.b);
  tenon_status status =
      tenon_launch(call, split, {a.blocks + b.blocks, THREADS}, a, b, p.k, job.steps);
  if (status == TENON_OK) status = tn_multiply_split(call, job);
  if (status == TENON_OK) status = tn_repair_unsure(call, job);
  // cuBLAS must not start again on a result that is partly written.
  return status == TENON_OUT_OF_MEMORY ? TENON_DEVICE_ERROR : status;
}
