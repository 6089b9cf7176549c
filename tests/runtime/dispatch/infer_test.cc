// Learning a call's outputs and workspace without running it.
#include "tests/runtime/sample_ops.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

tenon_tensor Described(tenon_dtype dtype, const Shape &shape) {
  tenon_tensor tensor = {};
  tensor.dtype = dtype;
  tensor.rank = static_cast<int>(shape.size());
  std::copy(shape.begin(), shape.end(), tensor.shape);
  return tensor;
}

Shape ShapeOf(const tenon_tensor &tensor) { return {tensor.shape, tensor.shape + tensor.rank}; }

class Infer : public DeviceTest {
 protected:
  tenon_status Run(const Call &call, const std::vector<tenon_tensor> &inputs,
                   int output_count = 3) {
    const tenon_op *op;
    tenon_any_options options;
    const std::vector<tenon_named_value> values(call.attributes.begin(), call.attributes.end());
    TENON_TRY(tenon_op_find(runtime(), call.op, &op));
    TENON_TRY(tenon_op_parse_options(op, values.data(), static_cast<int>(values.size()), &options));
    const tenon_tensor *pointers[TENON_MAX_INPUTS];
    for (size_t i = 0; i < inputs.size(); i++) pointers[i] = &inputs[i];
    return tenon_op_infer(request_, op, pointers, static_cast<int>(inputs.size()), &options,
                          outputs_, output_count, &workspace_);
  }

  tenon_tensor outputs_[3];
  size_t workspace_ = 1;
};

TEST_P(Infer, AgreesWithRunningForEveryOp) {
  const Array image = Normal(F32, {2, 4, 8, 8}), p(F32, {4}, 1), lengths(TENON_INT64, {2}, 2);
  const std::vector<std::optional<Array>> speech = {Array(F32, {5, 2, 3}, -1),
                                                    Array(TENON_INT64, {4}, 1), lengths, lengths};
  std::vector<Call> calls = {
      {"sgemm", {image, Normal(F32, {8, 3})}},
      {"ctc_loss", speech},
      {"ctc_loss_backward", speech},
      {"unique", {image}, {{"return_inverse", true}}},
      {"batch_norm", {image}, {{"training", true}}},
      {"batch_norm_backward", {image, image, p, p, p}},
      {"fold", {Normal(F32, {2, 8, 9})}, {{"kernel", 2}, {"output_size", 4}}},
      {"conv2d", {image, Normal(F32, {5, 4, 3, 3})}},
      {"conv", {image, Normal(F32, {6, 2, 3, 3})}, {{"groups", 2}}},
      {"max_pool", {image}, {{"kernel", 2, 3}, {"return_indices", true}}},
      {"col2im", {Normal(F32, {2, 8, 9})}, {{"kernel", 2}, {"output_size", 10}}},
      {"matmul", {image, Normal(F32, {8})}},
      {"layer_norm", {image}, {{"return_statistics", true}}},
      {"attention", {image, image, image}},
      {"where", {Array(TENON_BOOL, {8}), image, image}},
      {"concat", {image, image}},
      {"gather", {image, lengths}, {{"dim", 1}}},
      {"gather_nd", {Normal(F32, {3, 3, 3}), lengths}},
      {"pad", {p}, {{"pads", 1, 2}}},
      {"tile", {p}, {{"repeats", 3}}},
      {"arange", {Array(F32, {}), Array(F32, {})}, {{"count", 3}}},
      {"first_occurrence", {lengths}, {{"count", 3}}},
      {"scatter_nd", {Normal(F32, {3, 3, 4}), lengths, p}},
      {"avg_pool", {image}, {{"kernel", 2, 3}}},
      {"resize", {p}, {{"sizes", 7}}},
      {"nms", {Normal(F32, {8, 4}), Array(TENON_BOOL, {8})}},
      {"copy", {image}, {{"dtype", "int8"}}}};
  for (const char *op : {"unfold", "max_pool2d", "avg_pool2d"})
    calls.push_back({op, {image}, {{"kernel", 2}}});
  for (const char *op :
       {"softmax", "log_softmax", "argmax", "pointwise", "topk", "cumsum", "cumprod", "rand_like"})
    calls.push_back({op, {image}});
  for (const char *op : kUnaryOps) calls.push_back({op, {image}});
  for (const char *op : kBinaryOps) calls.push_back({op, {image, Array(F32, {8})}});
  for (const char *op : kBitwiseOps) calls.push_back({op, {lengths, lengths}});
  for (const char *op : kComparisonOps) calls.push_back({op, {image, image}});
  for (const char *op : kReductionOps) calls.push_back({op, {image}, {{"dims", 1}}});
  EXPECT_EQ(tenon_op_at(runtime(), static_cast<int>(calls.size())), nullptr) << "an op has no case";
  for (const Call &call : calls) {
    SCOPED_TRACE(call.op);
    std::vector<tenon_tensor> inputs;
    inputs.reserve(call.inputs.size());
    for (const auto &input : call.inputs) inputs.push_back(Described(input->dtype, input->shape));
    const uint64_t allocations = request_stats().allocations;
    ASSERT_OK(Run(call, inputs));
    EXPECT_EQ(request_stats().allocations, allocations);
    const std::vector<Array> results = Results(call);
    for (size_t i = 0; i < 3; i++) {
      ASSERT_EQ(outputs_[i].dtype, i < results.size() ? results[i].dtype : 0);
      if (i >= results.size()) continue;
      const bool is_late = i == 0 && std::string(call.op) == "unique";
      EXPECT_EQ(ShapeOf(outputs_[i]), is_late ? Shape{TENON_DATA_DEPENDENT} : results[i].shape);
    }
  }
}

