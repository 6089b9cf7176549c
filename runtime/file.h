// Opening a file that the embedder names.
#ifndef TENON_RUNTIME_FILE_H_
#define TENON_RUNTIME_FILE_H_

#include <stddef.h>

#include "tenon/status.h"

typedef struct tn_file {
  int descriptor;  // Close this.
  size_t size;
} tn_file;

// For reading. Refuses a pipe, a folder or a device. The message leaves the path to the caller.
tenon_status tn_open_regular_file(const char *path, tn_file *out);

#endif  // TENON_RUNTIME_FILE_H_
