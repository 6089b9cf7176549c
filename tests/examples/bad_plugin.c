// One source for several plugins, each wrong in the way that its build names.
#include <tenon/tenon.h>

static tenon_status nothing(tenon_call *call) {
  (void)call;
  return TENON_OK;
}

#define OP(op_name) \
  {.struct_size = sizeof(tenon_op), .name = op_name, .shape = nothing, .cpu = nothing}

const tenon_op good_op = OP("good"), duplicate_op = OP("relu");
const tenon_op shapeless_op = {
    .struct_size = sizeof(tenon_op), .name = "shapeless", .cpu = nothing};

#if defined(PLUGIN_duplicate)
TENON_PLUGIN(&good_op, &duplicate_op);
#elif defined(PLUGIN_twins)
TENON_PLUGIN(&good_op, &good_op);
#elif defined(PLUGIN_shapeless)
TENON_PLUGIN(&good_op, &shapeless_op);
#elif defined(PLUGIN_old)
const tenon_plugin tenon_plugin_entry = {.abi_version = 1};
#endif
