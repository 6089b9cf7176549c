// Fourier transforms and their windows. A transform is a product with a matrix, in float64, so its
// work and its memory grow with the square of the length.
#include "model/onnx/node.h"

// Along the axis before the last, which holds one real number or a complex one's two parts.
static tn_value *transform(tn_graph *g, tn_value *x, tn_value *length, bool is_inverse,
                           bool is_one_sided) {
  const bool gives_reals = is_inverse && is_one_sided;
  const int sign = is_inverse ? 1 : -1, parts = gives_reals ? 1 : 2;
  tn_value *half = TN_FORMULA(g, "length / 2 + 1", length), *taken = gives_reals ? half : length,
           *given = is_one_sided && !is_inverse ? half : length;
  x = TN_FORMULA(g, "slice(x, 0, taken, -2)", x, taken);
  // The matrix is [sample, its part, result, its part].
  tn_value *j = TN_FORMULA(g, "reshape(iota(size(x, -2)), [-1, 1, 1, 1])", x);
  tn_value *turns = TN_FORMULA(
      g, "float64(j * unsqueeze(iota(given), 1) % length) / float64(length)", j, given, length);
  tn_value *quarters =
      TN_FORMULA(g, "reshape(iota(size(x, -1)), [-1, 1, 1]) - iota(parts)", x, parts);
  // Its zeros stay inexact: models that divide the parts for a phase would otherwise get 0 / 0.
  tn_value *m =
      TN_FORMULA(g, "cos(2 * pi * (turns * sign + float64(quarters) / 4))", turns, sign, quarters);
  // A frequency then stands for its mirror image too, unless it is its own.
  if (gives_reals) m = TN_FORMULA(g, "m * (2 - float64(j == 0 | 2 * j == length))", m, j, length);
  if (is_inverse) m = TN_FORMULA(g, "m / float64(length)", m, length);
  tn_value *depth = TN_FORMULA(g, "size(x, -2) * size(x, -1)", x);
  tn_value *y = TN_FORMULA(
      g,
      "matmul(reshape(float64(x), [shape(x, 0, -2), depth]), reshape(m, [depth, given * parts]))",
      x, m, depth, given, parts);
  return TN_FORMULA(g, "like(reshape(y, [shape(y, 0, -1), given, parts]), x)", y, given, parts, x);
}

static tn_value *scalar(tn_graph *g, tn_value *x) {
  return TN_FORMULA(g, "reshape(int64(x), [])", x);
}

static void dft(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const bool is_inverse = tn_int(n, "inverse", 0), is_one_sided = tn_int(n, "onesided", 0);
  tn_value *x = n->in[0], *length = scalar(g, n->in[1]), *axis = scalar(g, n->in[2]);
  if (!axis)
    axis = tn_add_scalar(g, TENON_INT64, n->reader->opset < 20 ? (double)tn_int(n, "axis", 1) : -2);
  x = TN_FORMULA(g, "movedim(x, axis, -2)", x, axis);
  if (!length)
    length = TN_FORMULA(g, is_inverse && is_one_sided ? "2 * (size(x, -2) - 1)" : "size(x, -2)", x);
  tn_value *y = transform(g, x, length, is_inverse, is_one_sided);
  n->out[0] = TN_FORMULA(g, "movedim(y, -2, axis)", y, axis);
}

// PyTorch leaves out a real signal's last axis.
static void stft(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0], *step = scalar(g, n->in[1]), *window = n->in[2],
           *length = scalar(g, n->in[3]);
  if (!length && !window) TN_REFUSE_NODE(n, TENON_BAD_FILE, "it has no window and no frame_length");
  if (!length) length = TN_FORMULA(g, "size(window, 0)", window);
  tn_value *starts =
      TN_FORMULA(g, "iota((size(x, 1) - length + step) / step) * step", x, length, step);
  tn_value *frames = TN_FORMULA(g,
                                "gather(reshape(x, [shape(x, 0, 2), -1]), unsqueeze(starts, 1) + "
                                "iota(length), 1) * unsqueeze(window, 1)",
                                x, starts, length, window);
  n->out[0] = transform(g, frames, length, false, tn_int(n, "onesided", 1));
}

static void window(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *count = scalar(g, n->in[0]);
  const bool is_symmetric = !tn_int(n, "periodic", 1);
  tn_value *angle = TN_FORMULA(g, "2 * pi * float64(iota(count)) / float64(count - is_symmetric)",
                               count, is_symmetric);
  const tenon_dtype dtype = tn_dtype(n, "output_datatype", TENON_FLOAT32);
  n->out[0] = tn_add_cast(g, TN_FORMULA(g, n->op, angle), dtype);
}

// clang-format off
const tn_onnx_op tn_signal_ops[] = {
    {"BlackmanWindow", 17, 1, 1, window, "0.42 - 0.5 * cos(angle) + 0.08 * cos(2 * angle)"},
    {"DFT",            17, 1, 3, dft, NULL},
    {"HammingWindow",  17, 1, 1, window, "25 / 46 - 21 / 46 * cos(angle)"},
    {"HannWindow",     17, 1, 1, window, "0.5 - 0.5 * cos(angle)"},
    {"STFT",           17, 2, 4, stft, NULL},
    {0}};
// clang-format on
