// When the implicit GEMM applies, and the life of its weights.
#include "ops/gemm/gemm.h"

#include "tenon/host.h"

// Far from overflow in the kernels' 32-bit arithmetic.
enum { MOST_COUNT = 1 << 30, ALIGNMENT = 8 };

bool tn_can_pack(const tenon_call *call, tenon_dtype dtype, int64_t groups, int64_t filters,
                 int64_t taps, int64_t channels) {
  if (!tn_is_narrow_float(dtype) || filters <= 0 || taps <= 0 || channels <= 0 ||
      groups * filters >= MOST_COUNT || groups * taps * channels >= MOST_COUNT)
    return false;
  return !tn_is_on_gpu(call) || (TN_HAS_CUDA && filters % ALIGNMENT == 0 &&
                                 channels % ALIGNMENT == 0 && tn_has_warpgroup_mma(call));
}

tenon_status tn_keep_weights(tenon_call *call, const tenon_tensor *source) {
  tn_packed_weights *packed = call->state = tenon_host_alloc(1, sizeof *packed);
  if (!packed) return TENON_OUT_OF_MEMORY;
  packed->source = tenon_tensor_retain(source);
  return TENON_OK;
}

// It takes whole vectors of float32. Its weights are 16/9 as large, which the largest layers do not
// repay, since their images are small.
static bool suits_winograd(const tn_packed_weights *w) {
  enum { WIDEST_VECTOR = 16, MOST_WEIGHTS_IN_A_TAP = 512 * 256 };
  return w->source.dtype == TENON_FLOAT32 && w->groups == 1 && w->filters % WIDEST_VECTOR == 0 &&
         w->channels % WIDEST_VECTOR == 0 &&
         (int64_t)w->filters * w->channels <= MOST_WEIGHTS_IN_A_TAP;
}

tenon_status tn_pack_weights(tenon_call *call, const tenon_tensor *source, int64_t groups,
                             bool is_dense_3x3) {
  TENON_TRY(tn_keep_weights(call, source));
  tn_packed_weights *packed = call->state;
  packed->groups = (int)groups;
  packed->filters = (int)(source->shape[0] / groups);
  packed->taps = (int)source->shape[1];
  packed->channels = (int)source->shape[2];
  packed->has_bias = call->inputs[TN_GEMM_BIAS];
  const bool is_on_gpu = TN_HAS_CUDA && tn_is_on_gpu(call);
  packed->is_winograd = !is_on_gpu && is_dense_3x3 && suits_winograd(packed);
  TENON_TRY(is_on_gpu ? tn_pack_cuda(call, packed, call->inputs[TN_GEMM_BIAS])
                      : tn_pack_cpu(call, packed, call->inputs[TN_GEMM_BIAS]));
  // Only Winograd and a GPU's float32 read their source again.
  if (packed->is_winograd || (is_on_gpu && source->dtype == TENON_FLOAT32)) return TENON_OK;
  tenon_tensor_release(&packed->source);
  packed->source.dtype = source->dtype;
  if (is_on_gpu) return TENON_OK;
  // The packed weights are at least as large as the weight, so their memory can stand in for it.
  const tenon_tensor *weight = call->inputs[TN_GEMM_WEIGHT];
  tenon_tensor layout = {.dtype = weight->dtype, .rank = weight->rank};
  for (int64_t i = weight->rank - 1, stride = 1; i >= 0; stride *= weight->shape[i--])
    layout.shape[i] = weight->shape[i], layout.strides[i] = stride;
  TENON_SCOPED tenon_tensor stand_in = {0};
  TENON_TRY(tenon_tensor_view_bytes(&packed->memory, 0, &layout, &stand_in));
  return tenon_call_replace_constant(call, TN_GEMM_WEIGHT, &stand_in);
}

void tn_release_packed(void *state) {
  tn_packed_weights *packed = state;
  tenon_tensor_release(&packed->source);
  tenon_tensor_release(&packed->memory);
  tenon_host_free(packed);
}

// The limits of a tensor map in im2col mode, which holds its corners and offsets in eight bits.
static bool suits_tensor_map(const tn_window_axis *axis) {
  const int64_t overhang = (axis->windows - 1) * axis->stride - axis->padding - (axis->pixels - 1);
  return axis->pixels > 0 && axis->pixels < MOST_COUNT && axis->stride <= 8 && axis->padding >= 0 &&
         axis->padding <= -INT8_MIN && overhang >= INT8_MIN && overhang <= INT8_MAX &&
         (axis->taps - 1) * axis->dilation <= UINT8_MAX;
}

static bool suits_hopper(const tenon_tensor *y, const tn_pixels *pixels, int64_t rows) {
  const int64_t strides[] = {pixels->image_stride, pixels->y_stride, pixels->x_stride},
                size = (int64_t)tenon_dtype_size(y->dtype);
  bool holds = rows < MOST_COUNT && tenon_tensor_count(y) / MOST_COUNT < 64 &&
               suits_tensor_map(&pixels->y) && suits_tensor_map(&pixels->x);
  for (int i = 0; i < 3; i++)
    holds &=
        strides[i] > 0 && strides[i] * size % TN_VECTOR_BYTES == 0 && strides[i] / MOST_COUNT < 64;
  return holds && ((uintptr_t)pixels->data | (uintptr_t)y->data) % TN_VECTOR_BYTES == 0;
}

tenon_status tn_try_implicit_gemm(tenon_call *call, const tn_pixels *pixels,
                                  tenon_precision precision, tenon_epilogue epilogue,
                                  bool *is_done) {
  const tn_packed_weights *packed = call->state;
  const tenon_tensor *y = call->outputs[0];
  const int64_t rows = pixels->images * pixels->y.windows * pixels->x.windows;
  const bool is_on_gpu = TN_HAS_CUDA && tn_is_on_gpu(call);
  *is_done = packed->has_bias == !!call->inputs[TN_GEMM_BIAS] &&
             tenon_tensor_count(y) == rows * packed->groups * packed->filters &&
             (!is_on_gpu || suits_hopper(y, pixels, rows));
  if (!*is_done) return TENON_OK;
  TENON_SCOPED tenon_tensor residual = {0};
  TENON_TRY(tn_lay_out_residual(call, &residual));
  return is_on_gpu ? tn_implicit_gemm_cuda(call, pixels, residual.data, precision, epilogue)
                   : tn_implicit_gemm_cpu(call, pixels, residual.data, epilogue, y->data);
}
