#include <stdlib.h>
#include <string.h>

#include "profiler/tracer.h"

// The C++ library's, which every CUDA program links. A build without CUDA has no kernels to name.
char *cxa_demangle(const char *name, char *buffer, size_t *size,
                   int *status) __asm__("__cxa_demangle");

void tn_demangle(const char *name, char *out, size_t size) {
  char *plain = NULL;
#if TN_HAS_CUDA
  if (strncmp(name, "_Z", 2) == 0) plain = cxa_demangle(name, NULL, NULL, NULL);
#endif
  snprintf(out, size, "%s", plain ? plain : name);
  free(plain);
}
