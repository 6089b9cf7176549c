// Applies the coefficients in one flat pass of 16-byte accesses, whatever the layout or the size of
// a plane. The data is cut into rows, and a thread keeps to one column, so it finds its
// coefficients once for several vectors. One read and one write bound the speed.
#include "ops/batch_norm/batch_norm_lines.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int ROWS = 4;
// Up to here each element gets a thread: fetching longer code would cost more than it saves.
constexpr int64_t FEW_ELEMENTS = 1 << 18;

struct apply_job {
  int64_t start, count, row_length, items;
  int rows;  // Of each item: a multiple of ROWS.
  tn_divisor row_vectors, inner, channels;
  tn_line_place place;
  tn_norm_shelf shelf;
  int64_t spared_end;  // Of the planes that hold lines.
};

// A square root or a division hides a branch, behind which a later load would wait for memory a
// second time. So every load comes first.
template <typename S, int COUNT>
__device__ void lines_for_inference(const tn_norm &norm, const int64_t (&channels)[COUNT],
                                    tn_norm_line<S> (&lines)[COUNT]) {
  S variances[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    const auto read = [&](const void *values) {
      return __ldg(static_cast<const S *>(values) + channels[i]);
    };
    variances[i] = read(norm.running_var);
    lines[i] = {read(norm.running_mean), norm.weight ? read(norm.weight) : 1, 0,
                norm.bias ? read(norm.bias) : 0};
  }
#pragma unroll
  for (int i = 0; i < COUNT; i++)
    lines[i].x_scale /= sqrt(variances[i] + static_cast<S>(norm.plan.eps));
}

template <bool BACKWARD, typename S, int COUNT>
__device__ void lines_of_channels(const tn_norm &norm, const apply_job &job,
                                  const int64_t (&channels)[COUNT],
                                  tn_norm_line<S> (&lines)[COUNT]) {
  if (!BACKWARD && job.place == tn_line_place::NOWHERE)
    return lines_for_inference(norm, channels, lines);
#pragma unroll
  for (int i = 0; i < COUNT; i++) lines[i] = *job.shelf.of<const tn_norm_line<S>>(channels[i]);
}

// The line of each element of the vector at `offset`.
template <bool BACKWARD, typename S, int WIDTH, typename Index>
__device__ void lines_of_vector(const tn_norm &norm, const apply_job &job, Index offset,
                                tn_norm_line<S> (&lines)[WIDTH]) {
  int64_t within = tn_peel(offset, job.inner), channel = tn_peel(offset, job.channels);
  const auto after = [&](int64_t channel) {
    return channel + 1 == job.channels.value ? 0 : channel + 1;
  };
  if (WIDTH > 2 && job.inner.value >= WIDTH) {
    tn_norm_line<S> two[2];
    lines_of_channels<BACKWARD>(norm, job, {channel, after(channel)}, two);
    const int in_first = static_cast<int>(tn_min(job.inner.value - within, WIDTH));
#pragma unroll
    for (int i = 0; i < WIDTH; i++) lines[i] = i < in_first ? two[0] : two[1];
    return;
  }
  int64_t channels[WIDTH];
#pragma unroll
  for (int i = 0; i < WIDTH; i++) {
    channels[i] = channel;
    if (++within == job.inner.value) within = 0, channel = after(channel);
  }
  lines_of_channels<BACKWARD>(norm, job, channels, lines);
}

template <typename T, typename Index>
__device__ bool is_spared(const apply_job &job, Index offset) {
  return offset < job.spared_end && tn_peel(offset, job.inner) < tn_spared_in_a_plane<T>;
}

// WIDTH is that of the columns' lines, if there are any.
template <typename T, int WIDTH, bool BACKWARD, typename Index>
__device__ void apply_to_element(const tn_norm &norm, const apply_job &job, Index offset) {
  if (offset >= job.count) return;
  tn_norm_operands<T, 1, BACKWARD> in;
  in.load(norm, offset);
  if (job.place != tn_line_place::NOWHERE) tn_await_previous();
  tn_norm_line<tn_sum_t<T>> line[1];
  if (WIDTH > 1 && job.place == tn_line_place::COLUMNS) {
    Index vector = offset / WIDTH;
    const int64_t column = tn_peel(vector, job.row_vectors) * WIDTH;
    line[0] = tn_column_lines<T, WIDTH>(norm, job.row_length, column).get(offset % WIDTH);
  } else {
    lines_of_vector<BACKWARD>(norm, job, offset, line);
  }
  if (!is_spared<T>(job, offset)) in.write(norm, line, offset);
}

