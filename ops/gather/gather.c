#include "ops/gather/gather.h"

typedef struct gather_nd_options {
  size_t struct_size;
  int64_t batch_dims;
} gather_nd_options;

typedef struct picked_shape {
  int rank;
  int64_t sizes[2 * TENON_MAX_RANK];
} picked_shape;

// Dimensions `first` to `first + depth` of x give way to those of `picks`.
static tenon_status plan_picks(tenon_call *call, int first, int depth, tenon_int_list picks,
                               bool is_batched, picked_shape *out) {
  const tenon_tensor *x = call->inputs[0], *indices = call->inputs[1];
  tn_gather *plan = call->plan;
  *plan = (tn_gather){1, 1, 1, {0}, depth, is_batched, indices->dtype};
  TENON_REQUIRE(indices->dtype == TENON_INT32 || indices->dtype == TENON_INT64,
                "indices has dtype %s, but must be int32 or int64",
                tenon_dtype_name(indices->dtype));
  int64_t *sizes = out->sizes;
  int rank = 0;
  for (int i = 0; i < first; i++) plan->outer *= sizes[rank++] = x->shape[i];
  for (int i = 0; i < picks.count; i++) plan->picks *= sizes[rank++] = picks.items[i];
  for (int i = 0; i < depth; i++) plan->sizes[i] = x->shape[first + i];
  for (int i = first + depth; i < x->rank; i++) plan->inner *= sizes[rank++] = x->shape[i];
  out->rank = rank;
  return TENON_OK;
}

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0], *indices = call->inputs[1];
  tn_axis axis;
  TENON_REQUIRE(x->rank > 0, "x has rank 0, but must have a dimension");
  TENON_TRY(tn_find_axis(x, ((const tn_dim_options *)call->options)->dim, &axis));
  picked_shape picked;
  TENON_TRY(plan_picks(call, axis.dim, 1, (tenon_int_list){indices->shape, indices->rank}, false,
                       &picked));
  return tenon_call_declare_output(call, 0, x->dtype, picked.rank, picked.sizes);
}

static tenon_status plan_coordinates(tenon_call *call, int64_t shared, picked_shape *out) {
  const tenon_tensor *x = call->inputs[0], *indices = call->inputs[1];
  const int64_t depth = tn_size_from_end(indices, 0);
  bool fits = shared >= 0 && shared < indices->rank && depth <= x->rank - shared;
  for (int i = 0; fits && i < shared; i++) fits = x->shape[i] == indices->shape[i];
  TENON_REQUIRE(fits, "with batch_dims %" PRId64 ", indices %s does not hold coordinates in x %s",
                shared, TN_SHAPE_OF(indices), TN_SHAPE_OF(x));
  return plan_picks(call, (int)shared, (int)depth,
                    (tenon_int_list){&indices->shape[shared], indices->rank - 1 - shared}, true,
                    out);
}

static tenon_status nd_shape(tenon_call *call) {
  picked_shape picked;
  TENON_TRY(
      plan_coordinates(call, ((const gather_nd_options *)call->options)->batch_dims, &picked));
  return tenon_call_declare_output(call, 0, call->inputs[0]->dtype, picked.rank, picked.sizes);
}

static tenon_status scatter_shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  picked_shape picked;
  TENON_TRY(plan_coordinates(call, 0, &picked));
  TENON_REQUIRE(picked.rank <= TENON_MAX_RANK, "updates would need rank %d", picked.rank);
  TENON_TRY(tenon_call_require_dtype(call, 2, x->dtype));
  TENON_TRY(tenon_call_require_shape(call, 2, picked.rank, picked.sizes));
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

const tenon_op tn_gather_op = {
    .struct_size = sizeof(tenon_op),
    .name = "gather",
    .summary = "Picks slices along one dimension.",
    .inputs = {{"x", 0}, {"indices", 0}},
    .outputs = {{"out", 0}},
    .attributes = {TENON_ATTRIBUTE(tn_dim_options, dim, TENON_ATTR_INT)},
    .default_options = &(const tn_dim_options){sizeof(tn_dim_options), 0},
    .shape = shape,
    .cpu = tn_gather_cpu,
    .cuda = TN_CUDA_KERNEL(tn_gather_cuda),
};

const tenon_op tn_gather_nd_op = {
    .struct_size = sizeof(tenon_op),
    .name = "gather_nd",
    .summary = "Picks slices by their coordinates in several dimensions.",
    .inputs = {{"x", 0}, {"indices", 0}},
    .outputs = {{"out", 0}},
    .attributes = {TENON_ATTRIBUTE(gather_nd_options, batch_dims, TENON_ATTR_INT)},
    .default_options = &(const gather_nd_options){sizeof(gather_nd_options), 0},
    .shape = nd_shape,
    .cpu = tn_gather_cpu,
    .cuda = TN_CUDA_KERNEL(tn_gather_cuda),
};

static const char *const join_names[] = {"replace", "add", "mul", "max", "min", NULL};

const tenon_op tn_scatter_nd_op = {
    .struct_size = sizeof(tenon_op),
    .name = "scatter_nd",
    .summary = "Updates slices by their coordinates in several dimensions.",
    .inputs = {{"x", TENON_ARG_ANY_STRIDES | TENON_ARG_IN_PLACE}, {"indices", 0}, {"updates", 0}},
    .outputs = {{"out", 0}},
    .attributes = {TENON_CHOICE_ATTRIBUTE(tn_scatter_options, join, join_names)},
    .default_options = &(const tn_scatter_options){sizeof(tn_scatter_options), TENON_JOIN_REPLACE},
    .shape = scatter_shape,
    .cpu = tn_scatter_cpu,
    .cuda = TN_CUDA_KERNEL(tn_scatter_cuda),
};

tenon_status tenon_scatter_nd(tenon_request *request, const tenon_tensor *x,
                              const tenon_tensor *indices, const tenon_tensor *updates,
                              tenon_join join, tenon_tensor *out) {
  const tn_scatter_options options = {sizeof options, join};
  return tenon_op_call(request, &tn_scatter_nd_op, (const tenon_tensor *[]){x, indices, updates}, 3,
                       &options, &out, 1);
}

tenon_status tenon_gather(tenon_request *request, const tenon_tensor *x,
                          const tenon_tensor *indices, int64_t dim, tenon_tensor *out) {
  const tn_dim_options options = {sizeof options, dim};
  return tenon_op_call(request, &tn_gather_op, (const tenon_tensor *[]){x, indices}, 2, &options,
                       &out, 1);
}

tenon_status tenon_gather_nd(tenon_request *request, const tenon_tensor *x,
                             const tenon_tensor *indices, int64_t batch_dims, tenon_tensor *out) {
  const gather_nd_options options = {sizeof options, batch_dims};
  return tenon_op_call(request, &tn_gather_nd_op, (const tenon_tensor *[]){x, indices}, 2, &options,
                       &out, 1);
}
