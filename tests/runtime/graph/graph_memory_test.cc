// What a graph owns and how its replays are ordered, where the GPU's progress can be controlled.
#include "tests/support/fake_harness.h"

namespace {

class GraphMemory : public FakeGpuTest {
 protected:
  // Touches a temporary that it frees, multiplies, and copies its input to its output.
  Graph CaptureIn(const Request &request, const tenon_tensor *also_touched = nullptr) {
    Tensor x = Allocate(request, 100), y;
    return Capture(
        request.get(), &x, &y,
        [&](tenon_request *captured, const tenon_tensor *in, tenon_tensor *out) {
          const int64_t bytes = 4 * kMiB;
          Tensor temporary;
          TENON_TRY(tenon_tensor_empty(captured, TENON_UINT8, 1, &bytes, &temporary));
          temporary_ = temporary.data;
          for (const tenon_tensor *touched :
               {static_cast<const tenon_tensor *>(&temporary), also_touched}) {
            if (touched)
              TENON_TRY(tenon_op_call(captured, &fake_touch_op, &touched, 1, nullptr, nullptr, 0));
          }
          TENON_TRY(tenon_op_call(captured, &fake_gemm_op, nullptr, 0, nullptr, nullptr, 0));
          return tenon_op_call(captured, &fake_copy_op, &in, 1, nullptr, &out, 1);
        });
  }

  void *temporary_ = nullptr;
};

TEST_F(GraphMemory, StaysWithTheGraphUntilItIsDestroyed) {
  const Request request = Begin();
  Graph graph = CaptureIn(request);
  ASSERT_OK(tenon_request_wait(request.get()));
  ASSERT_OK(tenon_runtime_trim_memory(runtime_));
  EXPECT_GE(Stats().reserved.current, 4U * kMiB);
  EXPECT_NE(Allocate(request, 4 * kMiB).data, temporary_);
  graph.reset();
  ASSERT_OK(tenon_request_wait(request.get()));
  ASSERT_OK(tenon_runtime_trim_memory(runtime_));
  EXPECT_EQ(Stats().reserved.current, 0U);
}

TEST_F(GraphMemory, ReplaysOnTwoStreamsTakeTurns) {
  const Request first = Begin(), second = Begin();
  const Graph graph = CaptureIn(first);
  Tensor x = Allocate(second, 100), y;
  ASSERT_OK(Replay(second.get(), graph, &x, &y));
  EXPECT_FALSE(fake_may_race(temporary_, 1, StreamOf(second)));
  EXPECT_TRUE(fake_may_race(temporary_, 1, StreamOf(first)));
}

TEST_F(GraphMemory, EachGraphHasItsOwnWorkspaceWhichIsPooled) {
  const Request first = Begin(), second = Begin();
  for (int round = 0; round < 3; round++) {
    const Graph one = CaptureIn(first), two = CaptureIn(second);
    EXPECT_EQ(fake_count().blas_contexts, 2);
  }
}

TEST_F(GraphMemory, ADeleterWaitsForTheGraphAndItsLastReplay) {
  static char bytes[8];
  static int deletions;
  auto memory = Sized<tenon_external_memory>();
  memory.data = bytes;
  memory.device = tenon_cuda(0);
  memory.deleter = [](void *) { deletions += !fake_may_race(bytes, 8, nullptr); };
  const int64_t size = sizeof bytes;
  Tensor wrapped;
  ASSERT_OK(tenon_tensor_wrap(&memory, TENON_UINT8, 1, &size, &wrapped));
  Graph graph = CaptureIn(Begin(), &wrapped);
  wrapped.Release();
  EXPECT_EQ(deletions, 0);
  graph.reset();
  EXPECT_EQ(deletions, 1);
}

TEST_F(GraphMemory, AGraphOutlivesItsRuntime) {
  const Graph graph = CaptureIn(Begin());
  tenon_runtime_destroy(std::exchange(runtime_, nullptr));
  EXPECT_EQ(fake_count().graphs, 1);
}

}  // namespace
