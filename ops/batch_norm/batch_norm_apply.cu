// Applies the coefficients in one flat pass of 16-byte accesses, whatever the layout or the size of
// a plane. The data is cut into rows, and a thread keeps to one column, so it finds its
// coefficients once for several vectors. One read and one write bound the speed.
#include <numeric>

#include "ops/batch_norm/batch_norm.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int ROWS = 4;
// Up to here each element gets a thread: fetching longer code would cost more than it saves.
constexpr int64_t FEW_ELEMENTS = 1 << 18;

struct apply_job {
  int64_t count, row_length, items;
  int rows;  // Of each item: a multiple of ROWS.
  tn_divisor row_vectors, inner, channels;
  const void *affines;  // NULL in inference.
};

// A square root or a division hides a branch, behind which a later load would wait for memory a
// second time. So every load comes first.
template <typename S, int COUNT>
__device__ void affines_for_inference(const tn_norm &norm, const int64_t (&channels)[COUNT],
                                      tn_norm_affine<S> (&affines)[COUNT]) {
  S variances[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    const auto read = [&](const void *values) {
      return __ldg(static_cast<const S *>(values) + channels[i]);
    };
    variances[i] = read(norm.running_var);
    affines[i] = {read(norm.running_mean), norm.weight ? read(norm.weight) : 1, 0,
                  norm.bias ? read(norm.bias) : 0};
  }
#pragma unroll
  for (int i = 0; i < COUNT; i++)
    affines[i].x_scale /= sqrt(variances[i] + static_cast<S>(norm.plan.eps));
}

template <bool BACKWARD, typename S, int COUNT>
__device__ void affines_of_channels(const tn_norm &norm, const apply_job &job,
                                    const int64_t (&channels)[COUNT],
                                    tn_norm_affine<S> (&affines)[COUNT]) {
  if (!BACKWARD && !job.affines) return affines_for_inference(norm, channels, affines);
#pragma unroll
  for (int i = 0; i < COUNT; i++)
    affines[i] = static_cast<const tn_norm_affine<S> *>(job.affines)[channels[i]];
}

// The scale and shift of each element of the vector at `offset`.
template <bool BACKWARD, typename S, int WIDTH, typename Index>
__device__ void affines_of_vector(const tn_norm &norm, const apply_job &job, Index offset,
                                  tn_norm_affine<S> (&affines)[WIDTH]) {
  int64_t within = tn_peel(offset, job.inner), channel = tn_peel(offset, job.channels);
  const auto after = [&](int64_t channel) {
    return channel + 1 == job.channels.value ? 0 : channel + 1;
  };
  if (WIDTH > 2 && job.inner.value >= WIDTH) {
    tn_norm_affine<S> two[2];
    affines_of_channels<BACKWARD>(norm, job, {channel, after(channel)}, two);
    const int in_first = static_cast<int>(tn_min(job.inner.value - within, WIDTH));
#pragma unroll
    for (int i = 0; i < WIDTH; i++) affines[i] = i < in_first ? two[0] : two[1];
    return;
  }
  int64_t channels[WIDTH];
#pragma unroll
  for (int i = 0; i < WIDTH; i++) {
    channels[i] = channel;
    if (++within == job.inner.value) within = 0, channel = after(channel);
  }
  affines_of_channels<BACKWARD>(norm, job, channels, affines);
}

template <typename T, bool BACKWARD, typename Index>
__device__ void apply_to_element(const tn_norm &norm, const apply_job &job, Index offset) {
  if (offset >= job.count) return;
  tn_norm_operands<T, 1, BACKWARD> in;
  in.load(norm, offset);
  if (job.affines) tn_await_primary();
  tn_norm_affine<tn_sum_t<T>> affine[1];
  affines_of_vector<BACKWARD>(norm, job, offset, affine);
  in.write(norm, affine, offset);
}

template <typename T, bool BACKWARD>
__global__ void __launch_bounds__(THREADS) apply_to_few(const tn_norm norm, const apply_job job) {
  apply_to_element<T, BACKWARD>(norm, job, static_cast<int>(tn_thread_index()));
}

template <typename T, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(THREADS) apply(const tn_norm norm, const apply_job job) {
  const bool follows_sums = BACKWARD || job.affines;
  for (int64_t item = tn_thread_index(); item < job.items; item += tn_thread_count()) {
    // From the end, because that is what a summing pass has just left in the cache.
    int64_t band = follows_sums ? job.items - 1 - item : item;
    const int64_t column = tn_peel(band, job.row_vectors) * WIDTH;
    int64_t first = band * job.rows * job.row_length + column;
    tn_norm_operands<T, WIDTH, BACKWARD> in[ROWS];
    const auto load = [&] {
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int64_t offset = first + r * job.row_length;
        if (offset + WIDTH <= job.count) in[r].load(norm, offset);
      }
    };
    load();
    if (follows_sums) tn_await_primary();
    tn_norm_affine<tn_sum_t<T>> affines[WIDTH];
    affines_of_vector<BACKWARD>(norm, job, column, affines);

    for (int left = job.rows; left > 0; left -= ROWS, first += ROWS * job.row_length) {
      if (left < job.rows) load();
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int64_t offset = first + r * job.row_length;
        if (offset + WIDTH > job.count) break;
        in[r].write(norm, affines, offset);
      }
    }
  }
  // The elements after the last whole vector.
  if (WIDTH > 1)
    apply_to_element<T, BACKWARD>(norm, job, job.count / WIDTH * WIDTH + tn_thread_index());
}

// A row's length is a multiple of both the vector and the period of the channels. Short periods
// repeat within a row, so that a warp's accesses stay side by side.
int64_t row_length_for(const tn_norm_plan &plan, int width) {
  const int64_t period = std::lcm<int64_t>(plan.channels * plan.inner, width);
  return tn_ceil_div(THREADS * width, period) * period;
}

template <typename T, int WIDTH, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm, const void *affines) {
  const tn_norm_plan &plan = norm.plan;
  const int64_t count = plan.outer * plan.channels * plan.inner;
  const int64_t row_length = tn_min(row_length_for(plan, WIDTH), tn_ceil_div(count, WIDTH) * WIDTH);
  // Finding the coefficients of each element of a vector costs more than a few rows do.
  const int64_t to_fill = int64_t{call->device->multiprocessors} * THREADS * 8 * ROWS * WIDTH;
  const int64_t most_batches = plan.inner < WIDTH ? WIDTH / 2 : 1;
  const int rows = ROWS * static_cast<int>(tn_min(tn_ceil_div(count, to_fill), most_batches));
  const apply_job job = {count,
                         row_length,
                         tn_ceil_div(count, row_length * rows) * (row_length / WIDTH),
                         rows,
                         tn_make_divisor(row_length / WIDTH),
                         tn_make_divisor(plan.inner),
                         tn_make_divisor(plan.channels),
                         affines};
  const bool few = count <= FEW_ELEMENTS;
  const auto kernel = few ? apply_to_few<T, BACKWARD> : apply<T, WIDTH, BACKWARD>;
  const tenon_launch_shape shape = {tenon_grid_size(few ? count : job.items, THREADS), THREADS};
  return affines ? tn_launch_dependent(call, kernel, shape, norm, job)
                 : tenon_launch(call, kernel, shape, norm, job);
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm, const void *affines) {
  return TN_DISPATCH_NORM(launch, tn_norm_is_aligned(norm), call, norm, affines);
}

}  // namespace

tenon_status tn_norm_apply(tenon_call *call, const tn_norm &norm, const void *affines) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm, affines);
}
