// A thread draws the progress, since one node of a model can take long. A terminal gets one line
// that is redrawn, and a log gets a line every few seconds.
#include "cli/hub/progress.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 30 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  const char *stage;  // NULL while nothing is going on.
  int64_t done, total;
  double began, next_drawing;
  bool has_thread, is_on_screen;
} state;

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static _Noreturn void *draw(void *unused) {
  (void)unused;
  for (const bool is_terminal = isatty(STDERR_FILENO);; usleep(250000)) {
    pthread_mutex_lock(&lock);
    const double now = seconds_now();
    if (state.stage && now >= state.next_drawing) {
      fprintf(stderr, "%s%s: %.0f s", is_terminal ? "\r\33[K" : "", state.stage, now - state.began);
      const double share = state.done < state.total ? (double)state.done / (double)state.total : 1;
      if (state.total) fprintf(stderr, ", %d%%", (int)(100 * share));
      if (state.total && is_terminal)
        fprintf(stderr, " [%-*.*s]", BAR_WIDTH, (int)(BAR_WIDTH * share),
                "##############################");
      if (!is_terminal) fputc('\n', stderr);
      state.is_on_screen = is_terminal;
      state.next_drawing = is_terminal ? now : now + 5;
    }
    pthread_mutex_unlock(&lock);
  }
}

void show_progress(void *unused, const char *stage, int64_t done, int64_t total) {
  (void)unused;
  pthread_t thread;
  pthread_mutex_lock(&lock);
  if (!state.has_thread) state.has_thread = pthread_create(&thread, NULL, draw, NULL) == 0;
  if (!state.stage) state.next_drawing = (state.began = seconds_now()) + 1;
  state.stage = stage, state.done = done, state.total = total;
  pthread_mutex_unlock(&lock);
}

void end_progress(void) {
  pthread_mutex_lock(&lock);
  if (state.is_on_screen) fputs("\r\33[K", stderr);
  state.stage = NULL, state.is_on_screen = false;
  pthread_mutex_unlock(&lock);
}
