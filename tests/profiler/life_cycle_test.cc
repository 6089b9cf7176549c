// Attaching and finalizing. The fake notes a violation for each way in which that can go wrong.
#include <atomic>
#include <future>
#include <thread>

#include "tests/support/fake_harness.h"

namespace {

using namespace std::chrono_literals;

class LifeCycle : public FakeGpuTest {
 protected:
  Request Traced() { return BeginRequest(runtime_, TENON_PROFILE_CUPTI); }

  void Linger(uint32_t milliseconds) {
    options_.cupti_linger_ms = milliseconds;
    Start();
  }

  // The test's own time limit ends this if the teardown never comes.
  static void AwaitTeardown() {
    while (fake_cupti_is_attached()) std::this_thread::sleep_for(1ms);
  }

  static Graph CaptureTouch(const Request &request, const tenon_tensor *tensor) {
    return Capture(request.get(), nullptr, nullptr, [&](tenon_request *captured, auto...) {
      return tenon_op_call(captured, &fake_touch_op, &tensor, 1, nullptr, nullptr, 0);
    });
  }

  void ExpectFallback(const char *words) {
    const Request request = Traced();
    Touch(request, Allocate(request, 8));
    const Trace trace = TakeTrace(request.get());
    EXPECT_EQ(SummaryOf(trace).level, TENON_PROFILE_KERNELS);
    EXPECT_NE(std::string(SummaryOf(trace).note).find(words), std::string::npos)
        << SummaryOf(trace).note;
    EXPECT_EQ(OutlineOf(trace), "touch(K)");
    EXPECT_FALSE(fake_cupti_is_attached());
  }

  // Eight threads serve, replay and capture, and some of their requests are traced.
  void Race() {
    const Tensor weights = Allocate(Begin(), 1);
    const Graph shared = CaptureTouch(Begin(), &weights);
    std::vector<std::thread> threads;
    threads.reserve(8);
    for (int t = 0; t < 8; t++) {
      threads.emplace_back([&, t] {
        for (int round = 0; round < 60; round++) {
          const bool traced = t < 3 && round % 4 == t;
          const Request request = !traced ? Begin()
                                  : t < 2 ? Traced()
                                          : BeginRequest(runtime_, TENON_PROFILE_KERNELS);
          const Tensor own = Allocate(request, 100 + t);
          Touch(request, own);
          EXPECT_OK(Replay(request.get(), shared, nullptr, nullptr));
          CaptureTouch(request, &own);
          if (traced && round % 3) {
            const Trace trace = TakeTrace(request.get());
            EXPECT_EQ(OutlineOf(trace), "touch(K) replay(touch(K)) capture replay(touch(K))");
            EXPECT_EQ(EventsOf(trace).back().details,
                      "grid " + std::to_string(100 + t) + "x1x1, block 1x1x1");
            EXPECT_EQ(SummaryOf(trace).lost_events, 0);
          }
          std::this_thread::sleep_for(round % 8 * 200us);
        }
      });
    }
    for (std::thread &thread : threads) thread.join();
    if (options_.cupti_teardown == TENON_TEARDOWN_OFF)
      EXPECT_OK(tenon_runtime_teardown_cupti(runtime_));
    AwaitTeardown();
    EXPECT_EQ(ProfilerStateOf(runtime_).open_traces, 0);
    EXPECT_EQ(fake_cupti_state()->attaches, fake_cupti_state()->finalizations);
  }
};

struct Exit {
  std::promise<void> begun, may_end;

