#include "ops/resize/resize.h"

TN_DEFINE_EACH(tn_weigh_taps, tn_resize_pass)
TN_DEFINE_EACH(tn_resample, tn_resize_pass)

#define LARGEST_SIZE 0x1p52

// What becomes of one dimension. Its scale is to / from.
typedef struct change {
  int64_t size;
  double to, from, roi[2];
} change;

// One scale for all: the least or the greatest of those that the sizes ask for.
static void keep_aspect(const tenon_tensor *x, tenon_aspect aspect, const int *dims, int count,
                        change *changes) {
  change best = changes[dims[0]];
  for (int i = 1; i < count; i++) {
    const change *other = &changes[dims[i]];
    if ((other->to * best.from < best.to * other->from) == (aspect == TENON_ASPECT_NOT_LARGER))
      best = *other;
  }
  for (int i = 0; i < count; i++) {
    change *c = &changes[dims[i]];
    c->to = best.to, c->from = best.from;
    c->size = (int64_t)fmin((double)x->shape[dims[i]] * c->to / c->from + 0.5, LARGEST_SIZE);
  }
}

static tenon_status plan_changes(const tenon_call *call, change *changes) {
  const tenon_tensor *x = call->inputs[0];
  const tenon_resize_options *o = call->options;
  const int64_t count = o->dims.count ? o->dims.count : x->rank;
  const bool crops = o->coordinates == TENON_CROP_AND_RESIZE;
  TENON_REQUIRE(count <= x->rank && o->sizes.count + o->scales.count == count &&
                    !(o->sizes.count && o->scales.count) && (!crops || o->roi.count == 2 * count),
                "either sizes or scales must have an item for each resized dimension of x %s%s",
                TN_SHAPE_OF(x), crops ? ", and roi two" : "");
  for (int i = 0; i < x->rank; i++) changes[i] = (change){x->shape[i], 1, 1, {0, 1}};
  int dims[TENON_MAX_RANK] = {0};
  for (int i = 0; i < count; i++) {
    tn_axis axis;
    TENON_TRY(tn_find_axis(x, o->dims.count ? o->dims.items[i] : i, &axis));
    change *c = &changes[dims[i] = axis.dim];
    c->to = o->sizes.count ? (double)o->sizes.items[i] : o->scales.items[i];
    c->from = o->sizes.count ? (double)tn_max(axis.length, 1) : 1;
    // In float32, so that 10 times 0.7 is 7, as it was for whoever wrote that scale.
    const double size = o->sizes.count || c->to == floor(c->to)
                            ? c->to * (o->sizes.count ? 1 : (double)axis.length)
                            : (float)(c->to * (double)axis.length);
    TENON_REQUIRE(c->to >= 0 && size <= LARGEST_SIZE, "dimension %d cannot be resized to %g",
                  axis.dim, size);
    c->size = (int64_t)size;
    if (crops) c->roi[0] = o->roi.items[i], c->roi[1] = o->roi.items[count + i];
  }
  if (o->sizes.count && o->aspect != TENON_ASPECT_STRETCH)
    keep_aspect(x, o->aspect, dims, (int)count, changes);
  return TENON_OK;
}

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const tenon_resize_options *options = call->options;
  change changes[TENON_MAX_RANK] = {0};
  int64_t sizes[TENON_MAX_RANK];
  if (options->mode != TENON_RESIZE_NEAREST || options->coordinates == TENON_CROP_AND_RESIZE)
    TENON_TRY(tn_require_float(call, 0));
  TENON_TRY(plan_changes(call, changes));
  for (int i = 0; i < x->rank; i++) {
    TENON_REQUIRE(x->shape[i] > 0 || changes[i].size == 0, "dimension %d of x %s is empty", i,
                  TN_SHAPE_OF(x));
    sizes[i] = changes[i].size;
  }
  *(tenon_layout *)call->plan = tn_natural_layout(x);
  tenon_call_set_input_layout(call, 0, tn_natural_layout(x));
  tenon_call_set_output_layout(call, 0, tn_natural_layout(x));
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, sizes);
}

static void map_coordinates(const change *c, tn_resize_pass *p) {
  const double last = (double)(p->pixels - 1), exact = (double)p->pixels * c->to / c->from;
  const tenon_coordinates how = p->options.coordinates;
  p->rise = c->from;
  p->run = c->to;
  p->shift = how == TENON_ASYMMETRIC ? 0 : (c->from - c->to) / 2;
  if (how == TENON_HALF_PIXEL_SYMMETRIC)
    p->shift += c->to * (double)p->pixels / 2 * (1 - (double)c->size / exact);
  if (how == TENON_PYTORCH_HALF_PIXEL && c->size == 1) p->shift = 0;
  if (how != TENON_ALIGN_CORNERS && how != TENON_CROP_AND_RESIZE) return;
  p->rise = (c->roi[1] - c->roi[0]) * last;
  p->run = exact > 1 ? exact - 1 : 1;
  p->shift = exact > 1 || how == TENON_ALIGN_CORNERS ? c->roi[0] * last * p->run
                                                     : (c->roi[0] + c->roi[1]) / 2 * last;
}

