// A finished trace.
#ifndef TENON_PROFILER_TRACE_H_
#define TENON_PROFILER_TRACE_H_

#include "runtime/base/array.h"
#include "runtime/base/errors.h"
#include "tenon/profiler.h"

enum { TN_LONGEST_NAME = 1024 };

#define TN_NO_TIME ((tenon_interval){0, -1})

struct tenon_trace {
  tenon_trace_summary summary;
  tn_saved_message note;
  tn_array events;  // Of tenon_trace_event, each of which owns its texts.
};

// Cuts `text` to TN_LONGEST_NAME bytes, between characters. Returns NULL when there is no memory.
char *tn_copy_text(const char *text);

static inline bool tn_is_gpu_work(const tenon_trace_event *event) {
  return event->kind >= TENON_EVENT_KERNEL;
}

static inline const char *tn_level_name(tenon_profile_level level) {
  return level == TENON_PROFILE_CUPTI     ? "cupti"
         : level == TENON_PROFILE_KERNELS ? "kernels"
                                          : "ops";
}

// Empty details are a constant, and are not freed.
void tn_free_event(const tenon_trace_event *event);

tenon_status tn_write_table(const tenon_trace *trace, FILE *file);
tenon_status tn_write_chrome_json(const tenon_trace *trace, FILE *file);

#endif  // TENON_PROFILER_TRACE_H_
