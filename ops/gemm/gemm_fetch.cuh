// The producer's walk through a tile's steps. It is one thread, whose every instruction delays a
// small product, so it counts instead of dividing.
#ifndef TENON_OPS_GEMM_GEMM_FETCH_CUH_
#define TENON_OPS_GEMM_GEMM_FETCH_CUH_

#include "ops/gemm/gemm.cuh"

template <typename T, int BOX_BYTES, int PLANE_BYTES>
class tn_fetcher {
 public:
  __device__ tn_fetcher(const tn_gemm_job &job, const tn_gemm_tile &tile)
      : first_channel_(tile.group * job.weights.channels),
        image_(tile.row),
        tap_y_(tile.first_step) {
    const int64_t plane = int64_t{tile.group * job.steps + tile.first_step} * tn_planes<T>;
    weights_ = job.weights.tiles + (plane * job.padded_filters + tile.filter) * TN_ROW_BYTES;
    channel_ = tn_peel(tap_y_, job.steps_per_tap) * TN_STEP;
    if (!job.is_im2col) return;
    tap_x_ = tn_peel(tap_y_, job.x.taps);
    x_ = tn_peel(image_, job.x.windows) * job.x.stride - job.x.padding;
    y_ = tn_peel(image_, job.y.windows) * job.y.stride - job.y.padding;
  }

  // Also waits until the stage is empty.
  template <typename Pipeline>
  __device__ void fetch_weights(const tn_gemm_job &job, const Pipeline &ring) const {
    ring.acquire((1 + has_second_box(job)) * BOX_BYTES + tn_planes<T> * PLANE_BYTES);
#pragma unroll
    for (int plane = 0; plane < tn_planes<T>; plane++)
      ring.fetch(tn_planes<T> * BOX_BYTES + plane * PLANE_BYTES,
                 weights_ + plane * plane_stride(job), PLANE_BYTES);
  }

  // Into the L2 cache.
  __device__ void prefetch_weights(const tn_gemm_job &job) const {
#pragma unroll
    for (int plane = 0; plane < tn_planes<T>; plane++)
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                   :
                   : "l"(weights_ + plane * plane_stride(job)), "n"(PLANE_BYTES));
  }

  template <typename Pipeline>
  __device__ void fetch_pixels(const tn_gemm_job &job, const Pipeline &ring) const {
    fetch_box(job, ring, 0, channel_);
    if (has_second_box(job)) fetch_box(job, ring, BOX_BYTES, channel_ + BOX_CHANNELS);
  }

  __device__ void advance(const tn_gemm_job &job) {
    weights_ += tn_planes<T> * plane_stride(job);
    if ((channel_ += TN_STEP) < job.weights.channels) return;
    channel_ = 0;
    if (++tap_x_ == static_cast<int>(job.x.taps.value)) tap_x_ = 0, tap_y_++;
  }

 private:
  static constexpr int BOX_CHANNELS = TN_ROW_BYTES / sizeof(T);

  static __device__ int64_t plane_stride(const tn_gemm_job &job) {
    return int64_t{job.padded_filters} * TN_ROW_BYTES;
  }

  __device__ bool has_second_box(const tn_gemm_job &job) const {
    return tn_planes<T> > 1 && channel_ + BOX_CHANNELS < job.weights.channels;
  }

  template <typename Pipeline>
  __device__ void fetch_box(const tn_gemm_job &job, const Pipeline &ring, unsigned offset,
                            int channel) const {
    if (!job.is_im2col) return ring.fetch_box(offset, &job.map, first_channel_ + channel, image_);
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
        :
        : "r"(ring.stage() + offset), "l"(&job.map), "r"(ring.filled()),
          "r"(first_channel_ + channel), "r"(x_), "r"(y_), "r"(image_),
          "h"(static_cast<uint16_t>(tap_x_ * job.x.dilation)),
          "h"(static_cast<uint16_t>(tap_y_ * job.y.dilation))
        : "memory");
  }

  const char *weights_;
  int first_channel_, channel_;
  int image_, x_ = 0, y_ = 0;  // Of the first window's corner. In a matrix, the first is the row.
  int tap_y_, tap_x_ = 0;
};

#endif  // TENON_OPS_GEMM_GEMM_FETCH_CUH_
