#include "tenon/host.h"

#include <unistd.h>

#include "runtime/base/errors.h"
#include "runtime/base/file.h"
#include "runtime/base/host_memory.h"

struct tenon_file {
  tn_file file;
};

void *tenon_host_alloc(size_t count, size_t size) { return tn_calloc(count, size); }

void tenon_host_free(void *memory) { tn_free(memory); }

tenon_status tenon_file_open(const char *path, tenon_file **out) {
  TN_REQUIRE_NON_NULL(path);
  TN_REQUIRE_NON_NULL(out);
  tn_file opened;
  TENON_TRY(tn_open_regular_file(path, &opened));
  const tenon_status status = tn_watch_file(&opened);
  tenon_file *file = status == TENON_OK ? tn_malloc(sizeof *file) : NULL;
  if (!file) {
    close(opened.descriptor);
    return status == TENON_OK ? TENON_OUT_OF_MEMORY : status;
  }
  file->file = opened;
  *out = file;
  return TENON_OK;
}

size_t tenon_file_size(const tenon_file *file) { return file ? file->file.size : 0; }

tenon_status tenon_file_read(const tenon_file *file, size_t offset, size_t bytes, void *to) {
  TN_REQUIRE_NON_NULL(file);
  return tn_read_file(&file->file, offset, bytes, to);
}

tenon_status tenon_file_check_unchanged(const tenon_file *file) {
  TN_REQUIRE_NON_NULL(file);
  return tn_check_file_unchanged(&file->file);
}

void tenon_file_close(tenon_file *file) {
  if (file) close(file->file.descriptor);
  tn_free(file);
}
