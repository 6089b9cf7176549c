// Quantized ops. They are computed in floats, which hold their small integers exactly.
#include "model/onnx/node.h"

static tn_value *quantize(tn_onnx_node *n, tn_value *steps, tn_value *zero, tenon_dtype dtype) {
  if (dtype < TENON_UINT8 || dtype > TENON_INT64 || tenon_dtype_size(dtype) > 2)
    return TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "it must quantize to an integer of 8 or 16 bits");
  const int levels = 1 << 8 * tenon_dtype_size(dtype),
            least = dtype >= TENON_INT8 ? -levels / 2 : 0;
  return tn_add_cast(
      n->graph,
      TN_FORMULA(n->graph,
                 "clamp(round(float32(steps)) + float32(zero), least, least + levels - 1)", steps,
                 zero, least, levels),
      dtype);
}

// A scale or a zero point: one for all of x, or one for each position or block along the axis.
static tn_value *spread(tn_onnx_node *n, tn_value *v) {
  tn_value *x = n->in[0];
  const int64_t axis = tn_int(n, "axis", 1), block = tn_int(n, "block_size", 0);
  if (!v || v->rank == 0) return v;
  return TN_FORMULA(n->graph,
                    block ? "gather(v, iota(size(x, axis)) / block, axis)" : "along(v, x, axis)", v,
                    x, axis, block);
}

static void quantize_linear(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_int(n, "saturate", 1);  // It concerns only float8.
  const tenon_dtype precision = tn_dtype(n, "precision", n->in[1]->dtype);
  tn_value *x = tn_add_cast(g, n->in[0], precision),
           *scale = tn_add_cast(g, spread(n, n->in[1]), precision);
  tn_value *zero = spread(n, n->in[2]);
  n->out[0] = quantize(n, TN_OP(g, "div", x, scale), zero,
                       tn_dtype(n, "output_dtype", zero ? zero->dtype : TENON_UINT8));
}

static tn_value *centered(tn_graph *g, tn_value *x, tn_value *zero) {
  return TN_FORMULA(g, "float32(x) - float32(zero)", x, zero);
}

static void dequantize_linear(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *scale = spread(n, n->in[1]), *x = centered(g, n->in[0], spread(n, n->in[2]));
  const tenon_dtype dtype = tn_dtype(n, "output_dtype", scale->dtype);
  n->out[0] = tn_add_cast(g, TN_FORMULA(g, "x * float32(scale)", x, scale), dtype);
}

void tn_quantize_dynamically(tn_onnx_node *n, tn_value *x, tn_value **out) {
  tn_graph *g = n->graph;
  tn_value *least = TN_FORMULA(g, "minimum(amin(x), 0)", x);
  tn_value *scale = TN_FORMULA(g, "(maximum(amax(x), 0) - least) / 255", x, least);
  scale = out[1] = TN_FORMULA(g, "where(scale == 0, 1, scale)", scale);
  out[2] = quantize(n, TN_FORMULA(g, "-least / scale", least, scale), NULL, TENON_UINT8);
  out[0] = quantize(n, TN_OP(g, "div", x, scale), out[2], TENON_UINT8);
}

static void dynamic_quantize_linear(tn_onnx_node *n) {
  tn_quantize_dynamically(n, n->in[0], n->out);
}

// A vector has an item for each row of a product, or for each filter of a convolution.
static tn_value *by_row(tn_graph *g, tn_value *v) {
  return v && v->rank == 1 ? TN_FORMULA(g, "unsqueeze(v, 1)", v) : v;
}
static tn_value *by_filter(tn_graph *g, tn_value *v, tn_value *x, int axis) {
  return TN_FORMULA(g, "along(v, x, axis)", v, x, axis);
}

static tn_value *multiply(tn_onnx_node *n, tn_value *a, tn_value *b) {
  return n->op ? tn_convolve(n, a, b, NULL) : TN_OP(n->graph, "matmul", a, b);
}

// The operands without their zero points.
static void center(tn_onnx_node *n, tn_value **a, tn_value *a_zero, tn_value **b,
                   tn_value *b_zero) {
  tn_graph *g = n->graph;
  *a = centered(g, *a, n->op ? a_zero : by_row(g, a_zero));
  *b = centered(g, *b, n->op ? by_filter(g, b_zero, *b, 0) : b_zero);
}

// The sums are exact in float64, which is slow. Models go on to cast them to float32, and so get
// the fast kernels' sums instead.
static void integer_product(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *a = n->in[0], *b = n->in[1];
  center(n, &a, n->in[2], &b, n->in[3]);
  tn_value *exact = multiply(n, tn_add_cast(g, a, TENON_FLOAT64), tn_add_cast(g, b, TENON_FLOAT64));
  tn_value *fast = multiply(n, a, b);
  n->out[0] = tn_add_cast(g, exact, TENON_INT32);
  if (g->status == TENON_OK) n->out[0]->as_float32 = fast;
}

static void linear_product(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *a = n->in[0], *a_scale = n->in[1], *b = n->in[3], *b_scale = n->in[4],
           *scale = n->in[6];
  center(n, &a, n->in[2], &b, n->in[5]);
  tn_value *y = multiply(n, a, b), *bias = by_filter(g, n->in[8], y, 1);
  if (n->op) b_scale = by_filter(g, b_scale, y, 1);
  if (!n->op) a_scale = by_row(g, a_scale);
  y = TN_FORMULA(g, "(y + float32(bias)) * (float32(a_scale) * float32(b_scale) / float32(scale))",
                 y, bias, a_scale, b_scale, scale);
  n->out[0] = quantize(n, y, n->in[7], n->in[7]->dtype);
}

// clang-format off
const tn_onnx_op tn_quantized_ops[] = {
    {"ConvInteger",           10, 2, 4, integer_product, "conv"},
    {"DequantizeLinear",      10, 2, 3, dequantize_linear, NULL},
    {"DynamicQuantizeLinear", 11, 1, 1, dynamic_quantize_linear, NULL},
    {"MatMulInteger",         10, 2, 4, integer_product, NULL},
    {"QLinearConv",           10, 8, 9, linear_product, "conv"},
    {"QLinearMatMul",         10, 8, 8, linear_product, NULL},
    {"QuantizeLinear",        10, 2, 3, quantize_linear, NULL},
    {0}};
// clang-format on
