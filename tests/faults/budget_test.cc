// Fails each of each op's allocations in turn on a real device, by raising a budget step by step.
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32, I64 = TENON_INT64;

class RisingBudget : public DeviceTest {
 protected:
  void Check(const Call &call) {
    SCOPED_TRACE(call.op);
    const std::vector<Tensor> inputs = UploadInputs(call, SHIM_GAPPED);
    ASSERT_OK(tenon_request_wait(request_));
    tenon_request_options options = request_options();
    for (size_t budget = 1; !HasFailure(); budget += std::max<size_t>(budget / 50, 256)) {
      tenon_request_end(request_);
      options.memory_budget = budget;
      ASSERT_OK(tenon_request_begin(runtime(), &options, &request_));
      std::vector<Tensor> outputs;
      const tenon_status status = Invoke(call, inputs, &outputs, true);
      if (status == TENON_OK) {
        EXPECT_GT(budget, 1U);
        break;
      }
      EXPECT_FAILS(status, TENON_OUT_OF_MEMORY, call.op, "budget");
      EXPECT_EQ(request_stats().live_bytes, 0U);
      for (const Tensor &output : outputs) EXPECT_EQ(output.storage, nullptr);
    }
    EXPECT_OK(tenon_request_wait(request_));
    tenon_request_end(request_);
    options.memory_budget = 0;
    ASSERT_OK(tenon_request_begin(runtime(), &options, &request_));
  }
};

TEST_P(RisingBudget, EveryOpFailsCleanlyUntilItFits) {
  const Array image = Normal(F32, {2, 4, 8, 8}), tall = Normal(F32, {9000, 4}), p(F32, {4}, 1);
  const std::vector<std::optional<Array>> speech = {Array(F32, {20, 2, 3}, -1),
                                                    Integers(I64, {8}, 1, 2), Array(I64, {2}, 20),
                                                    Array(I64, {2}, 4)};
  const std::vector<Attribute> everything = {{"return_inverse", true}, {"return_counts", true}};
  Check({"sgemm", {image, image, Normal(F32, {8})}});
  Check({"ctc_loss", speech});
  Check({"ctc_loss_backward", speech});
  for (const Array &x : {image, tall, Integers(I64, {9000}, 0, 99)})
    Check({"unique", {x}, everything});
  Check({"unique", {tall}, {{"dim", 0}, {"return_counts", true}}});
  Check({"batch_norm", {tall, p, p, p, p}, {{"training", true}}});
  const Array taller = Normal(F32, {90000, 4});
  Check({"batch_norm_backward", {taller, taller, p, p, p}});
  Check({"unfold", {image}, {{"kernel", 3}}});
  Check({"fold", {Normal(F32, {2, 8, 9})}, {{"kernel", 2}, {"output_size", 4}}});
  Check({"conv2d", {image, Normal(F32, {4, 4, 3, 3}), p}});
  for (const char *op : {"max_pool2d", "avg_pool2d"}) Check({op, {image}, {{"kernel", 2}}});
  for (const char *op : {"copy", "log_softmax", "argmax"}) Check({op, {image}});
  for (const char *op : kUnaryOps) Check({op, {image}});
  for (const char *op : kBinaryOps) Check({op, {tall, p}});
  for (const char *op : kReductionOps) Check({op, {tall}});
}

ON_EVERY_DEVICE(RisingBudget);

}  // namespace
