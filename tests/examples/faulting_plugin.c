// An op that ruins the CUDA context, as a custom kernel with a wild pointer does.
#include <tenon/tenon.h>

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

static tenon_status write_wildly(tenon_call *call) {
  tenon_tensor wild = *call->outputs[0];
  wild.data = (char *)wild.data + (INT64_C(1) << 45);
  return tenon_relu(call->request, call->inputs[0], &wild);
}

static const tenon_op op = {.struct_size = sizeof(tenon_op),
                            .name = "fault",
                            .inputs = {{"x", 0}},
                            .outputs = {{"y", 0}},
                            .shape = shape,
                            .cuda = write_wildly};

TENON_PLUGIN(&op);
