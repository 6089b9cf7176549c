// What matmul and conv share: an implicit GEMM with packed weights for the CPU and for Hopper, and
// the epilogue that follows every other method.
#ifndef TENON_OPS_GEMM_GEMM_H_
#define TENON_OPS_GEMM_GEMM_H_

#include "ops/common/windows.h"
#include "tenon/nn_ops.h"

// The inputs of both ops.
enum { TN_GEMM_X, TN_GEMM_WEIGHT, TN_GEMM_BIAS, TN_GEMM_RESIDUAL };

// ---- The epilogue ----

extern const char *const tn_activation_names[];

// The attributes of the field `epilogue` of an options struct.
#define TN_EPILOGUE_ATTRIBUTES(options)                                                           \
  {"activation", TENON_ATTR_CHOICE, offsetof(options, epilogue.activation), tn_activation_names}, \
  {                                                                                               \
    "check_range", TENON_ATTR_BOOL, offsetof(options, epilogue.check_range), NULL                 \
  }

// Checks the bias's type, the residual and the activation, and declares the output for a product
// of this shape.
TN_C_LINKAGE tenon_status tn_declare_result(tenon_call *call, tenon_epilogue epilogue, int rank,
                                            const int64_t *shape);

// Whether a product of this shape may be written to the output, for the epilogue to finish there.
TN_C_LINKAGE bool tn_fits_output(const tenon_call *call, int rank, const int64_t *shape);

// Makes `*out` the residual, if there is one, with the shape and the strides of the dense output.
TN_C_LINKAGE tenon_status tn_lay_out_residual(const tenon_call *call, tenon_tensor *out);

// Writes the output. `bias` may be NULL, and broadcasts.
TN_C_LINKAGE tenon_status tn_finish_product(const tenon_call *call, const tenon_tensor *product,
                                            const tenon_tensor *bias, tenon_epilogue epilogue);

// ---- The implicit GEMM ----

// An op's state.
typedef struct tn_packed_weights {
  tenon_tensor source;  // [groups * filters, taps, channels], with any strides.
  tenon_tensor memory;
  const char *tiles;
  const float *bias, *scales;
  int groups, filters, taps, channels;  // The second and the last are for each group.
  bool has_bias;
  bool is_winograd;   // The CPU has turned 3x3 taps into 4x4.
  float doubt;        // See gemm_float32.cuh.
  tenon_cpu_isa isa;  // For which the CPU packed them.
} tn_packed_weights;

// Filters and channels are for each group.
TN_C_LINKAGE bool tn_can_pack(const tenon_call *call, tenon_dtype dtype, int64_t groups,
                              int64_t filters, int64_t taps, int64_t channels);

// For a prepare step. Sets call->state, with the call's bias. `is_dense_3x3` promises such a
// window, with no stride and no dilation.
TN_C_LINKAGE tenon_status tn_pack_weights(tenon_call *call, const tenon_tensor *source,
                                          int64_t groups, bool is_dense_3x3);
// The same for a library, which takes the weights as they are. There are then no tiles.
TN_C_LINKAGE tenon_status tn_keep_weights(tenon_call *call, const tenon_tensor *source);
TN_C_LINKAGE void tn_release_packed(void *state);

// Images whose pixels each hold their channels side by side. A matrix is one row of pixels.
typedef struct tn_pixels {
  const void *data;
  int64_t images;
  tn_window_axis y, x;
  int64_t image_stride, y_stride, x_stride;  // In elements.
} tn_pixels;

// Writes the output, which lies as a contiguous [windows, filters], with the whole epilogue. Sets
// `*is_done` unless the shapes or the addresses do not suit.
TN_C_LINKAGE tenon_status tn_try_implicit_gemm(tenon_call *call, const tn_pixels *pixels,
                                               tenon_precision precision, tenon_epilogue epilogue,
                                               bool *is_done);

// Whether the op has no other method left, having given up its weight to be freed. If the output
// does not suit, the caller has tn_implicit_gemm_cpu write a product of its own.
static inline bool tn_has_only_packed(const tenon_call *call) {
  return call->state && !tn_is_on_gpu(call);
}

// The bias, unless it was packed with the weights.
static inline const tenon_tensor *tn_unpacked_bias(const tenon_call *call) {
  return tn_has_only_packed(call) && ((const tn_packed_weights *)call->state)->has_bias
             ? NULL
             : call->inputs[TN_GEMM_BIAS];
}

// The residual is NULL, or lies as the result does.
TN_C_LINKAGE tenon_status tn_implicit_gemm_cpu(tenon_call *call, const tn_pixels *pixels,
                                               const void *residual, tenon_epilogue epilogue,
                                               void *out);
TN_C_LINKAGE tenon_status tn_implicit_gemm_cuda(tenon_call *call, const tn_pixels *pixels,
                                                const void *residual, tenon_precision precision,
                                                tenon_epilogue epilogue);

TN_C_LINKAGE tenon_status tn_pack_cpu(tenon_call *call, tn_packed_weights *packed,
                                      const tenon_tensor *bias);
TN_C_LINKAGE tenon_status tn_pack_cuda(tenon_call *call, tn_packed_weights *packed,
                                       const tenon_tensor *bias);

#endif  // TENON_OPS_GEMM_GEMM_H_
