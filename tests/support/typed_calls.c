#include "tests/support/typed_calls.h"

#include <string.h>

tenon_status shim_call_typed(tenon_request *request, const char *name,
                             const tenon_tensor *const *in, const tenon_named_value *values,
                             int value_count, tenon_tensor *out) {
  const tenon_op *op;
  tenon_any_options parsed;
  TENON_TRY(tenon_op_find(tenon_request_runtime(request), name, &op));
  TENON_TRY(tenon_op_parse_options(op, values, value_count, &parsed));
  const void *options = value_count ? &parsed : NULL;
  const int64_t dim = value_count ? values[0].as.integer : -1;
#define IS(op_name) (strcmp(name, op_name) == 0)
  if (IS("sgemm")) return tenon_sgemm(request, in[0], in[1], in[2], options, out);
  if (IS("ctc_loss")) return tenon_ctc_loss(request, in[0], in[1], in[2], in[3], options, out);
  if (IS("ctc_loss_backward")) {
    return tenon_ctc_loss_backward(request, in[0], in[1], in[2], in[3], in[4], options, out,
                                   out + 1);
  }
  if (IS("unique")) {
    tenon_unique_options asked;
    memcpy(&asked, &parsed, sizeof asked);
    tenon_tensor *inverse = asked.return_inverse ? out + 1 : NULL;
    tenon_tensor *counts = asked.return_counts ? out + 2 : NULL;
    asked.return_inverse = asked.return_counts = false;  // The pointers must be enough.
    return tenon_unique(request, in[0], &asked, out, inverse, counts);
  }
  if (IS("batch_norm")) {
    return tenon_batch_norm(request, in[0], in[1], in[2], in[3], in[4], options, out, out + 1,
                            out + 2);
  }
  if (IS("batch_norm_backward")) {
    return tenon_batch_norm_backward(request, in[0], in[1], in[2], in[3], in[4], options, out,
                                     out + 1, out + 2);
  }
  if (IS("unfold")) return tenon_unfold(request, in[0], options, out);
  if (IS("fold")) return tenon_fold(request, in[0], options, out);
  if (IS("conv2d")) return tenon_conv2d(request, in[0], in[1], in[2], in[3], options, out);
  if (IS("max_pool2d")) return tenon_max_pool2d(request, in[0], options, out);
  if (IS("avg_pool2d")) return tenon_avg_pool2d(request, in[0], options, out);
  if (IS("matmul")) return tenon_matmul(request, in[0], in[1], in[2], in[3], options, out);
  if (IS("pointwise")) return tenon_pointwise(request, in[0], in[1], in[2], options, out);
  if (IS("conv")) return tenon_conv(request, in[0], in[1], in[2], in[3], options, out);
  if (IS("max_pool")) return tenon_max_pool(request, in[0], options, out, out + 1);
  if (IS("col2im")) return tenon_col2im(request, in[0], options, out);
  if (IS("softmax")) return tenon_softmax(request, in[0], options, out);
  if (IS("layer_norm"))
    return tenon_layer_norm(request, in[0], in[1], in[2], in[3], options, out, out + 1, out + 2);
  if (IS("attention")) return tenon_attention(request, in[0], in[1], in[2], in[3], options, out);
  if (IS("where")) return tenon_where(request, in[0], in[1], in[2], out);
  if (IS("concat")) return tenon_concat(request, in, in[2] ? 3 : 2, dim, out);
  if (IS("gather")) return tenon_gather(request, in[0], in[1], dim, out);
  if (IS("gather_nd")) return tenon_gather_nd(request, in[0], in[1], dim, out);
  if (IS("pad")) return tenon_pad(request, in[0], in[1], options, out);
  if (IS("tile")) return tenon_tile(request, in[0], values[0].as.ints, out);
  if (IS("arange")) return tenon_arange(request, in[0], in[1], dim, out);
  if (IS("first_occurrence")) return tenon_first_occurrence(request, in[0], dim, out);
  if (IS("topk")) return tenon_topk(request, in[0], options, out, out + 1);
  if (IS("cumsum")) return tenon_cumsum(request, in[0], dim, out);
  if (IS("cumprod")) return tenon_cumprod(request, in[0], dim, out);
  if (IS("avg_pool")) return tenon_avg_pool(request, in[0], options, out);
  if (IS("resize")) return tenon_resize(request, in[0], options, out);
  if (IS("nms")) return tenon_nms(request, in[0], in[1], options, out);
  if (IS("rand_like")) return tenon_rand_like(request, in[0], dim, out);
  if (IS("scatter_nd")) {
    tenon_join join;
    memcpy(&join, parsed.bytes + op->attributes[0].offset, sizeof join);
    return tenon_scatter_nd(request, in[0], in[1], in[2], join, out);
  }
#define UNARY(op, ...) \
  if (IS(#op)) return tenon_##op(request, in[0], out);
#define BINARY(op, ...) \
  if (IS(#op)) return tenon_##op(request, in[0], in[1], out);
#define REDUCTION(op, ...) \
  if (IS(#op)) return tenon_##op(request, in[0], options, out);
  TENON_UNARY_OPS(UNARY)
  TENON_BINARY_OPS(BINARY)
  TENON_BITWISE_OPS(BINARY)
  TENON_COMPARISON_OPS(BINARY)
  TENON_REDUCTION_OPS(REDUCTION)
  if (IS("log_softmax")) return tenon_log_softmax(request, in[0], dim, out);
  if (IS("argmax")) return tenon_argmax(request, in[0], dim, out);
  if (IS("copy")) {
    int32_t dtype;
    memcpy(&dtype, parsed.bytes + op->attributes[0].offset, sizeof dtype);
    return dtype ? tenon_cast(request, in[0], (tenon_dtype)dtype, out)
                 : tenon_copy(request, in[0], out);
  }
  return TENON_FAIL(TENON_NOT_FOUND, "%s has no typed function", name);
}