TEST_P(Infer, OneCallFeedsTheNextAtSizesThatWouldNotFit) {
  tenon_tensor x = Described(F32, {1 << 20, 4, 1 << 10, 1 << 10});
  const Shape channels_last = {4 << 20, 1, 4 << 10, 4};
  std::copy(channels_last.begin(), channels_last.end(), x.strides);
  ASSERT_OK(Run({"relu"}, {x}));
  EXPECT_EQ(Shape(outputs_[0].strides, outputs_[0].strides + 4), channels_last);
  ASSERT_OK(Run({"sum", {}, {{"dims", 0, -1}}}, {outputs_[0]}));
  EXPECT_EQ(ShapeOf(outputs_[0]), (Shape{4, 1 << 10}));
}

TEST_P(Infer, TheWorkspaceIsWhatTheCallTakes) {
  const Call call = {"sum", {Array(F32, {64, 1 << 16}, 1)}, {{"dims", 1}}};
  const std::vector<Tensor> inputs = UploadInputs(call);
  ASSERT_OK(Run(call, {inputs[0]}));
  EXPECT_EQ(workspace_, on_gpu() ? 1024U : 0);
  const Request request = BeginRequest(runtime(), TENON_PROFILE_OFF, device());
  const int64_t dim = 1;
  const tenon_reduce_options options = {sizeof options, {&dim, 1}, false};
  Tensor y = Poisoned(F32, {64});
  ASSERT_OK(tenon_sum(request.get(), inputs.data(), &options, &y));
  auto stats = Sized<tenon_request_stats>();
  ASSERT_OK(tenon_request_memory_stats(request.get(), &stats));
  EXPECT_EQ(stats.peak_bytes, workspace_);
  EXPECT_TRUE(Close(Download(y), Array(F32, {64}, 1 << 16)));
}

TEST_P(Infer, RefusesWhatACallWould) {
  const tenon_tensor x = Described(F32, {2, 3});
  EXPECT_INVALID(Run({"sgemm"}, {x, x}), "sgemm: the inner sizes must match");
  EXPECT_INVALID(Run({"sgemm"}, {x}), "b is required");
  EXPECT_INVALID(Run({"relu"}, {Described(F32, {-1})}), "x: ", "negative");
  EXPECT_INVALID(Run({"relu"}, {tenon_tensor{}}), "x: dtype 0");
  EXPECT_INVALID(Run({"relu"}, {x}, 0), "leaves out y");
}

ON_EVERY_DEVICE(Infer);

}  // namespace
