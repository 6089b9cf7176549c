// Reading a file that the embedder names. Messages leave the path to the caller.
#ifndef TENON_RUNTIME_BASE_FILE_H_
#define TENON_RUNTIME_BASE_FILE_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tenon/status.h"

typedef struct tn_file {
  int descriptor;  // Close this.
  size_t size;
  int64_t modified, changed;  // Its mtime and ctime, in nanoseconds.
  bool has_checksum;
  uint64_t checksum;
} tn_file;

// Refuses a pipe, a folder or a device.
tenon_status tn_open_regular_file(const char *path, tn_file *out);

// Files are read and not mapped, because a mapped file that shrinks kills the process.
tenon_status tn_read_file(const tn_file *file, size_t offset, size_t bytes, void *to);

// These bracket the reading. The second fails if the file was written meanwhile.
tenon_status tn_watch_file(tn_file *file);
tenon_status tn_check_file_unchanged(const tn_file *file);

#endif  // TENON_RUNTIME_BASE_FILE_H_
