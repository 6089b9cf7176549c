// Moving the bytes. The system's curl does that, so that its proxies and certificates hold.
#ifndef TENON_CLI_HUB_TRANSFER_H_
#define TENON_CLI_HUB_TRANSFER_H_

#include <stdlib.h>
#include <tenon/tenon.h>

// Fills the file, which starts empty, and checks it against the hub's checksum if there is one. It
// tries again after a fault that may pass. `token` may be NULL.
tenon_status transfer(const char *url, const char *token, const char *path);

static inline const char *variable(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value && *value ? value : otherwise;
}

#endif  // TENON_CLI_HUB_TRANSFER_H_
