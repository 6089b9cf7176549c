// Plans an implicit GEMM: its kernel, and the tensor map of its pixels.
#include "ops/gemm/gemm.cuh"

namespace {

struct choice {
  const tn_gemm_kernel *kernel;
  int splits;
};

int64_t count_tiles(const tn_gemm_job &job, const tn_gemm_kernel &kernel) {
  return tn_ceil_div(job.rows, kernel.rows) * tn_ceil_div(job.weights.filters, kernel.columns) *
         job.weights.groups;
}

// In clocks. These were fitted to the times of every kernel on the layers of transformers and CNNs.
struct costs {
  double start, solo_start;                // Of a kernel, and of each two blocks of a solo one.
  double least_step;                       // For a block that has a multiprocessor to itself.
  double store, gelu, residual, exchange;  // For each result.
  double cluster_barrier;
};

constexpr costs OF_HALVES = {2500, 1500, 310, 0.14, 0.08, 0.04, 0.25, 700};
constexpr costs OF_FLOATS = {5000, 3000, 1150, 0.3, 0.06, 0.06, 0.25, 1200};

double estimate(const tenon_call *call, const tn_gemm_job &job, choice c) {
  const tn_gemm_kernel &k = *c.kernel;
  const bool is_float = job.weights.source.dtype == TENON_FLOAT32, is_solo = k.schedule == TN_SOLO;
  const costs &cost = is_float ? OF_FLOATS : OF_HALVES;
  // Large clusters leave some multiprocessors out.
  const int64_t processors = c.splits > 2 ? tn_ceil_div(call->device->multiprocessors * 10, 11)
                                          : call->device->multiprocessors;
  const int64_t rounds = tn_ceil_div(count_tiles(job, k) * c.splits, processors),
                pairs = tn_ceil_div(rounds, 2);
  const double results = k.rows * k.columns, products = results / 32;
  const double loading = 2.4 * (k.rows + k.columns), splitting = 7.8 * k.rows;
  const double step = is_float ? 3 * products + splitting : fmax(products, loading);
  const double loop = tn_ceil_div(job.steps, c.splits) *
                      (is_solo && rounds == 1 ? fmax(step, cost.least_step) : step);
  const double work =
      results * (tn_is_gelu(job.activation) * cost.gelu + job.has_residual * cost.residual);
  const double epilogue = results * cost.store + work +
                          (c.splits > 1 ? cost.cluster_barrier + results * cost.exchange : 0);
  // A large block cannot start beside the kernel before it, and a cluster of them waits longest.
  const double start = c.splits > 1 ? 2 * cost.start : cost.start;
  // One warpgroup stores as fast as two, but computes half as fast.
  if (k.schedule == TN_PING_PONG)
    return start + fmax(rounds * loop + epilogue + work, pairs * (loop + epilogue + work));
  return (is_solo ? pairs * cost.solo_start : start) + rounds * (loop + epilogue);
}

choice choose(const tenon_call *call, const tn_gemm_job &job) {
  choice best = {};
  for (const tn_gemm_kernel *k = tn_gemm_kernels(job.weights.source.dtype); k->launch; k++) {
    const int most_splits =
        k->schedule == TN_PING_PONG ? 1 : min(tn_largest_cluster(call), job.steps);
    for (choice c = {k, 1}; c.splits <= most_splits; c.splits *= 2) {
      if (!best.kernel || estimate(call, job, c) < estimate(call, job, best)) best = c;
    }
  }
  return best;
}

template <typename Function>
tenon_status find_in_driver(const char *name, std::atomic<Function *> &known, Function **out) {
  if ((*out = known)) return TENON_OK;
  auto **found = reinterpret_cast<void **>(out);
#if CUDART_VERSION >= 12050
  TENON_TRY(tenon_cuda_status(
      cudaGetDriverEntryPointByVersion(name, found, 12000, cudaEnableDefault), name));
#else
  TENON_TRY(tenon_cuda_status(cudaGetDriverEntryPoint(name, found, cudaEnableDefault), name));
#endif
  return (known = *out) ? TENON_OK : TENON_FAIL(TENON_UNSUPPORTED, "the driver lacks %s", name);
}

// Yields the status of a call of a function of the driver API.
#define DRIVER_CALL(function, ...)                           \
  [&]() -> tenon_status {                                    \
    static std::atomic<decltype(function) *> known;          \
    decltype(function) *found;                               \
    TENON_TRY(find_in_driver(#function, known, &found));     \
    return tenon_cuda_status(found(__VA_ARGS__), #function); \
  }()

// Whether each window is one pixel, and they follow each other evenly.
bool is_matrix(const tn_pixels &p) {
  const auto is_plain = [](const tn_window_axis &axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 && axis.windows == axis.pixels;
  };
  return is_plain(p.x) && is_plain(p.y) &&
         (p.y.pixels == 1 || p.y_stride == p.x.pixels * p.x_stride) &&
         (p.images == 1 || p.image_stride == p.y.pixels * p.x.pixels * p.x_stride);
}

cuuint32_t element_size(const tn_gemm_job &job) {
  return tenon_dtype_size(job.weights.source.dtype);
}

CUtensorMapDataType element_type(const tn_gemm_job &job) {
  return element_size(job) == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
}

// A box is so many rows of TN_ROW_BYTES.
tenon_status map_matrix(const tn_gemm_job &job, const void *data, cuuint64_t columns,
                        cuuint64_t stride, cuuint32_t rows, CUtensorMap *out) {
  const cuuint64_t sizes[] = {columns, cuuint64_t(job.rows)},
                   stride_bytes = stride * element_size(job);
  const cuuint32_t box[] = {TN_ROW_BYTES / element_size(job), rows}, steps[] = {1, 1};
  return DRIVER_CALL(cuTensorMapEncodeTiled, out, element_type(job), 2, const_cast<void *>(data),
                     sizes, &stride_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                     CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

tenon_status map_pixels(tn_gemm_job &job, cuuint32_t rows) {
  const tn_pixels &p = job.pixels;
  const cuuint64_t size = element_size(job), channels = job.weights.groups * job.weights.channels;
  if (!job.is_im2col) return map_matrix(job, p.data, channels, p.x_stride, rows, &job.map);
  const cuuint64_t strides[] = {p.x_stride * size, p.y_stride * size, p.image_stride * size};
  const cuuint32_t steps[] = {1, cuuint32_t(p.x.stride), cuuint32_t(p.y.stride), 1};
  // The corners are where the first and the last window start, from the first and the last pixel.
  const auto overhang = [](const tn_window_axis &axis) {
    return static_cast<int>((axis.windows - 1) * axis.stride - axis.padding - (axis.pixels - 1));
  };
  const cuuint64_t sizes[] = {channels, cuuint64_t(p.x.pixels), cuuint64_t(p.y.pixels),
                              cuuint64_t(p.images)};
  const int lower[] = {-job.x.padding, -job.y.padding}, upper[] = {overhang(p.x), overhang(p.y)};
  return DRIVER_CALL(cuTensorMapEncodeIm2col, &job.map, element_type(job), 4,
                     const_cast<void *>(p.data), sizes, strides, lower, upper, TN_ROW_BYTES / size,
                     rows, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

tn_gemm_axis narrow(const tn_window_axis &axis) {
  return {tn_make_divisor(axis.windows),  tn_make_divisor(axis.taps),
          static_cast<int>(axis.pixels),  static_cast<int>(axis.stride),
          static_cast<int>(axis.padding), static_cast<int>(axis.dilation)};
}

}  // namespace

tenon_status tn_implicit_gemm_cuda(tenon_call *call, const tn_pixels *pixels, const void *residual,
                                   tenon_precision precision, tenon_epilogue epilogue) {
  tn_gemm_job job = {};
  job.is_im2col = !is_matrix(*pixels);
  job.pixels = *pixels;
  job.y = narrow(pixels->y);
  job.x = narrow(pixels->x);
  job.weights = *static_cast<const tn_packed_weights *>(call->state);
  job.padded_filters = tn_padded_filters(job.weights);
  job.steps_per_tap = tn_make_divisor(tn_steps_per_tap(job.weights));
  job.steps = job.weights.taps * tn_steps_per_tap(job.weights);
  job.has_ragged_groups = job.weights.groups > 1 && job.weights.channels % TN_STEP != 0;
  job.rows = static_cast<int>(pixels->images * pixels->y.windows * pixels->x.windows);
  job.out = call->outputs[0]->data;
  job.has_residual = residual;
  job.activation = epilogue.activation;
  job.allows_tf32 = precision == TENON_PRECISION_TF32;
  job.check_range = {call, epilogue.check_range && job.weights.source.dtype == TENON_FLOAT16};
  const auto [kernel, splits] = choose(call, job);
  job.splits = splits;
  job.row_tiles = static_cast<int>(tn_ceil_div(job.rows, kernel->rows));
  job.column_tiles = static_cast<int>(tn_ceil_div(job.weights.filters, kernel->columns));
  job.tiles = static_cast<int>(count_tiles(job, *kernel));
  TENON_TRY(map_pixels(job, kernel->rows));
  const int columns = job.weights.groups * job.weights.filters;
  if (residual)
    TENON_TRY(map_matrix(job, residual, columns, columns, kernel->rows, &job.residual_map));
  return kernel->launch(call, job);
}