static tenon_status take_pass(tenon_call *call, const change *c, int64_t outer, tn_resize_pass *p) {
  const tenon_resize_mode mode = p->options.mode;
  map_coordinates(c, p);
  p->stretch = p->options.antialias ? fmin(c->to / c->from, 1) : 1;
  p->taps = mode == TENON_RESIZE_NEAREST
                ? 1
                : 2 * (int64_t)ceil((mode == TENON_RESIZE_CUBIC ? 2 : 1) / p->stretch);
  TENON_TRY(tenon_call_scratch(call, p->positions * p->taps, sizeof(tn_tap), (void **)&p->table));
  TENON_TRY(TN_EACH(call, tn_weigh_taps, p, p->positions, 1, 1, p->taps));
  return TN_EACH(call, tn_resample, p, outer, p->positions, p->inner, p->taps);
}

static bool alters(const change *c) { return c->to != c->from || c->roi[0] != 0 || c->roi[1] != 1; }

// From the dimension that is fastest in memory. Halves are float32 between passes.
static tenon_status run(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  tenon_tensor y = *call->outputs[0];
  change changes[TENON_MAX_RANK] = {0};
  if (tenon_tensor_count(&y) == 0) return TENON_OK;
  TENON_TRY(plan_changes(call, changes));
  int passes_left = 0;
  for (int i = 0; i < x->rank; i++) passes_left += alters(&changes[i]);
  if (passes_left == 0) return tenon_copy(call->request, x, &y);
  const bool is_channels_last = *(const tenon_layout *)call->plan == TENON_LAYOUT_CHANNELS_LAST;
  tn_resize_pass p = {.options = *(const tenon_resize_options *)call->options,
                      .inner = 1,
                      .to_type = x->dtype,
                      .to = x->data};
  for (int64_t i = x->rank - 1, outer = tenon_tensor_count(x); i >= 0; i--) {
    const int64_t dim = !is_channels_last || i == 0 ? i : i == x->rank - 1 ? 1 : i + 1;
    outer /= p.pixels = x->shape[dim];
    p.positions = y.shape[dim];
    if (alters(&changes[dim])) {
      p.from = p.to, p.from_type = p.to_type;
      p.to = y.data, p.to_type = --passes_left && tn_is_half(y.dtype) ? TENON_FLOAT32 : y.dtype;
      if (passes_left)
        TENON_TRY(tenon_call_scratch(call, p.positions * p.inner,
                                     (size_t)outer * tenon_dtype_size(p.to_type), &p.to));
      TENON_TRY(take_pass(call, &changes[dim], outer, &p));
    }
    p.inner *= p.positions;
  }
  return TENON_OK;
}

static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
static const char *const coordinates[] = {"half_pixel",
                                          "half_pixel_symmetric",
                                          "pytorch_half_pixel",
                                          "align_corners",
                                          "asymmetric",
                                          "tf_crop_and_resize",
                                          NULL};
static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        NULL};
static const char *const aspects[] = {"stretch", "not_larger", "not_smaller", NULL};

const tenon_op tn_resize_op = {
    .struct_size = sizeof(tenon_op),
    .name = "resize",
    .summary = "Resamples any dimensions to new sizes.",
    .inputs = {{"x", 0}},
    .outputs = {{"y", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_resize_options, sizes, TENON_ATTR_INTS),
                   TENON_ATTRIBUTE(tenon_resize_options, scales, TENON_ATTR_FLOATS),
                   TENON_ATTRIBUTE(tenon_resize_options, dims, TENON_ATTR_INTS),
                   TENON_ATTRIBUTE(tenon_resize_options, roi, TENON_ATTR_FLOATS),
                   TENON_CHOICE_ATTRIBUTE(tenon_resize_options, mode, modes),
                   TENON_CHOICE_ATTRIBUTE(tenon_resize_options, coordinates, coordinates),
                   TENON_CHOICE_ATTRIBUTE(tenon_resize_options, rounding, roundings),
                   TENON_CHOICE_ATTRIBUTE(tenon_resize_options, aspect, aspects),
                   TENON_ATTRIBUTE(tenon_resize_options, cubic_a, TENON_ATTR_FLOAT),
                   TENON_ATTRIBUTE(tenon_resize_options, extrapolation, TENON_ATTR_FLOAT),
                   TENON_ATTRIBUTE(tenon_resize_options, exclude_outside, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_resize_options, antialias, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_resize_options)TENON_RESIZE_DEFAULTS,
    .shape = shape,
    .cpu = run,
    .cuda = TN_CUDA_KERNEL(run),
};

tenon_status tenon_resize(tenon_request *request, const tenon_tensor *x,
                          const tenon_resize_options *options, tenon_tensor *y) {
  return tenon_op_call(request, &tn_resize_op, &x, 1, options, &y, 1);
}
