// An op that never returns, and so cannot be cancelled.
#include <tenon/tenon.h>
#include <unistd.h>

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

static tenon_status wait_forever(tenon_call *call) {
  (void)call;
  while (pause() != 0) continue;
  return TENON_OK;
}

static const tenon_op op = {.struct_size = sizeof(tenon_op),
                            .name = "stuck",
                            .inputs = {{"x", 0}},
                            .outputs = {{"y", 0}},
                            .shape = shape,
                            .cpu = wait_forever};

TENON_PLUGIN(&op);
