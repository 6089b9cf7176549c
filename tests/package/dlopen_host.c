// A host that loads Tenon late, uses it on a thread, and closes it before that thread ends.
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/tenon.h>

// Declares `function` as a pointer to the library's.
#define FIND(function)                    \
  __typeof__(function) *found_##function; \
  memcpy(&found_##function, &(void *){dlsym(library, #function)}, sizeof(void *))

static void *use(void *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (!library) return dlerror();
  FIND(tenon_runtime_create);
  FIND(tenon_runtime_destroy);
  tenon_runtime *runtime;
  if (found_tenon_runtime_create(NULL, &runtime) != TENON_OK) return "no runtime";
  found_tenon_runtime_destroy(runtime);

  // glibc counts what its own malloc hands out.
  const size_t before = mallinfo2().uordblks;
  void *volatile block = malloc(50000);
  const bool is_glibcs = mallinfo2().uordblks >= before + 50000;
  free(block);
  return dlclose(library) == 0 && is_glibcs ? "still here" : "malloc was replaced";
}

int main(int argc, char **argv) {
  pthread_t thread;
  void *result = "no thread";
  if (argc == 2 && pthread_create(&thread, NULL, use, argv[1]) == 0) pthread_join(thread, &result);
  return puts(result) < 0;
}
