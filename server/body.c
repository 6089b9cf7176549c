#include "server/body.h"

#include <microhttpd.h>
#include <strings.h>

#include "server/protocol.h"

static tenon_status too_large(body *b) {
  b->status = MHD_HTTP_CONTENT_TOO_LARGE;
  return TENON_FAIL(TENON_INVALID_ARGUMENT, "a body may have %d bytes", MOST_BODY_BYTES);
}

tenon_status begin_body(body *b, const char *length, const char *encoding) {
  int64_t announced = MOST_BODY_BYTES;
  if (length && !parse_digits(length, MOST_BODY_BYTES, &announced)) return too_large(b);
  const bool is_plain = !encoding || strcasecmp(encoding, "identity") == 0;
  b->most = is_plain && announced ? (size_t)announced : MOST_BODY_BYTES;
  if (is_plain) return TENON_OK;
  if (strcasecmp(encoding, "gzip") != 0 && strcasecmp(encoding, "deflate") != 0) {
    b->status = MHD_HTTP_UNSUPPORTED_MEDIA_TYPE;
    return TENON_FAIL(TENON_INVALID_ARGUMENT, "Content-Encoding may be gzip or deflate");
  }
  enum { EITHER_HEADER = 32 };
  b->is_compressed = inflateInit2(&b->inflater, MAX_WBITS + EITHER_HEADER) == Z_OK;
  return b->is_compressed ? TENON_OK : OUT_OF_MEMORY();
}

static tenon_status keep(body *b, const char *data, size_t size) {
  if (size > b->most - b->size) return too_large(b);
  if (b->size + size > b->capacity) {
    const size_t capacity = b->size + size < b->most / 2 ? 2 * (b->size + size) : b->most;
    TENON_TRY(charge(b->account, capacity - b->capacity));
    char *grown = realloc(b->data, capacity);
    if (!grown) return OUT_OF_MEMORY();
    b->data = grown;
    b->capacity = capacity;
  }
  if (size) memcpy(b->data + b->size, data, size);
  b->size += size;
  return TENON_OK;
}

tenon_status append_to_body(body *b, const char *data, size_t size) {
  if (!b->is_compressed) return keep(b, data, size);
  if ((b->received += size) > MOST_BODY_BYTES) return too_large(b);
  z_stream *z = &b->inflater;
  z->next_in = (Bytef *)data;
  z->avail_in = (uInt)size;
  do {
    char piece[1 << 14];
    z->next_out = (Bytef *)piece;
    z->avail_out = sizeof piece;
    const int result = inflate(z, Z_NO_FLUSH);
    if (result == Z_BUF_ERROR) break;  // It needs more.
    TENON_REQUIRE(result == Z_OK || result == Z_STREAM_END, "the body cannot be inflated: %s",
                  z->msg ? z->msg : zError(result));
    TENON_TRY(keep(b, piece, sizeof piece - z->avail_out));
    b->is_cut_short = result != Z_STREAM_END;
    if (result == Z_STREAM_END) inflateReset(z);  // Another gzip member may follow.
  } while (z->avail_in || z->avail_out == 0);
  return TENON_OK;
}

tenon_status end_body(const body *b) {
  TENON_REQUIRE(!b->is_cut_short, "the compressed body is cut short");
  return TENON_OK;
}

void free_body(body *b) {
  if (b->is_compressed) inflateEnd(&b->inflater);
  free(b->data);
  b->data = NULL;
  b->size = b->capacity = 0;
  b->is_compressed = false;
}
