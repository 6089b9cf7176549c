// The real CUPTI comes and goes while eight threads multiply, replay graphs and capture new ones.
// The process can afford 113 teardowns, which these tests share.
#include <atomic>
#include <thread>

#include "tests/support/gpu_tools.h"
#include "tests/support/harness.h"

namespace {

constexpr int kNeighbours = 8, kSide = 64;

class Cycles : public DeviceTest {
 protected:
  void Open(tenon_teardown teardown, uint32_t linger_ms) {
    auto options = Sized<tenon_runtime_options>();
    options.sole_cuda_user = true;
    options.cupti_teardown = teardown;
    options.cupti_linger_ms = linger_ms;
    ASSERT_OK(tenon_runtime_create(&options, &own_));
    const Request request = BeginRequest(own_);
    Tensor x = Filled(request, kSide, 1), y;
    shared_ = Capture(request.get(), &x, &y, Square);
    before_ = ProfilerStateOf(own_);
  }

  void TearDown() override {
    shared_.reset();
    if (own_) EXPECT_OK(tenon_runtime_teardown_cupti(own_));
    tenon_runtime_destroy(own_);
    DeviceTest::TearDown();
  }

  static Tensor Filled(const Request &request, int64_t side, float value) {
    const std::vector<float> values(side * side, value);
    Tensor x;
    EXPECT_OK(tenon_tensor_from_values(request.get(), values.data(), TENON_FLOAT32, 2,
                                       Shape{side, side}.data(), &x));
    return x;
  }

  static tenon_status Square(tenon_request *request, const tenon_tensor *x, tenon_tensor *y) {
    TENON_TRY(tenon_sgemm(request, x, x, nullptr, &kThroughBlas, y));
    return tenon_relu(request, y, y);
  }

  static void ExpectSquareOf(const Request &request, Tensor y, float value) {
    ASSERT_OK(tenon_to_host(request.get(), &y, &y));
    ASSERT_OK(tenon_request_wait(request.get()));
    const auto *values = static_cast<const float *>(y.data);
    const int64_t count = tenon_tensor_count(&y);
    EXPECT_EQ(std::count(values, values + count, value * value * static_cast<float>(y.shape[0])),
              count);
  }

  // Each caller has a size of its own, which its copies and its relu's grid give away in a trace.
  void Serve(int caller, int round, tenon_profile_level level) {
    const int64_t side = kSide + 32 * caller;
    const auto value = static_cast<float>(round % 7 + 1);
    const Request request = BeginRequest(own_, level);
    Tensor x = Filled(request, side, value), small = Filled(request, kSide, value), plain, replayed,
           captured;
    EXPECT_OK(Square(request.get(), &x, &plain));
    EXPECT_OK(Replay(request.get(), shared_, &small, &replayed));
    const Graph graph = round % 4 == 0 ? Capture(request.get(), &x, &captured, Square) : nullptr;
    if (const Trace trace = TakeTrace(request.get())) CheckTrace(trace, side, graph != nullptr);
    ExpectSquareOf(request, plain, value);
    ExpectSquareOf(request, replayed, value);
    if (graph) ExpectSquareOf(request, captured, value);
  }

  static void CheckTrace(const Trace &trace, int64_t side, bool captured) {
    ASSERT_EQ(SummaryOf(trace).level, TENON_PROFILE_CUPTI) << SummaryOf(trace).note;
    EXPECT_EQ(SummaryOf(trace).lost_events, 0);
    const auto events = EventsOf(trace);
    Shape copied, relu_blocks;
    int64_t products = 0;
    for (const tenon_trace_event &event : events) {
      if (event.kind < TENON_EVENT_KERNEL) continue;
      const std::string op = events.at(event.parent).name;
      const bool is_relu = std::string(event.name).find("tn_relu") != std::string::npos;
      EXPECT_EQ(is_relu, op == "relu") << event.name << " under " << op;
      if (is_relu) relu_blocks.push_back(std::stoll(event.details + strlen("grid ")));
      if (op == "upload" || op == "copy") copied.push_back(static_cast<int64_t>(event.bytes) / 4);
      products += op == "sgemm" && event.kind == TENON_EVENT_KERNEL;
    }
    const int64_t own = side * side, small = int64_t{kSide} * kSide;
    EXPECT_EQ(copied, (captured ? Shape{own, small, small, small, own, own}
                                : Shape{own, small, small, small}));
    EXPECT_EQ(relu_blocks, (captured ? Shape{own / 1024, 4, own / 1024} : Shape{own / 1024, 4}));
    EXPECT_GE(products, 2 + captured);
  }