  static void Stall(void *value) {
    static_cast<Exit *>(value)->begun.set_value();
    static_cast<Exit *>(value)->may_end.get_future().wait();
  }
};

// Destructors run in the order of their keys, and glibc gives out the lowest that is free.
pthread_key_t before_tenons;
__attribute__((constructor(101))) void CreateEarlyKey() {
  pthread_key_create(&before_tenons, Exit::Stall);
}

TEST_F(LifeCycle, TeardownWaitsForAThreadThatIsExiting) {
  pthread_key_t after_tenons;
  ASSERT_EQ(pthread_key_create(&after_tenons, Exit::Stall), 0);
  ASSERT_GT(after_tenons, before_tenons + 1);
  for (const pthread_key_t like_cuptis : {before_tenons, after_tenons}) {
    Exit exit;
    Request traced = Traced();
    std::thread neighbour([&] {
      const Request request = Begin();
      Touch(request, Allocate(request, 8));
      pthread_setspecific(like_cuptis, &exit);
    });
    exit.begun.get_future().wait();
    traced.reset();
    EXPECT_TRUE(fake_cupti_is_attached());
    exit.may_end.set_value();
    neighbour.join();
    AwaitTeardown();
  }
  pthread_key_delete(after_tenons);
}

TEST_F(LifeCycle, TheLastTraceTearsDownAndTheNextAttachesAgain) {
  for (int cycle = 1; cycle <= 3; cycle++) {
    Request first = Traced(), second = Traced();
    TakeTrace(first.get());
    EXPECT_TRUE(fake_cupti_state()->enabled);
    EXPECT_FAILS(tenon_runtime_teardown_cupti(runtime_), TENON_INVALID_STATE, "being traced");
    Touch(second, Allocate(second, 8));
    second.reset();  // With its trace untaken and its work unfinished.
    EXPECT_EQ(fake_cupti_state()->attaches, cycle);
    EXPECT_EQ(fake_cupti_state()->finalizations, cycle);
  }
}

TEST_F(LifeCycle, AGraphIsLaunchedInAFormThatGoesWithCupti) {
  const Request plain = Begin();
  const Tensor tensor = Allocate(plain, 8);
  const Graph graph = CaptureTouch(plain, &tensor);
  Request traced = Traced();
  EXPECT_OK(Replay(plain.get(), graph, nullptr, nullptr));
  EXPECT_EQ(fake_count().executables, 2);
  traced.reset();
  EXPECT_EQ(fake_count().executables, 1);
  EXPECT_OK(Replay(plain.get(), graph, nullptr, nullptr));
}

TEST_F(LifeCycle, LingeringSkipsTheReattachAndEndsWithTheRuntime) {
  Linger(3'600'000);
  for (int i = 0; i < 3; i++) Traced();
  EXPECT_TRUE(ProfilerStateOf(runtime_).teardown_pending);
  EXPECT_FALSE(fake_cupti_state()->enabled);
  EXPECT_EQ(fake_cupti_state()->attaches, 1);
  tenon_runtime_destroy(std::exchange(runtime_, nullptr));
  EXPECT_EQ(fake_cupti_state()->finalizations, 1);
}

TEST_F(LifeCycle, CuptiIsNotAttachedAgainOnceTheProcessHasLeaked64MiB) {
  config_.cupti_leak = 10 * kMiB;
  for (const int teardowns : {4, 2}) {
    Start();
    for (int i = 0; i < 4; i++) Traced();
    EXPECT_EQ(fake_cupti_state()->finalizations, teardowns);
  }
  ExpectFallback("has leaked 64 MiB");
}

TEST_F(LifeCycle, CuptiIsNotLoadedUnlessTenonIsTheOnlyCudaUser) {
  options_.sole_cuda_user = false;
  Start();
  ExpectFallback("sole_cuda_user");
  EXPECT_EQ(fake_cupti_state()->loads, 0);
}

TEST_F(LifeCycle, AnIdleProcessIsTornDownButNeverInsideALaterTrace) {
  Linger(5);
  Traced();
  Request later = Traced();
  std::this_thread::sleep_for(30ms);
  Touch(later, Allocate(later, 8));
  EXPECT_EQ(OutlineOf(TakeTrace(later.get())), "touch(K)");
  AwaitTeardown();
  EXPECT_FALSE(ProfilerStateOf(runtime_).teardown_pending);
}

TEST_F(LifeCycle, AThreadThatStaysInsideCudaOnlyPostponesTheTeardown) {
  std::promise<void> inside, leave;
  const std::function<void()> block = [&] {
    inside.set_value();
    leave.get_future().wait();
  };
  tenon_op stuck = fake_gemm_op;
  stuck.user_data = const_cast<std::function<void()> *>(&block);
  stuck.cuda = [](tenon_call *call) {
    (*static_cast<std::function<void()> *>(call->op->user_data))();
    return TENON_OK;
  };
  Request traced = Traced();
  std::thread neighbour(
      [&] { EXPECT_OK(tenon_op_call(Begin().get(), &stuck, nullptr, 0, nullptr, nullptr, 0)); });
  inside.get_future().wait();
  traced.reset();
  EXPECT_TRUE(ProfilerStateOf(runtime_).teardown_pending);
  const Request served = Begin();
  Touch(served, Allocate(served, 8));
  leave.set_value();
  neighbour.join();
  AwaitTeardown();
}

TEST_F(LifeCycle, ATraceThatEndsInsideACaptureIsTornDownAfterIt) {
  Request traced = Traced();
  Capture(Begin().get(), nullptr, nullptr, [&](auto...) {
    traced.reset();
    EXPECT_TRUE(fake_cupti_is_attached());
    return TENON_OK;
  });
  AwaitTeardown();
}

TEST_F(LifeCycle, AMissingCuptiLeavesAKernelTrace) {
  fake_cupti_state()->missing = true;
  ExpectFallback("missing");
}

TEST_F(LifeCycle, AnotherToolsCuptiIsLeftAlone) {
  fake_cupti_state()->held_by_another_tool = true;
  ExpectFallback("another tool");
  EXPECT_EQ(fake_cupti_state()->finalizations, 0);
  fake_cupti_state()->held_by_another_tool = false;
  EXPECT_EQ(SummaryOf(TakeTrace(Traced().get())).level, TENON_PROFILE_CUPTI);
}

TEST_F(LifeCycle, SurvivesRaces) { Race(); }

TEST_F(LifeCycle, SurvivesRacesWithALingeringTeardown) {
  Linger(1);
  Race();
}

TEST_F(LifeCycle, SurvivesRacesWithoutTeardown) {
  options_.cupti_teardown = TENON_TEARDOWN_OFF;
  Start();
  Race();
}

using LifeCycleDeathTest = LifeCycle;

TEST_F(LifeCycleDeathTest, TheProcessExitsWithATeardownPending) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Linger(3'600'000);
  const auto trace_and_exit = [&] {
    Traced();
    exit(ProfilerStateOf(runtime_).teardown_pending ? 7 : 1);
  };
  EXPECT_EXIT(trace_and_exit(), testing::ExitedWithCode(7), "");
}

}  // namespace
