#include "runtime/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/host_memory.h"

// File times come from a clock that ticks at least this often.
enum { FILE_TIME_STEP = 20 * TN_MILLISECOND };
// A write sets them as it begins, and is taken to be over after this long.
#define LONGEST_WRITE (INT64_C(60) * TN_SECOND)

enum { CHECKSUM_WORDS = 1 << 15 };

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
  *out = (tn_file){.descriptor = descriptor,
                   .size = (size_t)about.st_size,
                   .modified = tn_nanoseconds(about.st_mtim),
                   .changed = tn_nanoseconds(about.st_ctim)};
  return TENON_OK;
}

tenon_status tn_read_file(const tn_file *file, size_t offset, size_t bytes, void *to) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(file->descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
    if (got == 0) return TENON_FAIL(TENON_BAD_FILE, "the file shrank while it was being read");
    if (got < 0 && errno != EINTR) return TENON_FAIL(TENON_BAD_FILE, "cannot read: %m");
    if (got > 0) done += (size_t)got;
  }
  return TENON_OK;
}

static tenon_status take_checksum(const tn_file *file, uint64_t *out) {
  const size_t most = CHECKSUM_WORDS * sizeof(uint64_t);
  uint64_t *words = tn_calloc(CHECKSUM_WORDS, sizeof *words), sum = 0;
  tenon_status status = words ? TENON_OK : TENON_OUT_OF_MEMORY;
  for (size_t offset = 0; offset < file->size && status == TENON_OK; offset += most) {
    const size_t bytes = file->size - offset < most ? file->size - offset : most;
    status = tn_read_file(file, offset, bytes, words);
    for (size_t i = 0; i * sizeof *words < bytes; i++)
      sum = (sum ^ sum >> 32 ^ words[i]) * UINT64_C(0x9E3779B97F4A7C15);
  }
  tn_free(words);
  *out = sum;
  return status;
}

// A write that begins from now on changes the file's time. One that is under way does not, so a
// file that was written lately is also summed.
tenon_status tn_watch_file(tn_file *file) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  const int64_t age = tn_nanoseconds(now) - file->changed;
  if (age >= 0 && age < FILE_TIME_STEP) tn_sleep(FILE_TIME_STEP - age);
  file->has_checksum = age < LONGEST_WRITE;
  return file->has_checksum ? take_checksum(file, &file->checksum) : TENON_OK;
}

tenon_status tn_check_file_unchanged(const tn_file *file) {
  uint64_t checksum = file->checksum;
  struct stat about;
  if (file->has_checksum) TENON_TRY(take_checksum(file, &checksum));
  if (fstat(file->descriptor, &about) != 0) return TENON_FAIL(TENON_BAD_FILE, "cannot read: %m");
  if (checksum == file->checksum && (size_t)about.st_size == file->size &&
      tn_nanoseconds(about.st_mtim) == file->modified) {
    return TENON_OK;
  }
  return TENON_FAIL(TENON_BAD_FILE,
                    "the file changed while it was being read; load it again, and replace such a "
                    "file by renaming a new one over it");
}
