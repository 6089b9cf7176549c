// Finds the lines a place, and in the end writes the elements that they borrowed. Those are few,
// and are fetched while the kernel before still runs, so the launch bounds the speed.
#include "ops/batch_norm/batch_norm_lines.cuh"

namespace {

constexpr int THREADS = 128;
constexpr int64_t MOST_SCRATCH_BYTES = 256;  // Unless the output cannot be borrowed.

// A spared vector ends within these.
template <typename T>
constexpr int BORROWED_IN_A_PLANE = tn_spared_in_a_plane<T> + tn_line_length<T>;

// A warp for each channel.
template <typename T, bool BACKWARD>
__global__ void __launch_bounds__(THREADS)
    write_over_planes(const tn_norm norm, tn_norm_shelf shelf) {
  static_assert(BORROWED_IN_A_PLANE<T> <= TN_WARP);
  const int64_t channel = tn_thread_index() / TN_WARP,
                offset = channel * norm.plan.inner + threadIdx.x % TN_WARP;
  if (channel >= norm.plan.channels) return;
  const bool is_borrowed = threadIdx.x % TN_WARP < BORROWED_IN_A_PLANE<T>;
  tn_norm_operands<T, 1, BACKWARD> in;
  if (is_borrowed) in.load(norm, offset);
  tn_await_previous();
  const auto line = *shelf.of<tn_norm_line<tn_sum_t<T>>>(channel);
  __syncwarp();
  if (is_borrowed) in.write(norm, line, offset);
}

// A thread for each vector of a row.
template <typename T, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(THREADS)
    write_over_columns(const tn_norm norm, int64_t row_length) {
  constexpr int ROWS = tn_line_length<T>;
  const int64_t column = tn_thread_index() * WIDTH;
  if (column >= row_length) return;
  tn_norm_operands<T, WIDTH, BACKWARD> in[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; r++) in[r].load(norm, r * row_length + column);
  tn_await_previous();
  tn_norm_line<tn_sum_t<T>> lines[WIDTH];
  tn_column_lines<T, WIDTH>(norm, row_length, column).get_all(lines);
#pragma unroll
  for (int r = 0; r < ROWS; r++) in[r].write(norm, lines, r * row_length + column);
}

template <typename T>
tenon_status place(tenon_call *call, const tn_norm &norm, tn_norm_lines *out) {
  constexpr int64_t LINE_BYTES = sizeof(tn_norm_line<tn_sum_t<T>>);
  const tn_norm_plan &plan = norm.plan;
  const int width = tn_norm_is_aligned(norm) ? tn_vector_width<T> : 1;
  *out = {plan.inner >= BORROWED_IN_A_PLANE<T> ? tn_line_place::PLANES : tn_line_place::COLUMNS,
          {static_cast<char *>(norm.out), plan.inner * int64_t{sizeof(T)}},
          width,
          tn_norm_row_length(plan, width)};
  // Such lines would be repeated along a row hundreds of times.
  const bool are_few = plan.inner == 1 && plan.channels * LINE_BYTES <= MOST_SCRATCH_BYTES;
  const bool has_room =
      out->place == tn_line_place::PLANES ||
      tn_line_length<T> * out->row_length < plan.outer * plan.channels * plan.inner;
  if (has_room && !tn_norm_is_in_place(norm) && !are_few) return TENON_OK;
  out->place = tn_line_place::SCRATCH;
  out->shelf.pitch = LINE_BYTES;
  return tn_scratch_array(call, plan.channels * LINE_BYTES, &out->shelf.start);
}

template <typename T, int WIDTH, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm, const tn_norm_lines &lines) {
  if (lines.place == tn_line_place::PLANES) {
    return tn_launch_next(call, write_over_planes<T, BACKWARD>,
                          {tenon_grid_size(norm.plan.channels, THREADS / TN_WARP), THREADS}, norm,
                          lines.shelf);
  }
  return tn_launch_next(call, write_over_columns<T, WIDTH, BACKWARD>,
                        {tenon_grid_size(lines.row_length / WIDTH, THREADS), THREADS}, norm,
                        lines.row_length);
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm, const tn_norm_lines &lines) {
  return TN_DISPATCH_NORM(launch, lines.width > 1, call, norm, lines);
}

}  // namespace

tenon_status tn_norm_place_lines(tenon_call *call, const tn_norm &norm, tn_norm_lines *out) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, place, call, norm, out);
}

tenon_status tn_norm_write_over_lines(tenon_call *call, const tn_norm &norm,
                                      const tn_norm_lines &lines) {
  if (lines.place == tn_line_place::SCRATCH) return TENON_OK;
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm, lines);
}
