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

// In clocks, for the busiest multiprocessor.
double estimate(const tenon_call *call, const tn_gemm_job &job, choice c) {
  const tn_gemm_kernel &k = *c.kernel;
  const bool is_float = job.weights.source.dtype == TENON_FLOAT32;
  const double products = k.rows * k.columns / 32.0 * (is_float ? 3 : 1);
  const double loads = (k.rows + k.columns) * TN_ROW_BYTES * (is_float ? 2 : 1) / 56.0;
  const double epilogue =
      k.rows * k.columns / 12.0 * (job.activation >= TENON_ACTIVATION_GELU ? 3 : 1);
  const double rounds = tn_ceil_div(count_tiles(job, k) * c.splits, call->device->multiprocessors);
  const double step = is_float && k.schedule == TN_SOLO ? 800 : fmax(products, loads);
  return rounds * tn_ceil_div(job.steps, c.splits) * step +
         (k.schedule == TN_PING_PONG ? 1.5 : rounds) * epilogue +
         (c.splits > 1 ? 1200 * rounds : 0);
}

choice choose(const tenon_call *call, const tn_gemm_job &job) {
  choice best = {};
  for (const tn_gemm_kernel *k = tn_gemm_kernels(job.weights.source.dtype); k->launch; k++) {
    const int most_splits = k->schedule == TN_SOLO ? min(tn_largest_cluster(call), job.steps) : 1;
    for (choice c = {k, 1}; c.splits <= most_splits; c.splits *= 2) {
      if (!best.kernel || estimate(call, job, c) < estimate(call, job, best)) best = c;
    }
  }
  if (const char *forced = getenv("TN_FORCE")) {  // EXPERIMENT
    best = {tn_gemm_kernels(job.weights.source.dtype) + (forced[0] - '0'),
            forced[1] - '0'};  // EXPERIMENT
  }  // EXPERIMENT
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

tenon_status map_pixels(tn_gemm_job &job, cuuint32_t rows) {
  const tn_pixels &p = job.pixels;
  const cuuint64_t size = tenon_dtype_size(job.weights.source.dtype),
                   channels = job.weights.groups * job.weights.channels;
  const CUtensorMapDataType type =
      size == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  const cuuint64_t strides[] = {p.x_stride * size, p.y_stride * size, p.image_stride * size};
  const cuuint32_t steps[] = {1, cuuint32_t(p.x.stride), cuuint32_t(p.y.stride), 1};
  const cuuint32_t box[] = {cuuint32_t(TN_ROW_BYTES / size), rows};
  void *data = const_cast<void *>(p.data);
  if (!job.is_im2col) {
    const cuuint64_t sizes[] = {channels, cuuint64_t(job.rows)};
    return DRIVER_CALL(cuTensorMapEncodeTiled, &job.map, type, 2, data, sizes, strides, box, steps,
                       CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  // The corners are where the first and the last window start, from the first and the last pixel.
  const auto overhang = [](const tn_window_axis &axis) {
    return static_cast<int>((axis.windows - 1) * axis.stride - axis.padding - (axis.pixels - 1));
  };
  const cuuint64_t sizes[] = {channels, cuuint64_t(p.x.pixels), cuuint64_t(p.y.pixels),
                              cuuint64_t(p.images)};
  const int lower[] = {-job.x.padding, -job.y.padding}, upper[] = {overhang(p.x), overhang(p.y)};
  return DRIVER_CALL(cuTensorMapEncodeIm2col, &job.map, type, 4, data, sizes, strides, lower, upper,
                     box[0], box[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                     CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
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
  job.residual = residual;
  job.activation = epilogue.activation;
  job.allows_tf32 = precision == TENON_PRECISION_TF32;
  job.check_range = {call, epilogue.check_range && job.weights.source.dtype == TENON_FLOAT16};
  const auto [kernel, splits] = choose(call, job);
  job.splits = splits;
  job.row_tiles = static_cast<int>(tn_ceil_div(job.rows, kernel->rows));
  job.column_tiles = static_cast<int>(tn_ceil_div(job.weights.filters, kernel->columns));
  job.tiles = static_cast<int>(count_tiles(job, *kernel));
  TENON_TRY(map_pixels(job, kernel->rows));
  return kernel->launch(call, job);
}
