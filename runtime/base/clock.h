#ifndef TENON_RUNTIME_BASE_CLOCK_H_
#define TENON_RUNTIME_BASE_CLOCK_H_

#include <stdint.h>
#include <time.h>

enum { TN_MICROSECOND = 1000, TN_MILLISECOND = 1000 * 1000, TN_SECOND = 1000 * 1000 * 1000 };

static inline int64_t tn_nanoseconds(struct timespec time) {
  return (int64_t)((uint64_t)time.tv_sec * TN_SECOND + (uint64_t)time.tv_nsec);
}

// Nanoseconds of CLOCK_MONOTONIC.
static inline int64_t tn_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return tn_nanoseconds(now);
}

// Caps a span that a user gave at some decades, so that sums with it cannot overflow.
static inline int64_t tn_from_microseconds(uint64_t count) {
  return (int64_t)(count < UINT64_C(1) << 50 ? count : UINT64_C(1) << 50) * TN_MICROSECOND;
}

static inline struct timespec tn_timespec(int64_t nanoseconds) {
  return (struct timespec){nanoseconds / TN_SECOND, nanoseconds % TN_SECOND};
}

static inline void tn_sleep(int64_t nanoseconds) {
  const struct timespec duration = tn_timespec(nanoseconds);
  nanosleep(&duration, NULL);
}

#endif  // TENON_RUNTIME_BASE_CLOCK_H_
