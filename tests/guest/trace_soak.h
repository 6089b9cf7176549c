// Kernel traces beside a host's own launches, graphs, captures, waits and exiting threads.
#ifndef TESTS_GUEST_TRACE_SOAK_H_
#define TESTS_GUEST_TRACE_SOAK_H_

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// Returns the first thing that went wrong, for Tenon or for the host, or "".
const char *trace_soak_run(int traces);

// A wait for the device would break the host's own captures, so those can be held back.
void trace_soak_pause_captures(bool paused);

#ifdef __cplusplus
}
#endif

#endif  // TESTS_GUEST_TRACE_SOAK_H_
