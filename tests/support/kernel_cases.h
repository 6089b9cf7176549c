// Calls that reach every built-in CUDA kernel on the fake GPU. The host code is the real one; the
// kernels do not run.
#ifndef TESTS_SUPPORT_KERNEL_CASES_H_
#define TESTS_SUPPORT_KERNEL_CASES_H_

#include "tests/support/attribute.h"
#include "tests/support/fake_harness.h"
#include "tests/support/fake_launches.h"
#include "tests/support/families.h"

extern "C" {
#include "ops/builtin.h"
}

struct Input {
  Shape shape;
  tenon_dtype dtype = TENON_FLOAT32;
  bool transposed = false;  // Its last two dimensions are swapped.
};

struct Case {
  const char *op;
  std::vector<Input> inputs;
  std::vector<Attribute> attributes = {};
  size_t read_ones = 0;
  bool is_prepared = false;
};

// Enough of them to reach every kernel.
inline std::vector<Case> Cases() {
  const Input image = {{2, 4, 8, 8}}, channel = {{4}}, tall = {{9000, 4}}, wide = {{4, 4, 90000}};
  const Input square = {{1024, 1024}}, keys = {{90000}, TENON_INT64}, lengths = {{2}, TENON_INT64};
  const Input speech = {{2000, 2, 3}}, labels = {{1500}, TENON_INT64};
  const Input patches = {{2, 3, 224, 224}}, signal = {{2, 1, 1, 16000}}, taller = {{140000, 4}};
  const std::vector<Attribute> everything = {{"return_inverse", true}, {"return_counts", true}};
  const size_t chooses_the_bitmap = 24, chooses_hashing = 32;
  const Input channels_last = {{2, 6, 8}, TENON_FLOAT32, true};
  std::vector<Case> cases = {
      {"sgemm", {square, square, {{1024}}}},
      {"sgemm", {{{2, 1024}}, square}},
      {"sgemm", {{{2, 1024}}, square}, {{"trans_b", true}}},
      {"sgemm", {{{32, 1024}}, square}, {{"trans_b", true}}},
      {"sgemm", {image, image}, {{"precision", "ieee"}}},
      {"ctc_loss", {speech, labels, lengths, lengths}},
      {"ctc_loss_backward", {speech, labels, lengths, lengths}},
      {"unique", {image}, everything},
      {"unique", {keys}, everything},
      {"unique", {wide}, everything},
      {"unique", {{{600000}, TENON_INT64}}, everything},
      {"unique", {keys}, everything, chooses_the_bitmap},
      {"unique", {{{90000}, TENON_UINT8}}, everything, chooses_the_bitmap},
      {"unique", {{{1 << 21}, TENON_INT64}}, everything, chooses_hashing},
      {"unique", {keys}, {{"consecutive", true}}},
      {"unique", {tall}, {{"dim", 0}, {"return_counts", true}}},
      {"unique", {taller}, {{"dim", 0}}},
      {"unique", {image}, {{"dim", 1}}},
      {"batch_norm", {image, channel, channel, channel, channel}},
      {"batch_norm", {image, channel, channel, channel, channel}, {{"training", true}}},
      {"batch_norm", {wide}, {{"training", true}}},
      {"batch_norm", {{{2048, 1024}}}, {{"training", true}}},
      {"batch_norm", {{{16, 4096}}}, {{"training", true}}},
      {"batch_norm_backward", {tall, tall, channel, channel, channel}},
      {"batch_norm_backward", {taller, taller, channel, channel, channel}},
      {"batch_norm", {{{90000, 3, 5}}}, {{"training", true}}},
      {"unfold", {image}, {{"kernel", 3}}},
      {"unfold", {patches}, {{"kernel", 16}, {"stride", 16}}},
      {"unfold", {signal}, {{"kernel", 1, 400}, {"stride", 1, 160}}},
      {"fold", {{{2, 8, 9}}}, {{"kernel", 2}, {"output_size", 4}}},
      {"fold", {{{2, 768, 196}}}, {{"kernel", 16}, {"stride", 16}, {"output_size", 224}}},
      {"fold",
       {{{2, 400, 98}}},
       {{"kernel", 1, 400}, {"stride", 1, 160}, {"output_size", 1, 16000}}},
      {"conv2d", {image, {{4, 4, 3, 3}}, channel}},
      {"max_pool2d", {image}, {{"kernel", 2}}},
      {"avg_pool2d", {image}, {{"kernel", 2}}},
      {"copy", {image}, {{"dtype", "float16"}}},
      {"log_softmax", {image}},
      {"argmax", {image}},
      {"add", {keys, keys}},
      {"matmul", {{{8, 8}, TENON_FLOAT16}, {{8, 8}, TENON_FLOAT16}}},
      {"matmul", {lengths, lengths}},
      {"conv", {image, {{4, 2, 3, 3}}}, {{"groups", 2}, {"padding", Shape{0, 0, 1, 1}}}},
      {"max_pool", {image}, {{"kernel", 2, 2}, {"return_indices", true}}},
      {"col2im", {{{2, 8, 9}}}, {{"kernel", 2, 2}, {"output_size", 4, 4}}},
      {"softmax", {image}},
      {"layer_norm", {image, {{4, 1, 1}}}},
      {"attention", {image, image, image, image}},
      {"attention", {{{2, 4, 8, 6}}, {{2, 4, 8, 6}}, {{2, 4, 8, 6}}}},
      {"layer_norm", {image}},
      {"pointwise", {image}},
      {"pointwise", {channel}, {{"program", "a tanh"}}},
      {"attention", {{{1, 1, 8, 128}}, {{1, 1, 8, 128}}, {{1, 1, 8, 128}}}},
      {"layer_norm", {channels_last}},
      {"max_pool", {channels_last}, {{"kernel", 2}}},
      {"matmul", {square, square, {{1024}}, square}, {}, 0, true},
      {"conv", {image, {{8, 4, 3, 3}}}, {{"free_layout", true}}, 0, true},
      {"where", {{{8}, TENON_BOOL}, image, image}},
      {"concat", {image, image}, {{"dim", 1}}},
      {"gather", {image, lengths}},
      {"gather_nd", {image, lengths}},
      {"pad", {channel}, {{"pads", 1, 1}}},
      {"tile", {channel}, {{"repeats", 2}}},
      {"arange", {{{1}}, {{1}}}, {{"count", 5}}},
      {"first_occurrence", {keys}, {{"count", 5}}},
      {"scatter_nd", {image, lengths, {{8, 8}}}},
      {"topk", {labels}},
      {"cumsum", {labels}},
      {"sum", {labels}},
      {"avg_pool", {image}, {{"kernel", 2, 2}}},
      {"resize", {image}, {{"sizes", Shape{2, 4, 9, 9}}}},
      {"nms", {{{8, 4}}, {{8}, TENON_BOOL}}},
      {"rand_like", {image}},
  };
  for (const char *op : kUnaryOps) cases.push_back({op, {{{8, 9}, TENON_FLOAT32, true}}});
  for (const char *op : kBinaryOps) cases.push_back({op, {tall, channel}});
  for (const char *op : kBitwiseOps) cases.push_back({op, {keys, keys}});
  for (const char *op : kComparisonOps) cases.push_back({op, {tall, channel}});
  for (const char *op : kReductionOps) cases.push_back({op, {tall}});
  return cases;
}

