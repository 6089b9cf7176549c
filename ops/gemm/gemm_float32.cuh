// Float32 on the float16 tensor cores, by the split of sgemm_split.cuh: high * high + (high * low +
// low * high) / 2^11. The weights were split as they were packed, with a scale for each filter.
//
// The pixels are split here, in registers, with a scale for each row of each step. So they stay
// plain float32 in memory, and need no pass of their own. The sums leave the tensor cores after
// every step anyway, and undoing the scale then costs nothing.
//
// A value more than 2^28 below the largest that shares its scale has fewer bits left. Each row adds
// up a doubt: the least sum whose last bit such losses cannot reach. A smaller sum, which is rare,
// is computed again in plain float32, as is a row that holds an infinity.
#ifndef TENON_OPS_GEMM_GEMM_FLOAT32_CUH_
#define TENON_OPS_GEMM_GEMM_FLOAT32_CUH_

#include "ops/gemm/gemm_results.cuh"

// A thread's 16 channels of each of its two rows, for one step.
class tn_split_pixels {
 public:
  uint32_t high[4][4], low[4][4];  // For each 16 channels, as the tensor cores take them.
  float unscale[2];                // Of the pixels, and of the weights down to under 2.

  // The stage holds two boxes of 32 channels. What lies past `channels` is not this product's.
  __device__ void load(unsigned band, unsigned box_bytes, int channels) {
    const int row = threadIdx.x % TN_WARPGROUP / TN_WARP * 16 + threadIdx.x % TN_WARP / 4,
              quad = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const int r = i / 4, k = i % 4;
      float *to = &values_[r][4 * k];
      asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
                   : "r"(band + k / 2 * box_bytes + (row + 8 * r) * TN_ROW_BYTES +
                         ((2 * quad + k % 2) ^ row % 8) * 16)
                   : "memory");
    }
    if (channels >= TN_STEP) return;
#pragma unroll
    for (int i = 0; i < 32; i++) {
      if (i % 16 / 8 * 32 + 8 * quad >= channels) values_[i / 16][i % 16] = 0;
    }
  }

  __device__ void make_high() {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      const float largest = tn_join_quad(tn_largest_magnitude(values_[r], 0), fmaxf);
      const unsigned exponent = max(__float_as_uint(largest) >> 23, LEAST_EXPONENT);
      scale_[r] = __uint_as_float((2 * 127 + TN_TOP_EXPONENT - exponent) << 23);
      unscale[r] = __uint_as_float((exponent - 2 * TN_TOP_EXPONENT) << 23);
      largest_[r] = fmaxf(largest_[r], largest);
      for_each_pair(r, high, [&](float a, float b, int, int) {
        return tn_pack_halves<__half>(a * scale_[r], b * scale_[r]);
      });
    }
  }

  __device__ void make_low() {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      unsigned least =
          UINT32_MAX;  // Of the doubled bits less one, which leaves out signs and zeros.
      for_each_pair(r, low, [&](float a, float b, int k, int i) {
        const float2 kept = tn_unpack_halves<__half>(high[k][i]);
        least = min(least, min(2 * __float_as_uint(a) - 1, 2 * __float_as_uint(b) - 1));
        return tn_pack_halves<__half>(fmaf(a, scale_[r], -kept.x) * TN_LOW_PART_SCALE,
                                      fmaf(b, scale_[r], -kept.y) * TN_LOW_PART_SCALE);
      });
      if (least < 2 * __float_as_uint(unscale[r]) - 1) doubt_[r] += unscale[r] * DOUBT_PER_STEP;
    }
    // Or the compiler leaves this work for later, and keeps every value until then.
    tn_pin(low);
    tn_pin(doubt_);
  }

  // After the last step.
  __device__ float doubt(int r, float of_weights) const {
    const float own = tn_join_quad(doubt_[r], [](float a, float b) { return a + b; });
    return largest_[r] < LARGEST_SAFE ? fmaf(of_weights, largest_[r], own) : INFINITY;
  }

 private:
  static constexpr unsigned LEAST_EXPONENT = 127 - 90;  // Keeps the scales in range.
  static constexpr float LARGEST_SAFE = 0x1p100F;       // And this, the sums.
  // Up to 16 values, each off by 2^-36 and times up to 2^15, make a last bit of 2^24 times as much.
  static constexpr float DOUBT_PER_STEP = 0x1p7F;

  template <typename Convert>
  __device__ void for_each_pair(int r, uint32_t (&out)[4][4], Convert convert) {
#pragma unroll
    for (int pair = 0; pair < 8; pair++) {
      const int k = pair / 2, i = pair % 2 * 2 + r;
      out[k][i] = convert(values_[r][2 * pair], values_[r][2 * pair + 1], k, i);
    }
  }

  float values_[2][16], scale_[2], largest_[2] = {}, doubt_[2] = {};
};

