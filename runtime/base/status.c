#include "tenon/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/errors.h"
#include "tenon/host.h"

static _Thread_local char message[TN_MESSAGE_CAPACITY];

const char *tenon_status_name(tenon_status status) {
  switch (status) {
    case TENON_OK: return "ok";
    case TENON_INVALID_ARGUMENT: return "invalid argument";
    case TENON_INVALID_STATE: return "invalid state";
    case TENON_NOT_FOUND: return "not found";
    case TENON_ALREADY_EXISTS: return "already exists";
    case TENON_UNSUPPORTED: return "unsupported";
    case TENON_UNAVAILABLE: return "unavailable";
    case TENON_OUT_OF_MEMORY: return "out of memory";
    case TENON_BAD_FILE: return "bad file";
    case TENON_DEVICE_ERROR: return "device error";
    case TENON_DEVICE_LOST: return "device lost";
    case TENON_CANCELLED: return "cancelled";
    case TENON_TIMED_OUT: return "timed out";
    case TENON_BUSY: return "busy";
  }
  return "unknown status";
}

const char *tenon_error_message(void) { return message; }

void tenon_set_error_message(const char *format, ...) {
  // Formatted aside, because an argument may be the present message.
  char formatted[TN_MESSAGE_CAPACITY];
  va_list arguments;
  va_start(arguments, format);
  if (!format || vsnprintf(formatted, sizeof formatted, format, arguments) < 0) formatted[0] = 0;
  va_end(arguments);
  tenon_make_printable(formatted);
  memcpy(message, formatted, strlen(formatted) + 1);
}