template <typename T, bool BACKWARD>
__global__ void __launch_bounds__(THREADS) apply_to_few(const tn_norm norm, const apply_job job) {
  apply_to_element<T, 1, BACKWARD>(norm, job, static_cast<int>(tn_thread_index()));
}

template <typename T, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(THREADS) apply(const tn_norm norm, const apply_job job) {
  const bool follows_sums = BACKWARD || job.place != tn_line_place::NOWHERE;
  for (int64_t item = tn_thread_index(); item < job.items; item += tn_thread_count()) {
    // From the end, because that is what a summing pass has just left in the cache.
    int64_t band = follows_sums ? job.items - 1 - item : item;
    const int64_t column = tn_peel(band, job.row_vectors) * WIDTH;
    int64_t first = job.start + band * job.rows * job.row_length + column;
    tn_norm_operands<T, WIDTH, BACKWARD> in[ROWS];
    const auto load = [&] {
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int64_t offset = first + r * job.row_length;
        if (offset + WIDTH <= job.count) in[r].load(norm, offset);
      }
    };
    load();
    if (follows_sums) tn_await_previous();
    tn_norm_line<tn_sum_t<T>> lines[WIDTH];
    if (job.place == tn_line_place::COLUMNS) {
      tn_column_lines<T, WIDTH>(norm, job.row_length, column).get_all(lines);
    } else {
      lines_of_vector<BACKWARD>(norm, job, column, lines);
    }

    for (int left = job.rows; left > 0; left -= ROWS, first += ROWS * job.row_length) {
      if (left < job.rows) load();
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int64_t offset = first + r * job.row_length;
        if (offset + WIDTH > job.count) break;
        if (r > 0 || !is_spared<T>(job, offset)) in[r].write(norm, lines, offset);
      }
    }
  }
  // The elements after the last whole vector.
  if (WIDTH > 1)
    apply_to_element<T, WIDTH, BACKWARD>(norm, job, job.count / WIDTH * WIDTH + tn_thread_index());
}

template <typename T, int WIDTH, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm, const tn_norm_lines &lines) {
  const tn_norm_plan &plan = norm.plan;
  const bool in_columns = lines.place == tn_line_place::COLUMNS;
  const int64_t sample = plan.channels * plan.inner, count = plan.outer * sample;
  const int64_t row_length =
      tn_min(tn_norm_row_length(plan, WIDTH), tn_ceil_div(count, WIDTH) * WIDTH);
  const int64_t start = in_columns ? tn_line_length<T> * row_length : 0;
  // Finding a line for each element of a vector costs more than a few rows do.
  const int64_t to_fill = int64_t{call->device->multiprocessors} * THREADS * 8 * ROWS * WIDTH;
  const int64_t most_batches = plan.inner < WIDTH && !in_columns ? WIDTH / 2 : 1;
  const int rows = ROWS * static_cast<int>(tn_min(tn_ceil_div(count, to_fill), most_batches));
  const apply_job job = {start,
                         count,
                         row_length,
                         tn_ceil_div(count - start, row_length * rows) * (row_length / WIDTH),
                         rows,
                         tn_make_divisor(row_length / WIDTH),
                         tn_make_divisor(plan.inner),
                         tn_make_divisor(plan.channels),
                         lines.place,
                         lines.shelf,
                         lines.place == tn_line_place::PLANES ? sample : 0};
  const bool few = count <= FEW_ELEMENTS && !in_columns;
  const auto kernel = few ? apply_to_few<T, BACKWARD> : apply<T, WIDTH, BACKWARD>;
  const tenon_launch_shape shape = {tenon_grid_size(few ? count : job.items, THREADS), THREADS};
  return lines.place == tn_line_place::NOWHERE ? tenon_launch(call, kernel, shape, norm, job)
                                               : tn_launch_next(call, kernel, shape, norm, job);
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm, const tn_norm_lines &lines) {
  return TN_DISPATCH_NORM(launch, tn_norm_is_aligned(norm), call, norm, lines);
}

}  // namespace

tenon_status tn_norm_apply(tenon_call *call, const tn_norm &norm, const tn_norm_lines &lines) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm, lines);
}
