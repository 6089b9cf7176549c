// A kernel trace sees what a custom op queues on its own, and never changes what the op does.
#include "tests/support/fake_harness.h"

namespace {

using Body = std::function<tenon_status(tenon_call *)>;

class Observer : public FakeGpuTest {
 protected:
  Observer() {
    op_.name = "custom";
    op_.user_data = this;
    op_.shape = [](tenon_call *call) {
      if (static_cast<Observer *>(call->op->user_data)->forbids_capture_)
        tenon_call_forbid_capture(call);
      return TENON_OK;
    };
    op_.cuda = [](tenon_call *call) {
      auto *self = static_cast<Observer *>(call->op->user_data);
      self->runs_++;
      return self->body_(call);
    };
  }

  tenon_status Call(tenon_request *request, const tenon_tensor &x) {
    const tenon_tensor *input = &x;
    return tenon_op_call(request, &op_, &input, 1, nullptr, nullptr, 0);
  }

  Trace Profile(const Body &body, tenon_status expected = TENON_OK) {
    const Request request = BeginRequest(runtime_, TENON_PROFILE_KERNELS);
    void *stream = StreamOf(request);
    body_ = body;
    runs_ = 0;
    EXPECT_FAILS(Call(request.get(), Allocate(request, 8)), expected);
    EXPECT_EQ(StreamOf(request), stream);
    Trace trace = TakeTrace(request.get());
    EXPECT_EQ(SummaryOf(trace).lost_events, 0);
    EXPECT_EQ(fake_cupti_state()->loads, 0);
    return trace;
  }

  static tenon_status Launch(tenon_call *call) {
    fake_launch_on(call->stream, call->inputs[0]->data, 8);
    return TENON_OK;
  }

  // Each piece of work takes the fake a microsecond.
  static int64_t WorkDone(const Trace &trace) { return EventsOf(trace)[0].gpu.duration / 1000; }

  static bool Notes(const Trace &trace, const char *words) {
    return strstr(SummaryOf(trace).note, words);
  }

