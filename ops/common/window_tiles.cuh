// unfold and fold for long strides, where neighbours in the image are far apart in the columns.
//
// A block takes one row of taps of a band of windows. Those are whole stretches of image rows on
// one side, and a contiguous run for each tap on the other. They meet in shared memory, so both
// sides coalesce, and one read and one write bound the speed.
#ifndef TENON_OPS_COMMON_WINDOW_TILES_CUH_
#define TENON_OPS_COMMON_WINDOW_TILES_CUH_

#include "ops/common/kernel_support.cuh"
#include "ops/common/windows.h"

constexpr int TN_BAND_THREADS = 512, TN_BAND_ROUNDS = 4,
              TN_BAND_PIXELS = TN_BAND_THREADS * TN_BAND_ROUNDS;

// A block does the same tile of several planes, which share the work of finding its elements.
template <typename T>
constexpr int TN_BAND_PLANES = sizeof(T) == 8 ? 2 : 4;

struct tn_window_tiles {
  tn_windows plan;
  int64_t count;
  // Of the windows in one tile, and of the pixels in one of its rows.
  tn_divisor columns, area, span;
  int rows;
  tn_divisor across, down, taps_y;
};

// Covers that many windows each way, which for fold may be more than the plan has. Gives a count
// of 0 where this method does not serve.
template <typename T>
tn_window_tiles tn_plan_window_tiles(const tn_windows &plan, int64_t down, int64_t across) {
  const int64_t extent = (plan.x.taps - 1) * plan.x.dilation + 1;
  if (plan.x.stride <= 2 || plan.x.stride > 2 * plan.x.taps || extent > TN_BAND_PIXELS / 2 ||
      !tn_plane_fits_int32(&plan))
    return {};
  const int64_t tiles_across = tn_ceil_div(across, (TN_BAND_PIXELS - extent) / plan.x.stride + 1);
  const int64_t columns = tn_ceil_div(across, tiles_across),
                span = (columns - 1) * plan.x.stride + extent;
  const int64_t tiles_down = tn_ceil_div(down, TN_BAND_PIXELS / span),
                rows = tn_ceil_div(down, tiles_down);
  const int64_t count =
      tn_ceil_div(plan.planes, TN_BAND_PLANES<T>) * plan.y.taps * tiles_down * tiles_across;
  if (count > INT32_MAX || 2 * rows * span < TN_BAND_THREADS) return {};
  return {plan,
          count,
          tn_make_divisor(columns),
          tn_make_divisor(rows * columns),
          tn_make_divisor(span),
          static_cast<int>(rows),
          tn_make_divisor(tiles_across),
          tn_make_divisor(tiles_down),
          tn_make_divisor(plan.y.taps)};
}

// One block's tile.
struct tn_window_tile {
  const tn_window_tiles &tiles;
  int64_t image, taps;  // The offsets of its first plane, and of that one's row of taps.
  int planes, image_size, columns_size;
  int tap_y, top, left;  // The last two are in windows.

  __device__ tn_window_tile(const tn_window_tiles &all, int most_planes) : tiles(all) {
    int group = blockIdx.x;
    left = tn_peel(group, tiles.across) * static_cast<int>(tiles.columns.value);
    top = tn_peel(group, tiles.down) * tiles.rows;
    tap_y = tn_peel(group, tiles.taps_y);
    const int64_t first = int64_t{group} * most_planes;
    planes = static_cast<int>(tn_min(most_planes, tiles.plan.planes - first));
    image_size = static_cast<int>(tiles.plan.y.pixels * tiles.plan.x.pixels);
    columns_size = static_cast<int>(tiles.plan.taps * tiles.plan.windows);
    image = first * image_size;
    taps = first * columns_size + tap_y * tiles.plan.x.taps * tiles.plan.windows;
  }

  // Spreads a stride that is a power of two over the banks.
  __device__ static int slot(int pixel) { return pixel + pixel / TN_WARP; }

  // The offset from `image` of one of the tile's pixels, or -1 if that is not on the image.
  __device__ int find_pixel(int pixel) const {
    const tn_window_axis &y = tiles.plan.y, &x = tiles.plan.x;
    int row = pixel;
    const unsigned column = tn_peel(row, tiles.span) +
                            static_cast<unsigned>(left) * static_cast<int>(x.stride) -
                            static_cast<int>(x.padding);
    const unsigned line = static_cast<unsigned>(top + row) * static_cast<int>(y.stride) +
                          tap_y * static_cast<int>(y.dilation) - static_cast<int>(y.padding);
    const bool inside = row < tiles.rows && line < static_cast<unsigned>(y.pixels) &&
                        column < static_cast<unsigned>(x.pixels);
    return inside ? static_cast<int>(line * static_cast<unsigned>(x.pixels) + column) : -1;
  }

  __device__ int entries() const { return static_cast<int>(tiles.area.value * tiles.plan.x.taps); }

  // The offset from `taps` of one of the tile's entries, or -1 if there is no such window.
  __device__ int find_entry(int entry, int *pixel) const {
    const tn_window_axis &y = tiles.plan.y, &x = tiles.plan.x;
    int tap = entry, row = tn_peel(tap, tiles.area);
    const int column = tn_peel(row, tiles.columns);
    *pixel = row * static_cast<int>(tiles.span.value) + column * static_cast<int>(x.stride) +
             tap * static_cast<int>(x.dilation);
    if (top + row >= static_cast<int>(y.windows) || left + column >= static_cast<int>(x.windows))
      return -1;
    return tap * static_cast<int>(tiles.plan.windows) + (top + row) * static_cast<int>(x.windows) +
           left + column;
  }
};

constexpr int TN_BAND_SLOTS = TN_BAND_PIXELS + TN_BAND_PIXELS / TN_WARP;

// Where one row has many windows and each is long, a block transposes a square of them instead:
// hops from window to window one way, and phases within a window the other.
constexpr int TN_SQUARE = 64, TN_SQUARE_THREADS = 256,
              TN_SQUARE_STEP = TN_SQUARE_THREADS / TN_SQUARE;

struct tn_window_squares {
  tn_windows plan;
  int64_t count;            // 0 where this method does not serve.
  tn_divisor hops, phases;  // In squares.
  tn_divisor inner, outer;  // Each plane has inner * outer lines of squares.
};

inline tn_window_squares tn_plan_window_squares(const tn_windows &plan, int64_t hops,
                                                int64_t phases, int64_t inner, int64_t outer) {
  if (hops < TN_SQUARE || phases < TN_SQUARE || !tn_plane_fits_int32(&plan)) return {};
  const int64_t along = tn_ceil_div(hops, TN_SQUARE), across = tn_ceil_div(phases, TN_SQUARE);
  const int64_t count = plan.planes * inner * outer * along * across;
  return {plan,
          count <= INT32_MAX ? count : 0,
          tn_make_divisor(along),
          tn_make_divisor(across),
          tn_make_divisor(inner),
          tn_make_divisor(outer)};
}

struct tn_window_square {
  int line, phase, hop;

  __device__ explicit tn_window_square(const tn_window_squares &all) : line(blockIdx.x) {
    phase = tn_peel(line, all.phases) * TN_SQUARE;
    hop = tn_peel(line, all.hops) * TN_SQUARE;
  }
};

#endif  // TENON_OPS_COMMON_WINDOW_TILES_CUH_
