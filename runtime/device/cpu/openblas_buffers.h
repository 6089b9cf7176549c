// Each OpenBLAS call that runs takes a buffer from a fixed stock, which is mapped as it is needed.
// Without one OpenBLAS prints and ends the process, so a call is let in only if it can have one.
#ifndef TENON_RUNTIME_DEVICE_CPU_OPENBLAS_BUFFERS_H_
#define TENON_RUNTIME_DEVICE_CPU_OPENBLAS_BUFFERS_H_

#include "tenon/status.h"

// Fails unless the process's limits leave room for that many more buffers.
tenon_status tn_require_openblas_room(int buffers);

// Waits for other calls while they leave no room. Fails if there is none even without them.
tenon_status tn_begin_openblas_call(void);
void tn_end_openblas_call(void);

#endif  // TENON_RUNTIME_DEVICE_CPU_OPENBLAS_BUFFERS_H_
