// Op calls that the runtime makes itself.
#ifndef TENON_RUNTIME_DISPATCH_CALL_H_
#define TENON_RUNTIME_DISPATCH_CALL_H_

#include "runtime/request/request.h"

// Calls the copy op. An unset `to` is allocated.
static inline tenon_status tn_request_copy(tenon_request *request, const tenon_tensor *from,
                                           tenon_tensor *to) {
  return tenon_op_call(request, request->runtime->wiring.copy_op, &from, 1, NULL, &to, 1);
}

#endif  // TENON_RUNTIME_DISPATCH_CALL_H_
