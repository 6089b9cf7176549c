// Each level on real devices.
#include "tests/support/gpu_tools.h"
#include "tests/support/harness.h"

namespace {

// Launches through a CUDA runtime of its own, fills, and calls a built-in op.
tenon_op CustomOp() {
  auto op = Sized<tenon_op>();
  op.name = "custom";
  op.inputs[0].name = "x";
  op.shape = [](tenon_call *) { return TENON_OK; };
  op.cpu = op.cuda = [](tenon_call *call) {
    void *scratch;
    Tensor y;
    TENON_TRY(tenon_call_scratch(call, 256, 4, &scratch));
    TENON_TRY(tenon_call_fill(call, scratch, 0, 1024));
    if (call->stream) gpu_stall(call->stream, 2);
    tenon_span_begin(call->request, "left open");
    return tenon_relu(call->request, call->inputs[0], &y);
  };
  return op;
}

// The shared runtime poisons memory, which would add fills.
class Levels : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!request_) return;
    auto options = Sized<tenon_runtime_options>();
    options.sole_cuda_user = true;
    ASSERT_OK(tenon_runtime_create(&options, &own_));
    Serve(BeginRequest(own_, TENON_PROFILE_OFF, device()).get());  // Loads libraries and kernels.
  }

  void TearDown() override {
    tenon_runtime_destroy(own_);
    DeviceTest::TearDown();
  }

  static tenon_status Network(tenon_request *request, const tenon_tensor *x, tenon_tensor *y) {
    static const tenon_op custom = CustomOp();
    TENON_TRY(tenon_op_call(request, &custom, &x, 1, nullptr, nullptr, 0));
    return tenon_sgemm(request, x, x, nullptr, &kThroughBlas, y);
  }

  static void Serve(tenon_request *request) {
    const std::vector<float> ones(size_t{64} * 64, 1);
    Tensor x, y;
    EXPECT_OK(
        tenon_tensor_from_values(request, ones.data(), TENON_FLOAT32, 2, Shape{64, 64}.data(), &x));
    tenon_span_begin(request, "network");
    EXPECT_OK(Network(request, &x, &y));
    tenon_span_end(request);
    tenon_span_end(request);  // One too many.
    EXPECT_INVALID(tenon_argmax(request, &x, 5, &y), "dim is 5");
    EXPECT_OK(tenon_to_host(request, &y, &y));
    EXPECT_OK(tenon_request_wait(request));
    EXPECT_EQ(*static_cast<float *>(y.data), 64);
  }

  Trace Profile(tenon_profile_level level) {
    const Request request = BeginRequest(own_, level, device());
    Serve(request.get());
    Trace trace = TakeTrace(request.get());
    EXPECT_EQ(TakeTrace(request.get()), nullptr);
    EXPECT_EQ(SummaryOf(trace).lost_events, 0);
    return trace;
  }

  void ExpectEachOpsOwnWork(tenon_profile_level level);

  tenon_runtime *own_ = nullptr;
};

constexpr char kOps[] = "upload network(custom(left open(relu)) sgemm) argmax copy";

TEST_P(Levels, OpsGivesNamesShapesTimesAndMemory) {
  const Trace trace = Profile(TENON_PROFILE_OPS);
  ASSERT_EQ(OutlineOf(trace), kOps);
  const auto events = EventsOf(trace);
  const tenon_trace_event &span = events[1], &custom = events[2], &sgemm = events[5];
  EXPECT_STREQ(sgemm.details, "float32[64, 64], float32[64, 64] -> float32[64, 64]");
  EXPECT_EQ(sgemm.bytes, 16384U);
  EXPECT_EQ(sgemm.live_bytes, 2 * 16384U);
  EXPECT_EQ(custom.bytes, 1024 + 16384U);
  EXPECT_EQ(span.bytes, custom.bytes + sgemm.bytes);
  EXPECT_GE(span.host.duration, custom.host.duration + sgemm.host.duration);
  EXPECT_EQ(events[6].status, TENON_INVALID_ARGUMENT);
  EXPECT_EQ(sgemm.gpu.duration > 0, on_gpu());
  if (on_gpu()) EXPECT_GE(custom.gpu.duration, 1'900'000) << "it stalls for 2 ms";
  EXPECT_FALSE(ProfilerStateOf(own_).cupti_attached);
}

