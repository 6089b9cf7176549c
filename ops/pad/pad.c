#include "ops/pad/pad.h"

#define LARGEST_PAD (INT64_C(1) << 60)

typedef struct tile_options {
  size_t struct_size;
  tenon_int_list repeats;
} tile_options;

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0], *value = call->inputs[1];
  const tenon_pad_options *options = call->options;
  const int64_t count = options->dims.count ? options->dims.count : x->rank;
  TENON_TRY(tenon_call_require_dtype(call, 1, x->dtype));
  TENON_REQUIRE(!value || tenon_tensor_count(value) == 1,
                "value has shape %s, but must have one element", TN_SHAPE_OF(value));
  TENON_REQUIRE(count <= x->rank && options->pads.count == 2 * count,
                "pads has %" PRId64 " items, but must have two for each padded dimension of x %s",
                options->pads.count, TN_SHAPE_OF(x));
  tn_pad_plan *plan = call->plan;
  *plan = (tn_pad_plan){.mode = options->mode};
  int64_t sizes[TENON_MAX_RANK];
  for (int i = 0; i < x->rank; i++) sizes[i] = plan->kept[i] = x->shape[i];
  for (int i = 0, seen = 0; i < count; i++) {
    tn_axis axis;
    TENON_TRY(tn_find_axis(x, options->dims.count ? options->dims.items[i] : i, &axis));
    TENON_REQUIRE(!(seen >> axis.dim & 1), "dims names dimension %d twice", axis.dim);
    seen |= 1 << axis.dim;
    const int64_t before = options->pads.items[i], after = options->pads.items[count + i];
    TENON_REQUIRE(tn_min(before, after) >= -LARGEST_PAD && tn_max(before, after) <= LARGEST_PAD &&
                      before + axis.length + after >= 0,
                  "pads %" PRId64 " and %" PRId64 " do not suit a size of %" PRId64, before, after,
                  axis.length);
    plan->before[axis.dim] = tn_max(before, 0);
    plan->cropped[axis.dim] = tn_max(-before, 0);
    plan->kept[axis.dim] = axis.length + tn_min(before, 0) + tn_min(after, 0);
    sizes[axis.dim] = before + axis.length + after;
    TENON_REQUIRE(
        options->mode == TENON_PAD_CONSTANT || plan->kept[axis.dim] > 0 || sizes[axis.dim] == 0,
        "dimension %d of x %s has no element to pad with", axis.dim, TN_SHAPE_OF(x));
  }
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, sizes);
}

static tenon_status tile_shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const tenon_int_list repeats = ((const tile_options *)call->options)->repeats;
  TENON_REQUIRE(repeats.count == x->rank, "repeats has %" PRId64 " items, but x has shape %s",
                repeats.count, TN_SHAPE_OF(x));
  tn_pad_plan *plan = call->plan;
  *plan = (tn_pad_plan){.mode = TENON_PAD_WRAP};
  int64_t sizes[TENON_MAX_RANK];
  for (int i = 0; i < x->rank; i++) {
    plan->kept[i] = x->shape[i];
    TENON_REQUIRE(
        repeats.items[i] >= 0 && !__builtin_mul_overflow(x->shape[i], repeats.items[i], &sizes[i]),
        "repeats %s is negative or too large", tenon_format_shape(x->rank, repeats.items).text);
  }
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, sizes);
}

static const char *const mode_names[] = {"constant", "reflect", "edge", "wrap", NULL};

const tenon_op tn_pad_op = {
    .struct_size = sizeof(tenon_op),
    .name = "pad",
    .summary = "Adds or removes elements at the ends of each dimension.",
    .inputs = {{"x", TENON_ARG_ANY_STRIDES}, {"value", TENON_ARG_OPTIONAL}},
    .outputs = {{"out", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_pad_options, pads, TENON_ATTR_INTS),
                   TENON_ATTRIBUTE(tenon_pad_options, dims, TENON_ATTR_INTS),
                   TENON_CHOICE_ATTRIBUTE(tenon_pad_options, mode, mode_names)},
    .default_options = &(const tenon_pad_options)TENON_PAD_DEFAULTS,
    .shape = shape,
    .cpu = tn_pad_cpu,
    .cuda = TN_CUDA_KERNEL(tn_pad_cuda),
};

const tenon_op tn_tile_op = {
    .struct_size = sizeof(tenon_op),
    .name = "tile",
    .summary = "Repeats a tensor along each dimension.",
    .inputs = {{"x", TENON_ARG_ANY_STRIDES}},
    .outputs = {{"out", 0}},
    .attributes = {TENON_ATTRIBUTE(tile_options, repeats, TENON_ATTR_INTS)},
    .default_options = &(const tile_options){sizeof(tile_options), {NULL, 0}},
    .shape = tile_shape,
    .cpu = tn_pad_cpu,
    .cuda = TN_CUDA_KERNEL(tn_pad_cuda),
};

tenon_status tenon_pad(tenon_request *request, const tenon_tensor *x, const tenon_tensor *value,
                       const tenon_pad_options *options, tenon_tensor *out) {
  return tenon_op_call(request, &tn_pad_op, (const tenon_tensor *[]){x, value}, 2, options, &out,
                       1);
}

tenon_status tenon_tile(tenon_request *request, const tenon_tensor *x, tenon_int_list repeats,
                        tenon_tensor *out) {
  const tile_options options = {sizeof options, repeats};
  return tenon_op_call(request, &tn_tile_op, &x, 1, &options, &out, 1);
}
