#include "ops/copy/copy.h"

typedef struct copy_options {
  size_t struct_size;
  int32_t dtype;  // A tenon_dtype, or 0 for the input's.
} copy_options;

static const char *const dtype_choices[] = {"same",    "bool",     "uint8",   "uint16",  "uint32",
                                            "uint64",  "int8",     "int16",   "int32",   "int64",
                                            "float16", "bfloat16", "float32", "float64", NULL};

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const copy_options *options = call->options;
  const tenon_dtype dtype = options->dtype ? (tenon_dtype)options->dtype : x->dtype;
  return tenon_call_declare_output(call, 0, dtype, x->rank, x->shape);
}

const tenon_op tn_copy_op = {
    .struct_size = sizeof(tenon_op),
    .name = "copy",
    .summary = "Copies between strides, types, and the host and a device.",
    .inputs = {{"x", TENON_ARG_ANY_STRIDES | TENON_ARG_ANY_DEVICE | TENON_ARG_IN_PLACE}},
    .outputs = {{"out", TENON_ARG_ANY_STRIDES | TENON_ARG_ANY_DEVICE}},
    .attributes = {TENON_CHOICE_ATTRIBUTE(copy_options, dtype, dtype_choices)},
    .default_options = &(const copy_options){sizeof(copy_options), 0},
    .shape = shape,
    .cpu = tn_copy_cpu,
    .cuda = TN_CUDA_KERNEL(tn_copy_cuda),
};

tenon_status tenon_cast(tenon_request *request, const tenon_tensor *x, tenon_dtype dtype,
                        tenon_tensor *out) {
  const copy_options options = {sizeof options, (int32_t)dtype};
  return tenon_op_call(request, &tn_copy_op, &x, 1, &options, &out, 1);
}

tenon_status tenon_copy(tenon_request *request, const tenon_tensor *from, tenon_tensor *to) {
  if (!from || !to || !to->storage)
    return tenon_op_call(request, &tn_copy_op, &from, 1, NULL, &to, 1);
  tenon_tensor spread;
  tenon_status status = tenon_tensor_broadcast(from, to->rank, to->shape, &spread);
  if (status != TENON_OK) return TENON_FAIL(status, "copy: %s", tenon_error_message());
  status = tenon_cast(request, &spread, to->dtype, to);
  tenon_tensor_release(&spread);
  return status;
}

tenon_status tenon_contiguous(tenon_request *request, const tenon_tensor *x, tenon_tensor *out) {
  TENON_REQUIRE(x && x->storage && out, "tenon_contiguous: x is NULL or unset, or out is NULL");
  const tenon_device device = tenon_request_device(request);
  tenon_tensor result = {0};
  if (x->device.type == device.type && x->device.index == device.index &&
      tenon_tensor_is_contiguous(x)) {
    result = tenon_tensor_retain(x);
  } else {
    TENON_TRY(tenon_copy(request, x, &result));
  }
  if (out == x) tenon_tensor_release(out);
  *out = result;
  return TENON_OK;
}

tenon_status tenon_to_host(tenon_request *request, const tenon_tensor *x, tenon_tensor *out) {
  TENON_REQUIRE(x && x->storage && out, "tenon_to_host: x is NULL or unset, or out is NULL");
  tenon_tensor result;
  TENON_TRY(tenon_tensor_empty_host(request, x->dtype, x->rank, x->shape, &result));
  const tenon_status status = tenon_cast(request, x, x->dtype, &result);
  if (status != TENON_OK) {
    tenon_tensor_release(&result);
    return status;
  }
  if (out == x) tenon_tensor_release(out);
  *out = result;
  return TENON_OK;
}