void Levels::ExpectEachOpsOwnWork(tenon_profile_level level) {
  const Trace trace = Profile(level);
  if (!on_gpu()) {
    EXPECT_EQ(OutlineOf(trace), kOps);
    EXPECT_STREQ(SummaryOf(trace).note, "the CPU has no kernels to trace");
    return;
  }
  EXPECT_EQ(SummaryOf(trace).level, level);
  EXPECT_STREQ(SummaryOf(trace).note, "");
  ASSERT_EQ(OutlineOf(trace),
            "upload(C) network(custom(F K left open(relu(K))) sgemm(K)) argmax copy(C)")
      << TextOf(trace, TENON_TRACE_TABLE);
  const auto events = EventsOf(trace);
  EXPECT_STREQ(events[1].name, "host to device");
  EXPECT_EQ(events[1].bytes, 16384U);
  EXPECT_GE(events[5].gpu.duration, 1'900'000);
  EXPECT_NE(std::string(events[8].name).find("unary<tn_relu, float>"), std::string::npos);
  EXPECT_GE(events[8].gpu.start, events[5].gpu.start + events[5].gpu.duration);
  EXPECT_GE(events[8].gpu.start, events[8].host.start) << "it waited for the stall";
  EXPECT_LE(events[8].gpu.start, SummaryOf(trace).duration_ns + 1'000'000);
}

TEST_P(Levels, KernelsAddsEachOpsOwnWorkWithoutCupti) {
  ExpectEachOpsOwnWork(TENON_PROFILE_KERNELS);
  EXPECT_EQ(ProfilerStateOf(own_).teardown, TENON_TEARDOWN_BY_VERSION) << "it was never loaded";
}

TEST_P(Levels, CuptiGivesTheSame) {
  ExpectEachOpsOwnWork(TENON_PROFILE_CUPTI);
  EXPECT_EQ(ProfilerStateOf(own_).cupti_attached,
            ProfilerStateOf(own_).teardown == TENON_TEARDOWN_OFF);
}

TEST_P(Levels, AReplayShowsItsOpsInEveryAttachment) {
  Tensor x = Upload({TENON_FLOAT32, {64, 64}, 1}), y;
  ASSERT_OK(tenon_request_wait(request_));
  const Graph graph = Capture(BeginRequest(own_, {}, device()).get(), &x, &y, Network);
  for (int cycle = 0; cycle < 6; cycle++) {
    const Request request =
        BeginRequest(own_, cycle % 2 ? TENON_PROFILE_KERNELS : TENON_PROFILE_CUPTI, device());
    ASSERT_OK(Replay(request.get(), graph, &x, &y));
    EXPECT_EQ(OutlineOf(TakeTrace(request.get())),
              on_gpu() ? "replay(copy(C) custom(F K K) sgemm(K) copy(C))"
                       : "replay(copy custom(left open(relu)) sgemm copy)");
  }
}

TEST_P(Levels, DependentLaunchesDoNotOverlap) {
  Tensor x = Upload(Normal(TENON_FLOAT32, {100000})), values;
  ASSERT_OK(tenon_request_wait(request_));
  const Request request = BeginRequest(own_, TENON_PROFILE_CUPTI, device());
  for (int i = 0; i < 2; i++)
    ASSERT_OK(tenon_unique(request.get(), &x, nullptr, &values, nullptr, nullptr));
  const Trace trace = TakeTrace(request.get());
  int64_t end = INT64_MIN;
  for (const tenon_trace_event &event : EventsOf(trace)) {
    if (event.kind < TENON_EVENT_KERNEL) continue;
    EXPECT_GE(event.gpu.start, end) << event.name;
    end = event.gpu.start + event.gpu.duration;
  }
  EXPECT_EQ(end > INT64_MIN, on_gpu());
}

TEST_P(Levels, SamplingProfilesOneRequestInN) {
  tenon_request_options options = request_options();
  options.profile = TENON_PROFILE_OPS;
  options.profile_one_in = 3;
  std::string sampled;
  for (int i = 0; i < 7; i++) {
    tenon_request *request;
    ASSERT_OK(tenon_request_begin(own_, &options, &request));
    sampled += TakeTrace(Request(request).get()) ? 'x' : '.';
  }
  EXPECT_EQ(sampled, "x..x..x");
  options.profile = tenon_profile_level(4);
  tenon_request *refused;
  EXPECT_INVALID(tenon_request_begin(own_, &options, &refused), "tenon_profile_level");
}

ON_EVERY_DEVICE(Levels);

}  // namespace
