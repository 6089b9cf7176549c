#include "tenon/host.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// Returns the bytes of the character that `text` starts with, or 0 if it starts with none. The C
// library's decoders would follow the host's locale.
static int decode(const unsigned char *text, uint32_t *code) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  *code = text[0];
  if (*code < 0x80) return 1;
  const int length = __builtin_clz(~(*code << 24));
  if (length < 2 || length > 4) return 0;
  *code &= 0x7F >> length;
  for (int i = 1; i < length; i++) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    *code = *code << 6 | (text[i] & 0x3F);
  }
  const bool is_surrogate = *code >= 0xD800 && *code <= 0xDFFF;
  return *code < least[length] || *code > 0x10FFFF || is_surrogate ? 0 : length;
}

static bool is_control(uint32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

void tenon_make_printable(char *text) {
  for (const char *from = text; *from;) {
    uint32_t code;
    const int length = decode((const unsigned char *)from, &code);
    if (length == 0 || is_control(code)) {
      *text++ = '?';
    } else {
      text = (char *)memmove(text, from, (size_t)length) + length;
    }
    from += length ? length : 1;
  }
  *text = '\0';
}