  tenon_op op_ = fake_touch_op;
  Body body_;
  bool forbids_capture_ = false;
  int runs_ = 0;
};

TEST_F(Observer, EachNodeGoesUnderTheOpOrSpanThatQueuedIt) {
  const Trace trace = Profile([](tenon_call *call) {
    TENON_TRY(tenon_call_fill(call, call->inputs[0]->data, 1, 8));
    tenon_span_begin(call->request, "inner");
    TENON_TRY(Launch(call));
    TENON_TRY(tenon_op_call(call->request, &fake_gemm_op, nullptr, 0, nullptr, nullptr, 0));
    tenon_span_end(call->request);
    return Launch(call);
  });
  EXPECT_EQ(OutlineOf(trace), "custom(F inner(K gemm(K)) K)");
  EXPECT_STREQ(EventsOf(trace).back().details, "grid 8x1x1, block 1x1x1");
  EXPECT_STREQ(SummaryOf(trace).note, "");
  EXPECT_EQ(WorkDone(trace), 4);
  EXPECT_EQ(runs_, 1);
}

TEST_F(Observer, AWaitThroughTenonRunsTheWorkSoFarAndTheOpGoesOn) {
  const Trace trace = Profile([](tenon_call *call) {
    void *data = call->inputs[0]->data;
    uint8_t seen = 0;
    TENON_TRY(tenon_call_fill(call, data, 7, 8));
    TENON_TRY(tenon_call_read(call, data, 1, &seen));
    EXPECT_EQ(seen, 7);
    TENON_TRY(Launch(call));
    return tenon_op_call(call->request, &fake_gemm_op, nullptr, 0, nullptr, nullptr, 0);
  });
  EXPECT_EQ(OutlineOf(trace), "custom(F C gemm(K))");
  EXPECT_EQ(runs_, 1);
}

TEST_F(Observer, WorkAfterAWaitStillComesBeforeTheNextCall) {
  const Request request = BeginRequest(runtime_, TENON_PROFILE_KERNELS);
  const Tensor x = Allocate(request, 8);
  body_ = [](tenon_call *call) {
    TENON_TRY(tenon_call_read(call, nullptr, 0, nullptr));
    return Launch(call);
  };
  EXPECT_OK(Call(request.get(), x));
  EXPECT_TRUE(fake_may_race(x.data, 8, nullptr));
  EXPECT_FALSE(fake_may_race(x.data, 8, StreamOf(request)));
}

TEST_F(Observer, AnOpThatWaitsOnItsOwnDoesItsWorkOnceAndIsNotCapturedAgain) {
  bool has_stale_error = false;  // As cudaGetLastError would give it.
  const Body waits = [&](tenon_call *call) {
    tenon_span_begin(call->request, "inner");
    tenon_span_end(call->request);
    TENON_TRY(Launch(call));
    if (std::exchange(has_stale_error, false)) return TENON_FAIL(TENON_DEVICE_ERROR, "stale");
    has_stale_error = !fake_wait_on(call->stream);
    return has_stale_error ? TENON_FAIL(TENON_DEVICE_ERROR, "cannot wait") : TENON_OK;
  };
  for (const int runs : {3, 1}) {
    const Trace trace = Profile(waits);
    EXPECT_EQ(OutlineOf(trace), "custom(inner)");
    EXPECT_TRUE(Notes(trace, "the kernels that custom launched itself are not listed"));
    EXPECT_EQ(WorkDone(trace), 1);
    EXPECT_EQ(runs_, runs);
  }
}

TEST_F(Observer, AnOpThatWaitsForTheDeviceFindsItsWorkDone) {
  uint8_t seen = 0;
  const Trace trace = Profile([&](tenon_call *call) {
    auto *data = static_cast<uint8_t *>(call->inputs[0]->data);
    *data = 0;
    TENON_TRY(tenon_call_fill(call, data, 7, 8));
    fake_finish_all();
    seen = *data;
    return TENON_OK;
  });
  EXPECT_EQ(seen, 7);
  EXPECT_EQ(OutlineOf(trace), "custom(F)");
  EXPECT_TRUE(Notes(trace, "it waits for the device"));
}

TEST_F(Observer, AFirstLaunchThatWaitsToLoadItsKernelIsStillSeen) {
  const Trace trace = Profile([&](tenon_call *call) {
    if (runs_ == 1) fake_finish_all();
    return Launch(call);
  });
  EXPECT_EQ(OutlineOf(trace), "custom(K)");
  EXPECT_STREQ(SummaryOf(trace).note, "");
}

TEST_F(Observer, AnOpsOwnFailureIsReturned) {
  const Trace trace =
      Profile([](tenon_call *) { return TENON_FAIL(TENON_UNSUPPORTED, "no"); }, TENON_UNSUPPORTED);
  EXPECT_EQ(EventsOf(trace).at(0).status, TENON_UNSUPPORTED);
  EXPECT_EQ(OutlineOf(Profile(Launch)), "custom(K)");
}

TEST_F(Observer, AnOpMayForbidItsCapture) {
  forbids_capture_ = true;
  const Trace trace = Profile([](tenon_call *call) {
    TENON_TRY(Launch(call));
    EXPECT_TRUE(fake_wait_on(call->stream));
    return tenon_call_fill(call, call->inputs[0]->data, 1, 8);
  });
  EXPECT_EQ(OutlineOf(trace), "custom(F)");
  EXPECT_EQ(WorkDone(trace), 2);
  EXPECT_EQ(runs_, 1);

  const Request request = Begin();
  const Tensor x = Allocate(request, 8);
  Graph graph;
  EXPECT_FAILS(TryCapture(
                   request.get(), nullptr, nullptr,
                   [&](tenon_request *captured, auto...) { return Call(captured, x); }, &graph),
               TENON_INVALID_STATE, "custom: this op cannot be captured");
}

TEST_F(Observer, NothingIsCapturedWhereThatCouldFailTheHostsWaitForTheDevice) {
  config_.lacks_green_contexts = true;
  Start();
  const Trace trace = Profile(Launch);
  EXPECT_EQ(OutlineOf(trace), "custom");
  EXPECT_TRUE(Notes(trace, "green contexts"));
  EXPECT_EQ(WorkDone(trace), 1);
}

TEST_F(Observer, MemoryThatCapturedWorkWillUseIsGivenToNobodyElse) {
  const Request other = Begin();
  Profile([&](tenon_call *call) {
    Tensor temporary;
    TENON_TRY(tenon_tensor_empty(call->request, TENON_UINT8, 1, &kMiB, &temporary));
    void *block = temporary.data;
    fake_launch_on(call->stream, block, kMiB);
    temporary.Release();
    EXPECT_NE(Allocate(other, kMiB).data, block);
    return TENON_OK;
  });
}

}  // namespace
