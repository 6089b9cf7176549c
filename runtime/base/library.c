#include "runtime/base/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

tenon_status tn_find_functions(void *handle, const char *const *names, void *table) {
  for (size_t i = 0; names[i]; i++) {
    void *function = dlsym(handle, names[i]);
    if (!function) return TENON_FAIL(TENON_UNAVAILABLE, "%s; the library is too old", dlerror());
    memcpy((void **)table + i, (const void *)&function, sizeof function);
  }
  return TENON_OK;
}

static tenon_status open_library(const tn_library *library, void **out) {
  const int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  if ((*out = dlopen(library->file, flags))) return TENON_OK;
  tenon_set_error_message("cannot load %s", dlerror());
  if (!library->folder) return TENON_UNAVAILABLE;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", *library->folder, library->file);
  return (*out = dlopen(path, flags)) ? TENON_OK : TENON_UNAVAILABLE;
}

tenon_status tn_load_library(tn_library *library) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (atomic_load(&library->loaded)) return TENON_OK;
  void *handle;
  TENON_TRY(open_library(library, &handle));
  pthread_mutex_lock(&lock);
  const tenon_status status = atomic_load(&library->loaded)
                                  ? TENON_OK
                                  : tn_find_functions(handle, library->names, library->table);
  atomic_store(&library->loaded, status == TENON_OK);
  pthread_mutex_unlock(&lock);
  return status;
}
