// A trace in the Trace Event Format, which Perfetto and chrome://tracing open. One event is built
// at a time, so a long trace needs no more memory than a short one.
#include "profiler/trace.h"
#include "runtime/base/json.h"
#include "runtime/tensor/geometry.h"

enum { PROCESS = 1, HOST_TRACK = 1, GPU_OPS_TRACK = 2, STREAM_TRACK = 3 };

typedef struct writer {
  FILE *file;
  const char *separator;
  bool failed;
} writer;

// Takes over `value`, which is NULL if there was no memory for it.
static void emit(writer *w, json_t *value) {
  fputs(w->separator, w->file);
  w->separator = ",\n";
  w->failed |= !value || json_dumpf(value, w->file, JSON_COMPACT | JSON_REAL_PRECISION(15)) != 0;
  json_decref(value);
}

// JSON holds only UTF-8. A name that is something else loses its bytes beyond ASCII.
static json_t *text(const char *name) {
  json_t *string = json_string(name);
  if (string) return string;
  char ascii[TN_LONGEST_NAME + 1];
  size_t length = 0;
  for (; name[length] && length < TN_LONGEST_NAME; length++)
    ascii[length] = (char)(name[length] & 0x80 ? '?' : name[length]);
  return json_stringn(ascii, length);
}

static double microseconds(int64_t nanoseconds) { return (double)nanoseconds / 1000; }

static void name_track(writer *w, const char *what, int track, const char *name) {
  emit(w, json_pack("{ss ss si si s{ss}}", "ph", "M", "name", what, "pid", PROCESS, "tid", track,
                    "args", "name", name));
}

static void emit_slice(writer *w, const tenon_trace_event *event, int track, tenon_interval time) {
  static const char *const kinds[] = {"", "span", "op", "kernel", "copy", "fill"};
  if (time.duration < 0) return;
  emit(w,
       json_pack("{ss so ss si si sf sf s{so sI ss}}", "ph", "X", "name", text(event->name), "cat",
                 kinds[event->kind], "pid", PROCESS, "tid", track, "ts", microseconds(time.start),
                 "dur", microseconds(time.duration), "args", "details", text(event->details),
                 "bytes", (json_int_t)event->bytes, "status", tenon_status_name(event->status)));
}

static void emit_arrow_end(writer *w, const char *phase, json_int_t id, int track, int64_t time) {
  emit(w, json_pack("{ss ss ss ss sI si si sf}", "ph", phase, "name", "launch", "cat", "launch",
                    "bp", "e", "id", id, "pid", PROCESS, "tid", track, "ts", microseconds(time)));
}

static void emit_event(writer *w, const tenon_trace *trace, const tenon_trace_event *event) {
  const bool is_work = tn_is_gpu_work(event);
  const int gpu_track = is_work ? STREAM_TRACK : GPU_OPS_TRACK;
  if (!is_work) emit_slice(w, event, HOST_TRACK, event->host);
  emit_slice(w, event, gpu_track, event->gpu);
  const bool is_finest =
      is_work || (trace->summary.level == TENON_PROFILE_OPS && event->kind == TENON_EVENT_OP);
  if (is_finest && event->gpu.duration >= 0) {
    const json_int_t id = 1 + (event - (const tenon_trace_event *)trace->events.items);
    emit_arrow_end(w, "s", id, HOST_TRACK, event->host.start);
    emit_arrow_end(w, "f", id, gpu_track, event->gpu.start);
  }
  if (is_work || event->host.duration < 0) return;
  emit(w, json_pack("{ss ss si sf s{sI}}", "ph", "C", "name", "memory", "pid", PROCESS, "ts",
                    microseconds(event->host.start + event->host.duration), "args", "live bytes",
                    (json_int_t)event->live_bytes));
}

tenon_status tn_write_chrome_json(const tenon_trace *trace, FILE *file) {
  const tenon_trace_summary *summary = &trace->summary;
  const tn_json_usage *usage = tn_json_begin(SIZE_MAX);
  writer w = {file, "{\"displayTimeUnit\":\"ns\",\"otherData\":", false};
  emit(&w, json_pack("{ss so ss sI}", "level", tn_level_name(summary->level), "note",
                     text(summary->note), "device", tn_format_device(summary->device).text,
                     "lost_events", (json_int_t)summary->lost_events));
  w.separator = ",\"traceEvents\":[\n";
  name_track(&w, "process_name", HOST_TRACK, "Tenon request");
  name_track(&w, "thread_name", HOST_TRACK, "host");
  if (summary->device.type == TENON_DEVICE_CUDA)
    name_track(&w, "thread_name", GPU_OPS_TRACK, "stream: ops");
  if (summary->level >= TENON_PROFILE_KERNELS)
    name_track(&w, "thread_name", STREAM_TRACK, "stream: kernels");
  TN_FOR_EACH(const tenon_trace_event, event, &trace->events) emit_event(&w, trace, event);
  fputs("\n]}\n", file);
  return w.failed || usage->out_of_memory ? TENON_FAIL(TENON_OUT_OF_MEMORY, "out of host memory")
                                          : TENON_OK;
}
