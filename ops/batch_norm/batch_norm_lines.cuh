// Where the lines wait between the kernel that finishes the sums and the one that applies them.
//
// They borrow elements of the output, which the applying kernel spares and a last small one writes.
// Each is in elements of its own channel, so whoever writes over it is its last reader.
#ifndef TENON_OPS_BATCH_NORM_BATCH_NORM_LINES_CUH_
#define TENON_OPS_BATCH_NORM_BATCH_NORM_LINES_CUH_

#include <numeric>

#include "ops/batch_norm/batch_norm.cuh"

// Something for each channel, at the first 16-byte boundary of its own `pitch` bytes.
struct tn_norm_shelf {
  char *start;
  int64_t pitch;

  template <typename Item>
  __device__ Item *of(int64_t channel) const {
    char *own = start + channel * pitch;
    return reinterpret_cast<Item *>(own + (-reinterpret_cast<uintptr_t>(own) & 15));
  }
};

enum class tn_line_place {
  NOWHERE,  // Inference has its running statistics instead.
  SCRATCH,  // On the shelf.
  PLANES,   // On the shelf, which is the planes of the first sample.
  COLUMNS,  // Down the first rows, once for each column: see tn_column_lines.
};

struct tn_norm_lines {
  tn_line_place place;
  tn_norm_shelf shelf;
  int width;  // Of the applying kernel's vectors.
  int64_t row_length;
};

// The elements that a line takes up.
template <typename T>
constexpr int tn_line_length = sizeof(tn_norm_line<tn_sum_t<T>>) / sizeof(T);

// A plane's line lies within its first elements, and any vector that starts in those is spared.
template <typename T>
constexpr int tn_spared_in_a_plane = 2 * tn_line_length<T>;

// The data is applied in rows whose length is a multiple of both the vector and the period of the
// channels. Short periods repeat within a row, so that a warp's accesses stay side by side.
inline int64_t tn_norm_row_length(const tn_norm_plan &plan, int width) {
  constexpr int FEWEST_VECTORS = 256;
  const int64_t period = std::lcm<int64_t>(plan.channels * plan.inner, width);
  return tn_ceil_div(FEWEST_VECTORS * width, period) * period;
}

// The lines of a vector's elements fill that same vector in each of the first rows.
template <typename T, int WIDTH>
class tn_column_lines {
 public:
  using line = tn_norm_line<tn_sum_t<T>>;

  __device__ tn_column_lines(const tn_norm &norm, int64_t row_length, int64_t vector_start)
      : first_(static_cast<T *>(norm.out) + vector_start), row_length_(row_length) {}

  __device__ void set(int element, const line &value) const {
    vector pieces[PIECES];
    memcpy(pieces, &value, sizeof value);
#pragma unroll
    for (int i = 0; i < PIECES; i++) in_row(element * PIECES + i) = pieces[i];
  }

  __device__ line get(int element) const {
    vector pieces[PIECES];
#pragma unroll
    for (int i = 0; i < PIECES; i++) pieces[i] = in_row(element * PIECES + i);
    line value;
    memcpy(&value, pieces, sizeof value);
    return value;
  }

  __device__ void get_all(line (&lines)[WIDTH]) const {
#pragma unroll
    for (int i = 0; i < WIDTH; i++) lines[i] = get(i);
  }

 private:
  using vector = tn_packed<T, WIDTH>;
  static constexpr int PIECES = tn_line_length<T> / WIDTH;

  __device__ vector &in_row(int row) const {
    return *reinterpret_cast<vector *>(first_ + row * row_length_);
  }

  T *first_;
  int64_t row_length_;
};

// The steps of the method for channels that do not stay on chip, in order.

tenon_status tn_norm_place_lines(tenon_call *call, const tn_norm &norm, tn_norm_lines *out);
// Sums and finishes, with many blocks for each channel.
tenon_status tn_norm_sum(tenon_call *call, const tn_norm &norm, const tn_norm_lines &lines);
// This is also the whole of inference.
tenon_status tn_norm_apply(tenon_call *call, const tn_norm &norm, const tn_norm_lines &lines);
tenon_status tn_norm_write_over_lines(tenon_call *call, const tn_norm &norm,
                                      const tn_norm_lines &lines);

#endif  // TENON_OPS_BATCH_NORM_BATCH_NORM_LINES_CUH_
