// Resizing and sampling pictures, and choosing among boxes.
#include "model/onnx/node.h"

enum { MOST_AXES = 3, MOST_TAPS = 4 };

// Before opset 11 it has only scales, and counts from the corner.
static void resize(tn_onnx_node *n) {
  static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
  tn_graph *g = n->graph;
  const bool is_old = n->reader->opset < 11 || n->op;
  const int mode = tn_choice(n, "mode", modes);
  const char *coordinates =
      tn_string(n, "coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel");
  tn_value *x = n->in[0], *scales = n->in[is_old ? 1 : 2];
  const tenon_float_list listed = tn_floats(n, "scales");
  if (listed.count) scales = tn_add_values(g, listed.items, TENON_FLOAT64, 1, &listed.count);
  const bool crops = strcmp(coordinates, "tf_crop_and_resize") == 0,
             rounds = tn_is_integer(x) && (mode || crops);
  const tenon_named_value attributes[] = {
      TN_CHOICE("mode", modes[mode]),
      TN_CHOICE("coordinates", coordinates),
      TN_CHOICE("rounding", tn_string(n, "nearest_mode", is_old ? "floor" : "round_prefer_floor")),
      TN_CHOICE("aspect", tn_string(n, "keep_aspect_ratio_policy", "stretch")),
      TN_INT_LIST("dims", tn_ints(n, "axes")),
      TN_REAL("cubic_a", tn_float(n, "cubic_coeff_a", -0.75)),
      TN_REAL("extrapolation", tn_float(n, "extrapolation_value", 0)),
      TN_FLAG("exclude_outside", tn_int(n, "exclude_outside", 0)),
      TN_FLAG("antialias", tn_int(n, "antialias", 0))};
  tn_value *from = rounds ? tn_real(n, x) : x, *factors = tn_add_cast(g, scales, TENON_FLOAT64),
           *roi = crops ? tn_add_cast(g, n->in[1], TENON_FLOAT64) : NULL;
  tn_value *y = TN_CALL(g, "resize", .inputs = TN_VALUES(from),
                        .attributes = {attributes, sizeof attributes / sizeof *attributes},
                        .bound = {{"sizes", n->in[3]}, {"scales", factors}, {"roi", roi}});
  // The least and the greatest of no elements are the ends of the type's range.
  if (rounds) {
    tn_value *nothing = TN_FORMULA(g, "expand(like(0, x), [0])", x);
    y = TN_FORMULA(g, "like(clamp(round(y), real(amax(nothing)), real(amin(nothing))), x)", y,
                   nothing, x);
  }
  n->out[0] = y;
}

// The pixels along one axis from which each sample is made.
typedef struct taps {
  int count;
  tn_value *pixels[MOST_TAPS], *weights[MOST_TAPS];
} taps;

// `index` is that of the image, and then of what has been chosen along the axes before `axis`.
static tn_value *interpolate(tn_graph *g, tn_value *x, tn_value *rows, const taps *along, int axis,
                             int axes, tn_value *index) {
  if (axis == axes) return TN_FORMULA(g, "gather(rows, index, 0)", rows, index);
  tn_value *total = NULL;
  for (int i = 0; i < along[axis].count; i++) {
    tn_value *pixel = along[axis].pixels[i], *weight = along[axis].weights[i];
    tn_value *next =
        TN_FORMULA(g, "index * size(x, 2 + axis) + int64(pixel)", index, x, axis, pixel);
    tn_value *part = interpolate(g, x, rows, along, axis + 1, axes, next);
    total = TN_FORMULA(g, "part * unsqueeze(like(weight, part), -1) + total", part, weight, total);
  }
  return total;
}

// From x [N, C, ...]. The channels come last.
static tn_value *sample(tn_graph *g, tn_value *x, tn_value *image, const taps *along, int axes) {
  tn_value *rows = TN_FORMULA(g, "reshape(movedim(x, 1, -1), [-1, size(x, 1)])", x);
  return interpolate(g, x, rows, along, 0, axes, image);
}

