// A trace holds its own request's work, all of it and nothing else, and counts what it lacks.
#include <thread>

#include "tests/support/fake_harness.h"

namespace {

class Attribution : public FakeGpuTest, public testing::WithParamInterface<tenon_profile_level> {
 protected:
  Request Traced() { return BeginRequest(runtime_, GetParam()); }

  static std::vector<std::string> Grids(const Trace &trace) {
    std::vector<std::string> grids;
    for (const tenon_trace_event &event : EventsOf(trace)) {
      if (event.kind == TENON_EVENT_KERNEL)
        grids.emplace_back(event.details, strcspn(event.details, "x"));
    }
    return grids;
  }

  static Graph CaptureThreeSteps(const Request &request, const tenon_tensor *x) {
    Tensor y;
    return Capture(
        request.get(), x, &y,
        [](tenon_request *captured, const tenon_tensor *in, tenon_tensor *out) {
          TENON_TRY(tenon_op_call(captured, &fake_touch_op, &in, 1, nullptr, nullptr, 0));
          TENON_TRY(tenon_op_call(captured, &fake_gemm_op, nullptr, 0, nullptr, nullptr, 0));
          return tenon_op_call(captured, &fake_copy_op, &in, 1, nullptr, &out, 1);
        });
  }
};

using OneLevel = Attribution;

INSTANTIATE_TEST_SUITE_P(At, Attribution,
                         testing::Values(TENON_PROFILE_KERNELS, TENON_PROFILE_CUPTI));

TEST_P(Attribution, OverlappingRequestsKeepTheirOwnWork) {
  const Request first = Traced(), second = Traced(), plain = Begin();
  for (int i = 0; i < 2; i++) {
    Touch(first, Allocate(first, 10 + i));
    Touch(plain, Allocate(plain, 30 + i));
    std::thread([&] { Touch(second, Allocate(second, 20 + i)); }).join();
  }
  // The others' work is unfinished, so CUPTI needs a forced flush, which must not spoil theirs.
  EXPECT_EQ(Grids(TakeTrace(first.get())), (std::vector<std::string>{"grid 10", "grid 11"}));
  EXPECT_EQ(fake_cupti_state()->forced_flushes, GetParam() == TENON_PROFILE_CUPTI);
  Touch(second, Allocate(second, 22));
  EXPECT_EQ(Grids(TakeTrace(second.get())),
            (std::vector<std::string>{"grid 20", "grid 21", "grid 22"}));
}

TEST_P(Attribution, AReplayedGraphsWorkGoesUnderItsOps) {
  const Request request = Traced();
  const Tensor x = Allocate(request, 8);
  const Graph graph = CaptureThreeSteps(request, &x);
  const Trace trace = TakeTrace(request.get());
  EXPECT_EQ(OutlineOf(trace), "capture replay(copy(C) touch(K) gemm(K) copy(C) copy(C))");
  const auto events = EventsOf(trace);
  EXPECT_STREQ(events[4].details, "uint8[8]");
  EXPECT_LT(events[4].host.duration, 0);
  EXPECT_EQ(events[4].gpu.duration, 1000);
  EXPECT_EQ(events[1].gpu.duration, 5000);
}

TEST_F(OneLevel, DroppedRecordsAreCountedAndNeverMisplaced) {
  const Request plain = Begin();
  Tensor x = Allocate(plain, 8), y;
  const Graph graph = CaptureThreeSteps(plain, &x);
  fake_finish_all();
  for (int drop_one_in = 1; drop_one_in <= 5; drop_one_in++) {
    const Request request = BeginRequest(runtime_, TENON_PROFILE_CUPTI);
    fake_cupti_state()->drop_one_in = drop_one_in;
    EXPECT_OK(Replay(request.get(), graph, &x, &y));
    const Trace trace = TakeTrace(request.get());
    const auto events = EventsOf(trace);
    int64_t work = 0;
    for (const tenon_trace_event &event : events) {
      work += event.kind >= TENON_EVENT_KERNEL;
      if (event.kind == TENON_EVENT_KERNEL) EXPECT_STRNE(events[event.parent].name, "copy");
    }
    EXPECT_GT(SummaryOf(trace).lost_events, 0);
    EXPECT_EQ(work + SummaryOf(trace).lost_events, 5);
  }
}

TEST_P(Attribution, CapacityAndDepthAreBounded) {
  options_.trace_capacity = 100;
  Start();
  Request request = Traced();
  const Tensor x = Allocate(request, 8);
  for (int i = 0; i < 130; i++) Touch(request, x);
  Trace trace = TakeTrace(request.get());
  EXPECT_EQ(SummaryOf(trace).event_count, 200);
  EXPECT_EQ(SummaryOf(trace).lost_events, 60);

  request = Traced();
  for (int i = 0; i < 70; i++) tenon_span_begin(request.get(), "deep");
  Touch(request, x);
  trace = TakeTrace(request.get());
  EXPECT_EQ(EventsOf(trace).back().depth, 64);
  EXPECT_EQ(SummaryOf(trace).lost_events, 7);
}

TEST_F(OneLevel, LevelOpsTimesByEventsAndNeverTouchesCupti) {
  const Request request = BeginRequest(runtime_, TENON_PROFILE_OPS);
  tenon_span_begin(request.get(), "both");
  for (int i = 0; i < 2; i++) Touch(request, Allocate(request, 8));
  const auto trace = TakeTrace(request.get());
  EXPECT_EQ(EventsOf(trace)[0].gpu.duration, 2000);
  EXPECT_EQ(EventsOf(trace)[2].gpu.start - EventsOf(trace)[1].gpu.start, 1000);
  EXPECT_EQ(fake_cupti_state()->loads, 0);
}

TEST_F(OneLevel, NvtxRangesAreBalancedWithOrWithoutATrace) {
  options_.nvtx_ranges = true;
  Start();
  for (const tenon_profile_level level : {TENON_PROFILE_OFF, TENON_PROFILE_OPS}) {
    const Request request = BeginRequest(runtime_, level);
    tenon_span_begin(request.get(), "left open");
    Touch(request, Allocate(request, 8));
    EXPECT_EQ(TakeTrace(request.get()) != nullptr, level == TENON_PROFILE_OPS);
  }
  EXPECT_EQ(fake_cupti_state()->ranges, 4);
  EXPECT_EQ(fake_cupti_state()->open_ranges, 0);
}

}  // namespace
