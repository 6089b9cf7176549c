#include "profiler/trace.h"

#include "runtime/base/host_memory.h"

char *tn_copy_text(const char *text) {
  size_t length = strnlen(text, TN_LONGEST_NAME);
  while (length > 0 && (text[length] & 0xC0) == 0x80) length--;
  char *copy = tn_malloc(length + 1);
  if (!copy) return NULL;
  copy[length] = '\0';
  return memcpy(copy, text, length);
}

void tn_free_event(const tenon_trace_event *event) {
  tn_free((char *)event->name);
  if (event->details && event->details[0]) tn_free((char *)event->details);
}

void tenon_trace_destroy(tenon_trace *trace) {
  if (!trace) return;
  TN_FOR_EACH(const tenon_trace_event, event, &trace->events) tn_free_event(event);
  tn_free(trace->events.items);
  tn_free(trace);
}

const tenon_trace_summary *tenon_trace_summarize(const tenon_trace *trace) {
  return trace ? &trace->summary : NULL;
}

const tenon_trace_event *tenon_trace_event_at(const tenon_trace *trace, int64_t index) {
  if (!trace || index < 0 || index >= trace->summary.event_count) return NULL;
  return (const tenon_trace_event *)trace->events.items + index;
}

tenon_status tenon_trace_write(const tenon_trace *trace, tenon_trace_format format, FILE *file) {
  TN_REQUIRE_NON_NULL(trace);
  TN_REQUIRE_NON_NULL(file);
  TENON_REQUIRE((unsigned)format <= TENON_TRACE_CHROME, "%s: %d is not a tenon_trace_format",
                __func__, format);
  const tenon_status status =
      (format == TENON_TRACE_TABLE ? tn_write_table : tn_write_chrome_json)(trace, file);
  if (fflush(file) != 0 || ferror(file))
    return TENON_FAIL(TENON_BAD_FILE, "%s: cannot write: %m", __func__);
  return tn_in_context(__func__, status);
}