// `order` is 0 for the nearest pixel, 1 for linear and 2 for cubic.
static taps find_taps(tn_graph *g, tn_value *at, int order) {
  if (order == 0) return (taps){1, {TN_FORMULA(g, "round(at)", at)}, {NULL}};
  taps t = {.count = 2 * order};
  for (int i = 0, offset = 1 - order; i < t.count; i++, offset++) {
    tn_value *pixel = t.pixels[i] = TN_FORMULA(g, "floor(at) + offset", at, offset);
    tn_value *d = TN_FORMULA(g, "abs(at - pixel)", at, pixel);
    t.weights[i] = TN_FORMULA(g,
                              order == 1                   ? "1 - d"
                              : offset == 0 || offset == 1 ? "(d * 1.25 - 2.25) * d * d + 1"
                                                           : "(((d - 5) * d + 8) * d - 4) * -0.75",
                              d);
  }
  return t;
}

// Zeros outside the image come from a border of them, round which the rest is clamped.
static void grid_sample(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int order = tn_choice(
      n, "mode", (const char *[]){"linear", "bilinear", "nearest", "cubic", "bicubic", NULL});
  const int padding =
      tn_choice(n, "padding_mode", (const char *[]){"zeros", "border", "reflection", NULL});
  const int axes = tn_rank_of(n, n->in[0]->rank < 0 ? n->in[1] : n->in[0]) - 2,
            has_zeros = padding == 0;
  const double margin = tn_int(n, "align_corners", 0) ? 0 : 0.5;
  if (axes < 1 || axes > MOST_AXES) TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "x must have rank 3 to 5");
  if (g->status != TENON_OK) return;
  tn_value *x = tn_real(n, n->in[0]), *grid = tn_real(n, n->in[1]);
  taps along[MOST_AXES] = {0};
  const char *reflected = "span - abs((at + margin) % (2 * span) - span) - margin";
  for (int axis = 0; axis < axes; axis++) {
    tn_value *last = TN_FORMULA(g, "like(size(x, 2 + axis) - 1, grid)", x, axis, grid),
             *span = TN_FORMULA(g, "last + 2 * margin", last, margin);
    tn_value *at = TN_FORMULA(g, "(gather(grid, axes - 1 - axis, -1) + 1) / 2 * span - margin",
                              grid, axes, axis, span, margin);
    if (padding == 2 && order == 2) at = TN_FORMULA(g, reflected, at, span, margin);
    along[axis] = find_taps(g, at, (const int[]){1, 1, 0, 2, 2}[order]);
    for (int i = 0; i < along[axis].count; i++) {
      at = along[axis].pixels[i];
      if (padding == 2) at = TN_FORMULA(g, reflected, at, span, margin);
      along[axis].pixels[i] =
          TN_FORMULA(g, "clamp(at + has_zeros, 0, last + 2 * has_zeros)", at, last, has_zeros);
    }
  }
  if (has_zeros)
    x = TN_FORMULA(g, "pad(x, none, expand(int64(1), [2 * axes]), iota(axes) + 2)", x, axes);
  tn_value *y = sample(g, x, TN_FORMULA(g, "squeeze(positions(grid, 0), -1)", grid), along, axes);
  n->out[0] = tn_like_first_input(n, TN_FORMULA(g, "movedim(y, -1, 1)", y));
}

static void affine_grid(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *theta = tn_real(n, n->in[0]), *sizes = n->in[1];
  const int axes =
      sizes->rank == 1 && sizes->shape && sizes->shape[0] <= 5 ? (int)sizes->shape[0] - 2 : 0;
  const bool has_margin = !tn_int(n, "align_corners", 0);
  if (axes < 2) TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "size must be a list of 4 or 5");
  tn_value *columns = TN_FORMULA(g, "unsqueeze(theta, iota(axes) + 1)", theta, axes);
  tn_value *y = TN_FORMULA(g, "gather(columns, axes, -1)", columns, axes);
  for (int axis = 0; axis < axes; axis++) {
    tn_value *count = TN_FORMULA(g, "gather(sizes, 2 + axis, 0)", sizes, axis);
    tn_value *at = TN_FORMULA(
        g,
        "like(2 * iota(count) + has_margin, y) / like(maximum(count - 1 + has_margin, 1), y) - 1",
        count, has_margin, y);
    y = TN_FORMULA(g, "y + along(at, y, 1 + axis) * gather(columns, axes - 1 - axis, -1)", y, at,
                   axis, columns, axes);
  }
  n->out[0] = tn_like_first_input(n, y);
}

