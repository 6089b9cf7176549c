// Packs weights as gemm.cuh describes, with a warp for each filter. It runs once, at load.
#include <cfloat>

#include "ops/gemm/gemm.cuh"

namespace {

constexpr int THREADS = 128, PIECE = 8, PIECES = TN_STEP / PIECE;
constexpr int LEAST_EXPONENT = -100;  // Keeps the scale in range.

struct job {
  tn_packed_weights w;
  const void *bias;
  int padded_filters, steps_per_tap;
  unsigned *doubt;
};

template <typename T>
__device__ float weight_at(const tenon_tensor &source, int filter, int tap, int channel) {
  if (filter < 0 || channel >= source.shape[2]) return 0;
  return static_cast<float>(
      static_cast<const T *>(source.data)[filter * source.strides[0] + tap * source.strides[1] +
                                          channel * source.strides[2]]);
}

// Of the filter's largest finite weight.
__device__ int find_exponent(const tn_packed_weights &w, int filter) {
  unsigned largest = 0;
  for (int i = threadIdx.x % TN_WARP; i < w.taps * w.channels; i += TN_WARP) {
    const float value = weight_at<float>(w.source, filter, i / w.channels, i % w.channels);
    if (isfinite(value)) largest = max(largest, __float_as_uint(fabsf(value)));
  }
  return max(ilogbf(__uint_as_float(__reduce_max_sync(TN_ALL_LANES, largest))), LEAST_EXPONENT);
}

// Returns what the two parts lack of a weight that is too small for them.
__device__ float split(float scaled, float &high, float &low) {
  high = __half2float(__float2half_rn(scaled));
  low = __half2float(__float2half_rn((scaled - high) * TN_LOW_PART_SCALE));
  if (isinf(scaled)) return INFINITY;
  return fabsf(scaled) < 0x1p-14F ? fabsf(scaled - high - low / TN_LOW_PART_SCALE) : 0;
}

template <typename T>
__global__ void __launch_bounds__(THREADS) pack(const __grid_constant__ job j) {
  const tn_packed_weights &w = j.w;
  const int lane = threadIdx.x % TN_WARP, line = tn_thread_index() / TN_WARP;
  const int group = line / j.padded_filters, place = line % j.padded_filters;
  const int filter =
      tn_filter_at<T>(place) < w.filters ? group * w.filters + tn_filter_at<T>(place) : -1;
  const int steps = w.taps * j.steps_per_tap,
            exponent = tn_planes<T> > 1 ? find_exponent(w, filter) : 0;
  float lost = 0;
  for (int i = lane; i < steps * PIECES; i += TN_WARP) {
    const int step = i / PIECES, piece = i % PIECES;
    float parts[tn_planes<T>][PIECE];
    for (int k = 0; k < PIECE; k++) {
      const int channel = step % j.steps_per_tap * TN_STEP + tn_channel_at<T>(piece * PIECE + k);
      const float value = parts[0][k] =
          weight_at<T>(w.source, filter, step / j.steps_per_tap, channel);
      if constexpr (tn_planes<T> > 1) {
        const float scaled = ldexpf(value, TN_TOP_EXPONENT - exponent);
        lost += split(scaled, parts[0][k], parts[1][k]) + (scaled == 0 && value != 0 ? FLT_MIN : 0);
      }
    }
    for (int plane = 0; plane < tn_planes<T>; plane++) {
      const int64_t row =
          ((int64_t{group} * steps + step) * tn_planes<T> + plane) * j.padded_filters + place;
      reinterpret_cast<uint4 *>(const_cast<char *>(w.tiles))[row * PIECES + (piece ^ place % 8)] =
          tn_pack_vector<std::conditional_t<tn_planes<T> == 1, T, __half>>(parts[plane]);
    }
  }
  lost = tn_warp_sum(lost);
  if (lane > 0 || filter < 0) return;
  const_cast<float *>(w.bias)[filter] =
      j.bias ? static_cast<float>(static_cast<const T *>(j.bias)[filter]) : 0;
  const_cast<float *>(w.scales)[filter] = ldexpf(1, exponent);
  if (lost > 0) atomicMax(j.doubt, __float_as_uint(ldexpf(lost, 24 - TN_TOP_EXPONENT)));
}

template <typename T>
tenon_status launch(const tenon_call *call, const job &j) {
  return tenon_launch(
      call, pack<T>,
      {tenon_grid_size(int64_t{j.w.groups} * j.padded_filters, THREADS / TN_WARP), THREADS}, j);
}

}  // namespace

// It ends with a wait, since the GEMM reads the weights before it waits for the kernel before it.
tenon_status tn_pack_cuda(tenon_call *call, tn_packed_weights *packed, const tenon_tensor *bias) {
  const tenon_dtype dtype = packed->source.dtype;
  const int padded_filters = tn_padded_filters(*packed), steps_per_tap = tn_steps_per_tap(*packed);
  const int64_t filters = packed->source.shape[0];
  const int64_t tile_bytes = int64_t{packed->groups} * packed->taps * steps_per_tap *
                             padded_filters * TN_STEP * tenon_dtype_size(dtype);
  constexpr int SLACK = TN_MOST_TILE_COLUMNS * TN_ROW_BYTES;
  const int64_t bytes = tile_bytes + SLACK + 2 * filters * sizeof(float);
  TENON_SCOPED tenon_tensor adjacent = {};
  if (bias) TENON_TRY(tenon_contiguous(call->request, bias, &adjacent));
  TENON_TRY(tenon_tensor_empty(call->request, TENON_UINT8, 1, &bytes, &packed->memory));
  char *slack = static_cast<char *>(packed->memory.data) + tile_bytes;
  packed->tiles = static_cast<char *>(packed->memory.data);
  packed->bias = reinterpret_cast<float *>(slack + SLACK);
  packed->scales = packed->bias + filters;
  TENON_TRY(tenon_call_fill(call, slack, 0, SLACK));
  const job j = {*packed, adjacent.data, padded_filters, steps_per_tap,
                 reinterpret_cast<unsigned *>(slack)};
  TENON_TRY(TN_DISPATCH_NARROW_FLOAT(dtype, launch, call, j));
  return tenon_call_read(call, slack, sizeof packed->doubt, &packed->doubt);
}