class KernelCasesTest : public FakeGpuTest {
 protected:
  void SetUp() override {
    if (!fake_kernel_at(0)) GTEST_SKIP() << "built without the CUDA Toolkit";
    config_.polls_to_finish = 2;
    config_.has_pages = false;  // Each would be two more calls to fail, and is the allocator's.
    config_.copy_op = &tn_copy_op;
    config_.cpu_gemm = tn_cpu_gemm;
  }

  void StartWithOps() {
    Start();
    for (auto *op = tn_builtin_ops; *op; op++) EXPECT_OK(tenon_op_register(runtime_, *op));
  }

  static std::vector<Tensor> MakeInputs(const Request &request, const Case &c) {
    std::vector<Tensor> tensors(c.inputs.size());
    for (size_t i = 0; i < tensors.size(); i++) {
      const auto &[shape, dtype, transposed] = c.inputs[i];
      EXPECT_OK(tenon_tensor_empty(request.get(), dtype, static_cast<int>(shape.size()),
                                   shape.data(), &tensors[i]));
      const Shape order = shape.size() == 2 ? Shape{1, 0} : Shape{0, 2, 1};
      if (transposed)
        EXPECT_OK(tenon_tensor_permute(&tensors[i], tensors[i].rank, order.data(), &tensors[i]));
    }
    return tensors;
  }

  static uint64_t LiveBytes(const Request &request) {
    auto stats = Sized<tenon_request_stats>();
    EXPECT_OK(tenon_request_memory_stats(request.get(), &stats));
    return stats.live_bytes;
  }

  // Inputs 1 and 2 are the constants.
  static tenon_status RunPrepared(tenon_request *request, const char *name, const tenon_tensor **in,
                                  int count, const std::vector<tenon_named_value> &values,
                                  tenon_tensor **out) {
    const tenon_op *op;
    tenon_any_options options;
    tenon_prepared_op *prepared;
    const tenon_tensor *constants[3] = {};
    for (int i = 1; i < std::min(count, 3); i++) std::swap(constants[i], in[i]);
    TENON_TRY(tenon_op_find(tenon_request_runtime(request), name, &op));
    TENON_TRY(tenon_op_parse_options(op, values.data(), static_cast<int>(values.size()), &options));
    TENON_TRY(tenon_op_prepare(request, op, constants, 3, &options, &prepared));
    const tenon_status status = tenon_prepared_op_call(request, prepared, in, count, out, 1);
    tenon_prepared_op_destroy(prepared);
    return status;
  }

  // A call that fails must name its op, and leave the request holding what it held.
  static tenon_status Run(const Request &request, const Case &c,
                          const std::vector<Tensor> &inputs) {
    const uint64_t live = LiveBytes(request);
    const std::vector<tenon_named_value> values(c.attributes.begin(), c.attributes.end());
    const tenon_tensor *in[TENON_MAX_INPUTS];
    for (size_t i = 0; i < inputs.size(); i++) in[i] = &inputs[i];
    Tensor outputs[3];
    tenon_tensor *out[] = {&outputs[0], &outputs[1], &outputs[2]};
    const int count = static_cast<int>(inputs.size()),
              value_count = static_cast<int>(values.size());
    const tenon_status status = c.is_prepared
                                    ? RunPrepared(request.get(), c.op, in, count, values, out)
                                    : tenon_op_call_by_name(request.get(), c.op, in, count,
                                                            values.data(), value_count, out, 3);
    EXPECT_EQ(outputs[0].storage != nullptr, status == TENON_OK);
    if (status == TENON_OK) return status;
    EXPECT_FAILS(status, status, std::string(c.op) + ": ");
    // Packed weights go only once the queued work is done.
    if (!c.is_prepared) EXPECT_EQ(LiveBytes(request), live);
    return status;
  }
};

#endif  // TESTS_SUPPORT_KERNEL_CASES_H_
