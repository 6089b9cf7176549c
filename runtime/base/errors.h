// Helpers for failing, beyond those of tenon/status.h.
#ifndef TENON_RUNTIME_BASE_ERRORS_H_
#define TENON_RUNTIME_BASE_ERRORS_H_

#include <string.h>

#include "tenon/status.h"

enum { TN_MESSAGE_CAPACITY = 4096 };

// Refuses a NULL parameter of a public function, by name.
#define TN_REQUIRE_NON_NULL(parameter) \
  TENON_REQUIRE((parameter) != NULL, "%s: %s is NULL", __func__, #parameter)

// Puts "`context`: " in front of the message if `status` is a failure.
static inline tenon_status tn_in_context(const char *context, tenon_status status) {
  if (status != TENON_OK) tenon_set_error_message("%s: %s", context, tenon_error_message());
  return status;
}

// Clean-up that follows a failure may fail too. Bracketing it keeps the first message.
typedef struct tn_saved_message {
  char text[TN_MESSAGE_CAPACITY];
} tn_saved_message;

static inline void tn_save_message(tn_saved_message *saved) {
  saved->text[0] = 0;
  strncat(saved->text, tenon_error_message(), sizeof saved->text - 1);
}

static inline void tn_restore_message(const tn_saved_message *saved) {
  tenon_set_error_message("%s", saved->text);
}

#endif  // TENON_RUNTIME_BASE_ERRORS_H_