// One result's share of the tile's steps, from the operands in memory.
__device__ inline float tn_plain_sum(const tn_gemm_job &job, const tn_gemm_tile &tile, int image,
                                     int filter) {
  const tn_packed_weights &w = job.weights;
  const int window_x = tn_peel(image, job.x.windows), window_y = tn_peel(image, job.y.windows);
  float sum = 0;
  for (int step = tile.first_step; step < tile.end_step && !isnan(sum); step++) {
    int tap_y = step;
    const int first = tn_peel(tap_y, job.steps_per_tap) * TN_STEP, tap = tap_y,
              tap_x = tn_peel(tap_y, job.x.taps);
    const int y = window_y * job.y.stride + tap_y * job.y.dilation - job.y.padding;
    const int x = window_x * job.x.stride + tap_x * job.x.dilation - job.x.padding;
    if (y < 0 || y >= job.y.pixels || x < 0 || x >= job.x.pixels) continue;
    const float *pixel = static_cast<const float *>(job.pixels.data) +
                         image * job.pixels.image_stride + y * job.pixels.y_stride +
                         x * job.pixels.x_stride + tile.group * w.channels;
    const float *weights = static_cast<const float *>(w.source.data) +
                           (tile.group * w.filters + filter) * w.source.strides[0] +
                           tap * w.source.strides[1];
    float part = 0;
#pragma unroll 8
    for (int c = first; c < min(first + TN_STEP, w.channels); c++)
      part = fmaf(pixel[c], weights[c * w.source.strides[2]], part);
    sum += part;
  }
  return sum;
}

// Undoes the filters' scales, and replaces the sums that are in doubt.
template <int COLUMNS>
__device__ void tn_settle_sums(const tn_gemm_job &job, const tn_gemm_tile &tile,
                               const tn_split_pixels &pixels,
                               tn_results<float, 1, COLUMNS> &results) {
  const float doubts[] = {pixels.doubt(0, job.weights.doubt), pixels.doubt(1, job.weights.doubt)};
  uint64_t unsure = 0;  // A bit for each of the sums.
  if (doubts[0] != 0 || doubts[1] != 0) {
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i++) {
      const float doubt = doubts[i / 2 % 2];
      unsure |= uint64_t{fabsf(results.sums[0][i]) < doubt || !(doubt < INFINITY)} << i;
    }
  }
  results.join_by_filter(job, job.weights.scales,
                         [](float sum, float scale) { return sum * scale; });
  for (; unsure; unsure &= unsure - 1) {
    const int index = __ffsll(unsure) - 1, row = results.row(index / 2 % 2);
    const int filter = results.filter(index / 8) + index / 4 % 2 * 2 + index % 2;
    if (row >= job.rows || filter >= job.weights.filters) continue;
    const float sum = tn_plain_sum(job, tile, row, filter);
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i++)
      results.sums[0][i] = i == index ? sum : results.sums[0][i];
  }
}

#endif  // TENON_OPS_GEMM_GEMM_FLOAT32_CUH_
