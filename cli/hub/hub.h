// Files from Hugging Face, or from the mirror that HF_ENDPOINT names, kept in Tenon's cache.
#ifndef TENON_CLI_HUB_HUB_H_
#define TENON_CLI_HUB_HUB_H_

#include <limits.h>
#include <tenon/tenon.h>

// Where a file or a folder, such as "OWNER/NAME/FILE", lies in the cache.
tenon_status find_in_cache(const char *name, char path[PATH_MAX]);

// Looks at a download under its temporary name, which is in the same folder.
typedef tenon_status (*download_check)(const void *context, const char *path);

// Downloads "OWNER/NAME/FILE" to `path`, unless that is there already. It appears only once it is
// whole and has passed `check`, which may be NULL.
tenon_status fetch(const char *name, const char *path, download_check check, const void *context);

#endif  // TENON_CLI_HUB_HUB_H_
