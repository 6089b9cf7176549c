#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tenon/tenon.h"
#include "tests/guest/trace_soak.h"

namespace {

constexpr int SIDE = 32, COUNT = SIDE * SIDE, TRACING_THREADS = 3;

std::mutex captures, fault_lock;
std::string first_fault;
std::atomic<bool> has_failed, is_over;

void expect(bool holds, const std::string &what) {
  if (holds) return;
  const std::lock_guard<std::mutex> guard(fault_lock);
  if (!has_failed.exchange(true)) first_fault = what;
}

void check(cudaError_t error) {
  expect(!error, std::string("the host: ") + cudaGetErrorName(error));
}

__global__ void __launch_bounds__(COUNT) increment(float *values) { values[threadIdx.x]++; }
__global__ void __launch_bounds__(1) hosts_increment(int *value) { ++*value; }

class host_work {
 public:
  host_work() {
    check(cudaMallocHost(&value_, sizeof *value_));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }

  ~host_work() {
    if (graph_) check(cudaGraphExecDestroy(graph_));
    check(cudaStreamDestroy(stream_));
    check(cudaFreeHost(value_));
  }

  void launch() {
    run([&] { queue(); });
  }

  void capture() {
    const std::lock_guard<std::mutex> guard(captures);
    cudaGraph_t captured;
    if (graph_) check(cudaGraphExecDestroy(graph_));
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
    queue();
    check(cudaStreamEndCapture(stream_, &captured));
    if (has_failed) return;
    check(cudaGraphInstantiate(&graph_, captured));
    check(cudaGraphDestroy(captured));
  }

  void replay() {
    if (!graph_) capture();
    run([&] { check(cudaGraphLaunch(graph_, stream_)); });
  }

 private:
  void queue() {
    for (int i = 0; i < 3; i++) hosts_increment<<<1, 1, 0, stream_>>>(value_);
    check(cudaGetLastError());
  }

  void run(const std::function<void()> &work) {
    *value_ = 0;
    work();
    check(cudaStreamSynchronize(stream_));
    expect(*value_ == 3, "the host's result is wrong");
  }

  int *value_;
  cudaStream_t stream_;
  cudaGraphExec_t graph_ = nullptr;
};

void wait_for_device(host_work &) {
  const std::lock_guard<std::mutex> guard(captures);
  check(cudaDeviceSynchronize());
}

const tenon_op custom = [] {
  tenon_op op = {};
  op.struct_size = sizeof op;
  op.name = "custom";
  op.inputs[0] = {"x", TENON_ARG_MUTABLE};
  op.shape = [](tenon_call *call) { return tenon_call_will_write(call, 0), TENON_OK; };
  op.cuda = [](tenon_call *call) {
    increment<<<1, COUNT, 0, static_cast<cudaStream_t>(call->stream)>>>(
        static_cast<float *>(call->inputs[0]->data));
    return tenon_cuda_status(cudaGetLastError(), "launch");
  };
  return op;
}();

tenon_status network(void *, tenon_request *request, const tenon_tensor *x, tenon_tensor *y) {
  tenon_sgemm_options through_cublas = TENON_SGEMM_DEFAULTS;
  through_cublas.precision = TENON_PRECISION_IEEE;
  TENON_TRY(tenon_sgemm(request, x, x, nullptr, &through_cublas, y));
  TENON_TRY(tenon_op_call(request, &custom, &y, 1, nullptr, nullptr, 0));
  return tenon_relu(request, y, y);
}

void check_trace(const tenon_trace *trace) {
  const tenon_trace_summary *summary = tenon_trace_summarize(trace);
  expect(summary->level == TENON_PROFILE_KERNELS && !*summary->note && !summary->lost_events,
         std::string("a trace is not whole: ") + summary->note);
  std::string owners;
  for (int i = 0; const tenon_trace_event *event = tenon_trace_event_at(trace, i); i++) {
    if (event->kind != TENON_EVENT_KERNEL) continue;
    const char initial = *tenon_trace_event_at(trace, event->parent)->name;
    if (initial != 's' || owners.empty()) owners += initial;  // cuBLAS may launch several.
  }
  expect(owners == "scr", "a trace has the kernels of " + owners);
}

// Plain calls, a replay, or now and then a new capture.
tenon_status serve(tenon_request *request, int round, tenon_graph **graph, tenon_tensor t[2]) {
  const float value = round % 5 + 1;
  const std::vector<float> values(COUNT, value);
  const int64_t shape[] = {SIDE, SIDE};
  tenon_trace *trace;
  TENON_TRY(tenon_tensor_from_values(request, values.data(), TENON_FLOAT32, 2, shape, &t[0]));
  if (!*graph) {
    TENON_TRY(tenon_graph_capture(request, network, nullptr, &t[0], 1, &t[1], 1, graph));
  } else {
    TENON_TRY(round % 2 ? tenon_graph_replay(request, *graph, &t[0], 1, &t[1], 1)
                        : network(nullptr, request, &t[0], &t[1]));
  }
  TENON_TRY(tenon_to_host(request, &t[1], &t[1]));
  TENON_TRY(tenon_request_take_trace(request, &trace));
  check_trace(trace);
  tenon_trace_destroy(trace);
  expect(static_cast<float *>(t[1].data)[COUNT - 1] == value * value * SIDE + 1,
         "Tenon's result is wrong");
  return TENON_OK;
}

void trace_once(tenon_runtime *runtime, int round, tenon_graph **graph) {
  tenon_request_options options = {};
  options.struct_size = sizeof options;
  options.profile = TENON_PROFILE_KERNELS;
  tenon_request *request = nullptr;
  tenon_tensor t[2] = {};
  tenon_status status = tenon_request_begin(runtime, &options, &request);
  if (status == TENON_OK) status = serve(request, round, graph, t);
  expect(status == TENON_OK, tenon_error_message());
  for (tenon_tensor &tensor : t) tenon_tensor_release(&tensor);
  tenon_request_end(request);
}

void trace_until(tenon_runtime *runtime, std::atomic<int> *left) {
  tenon_graph *graph = nullptr;
  for (int round; !has_failed && (round = --*left) >= 0;) {
    if (round % 100 == 0) tenon_graph_destroy(graph), graph = nullptr;
    const auto once = [&] { trace_once(runtime, round, &graph); };
    round % 10 < 2 ? std::thread(once).join() : once();
  }
  tenon_graph_destroy(graph);
}

}  // namespace

void trace_soak_pause_captures(bool paused) { paused ? captures.lock() : captures.unlock(); }

const char *trace_soak_run(int traces) {
  const std::function<void(host_work &)> habits[] = {
      &host_work::launch, &host_work::replay, &host_work::capture, wait_for_device,
      [](host_work &work) { std::thread(&host_work::launch, &work).join(); }};
  tenon_runtime *runtime;
  if (tenon_runtime_create(nullptr, &runtime) != TENON_OK) return tenon_error_message();
  std::vector<std::thread> hosts, tracers;
  std::atomic<int> left = traces;
  is_over = false;
  for (const auto &habit : habits) {
    hosts.emplace_back([&] {
      host_work work;
      for (; !is_over && !has_failed; std::this_thread::sleep_for(std::chrono::microseconds(50)))
        habit(work);
    });
  }
  for (int i = 0; i < TRACING_THREADS; i++) tracers.emplace_back(trace_until, runtime, &left);
  for (std::thread &thread : tracers) thread.join();
  tenon_runtime_destroy(runtime);
  is_over = true;
  for (std::thread &thread : hosts) thread.join();
  return first_fault.c_str();
}
