// No op allocates what it does not use, or fills what it then overwrites.
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32, I64 = TENON_INT64;

class WastedWork : public DeviceTest {
 protected:
  // Counts the call's allocations, outputs included, and checks that it fills nothing.
  uint64_t Allocations(const Call &call, shim_layout layout = SHIM_CONTIGUOUS) {
    std::vector<Tensor> inputs = UploadInputs(call, layout), outputs;
    const tenon_request_stats before = request_stats();
    EXPECT_OK(Invoke(call, inputs, &outputs, true));
    const tenon_request_stats after = request_stats();
    EXPECT_EQ(after.fills, before.fills) << call.op;
    kept_bytes_ = after.live_bytes - before.live_bytes;
    return after.allocations - before.allocations;
  }

  uint64_t kept_bytes_ = 0;
};

TEST_P(WastedWork, OneOutputIsOneAllocation) {
  const Array x = Normal(F32, {2, 4, 8, 8}), p(F32, {4}, 1);
  EXPECT_EQ(Allocations({"unfold", {x}, {{"kernel", 3}, {"padding", 1}}}), 1U);
  EXPECT_EQ(
      Allocations(
          {"fold", {Normal(F32, {2, 8, 16})}, {{"kernel", 2}, {"stride", 3}, {"output_size", 12}}}),
      1U);
  for (const char *op : {"copy", "relu", "log_softmax", "argmax"})
    EXPECT_EQ(Allocations({op, {x}}), 1U);
  for (const shim_layout layout : {SHIM_CONTIGUOUS, SHIM_CHANNELS_LAST}) {
    EXPECT_EQ(Allocations({"batch_norm", {x, p, p, p, p}}, layout), 1U);
  }
  for (const shim_layout layout : {SHIM_CONTIGUOUS, SHIM_TRANSPOSED}) {
    EXPECT_EQ(Allocations({"sgemm", {Normal(F32, {5, 3}), Normal(F32, {3, 4}), p}}, layout), 1U);
  }
}

TEST_P(WastedWork, SuppliedOutputsNeedNoAllocation) {
  const Call call = {"unfold", {Normal(F32, {1, 4, 4})}, {{"kernel", 2}}};
  std::vector<Tensor> inputs = UploadInputs(call), outputs = {Poisoned(F32, {4, 9})};
  const uint64_t before = request_stats().allocations;
  ASSERT_OK(Invoke(call, inputs, &outputs));
  EXPECT_EQ(request_stats().allocations, before);
}

TEST_P(WastedWork, BatchNormThatStaysInOneBlockAllocatesOnlyItsOutputs) {
  for (const Shape &shape : {Shape{2, 4, 8}, {9000, 3}}) {
    const Array x = Normal(F32, shape), p(F32, {shape[1]}, 1);
    const uint64_t expected = on_gpu() ? 3 : 4;  // The CPU's threads share their partial sums.
    EXPECT_EQ(Allocations({"batch_norm", {x}, {{"training", true}}}), expected);
    EXPECT_EQ(Allocations({"batch_norm_backward", {x, x, p, p, p}}), expected);
  }
}

TEST_P(WastedWork, CtcLossAloneNeedsNoTable) {
  Call call = {"ctc_loss",
               {Array(F32, {200, 2, 3}, -1), Integers(I64, {2, 50}, 1, 2), Array(I64, {2}, 200),
                Array(I64, {2}, 50)},
               {{"reduction", "none"}}};
  EXPECT_EQ(Allocations(call), on_gpu() ? 1U : 3U);  // The CPU adds its states, and its losses.
  EXPECT_LT(request_stats().peak_bytes, 200U * 50 * sizeof(float));
  call.op = "ctc_loss_backward";
  EXPECT_EQ(Allocations(call), 4U);
}

TEST_P(WastedWork, UniqueMakesInverseAndCountsOnlyIfAsked) {
  for (const int64_t count : {1024, 64000}) {
    Array x(I64, {count});
    for (int64_t i = 0; i < count; i++) x[i] = static_cast<double>(i % 32);
    const uint64_t plain = Allocations({"unique", {x}});
    EXPECT_EQ(kept_bytes_, 32 * sizeof(int64_t));
    EXPECT_GT(Allocations({"unique", {x}, {{"return_counts", true}}}), plain);
    EXPECT_EQ(kept_bytes_, 64 * sizeof(int64_t));
    EXPECT_GT(Allocations({"unique", {x}, {{"return_inverse", true}}}), plain + 1);
    EXPECT_EQ(kept_bytes_, (32 + count) * sizeof(int64_t));
    // The GPU reserves the values at their longest, and gives back what it does not need.
    for (double &value : x.values) value = 7;
    const bool copies = on_gpu() && !tenon_request_is_caching(request_);
    EXPECT_EQ(Allocations({"unique", {x}, {{"consecutive", true}}}), 1U + on_gpu() + copies);
    EXPECT_LE(kept_bytes_, 256U);
  }
}

TEST_P(WastedWork, TheCountSeesAFill) {
  const Array none(F32, {0, 4}), p(F32, {4}, 1);
  Results({"batch_norm_backward", {none, none, p, p, p}});
  EXPECT_EQ(request_stats().fills, 2U);
}

ON_EVERY_DEVICE(WastedWork);

}  // namespace
