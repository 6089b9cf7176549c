#include "ops/unique/unique.h"

#include <string.h>

TN_FITS_IN_PLAN(tn_unique_plan);

static tn_key_format key_format(tenon_dtype dtype) {
  const size_t size = tenon_dtype_size(dtype);
  const uint64_t sign = UINT64_C(1) << (size * 8 - 1);
  return (tn_key_format){.size = size,
                         .ones = sign | (sign - 1),
                         .sign = dtype >= TENON_INT8 ? sign : 0,
                         .infinity = dtype == TENON_FLOAT16    ? 0x7C00
                                     : dtype == TENON_BFLOAT16 ? 0x7F80
                                     : dtype == TENON_FLOAT32  ? 0x7F800000
                                     : dtype == TENON_FLOAT64  ? 0x7FF0000000000000
                                                               : 0,
                         .is_bool = dtype == TENON_BOOL};
}

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const tenon_unique_options *options = call->options;
  const bool flattened = options->dim == TENON_FLATTEN;
  tn_unique_plan *plan = call->plan;
  plan->format = key_format(x->dtype);
  plan->axis = (tn_axis){1, tenon_tensor_count(x), 1, 0};
  int64_t sizes[TENON_MAX_RANK];
  if (!flattened) {
    TENON_REQUIRE(x->rank > 0, "dim is %" PRId64 ", but x has rank 0", options->dim);
    TENON_TRY(tn_find_axis(x, options->dim, &plan->axis));
    memcpy(sizes, x->shape, sizeof sizes);
  }
  const int64_t *unknown = &sizes[plan->axis.dim];
  sizes[plan->axis.dim] = TENON_DATA_DEPENDENT;
  TENON_TRY(
      tenon_call_declare_output(call, TN_UNIQUE_VALUES, x->dtype, flattened ? 1 : x->rank, sizes));
  if (options->return_inverse) {
    TENON_TRY(tenon_call_declare_output(call, TN_UNIQUE_INVERSE, TENON_INT64,
                                        flattened ? x->rank : 1,
                                        flattened ? x->shape : &plan->axis.length));
  }
  if (!options->return_counts) return TENON_OK;
  return tenon_call_declare_output(call, TN_UNIQUE_COUNTS, TENON_INT64, 1, unknown);
}

// Slices without elements are all equal, and there can be more of them than could be walked.
static tenon_status merge_empty_slices(tenon_call *call, int64_t count) {
  TENON_TRY(tenon_call_resolve_length(call, 1));
  const tenon_tensor *inverse = call->outputs[TN_UNIQUE_INVERSE],
                     *counts = call->outputs[TN_UNIQUE_COUNTS];
  if (inverse) TENON_TRY(tenon_call_fill(call, inverse->data, 0, (size_t)count * sizeof(int64_t)));
  if (!counts) return TENON_OK;
  tenon_tensor total;
  TENON_TRY(tenon_tensor_from_values(call->request, &count, TENON_INT64, TENON_DIMS(1), &total));
  const tenon_status status = tenon_tensor_transfer(call->request, &total, counts);
  tenon_tensor_release(&total);
  return status;
}

tenon_status tn_unique_with(tenon_call *call,
                            tenon_status (*method)(tenon_call *call, const tenon_tensor *items)) {
  const tn_unique_plan *plan = call->plan;
  const tenon_tensor *x = call->inputs[0];
  if (plan->axis.length > 0 && tenon_tensor_count(x) == 0)
    return merge_empty_slices(call, plan->axis.length);
  int64_t order[TENON_MAX_RANK];
  for (int i = 0; i < x->rank; i++)
    order[i] = i == 0 ? plan->axis.dim : i <= plan->axis.dim ? i - 1 : i;
  tenon_tensor items;
  TENON_TRY(tenon_tensor_permute(x, x->rank, order, &items));
  tenon_status status = tenon_contiguous(call->request, &items, &items);
  if (status == TENON_OK) status = method(call, &items);
  tenon_tensor_release(&items);
  return status;
}

const tenon_op tn_unique_op = {
    .struct_size = sizeof(tenon_op),
    .name = "unique",
    .summary = "The distinct elements or slices, with each one's count and the inverse if asked.",
    .inputs = {{"x", TENON_ARG_ANY_STRIDES}},
    .outputs = {{"values", 0}, {"inverse", 0}, {"counts", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_unique_options, dim, TENON_ATTR_INT),
                   TENON_ATTRIBUTE(tenon_unique_options, consecutive, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_unique_options, return_inverse, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_unique_options, return_counts, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_unique_options)TENON_UNIQUE_DEFAULTS,
    .shape = shape,
    .cpu = tn_unique_cpu,
    .cuda = TN_CUDA_KERNEL(tn_unique_cuda),
};

tenon_status tenon_unique(tenon_request *request, const tenon_tensor *x,
                          const tenon_unique_options *options, tenon_tensor *values,
                          tenon_tensor *inverse, tenon_tensor *counts) {
  union {
    tenon_unique_options known;
    tenon_any_options any;  // Room for a newer program's, which the runtime judges.
  } asked = {TENON_UNIQUE_DEFAULTS};
  if (options) {
    TENON_REQUIRE(options->struct_size >= sizeof(size_t) && options->struct_size <= sizeof asked,
                  "unique: options: struct_size is %zu, but must be the size of the struct",
                  options->struct_size);
    memcpy(&asked, options, options->struct_size);
    if (options->struct_size < sizeof asked.known) asked.known.struct_size = sizeof asked.known;
  }
  asked.known.return_inverse |= inverse != NULL;
  asked.known.return_counts |= counts != NULL;
  return tenon_op_call(request, &tn_unique_op, &x, 1, &asked,
                       (tenon_tensor *[]){values, inverse, counts}, 3);
}
