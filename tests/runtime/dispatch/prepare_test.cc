// Preparing one use of an op, and releasing it.
#include "tests/runtime/sample_ops.h"
#include "tests/support/gpu_tools.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

using Prepared =
    std::unique_ptr<tenon_prepared_op, Destroyer<tenon_prepared_op, tenon_prepared_op_destroy>>;

class Prepare : public DeviceTest {
 protected:
  Prepared Make(const tenon_op *op, const tenon_tensor *second, const void *options = nullptr) {
    const tenon_tensor *constants[] = {nullptr, second};
    tenon_prepared_op *prepared = nullptr;
    EXPECT_OK(tenon_op_prepare(request_, op, constants, second ? 2 : 0, options, &prepared));
    return Prepared(prepared);
  }

  Prepared ShiftBy(double weight) {
    const Tensor constant = Upload(Array(F32, {3}, weight), SHIM_GAPPED);
    return Make(&shift_op, &constant);
  }

  static tenon_status Run(tenon_request *request, const Prepared &prepared, const tenon_tensor *x,
                          tenon_tensor *y) {
    return tenon_prepared_op_call(request, prepared.get(), &x, 1, &y, 1);
  }

  int LiveStates() {
    EXPECT_OK(tenon_request_wait(request_));
    return shift_op_live_states();
  }
};

TEST_P(Prepare, PacksOnceAndReleasesOnce) {
  Prepared prepared = ShiftBy(5);
  const Tensor x = Upload(Array(F32, {3}, 1));
  const Request traced = BeginRequest(runtime(), TENON_PROFILE_OPS, device());
  Tensor y;
  for (int i = 0; i < 2; i++) ASSERT_OK(Run(traced.get(), prepared, &x, &y));
  EXPECT_EQ(OutlineOf(TakeTrace(traced.get())), "shift(copy add) shift(copy add)");
  EXPECT_TRUE(Close(Download(y), Array(F32, {3}, 11)));
  EXPECT_EQ(LiveStates(), 1);
  prepared.reset();
  EXPECT_EQ(LiveStates(), 0);
}

TEST_P(Prepare, AGraphKeepsItAlive) {
  if (!tenon_request_is_caching(request_)) GTEST_SKIP() << "graphs need the cache";
  Prepared prepared = ShiftBy(2);
  const Tensor x = Upload(Array(F32, {3}, 1)), later = Upload(Array(F32, {3}, 7));
  Tensor y;
  Graph graph = Capture(request_, &x, &y, [&](auto *request, auto *in, auto *out) {
    tenon_prepared_op *refused;
    EXPECT_FAILS(tenon_op_prepare(request, &shift_op, nullptr, 0, nullptr, &refused),
                 TENON_INVALID_STATE, "captured");
    return Run(request, prepared, in, out);
  });
  prepared.reset();
  EXPECT_EQ(LiveStates(), 1);
  ASSERT_OK(Replay(request_, graph, &later, &y));
  EXPECT_TRUE(Close(Download(y), Array(F32, {3}, 11)));
  graph.reset();
  EXPECT_EQ(LiveStates(), 0);
}

TEST_P(Prepare, ReleaseWaitsForQueuedWork) {
  Prepared prepared = ShiftBy(1);
  const Tensor x = Upload(Array(F32, {3}, 1));
  Tensor y;
  ASSERT_OK(Run(request_, prepared, &x, &y));
  if (on_gpu()) gpu_stall(tenon_request_stream(request_), 200);
  ASSERT_OK(Run(request_, prepared, &x, &y));
  prepared.reset();
  EXPECT_EQ(shift_op_live_states(), on_gpu());
  EXPECT_EQ(LiveStates(), 0);
}

TEST_P(Prepare, KeepsItsOwnCopyOfListsForAnOpWithNoStep) {
  if (!tenon_request_is_caching(request_)) GTEST_SKIP() << "graphs need the cache";
  const tenon_op *sum;
  ASSERT_OK(tenon_op_find(runtime(), "sum", &sum));
  int64_t dim = 1;
  const tenon_reduce_options options = {sizeof options, {&dim, 1}, false};
  const Prepared prepared = Make(sum, nullptr, &options);
  const Tensor x = Upload(Array(F32, {2, 3}, 1));
  Tensor y, replayed;
  const Graph graph = Capture(request_, &x, &replayed, [&](auto *request, auto *in, auto *out) {
    return tenon_sum(request, in, &options, out);
  });
  dim = 0;
  ASSERT_OK(Run(request_, prepared, &x, &y));
  ASSERT_OK(Replay(request_, graph, &x, &replayed));
  for (const Tensor &result : {y, replayed})
    EXPECT_TRUE(Close(Download(result), Array(F32, {2}, 3)));
}

TEST_P(Prepare, RefusesMisuseAndReleasesAfterAFailure) {
  const Tensor x = Upload(Array(F32, {3})), integers = Upload(Array(TENON_INT32, {3}));
  const tenon_tensor *both[] = {&x, &integers};
  tenon_prepared_op *failed = nullptr;
  EXPECT_INVALID(tenon_op_prepare(request_, &shift_op, both, 2, nullptr, &failed),
                 "shift: weight has dtype int32");
  EXPECT_EQ(failed, nullptr);
  EXPECT_EQ(LiveStates(), 0);

  const Prepared prepared = ShiftBy(1);
  Tensor y;
  tenon_tensor *out = &y;
  EXPECT_INVALID(tenon_prepared_op_call(request_, prepared.get(), both, 2, &out, 1),
                 "weight was prepared as a constant");
  const Request on_cpu = BeginRequest(runtime(), TENON_PROFILE_OFF, tenon_cpu());
  if (on_gpu()) EXPECT_INVALID(Run(on_cpu.get(), prepared, &x, &y), "was prepared on cuda:0");
}

ON_EVERY_DEVICE(Prepare);

}  // namespace
