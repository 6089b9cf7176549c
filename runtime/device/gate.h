// The gate through which all of Tenon's CUDA calls pass, in every runtime of the process.
//
// CUPTI is safely switched on or off only while no thread is in CUDA or is capturing, so the gate
// can be closed. Nothing else closes it.
//
// A thread at the gate may hold a lock that one inside needs. Whoever closes it therefore gives up
// after `timeout` nanoseconds, and takes no lock that is held outside the gate.
#ifndef TENON_RUNTIME_DEVICE_GATE_H_
#define TENON_RUNTIME_DEVICE_GATE_H_

#include <stdint.h>

#include "tenon/status.h"

// These nest. A thread that may have met CUPTI enters again while it exits.
void tn_gate_enter(void);
void tn_gate_leave(void);

void tn_gate_begin_capture(void);
void tn_gate_end_capture(void);

// Waits for the captures under way, and then until only the calling thread can call CUDA.
tenon_status tn_gate_close(int64_t timeout);
void tn_gate_open(void);

#endif  // TENON_RUNTIME_DEVICE_GATE_H_
