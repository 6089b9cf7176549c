#include "runtime/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

tenon_status tn_open_regular_file(const char *path, tn_file *out) {
  // Without O_NONBLOCK, opening a pipe would hang.
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    const tenon_status status = errno == ENOENT ? TENON_NOT_FOUND : TENON_BAD_FILE;
    return TENON_FAIL(status, "cannot open: %m");
  }
  struct stat about;
  if (fstat(descriptor, &about) != 0 || !S_ISREG(about.st_mode)) {
    close(descriptor);
    return TENON_FAIL(TENON_BAD_FILE, "not a regular file");
  }
  *out = (tn_file){descriptor, (size_t)about.st_size};
  return TENON_OK;
}