// Along one axis the samples are [region, bin, sample in it]. Every bin gets as many as the largest
// needs, and those that it does not weigh nothing.
static taps region_taps(tn_onnx_node *n, tn_value *x, int axis, int64_t bins) {
  tn_graph *g = n->graph;
  const char *const modes[] = {"half_pixel", "output_half_pixel", NULL};
  const bool is_shifted =
      n->reader->opset >= 16 && !tn_choice(n, "coordinate_transformation_mode", modes);
  const double scale = tn_float(n, "spatial_scale", 1);
  const int64_t ratio = tn_int(n, "sampling_ratio", 0);
  tn_value *regions = tn_real(n, n->in[1]);
  regions = TN_FORMULA(g, "unsqueeze(regions * scale - is_shifted / 2, [1, 2])", regions, scale,
                       is_shifted);
  tn_value *start = TN_FORMULA(g, "gather(regions, 1 - axis, 3)", regions, axis),
           *width = TN_FORMULA(g, "gather(regions, 3 - axis, 3) - start", regions, axis, start);
  width = TN_FORMULA(g, is_shifted ? "width / bins" : "maximum(width, 1) / bins", width, bins);
  tn_value *count = TN_FORMULA(g, ratio > 0 ? "like(ratio, x)" : "ceil(width)", ratio, x, width),
           *i = TN_FORMULA(g, "like(iota(int64(maximum(amax(count), 1))), x)", count, x),
           *last = TN_FORMULA(g, "like(size(x, 2 + axis) - 1, x)", x, axis);
  tn_value *at = TN_FORMULA(
      g, "start + (like(unsqueeze(iota(bins), 1), x) + (i + 0.5) / maximum(count, 1)) * width",
      start, bins, x, i, count, width);
  tn_value *share =
      TN_FORMULA(g, "like(i < count & at >= -1 & at <= last + 1, x) / maximum(count, 1)", i, count,
                 at, last, x);
  taps t = find_taps(g, TN_FORMULA(g, "clamp(at, 0, last)", at, last), 1);
  for (int tap = 0; tap < t.count; tap++) {
    tn_value *pixel = t.pixels[tap], *weight = t.weights[tap];
    t.pixels[tap] =
        TN_FORMULA(g, "unsqueeze(minimum(pixel, last), [3, 4] - 2 * axis)", pixel, last, axis);
    t.weights[tap] =
        TN_FORMULA(g, "unsqueeze(weight * share, [3, 4] - 2 * axis)", weight, share, axis);
  }
  return t;
}

static void roi_align(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  if (tn_choice(n, "mode", (const char *[]){"avg", "max", NULL}))
    TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "RoiAlign's mode must be 'avg'");
  tn_value *x = tn_real(n, n->in[0]), *images = n->in[2];
  const taps along[] = {region_taps(n, x, 0, tn_int(n, "output_height", 1)),
                        region_taps(n, x, 1, tn_int(n, "output_width", 1))};
  tn_value *y = sample(g, x, TN_FORMULA(g, "reshape(images, [-1, 1, 1, 1, 1])", images), along, 2);
  n->out[0] = tn_like_first_input(n, TN_FORMULA(g, "transpose(sum(y, [2, 4]), [0, 3, 1, 2])", y));
}

