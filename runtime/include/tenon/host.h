// Host memory, text and files, as Tenon itself uses them. They are for code that builds on Tenon.
#ifndef TENON_HOST_H_
#define TENON_HOST_H_

#include <stddef.h>

#include "tenon/status.h"

#ifdef __cplusplus
extern "C" {
#endif

// Zeroed memory for `count` items, from Tenon's private allocator. On failure it returns NULL and
// sets the error message.
TENON_MUST_USE void *tenon_host_alloc(size_t count, size_t size);

// Does nothing for NULL.
void tenon_host_free(void *memory);

// Leaves valid UTF-8 that a terminal or a log only shows. A control character, a line separator, a
// change of direction and a byte that is no character each become one '?'.
void tenon_make_printable(char *text);

// A regular file that must not change while it is read. Messages leave the path to the caller.
typedef struct tenon_file tenon_file;

TENON_MUST_USE tenon_status tenon_file_open(const char *path, tenon_file **out);
size_t tenon_file_size(const tenon_file *file);
TENON_MUST_USE tenon_status tenon_file_read(const tenon_file *file, size_t offset, size_t bytes,
                                            void *to);

// Gives TENON_BAD_FILE if the file has been written since it was opened.
TENON_MUST_USE tenon_status tenon_file_check_unchanged(const tenon_file *file);

// Does nothing for NULL.
void tenon_file_close(tenon_file *file);

#ifdef __cplusplus
}
#endif

#endif  // TENON_HOST_H_
