// Reading what the embedder asks for: structs that begin with their size, and environment switches.
#ifndef TENON_RUNTIME_BASE_SETTINGS_H_
#define TENON_RUNTIME_BASE_SETTINGS_H_

#include "tenon/runtime.h"

// Copies the caller's struct over `defaults`, which keeps the fields that an older caller lacks.
// `given` may be NULL. A newer caller is refused if it set a field that this library lacks.
tenon_status tn_read_struct(const char *name, const void *given, void *defaults, size_t size);

// Copies as much of `value` as the caller's struct has room for.
tenon_status tn_write_struct(const char *name, const void *value, size_t size, void *given);

void tn_log(const tenon_runtime_options *options, tenon_log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

typedef enum tn_switch { TN_SWITCH_UNSET, TN_SWITCH_OFF, TN_SWITCH_ON } tn_switch;

// Reads 1/0, true/false, on/off or yes/no in any case. Anything else is logged and counts as unset.
tn_switch tn_environment_switch(const tenon_runtime_options *options, const char *variable);

#endif  // TENON_RUNTIME_BASE_SETTINGS_H_