static void non_max_suppression(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *boxes = n->in[0], *scores = n->in[1], *limit = n->in[2], *overlap = n->in[3],
           *least = n->in[4];
  if (tn_int(n, "center_point_box", 0)) {
    tn_value *centre = TN_FORMULA(g, "slice(boxes, 0, 2, 2)", boxes),
             *half = TN_FORMULA(g, "slice(boxes, 2, 4, 2) / 2", boxes);
    boxes = TN_FORMULA(g, "concat(centre - half, centre + half, 2)", centre, half);
  }
  tn_value **sorted =
      tn_add_call(g, &(tn_call){"topk", .inputs = TN_VALUES(scores), .output_count = 2,
                                .bound = {{"k", TN_FORMULA(g, "size(boxes, 1)", boxes)}}});
  tn_value *best = sorted[0], *order = sorted[1];
  tn_value *candidates =
      TN_FORMULA(g, least ? "best > least" : "expand(bool(1), shape(best))", best, least);
  const tn_term threshold = overlap ? tn_value_term(tn_add_cast(g, overlap, TENON_FLOAT64))
                                    : tn_number_term(0),
                most = limit ? tn_value_term(limit) : tn_number_term(0);
  tn_value *kept = TN_FORMULA(g,
                              "nonzero(reshape(nms(gather_nd(boxes, unsqueeze(order, 3), 1), "
                              "candidates, threshold, most), [-1]))",
                              boxes, order, candidates, threshold, most);
  tn_value *list = TN_FORMULA(g, "unsqueeze(kept / size(order, 2), 1)", kept, order);
  n->out[0] = TN_FORMULA(g,
                         "concat(list / size(order, 1), list % size(order, 1), "
                         "unsqueeze(gather(reshape(order, [-1]), kept, 0), 1), 1)",
                         list, order, kept);
}

static void depth_to_space(tn_onnx_node *n) {
  static const char *const blocks[] = {
      "transpose(reshape(x, [size(x, 0), b, b, c, shape(x, 2)]), [0, 3, 4, 1, 5, 2])",
      "transpose(reshape(x, [size(x, 0), c, b, b, shape(x, 2)]), [0, 1, 4, 2, 5, 3])"};
  tn_graph *g = n->graph;
  const int64_t b = tn_required_int(n, "blocksize");
  tn_value *x = n->in[0], *c = TN_FORMULA(g, "size(x, 1) / b / b", x, b);
  tn_value *y =
      TN_FORMULA(g, blocks[tn_choice(n, "mode", (const char *[]){"DCR", "CRD", NULL})], x, b, c);
  n->out[0] = TN_FORMULA(g, "reshape(y, [size(x, 0), c, shape(x, 2) * b])", y, x, c, b);
}

static void space_to_depth(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t b = tn_required_int(n, "blocksize");
  tn_value *x = n->in[0];
  tn_value *y = TN_FORMULA(g,
                           "transpose(reshape(x, [shape(x, 0, 2), size(x, 2) / b, b, size(x, 3) / "
                           "b, b]), [0, 3, 5, 1, 2, 4])",
                           x, b);
  n->out[0] =
      TN_FORMULA(g, "reshape(y, [size(x, 0), size(x, 1) * b * b, shape(x, 2) / b])", y, x, b);
}

static void center_crop_pad(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const tenon_int_list listed = tn_ints(n, "axes");
  tn_value *x = n->in[0], *wanted = n->in[1];
  tn_value *axes = listed.count ? tn_add_list(g, listed) : TN_FORMULA(g, "iota(rank(x))", x);
  tn_value *more = TN_FORMULA(g, "int64(wanted) - size(x, axes)", wanted, x, axes);
  n->out[0] = TN_FORMULA(g, "pad(x, none, [more / 2, more - more / 2], axes)", x, more, axes);
}

// clang-format off
const tn_onnx_op tn_vision_ops[] = {
    {"AffineGrid",        20, 2, 2, affine_grid, NULL},
    {"CenterCropPad",     18, 2, 2, center_crop_pad, NULL},
    {"DepthToSpace",       1, 1, 1, depth_to_space, NULL},
    {"GridSample",        16, 2, 2, grid_sample, NULL},
    {"NonMaxSuppression", 10, 2, 5, non_max_suppression, NULL},
    {"Resize",            10, 1, 4, resize, NULL},
    {"RoiAlign",          10, 3, 3, roi_align, NULL},
    {"SpaceToDepth",       1, 1, 1, space_to_depth, NULL},
    {"Upsample",           7, 1, 2, resize, "old"},
    {0}};
// clang-format on
