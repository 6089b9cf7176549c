// A trace as an indented table. Kernel names are cut to their first word, as they can fill a
// screen.
#include <inttypes.h>

#include "profiler/trace.h"
#include "runtime/tensor/geometry.h"
#include "tenon/host.h"

enum { NAME_WIDTH = 36, DEEPEST_INDENT = 10 };

typedef struct cell {
  char text[32];
} cell;

static cell microseconds(tenon_interval interval) {
  cell out = {""};
  const int64_t tenths = (interval.duration + 50) / 100;
  if (interval.duration >= 0)
    snprintf(out.text, sizeof out.text, "%" PRId64 ".%" PRId64, tenths / 10, tenths % 10);
  return out;
}

static cell size(uint64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
  cell out = {""};
  int unit = 0;
  for (; bytes >= 10 << 10 && unit < 3; unit++) bytes = (bytes + 512) >> 10;
  if (bytes) snprintf(out.text, sizeof out.text, "%" PRIu64 " %s", bytes, units[unit]);
  return out;
}

static const char *skip_prefix(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

// Returns whether it was cut.
static bool write_name(const tenon_trace_event *event, const char *name, FILE *file) {
  size_t length = strlen(name);
  if (event->kind == TENON_EVENT_KERNEL) {
    name = skip_prefix(skip_prefix(name, "void "), "(anonymous namespace)::");
    length = strcspn(name, "<(");
  }
  int width =
      fprintf(file, "%*s", 2 * (event->depth < DEEPEST_INDENT ? event->depth : DEEPEST_INDENT), "");
  for (size_t i = 0; i < length; i++) {
    const bool continues = (name[i] & 0xC0) == 0x80;
    if (!continues && width++ == NAME_WIDTH) break;
    fputc(name[i], file);
  }
  fprintf(file, "%*s", width < NAME_WIDTH ? NAME_WIDTH - width : 0, "");
  return width > NAME_WIDTH;
}

tenon_status tn_write_table(const tenon_trace *trace, FILE *file) {
  const tenon_trace_summary *summary = &trace->summary;
  fprintf(file, "%-*s %9s %9s %9s %9s  %s\n", NAME_WIDTH, "name", "host us", "GPU us", "bytes",
          "live", "details");
  TN_FOR_EACH(const tenon_trace_event, event, &trace->events) {
    char name[TN_LONGEST_NAME + 1];
    snprintf(name, sizeof name, "%s", event->name);
    tenon_make_printable(name);
    // A model's nodes have long names, which differ at their ends.
    const bool needs_whole_name = write_name(event, name, file) && event->kind == TENON_EVENT_SPAN;
    fprintf(file, " %9s %9s %9s %9s  %s",
            microseconds(tn_is_gpu_work(event) ? TN_NO_TIME : event->host).text,
            microseconds(event->gpu).text, size(event->bytes).text, size(event->live_bytes).text,
            needs_whole_name ? name : event->details);
    if (event->status != TENON_OK) fprintf(file, " (failed: %s)", tenon_status_name(event->status));
    fputc('\n', file);
  }
  fprintf(file, "%s us on %s at level %s; %" PRId64 " events, %" PRId64 " lost\n",
          microseconds((tenon_interval){0, summary->duration_ns}).text,
          tn_format_device(summary->device).text, tn_level_name(summary->level),
          summary->event_count, summary->lost_events);
  if (summary->note[0]) fprintf(file, "note: %s\n", summary->note);
  return TENON_OK;
}
