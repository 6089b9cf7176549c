// Requests, graphs and traces that free themselves.
#ifndef TESTS_SUPPORT_HANDLES_H_
#define TESTS_SUPPORT_HANDLES_H_

#include <functional>
#include <memory>

#include "tenon/graph.h"
#include "tenon/profiler.h"
#include "tests/support/checks.h"

template <typename Handle, void (*destroy)(Handle *)>
struct Destroyer {
  void operator()(Handle *handle) const { destroy(handle); }
};

using Request = std::unique_ptr<tenon_request, Destroyer<tenon_request, tenon_request_end>>;
using Graph = std::unique_ptr<tenon_graph, Destroyer<tenon_graph, tenon_graph_destroy>>;
using Trace = std::unique_ptr<tenon_trace, Destroyer<tenon_trace, tenon_trace_destroy>>;

inline Request BeginRequest(tenon_runtime *runtime, tenon_profile_level level = TENON_PROFILE_OFF,
                            tenon_device device = {}) {
  auto options = Sized<tenon_request_options>();
  options.profile = level;
  options.device = device;
  tenon_request *request = nullptr;
  EXPECT_OK(tenon_request_begin(runtime, &options, &request));
  return Request(request);
}

using GraphBody =
    std::function<tenon_status(tenon_request *, const tenon_tensor *, tenon_tensor *)>;

// With one input and one output, either of which may be NULL.
inline tenon_status TryCapture(tenon_request *request, const tenon_tensor *input,
                               tenon_tensor *output, GraphBody body, Graph *out) {
  const auto call = [](void *context, tenon_request *captured, const tenon_tensor *x,
                       tenon_tensor *y) {
    return (*static_cast<GraphBody *>(context))(captured, x, y);
  };
  tenon_graph *graph = nullptr;
  const tenon_status status = tenon_graph_capture(request, call, &body, input, input != nullptr,
                                                  output, output != nullptr, &graph);
  out->reset(graph);
  return status;
}

inline Graph Capture(tenon_request *request, const tenon_tensor *input, tenon_tensor *output,
                     GraphBody body) {
  Graph graph;
  EXPECT_OK(TryCapture(request, input, output, std::move(body), &graph));
  return graph;
}

inline tenon_status Replay(tenon_request *request, const Graph &graph, const tenon_tensor *input,
                           tenon_tensor *output) {
  return tenon_graph_replay(request, graph.get(), input, input != nullptr, output,
                            output != nullptr);
}

inline Trace TakeTrace(tenon_request *request) {
  tenon_trace *trace = nullptr;
  EXPECT_OK(tenon_request_take_trace(request, &trace));
  return Trace(trace);
}

inline const tenon_trace_summary &SummaryOf(const Trace &trace) {
  return *tenon_trace_summarize(trace.get());
}

inline std::vector<tenon_trace_event> EventsOf(const Trace &trace) {
  std::vector<tenon_trace_event> events;
  while (const auto *event = tenon_trace_event_at(trace.get(), static_cast<int64_t>(events.size())))
    events.push_back(*event);
  return events;
}

// The trace's tree, such as "load(copy(C)) relu(K)": K is a kernel, C a copy and F a fill.
inline std::string OutlineOf(const Trace &trace) {
  const std::vector<tenon_trace_event> events = EventsOf(trace);
  const std::function<std::string(int64_t)> children = [&](int64_t parent) {
    std::string text;
    for (size_t i = parent + 1; i < events.size(); i++) {
      if (events[i].parent != parent) continue;
      if (!text.empty()) text += ' ';
      text += events[i].kind < TENON_EVENT_KERNEL
                  ? events[i].name
                  : std::string(1, "KCF"[events[i].kind - TENON_EVENT_KERNEL]);
      const std::string inner = children(static_cast<int64_t>(i));
      if (!inner.empty()) text += '(' + inner + ')';
    }
    return text;
  };
  return children(-1);
}

inline std::string TextOf(const Trace &trace, tenon_trace_format format) {
  char *buffer = nullptr;
  size_t size = 0;
  FILE *file = open_memstream(&buffer, &size);
  EXPECT_OK(tenon_trace_write(trace.get(), format, file));
  fclose(file);
  std::string text(buffer, size);
  free(buffer);
  return text;
}

inline tenon_profiler_state ProfilerStateOf(tenon_runtime *runtime) {
  auto state = Sized<tenon_profiler_state>();
  EXPECT_OK(tenon_runtime_profiler_state(runtime, &state));
  return state;
}

#endif  // TESTS_SUPPORT_HANDLES_H_
