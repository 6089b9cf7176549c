// How Tenon reports failure: a status for the program and a message for the person.
#ifndef TENON_STATUS_H_
#define TENON_STATUS_H_

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_MUST_USE __attribute__((warn_unused_result))

typedef enum tenon_status {
  TENON_OK = 0,
  TENON_INVALID_ARGUMENT = 1,
  TENON_INVALID_STATE = 2,   // The call is right, but not at this moment or on this thread.
  TENON_NOT_FOUND = 3,       // No such op, weight or file.
  TENON_ALREADY_EXISTS = 4,  // The name is taken.
  TENON_UNSUPPORTED = 5,     // Valid, but beyond a stated limit or without a kernel.
  TENON_UNAVAILABLE = 6,     // A GPU or a library is missing.
  TENON_OUT_OF_MEMORY = 7,   // Includes going over a budget. Only the asking call fails.
  TENON_BAD_FILE = 8,        // Unreadable or damaged.
  TENON_DEVICE_ERROR = 9,    // A CUDA or BLAS call failed. Later calls may work.
  TENON_DEVICE_LOST = 10,    // A sticky CUDA error. Only a new process gets the GPU back.
  TENON_CANCELLED = 11,
  TENON_TIMED_OUT = 12,
  TENON_BUSY = 13,  // A queue is full. Nothing was done, and a later try may work.
} tenon_status;

// A constant name such as "invalid argument".
const char *tenon_status_name(tenon_status status);

// Describes the calling thread's latest failure, in one line of UTF-8 in which '?' stands for any
// control character. Valid until that thread next calls Tenon.
const char *tenon_error_message(void);

// Sets the calling thread's message, for custom ops. The arguments may include
// tenon_error_message(), to add context to a failure.
void tenon_set_error_message(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

// Sets the message and yields `status`: `return TENON_FAIL(TENON_UNSUPPORTED, "rank %d", rank);`
#define TENON_FAIL(status, ...) (tenon_set_error_message(__VA_ARGS__), (status))

// Returns from the enclosing function if `call` fails.
#define TENON_TRY(call)                              \
  do {                                               \
    const tenon_status tenon_tried = (call);         \
    if (tenon_tried != TENON_OK) return tenon_tried; \
  } while (0)

// Returns TENON_INVALID_ARGUMENT with a printf-style message unless `condition` holds.
#define TENON_REQUIRE(condition, ...)                                         \
  do {                                                                        \
    if (!(condition)) return TENON_FAIL(TENON_INVALID_ARGUMENT, __VA_ARGS__); \
  } while (0)

#ifdef __cplusplus
}
#endif

#endif  // TENON_STATUS_H_