  // `traced` of the neighbours also trace every tenth request.
  void RunBesideNeighbours(int cycles, int traced) {
    std::atomic<bool> done = false;
    std::vector<std::thread> neighbours;
    for (int t = 1; t <= kNeighbours; t++) {
      neighbours.emplace_back([&, t] {
        for (int round = 0; !done && !HasFailure(); round++) {
          const bool is_traced = t <= traced && round % 10 == 0;
          const auto serve = [&] {
            Serve(t, round, is_traced ? TENON_PROFILE_CUPTI : TENON_PROFILE_OFF);
          };
          // Some servers have a thread for each connection, and its exit runs CUPTI's code.
          t % 2 ? std::thread(serve).join() : serve();
        }
      });
    }
    for (int cycle = 0; cycle < cycles && !HasFailure(); cycle++) {
      Serve(0, cycle, TENON_PROFILE_CUPTI);
      // A teardown that could not pause the neighbours comes a little later.
      while (!traced && ProfilerStateOf(own_).teardown_pending) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    done = true;
    for (std::thread &neighbour : neighbours) neighbour.join();
  }

  uint64_t teardowns() const { return ProfilerStateOf(own_).teardowns - before_.teardowns; }

  tenon_runtime *own_ = nullptr;
  Graph shared_;
  tenon_profiler_state before_ = {};
};

TEST_P(Cycles, TeardownsAtOnce) {
  Open(TENON_TEARDOWN_ON, 0);
  RunBesideNeighbours(60, 0);
  EXPECT_EQ(teardowns(), 60U);
}

TEST_P(Cycles, TeardownsFromTheLingeringThread) {
  Open(TENON_TEARDOWN_ON, 2);
  RunBesideNeighbours(20, 0);
  EXPECT_EQ(teardowns(), 20U);
}

TEST_P(Cycles, TracesThatOverlap) {
  Open(TENON_TEARDOWN_ON, 1000);
  RunBesideNeighbours(100, 4);
  EXPECT_EQ(ProfilerStateOf(own_).open_traces, 0);
}

TEST_P(Cycles, TracesWithoutTeardown) {
  Open(TENON_TEARDOWN_OFF, 0);
  RunBesideNeighbours(200, 0);
  EXPECT_EQ(teardowns(), 0U);
}

TEST_P(Cycles, ATraceIsWholeThoughItsThreadHasOtherWorkInFlight) {
  Open(TENON_TEARDOWN_ON, 0);
  const Request slow = BeginRequest(own_, TENON_PROFILE_CUPTI);
  Serve(1, 1, TENON_PROFILE_OFF);
  Tensor x = Filled(slow, kSide, 1);
  gpu_stall(tenon_request_stream(slow.get()), 300);
  EXPECT_OK(tenon_relu(slow.get(), &x, &x));
  Serve(1, 1, TENON_PROFILE_CUPTI);
  EXPECT_EQ(OutlineOf(TakeTrace(slow.get())), "upload(C) relu(K)");
}

using CyclesDeathTest = Cycles;

TEST_P(CyclesDeathTest, TheLeakStopsAt64MiB) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto free_bytes = [&] {
    auto info = Sized<tenon_device_info>();
    EXPECT_OK(tenon_runtime_device_info(own_, device(), &info));
    return info.free_memory;
  };
  const auto trace_often = [&] {
    Open(TENON_TEARDOWN_ON, 0);
    const size_t before = free_bytes();
    for (int i = 0; i < 150; i++) BeginRequest(own_, TENON_PROFILE_CUPTI);
    const Trace trace = TakeTrace(BeginRequest(own_, TENON_PROFILE_CUPTI).get());
    fprintf(stderr, "%d teardowns; level %d; %s; %s", static_cast<int>(teardowns()),
            SummaryOf(trace).level, free_bytes() + (66 << 20) >= before ? "within" : "beyond",
            SummaryOf(trace).note);
    _exit(0);
  };
  EXPECT_EXIT(trace_often(), testing::ExitedWithCode(0),
              "113 teardowns; level 2; within; CUPTI has leaked 64 MiB");
}

ON_THE_GPU(Cycles);
ON_THE_GPU(CyclesDeathTest);

}  // namespace
