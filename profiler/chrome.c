// A trace in the Trace Event Format, which Perfetto and chrome://tracing open.
#include <inttypes.h>

#include "profiler/trace.h"
#include "runtime/base/json.h"
#include "runtime/tensor/geometry.h"
#include "tenon/host.h"

enum { HOST_TRACK = 1, GPU_OPS_TRACK = 2, STREAM_TRACK = 3 };

typedef struct writer {
  FILE *file;
  const char *separator;
  bool failed;
} writer;

// JSON holds only UTF-8, so a name that is something else is made printable.
static void put_text(writer *w, const char *before, const char *text) {
  fputs(before, w->file);
  if (tn_write_json_string(text, w->file)) return;
  char printable[TN_LONGEST_NAME + 1];
  snprintf(printable, sizeof printable, "%s", text);
  tenon_make_printable(printable);
  w->failed |= strcmp(printable, text) == 0 || !tn_write_json_string(printable, w->file);
}

// In microseconds. %f would follow the host's locale.
static void put_time(const writer *w, const char *key, int64_t nanoseconds) {
  fprintf(w->file, ",\"%s\":%s%" PRId64 ".%03" PRId64, key, nanoseconds < 0 ? "-" : "",
          imaxabs(nanoseconds) / 1000, imaxabs(nanoseconds) % 1000);
}

static void begin_event(writer *w, char phase, const char *name, int track) {
  fprintf(w->file, "%s{\"ph\":\"%c\",\"pid\":1,\"tid\":%d", w->separator, phase, track);
  put_text(w, ",\"name\":", name);
  w->separator = ",\n";
}

static void name_track(writer *w, const char *what, int track, const char *name) {
  begin_event(w, 'M', what, track);
  fprintf(w->file, ",\"args\":{\"name\":\"%s\"}}", name);
}

static void emit_slice(writer *w, const tenon_trace_event *event, int track, tenon_interval time) {
  static const char *const kinds[] = {"", "span", "op", "kernel", "copy", "fill"};
  if (time.duration < 0) return;
  begin_event(w, 'X', event->name, track);
  put_time(w, "ts", time.start);
  put_time(w, "dur", time.duration);
  fprintf(w->file, ",\"cat\":\"%s\"", kinds[event->kind]);
  put_text(w, ",\"args\":{\"details\":", event->details);
  fprintf(w->file, ",\"bytes\":%" PRId64 ",\"status\":\"%s\"}}", (int64_t)event->bytes,
          tenon_status_name(event->status));
}

static void emit_arrow_end(writer *w, char phase, ptrdiff_t id, int track, int64_t time) {
  begin_event(w, phase, "launch", track);
  put_time(w, "ts", time);
  fprintf(w->file, ",\"cat\":\"launch\",\"bp\":\"e\",\"id\":%td}", id);
}

static void emit_event(writer *w, const tenon_trace *trace, const tenon_trace_event *event) {
  const bool is_work = tn_is_gpu_work(event);
  const int gpu_track = is_work ? STREAM_TRACK : GPU_OPS_TRACK;
  if (!is_work) emit_slice(w, event, HOST_TRACK, event->host);
  emit_slice(w, event, gpu_track, event->gpu);
  const bool is_finest =
      is_work || (trace->summary.level == TENON_PROFILE_OPS && event->kind == TENON_EVENT_OP);
  if (is_finest && event->gpu.duration >= 0) {
    const ptrdiff_t id = 1 + (event - (const tenon_trace_event *)trace->events.items);
    emit_arrow_end(w, 's', id, HOST_TRACK, event->host.start);
    emit_arrow_end(w, 'f', id, gpu_track, event->gpu.start);
  }
  if (is_work || event->host.duration < 0) return;
  begin_event(w, 'C', "memory", HOST_TRACK);
  put_time(w, "ts", event->host.start + event->host.duration);
  fprintf(w->file, ",\"args\":{\"live bytes\":%" PRId64 "}}", (int64_t)event->live_bytes);
}

tenon_status tn_write_chrome_json(const tenon_trace *trace, FILE *file) {
  const tenon_trace_summary *summary = &trace->summary;
  writer w = {file, "},\"traceEvents\":[\n", false};
  fprintf(file,
          "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"level\":\"%s\",\"device\":\"%s\",\"lost_"
          "events\":%" PRId64,
          tn_level_name(summary->level), tn_format_device(summary->device).text,
          (int64_t)summary->lost_events);
  put_text(&w, ",\"note\":", summary->note);
  name_track(&w, "process_name", HOST_TRACK, "Tenon request");
  name_track(&w, "thread_name", HOST_TRACK, "host");
  if (summary->device.type == TENON_DEVICE_CUDA)
    name_track(&w, "thread_name", GPU_OPS_TRACK, "stream: ops");
  if (summary->level >= TENON_PROFILE_KERNELS)
    name_track(&w, "thread_name", STREAM_TRACK, "stream: kernels");
  TN_FOR_EACH(const tenon_trace_event, event, &trace->events) emit_event(&w, trace, event);
  fputs("\n]}\n", file);
  return w.failed ? TENON_FAIL(TENON_OUT_OF_MEMORY, "out of host memory") : TENON_OK;
}
