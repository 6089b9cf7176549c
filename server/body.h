// A request's body as it arrives, inflated if need be. Memory follows what has come, and not what
// was announced.
#ifndef TENON_SERVER_BODY_H_
#define TENON_SERVER_BODY_H_

#include <zlib.h>

#include "server/common.h"

// Starts zeroed but for its account.
typedef struct body {
  account *account;
  char *data;
  size_t size, capacity, most, received;
  bool is_compressed, is_cut_short;
  z_stream inflater;
  unsigned status;  // For HTTP, where a failure's tenon_status does not tell.
} body;

// Takes Content-Length and Content-Encoding, of which either may be NULL.
tenon_status begin_body(body *b, const char *length, const char *encoding);
tenon_status append_to_body(body *b, const char *data, size_t size);
tenon_status end_body(const body *b);
void free_body(body *b);

#endif  // TENON_SERVER_BODY_H_
