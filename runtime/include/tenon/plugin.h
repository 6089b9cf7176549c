// Ops in a shared object. examples/custom_op is one to copy.
#ifndef TENON_PLUGIN_H_
#define TENON_PLUGIN_H_

#include "tenon/op.h"

#ifdef __cplusplus
extern "C" {
#endif

// Changes only if a plugin built against older headers could no longer work.
#define TENON_ABI_VERSION 3

typedef struct tenon_plugin {
  uint32_t abi_version;
  const char *(*version)(void);  // Shows which copy of Tenon the plugin is bound to.
  const tenon_op *const *ops;    // Ends with NULL.
} tenon_plugin;

// A plugin says this once, with pointers to its ops: TENON_PLUGIN(&first_op, &second_op);
#define TENON_PLUGIN(...)                                                \
  static const tenon_op *const tenon_plugin_ops[] = {__VA_ARGS__, NULL}; \
  const tenon_plugin tenon_plugin_entry = {TENON_ABI_VERSION, tenon_version, tenon_plugin_ops}

extern const tenon_plugin tenon_plugin_entry __attribute__((visibility("default")));

// Registers all of the file's ops or none, while other threads serve. The file's code runs with
// the host's rights, and stays loaded for the life of the process.
TENON_MUST_USE tenon_status tenon_plugin_load(tenon_runtime *runtime, const char *path);

#ifdef __cplusplus
}
#endif

#endif  // TENON_PLUGIN_H_
