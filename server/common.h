// Small things that all of the server uses.
#ifndef TENON_SERVER_COMMON_H_
#define TENON_SERVER_COMMON_H_

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <tenon/tenon.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define OUT_OF_MEMORY() TENON_FAIL(TENON_OUT_OF_MEMORY, "the server is out of memory")
#define SECOND INT64_C(1000000000)

static inline int64_t clock_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

// Reads digits, and nothing else, as a number up to `most`.
static inline bool parse_digits(const char *text, int64_t most, int64_t *out) {
  char *end;
  const unsigned long long value = strtoull(text, &end, 10);
  if (*text < '0' || *text > '9' || *end || value > (unsigned long long)most) return false;
  *out = (int64_t)value;
  return true;
}

// Prints the calling thread's latest message, which is fit for a log.
static inline void log_message(void) { fprintf(stderr, "%s\n", tenon_error_message()); }
#define LOG(...) (tenon_set_error_message(__VA_ARGS__), log_message())

// All requests' bodies and replies draw on one budget, each through an account.
typedef struct buffer_budget {
  atomic_size_t used;
  size_t limit;
} buffer_budget;

typedef struct account {
  buffer_budget *budget;
  size_t bytes;
} account;

static inline tenon_status charge(account *a, size_t bytes) {
  size_t used = a->budget->used;
  do {
    if (bytes > a->budget->limit - used)
      return TENON_FAIL(TENON_BUSY, "the server's %zu MiB for bodies and replies are used up",
                        a->budget->limit >> 20);
  } while (!atomic_compare_exchange_weak(&a->budget->used, &used, used + bytes));
  a->bytes += bytes;
  return TENON_OK;
}

// Gives back all but `kept` bytes.
static inline void refund(account *a, size_t kept) {
  if (kept >= a->bytes) return;
  a->budget->used -= a->bytes - kept;
  a->bytes = kept;
}

#endif  // TENON_SERVER_COMMON_H_
