// What graphs need of op calls.
#ifndef TENON_RUNTIME_DISPATCH_CALL_H_
#define TENON_RUNTIME_DISPATCH_CALL_H_

#include "runtime/request/request.h"

struct tenon_prepared_op {
  // Empty, on the op's device. Its storage counts the references and the streams that used the op,
  // and its deleter frees the rest.
  tenon_tensor life;
  const tenon_op *op;
  void *options;
  void *state;
  int constant_count;
  tenon_tensor constants[];  // Unset where the input is not constant.
};

// Calls the copy op. An unset `to` is allocated.
static inline tenon_status tn_request_copy(tenon_request *request, const tenon_tensor *from,
                                           tenon_tensor *to) {
  return tenon_op_call(request, request->runtime->wiring.copy_op, &from, 1, NULL, &to, 1);
}

#endif  // TENON_RUNTIME_DISPATCH_CALL_H_
