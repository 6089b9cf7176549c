#include "tenon/plugin.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

#include "runtime/runtime.h"

static tenon_status adopt(tenon_runtime *runtime, const tenon_plugin *plugin) {
  if (!plugin) return TENON_FAIL(TENON_BAD_FILE, "not a Tenon plugin: it has no TENON_PLUGIN");
  if (plugin->abi_version != TENON_ABI_VERSION) {
    return TENON_FAIL(TENON_UNSUPPORTED, "built for ABI version %u, but this Tenon has %d",
                      plugin->abi_version, TENON_ABI_VERSION);
  }
  if (!plugin->version || !plugin->ops)
    return TENON_FAIL(TENON_BAD_FILE, "its tenon_plugin is incomplete");
  if (plugin->version() != tenon_version()) {
    return TENON_FAIL(
        TENON_UNSUPPORTED,
        "bound to a second copy of Tenon; a host that links Tenon statically needs -rdynamic");
  }
  return tn_register_ops(&runtime->registry, plugin->ops);
}

tenon_status tenon_plugin_load(tenon_runtime *runtime, const char *path) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  TN_REQUIRE_NON_NULL(path);
  // Given a bare name, dlopen would search the system's libraries.
  char full_path[PATH_MAX];
  if (!realpath(path, full_path)) return TENON_FAIL(TENON_NOT_FOUND, "%s: cannot open: %m", path);
  void *library = dlopen(full_path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return TENON_FAIL(TENON_BAD_FILE, "cannot load %s", dlerror());
  const tenon_status status = adopt(runtime, dlsym(library, "tenon_plugin_entry"));
  if (status != TENON_OK) dlclose(library);
  return tn_in_context(path, status);
}
