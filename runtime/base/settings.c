#include "runtime/base/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime/base/errors.h"
#include "tenon/host.h"

// No struct will ever be this long, so a larger size is an uninitialised one.
enum { LONGEST_STRUCT = 4096 };

static tenon_status declared_size(const char *name, const void *given, size_t *size) {
  memcpy(size, given, sizeof *size);
  TENON_REQUIRE(*size >= sizeof(size_t) && *size <= LONGEST_STRUCT,
                "%s: struct_size is %zu, but must be the size of the struct", name, *size);
  return TENON_OK;
}

tenon_status tn_read_struct(const char *name, const void *given, void *defaults, size_t size) {
  if (!given) return TENON_OK;
  size_t given_size;
  TENON_TRY(declared_size(name, given, &given_size));
  for (size_t i = size; i < given_size; i++) {
    if (((const char *)given)[i] == 0) continue;
    return TENON_FAIL(TENON_UNSUPPORTED, "%s: sets a field that needs a newer Tenon", name);
  }
  memcpy(defaults, given, given_size < size ? given_size : size);
  memcpy(defaults, &size, sizeof size);
  return TENON_OK;
}

tenon_status tn_write_struct(const char *name, const void *value, size_t size, void *given) {
  size_t given_size;
  TENON_TRY(declared_size(name, given, &given_size));
  memset(given, 0, given_size);
  memcpy(given, value, given_size < size ? given_size : size);
  memcpy(given, &given_size, sizeof given_size);
  return TENON_OK;
}

void tn_log(const tenon_runtime_options *options, tenon_log_level level, const char *format, ...) {
  if (!options->log) return;
  char message[TN_MESSAGE_CAPACITY];
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (length < 0) return;
  tenon_make_printable(message);
  options->log(options->log_context, level, message);
}

tn_switch tn_environment_switch(const tenon_runtime_options *options, const char *variable) {
  static const char *const spellings[][2] = {
      {"0", "1"}, {"false", "true"}, {"off", "on"}, {"no", "yes"}};
  const char *value = getenv(variable);
  if (!value || !*value) return TN_SWITCH_UNSET;
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
    if (strcasecmp(value, spellings[i][0]) == 0) return TN_SWITCH_OFF;
    if (strcasecmp(value, spellings[i][1]) == 0) return TN_SWITCH_ON;
  }
  tn_log(options, TENON_LOG_WARNING,
         "ignoring %s='%s': it takes 1 or 0, true or false, on or off, yes or no", variable, value);
  return TN_SWITCH_UNSET;
}
