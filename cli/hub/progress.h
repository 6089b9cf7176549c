// Saying on stderr what is going on, once that has lasted a second.
#ifndef TENON_CLI_HUB_PROGRESS_H_
#define TENON_CLI_HUB_PROGRESS_H_

#include <stdint.h>

double seconds_now(void);

// `total` is 0 if it is unknown.
void show_progress(void *unused, const char *stage, int64_t done, int64_t total);
void end_progress(void);

#endif  // TENON_CLI_HUB_PROGRESS_H_
