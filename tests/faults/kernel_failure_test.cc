// Fails the Nth launch, allocation or other device call of each built-in op's CUDA half, for every
// N. The host code is the real one; the kernels do not run.
#include <cxxabi.h>

#include <map>
#include <regex>

#include "tests/support/attribute.h"
#include "tests/support/fake_harness.h"
#include "tests/support/fake_launches.h"

extern "C" {
#include "ops/builtin.h"
}

namespace {

struct Input {
  Shape shape;
  tenon_dtype dtype = TENON_FLOAT32;
  bool transposed = false;
};

struct Case {
  const char *op;
  std::vector<Input> inputs;
  std::vector<Attribute> attributes = {};
  uint8_t read_filler = 0;
};

// Enough of them to reach every kernel.
std::vector<Case> Cases() {
  const Input image = {{2, 4, 8, 8}}, channel = {{4}}, tall = {{9000, 4}}, wide = {{4, 4, 90000}};
  const Input square = {{1024, 1024}}, keys = {{90000}, TENON_INT64}, lengths = {{2}, TENON_INT64};
  const Input speech = {{2000, 2, 3}}, labels = {{1500}, TENON_INT64};
  const Input patches = {{2, 3, 224, 224}}, signal = {{2, 1, 1, 16000}}, taller = {{140000, 4}};
  const std::vector<Attribute> everything = {{"return_inverse", true}, {"return_counts", true}};
  const uint8_t chooses_the_bitmap = 1;
  return {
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
      {"unique", {keys}, everything, chooses_the_bitmap},
      {"unique", {{{90000}, TENON_UINT8}}, everything, chooses_the_bitmap},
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
      {"relu", {{{8, 9}, TENON_FLOAT32, true}}},
      {"log_softmax", {image}},
      {"argmax", {image}},
  };
}

// The kernels of which no instance was launched.
std::vector<std::string> UnreachedKernels() {
  std::map<std::pair<const void *, std::string>, bool> reached;
  for (int i = 0; const fake_kernel *kernel = fake_kernel_at(i); i++) {
    const std::unique_ptr<char, void (*)(void *)> signature(
        abi::__cxa_demangle(kernel->mangled_name, nullptr, nullptr, nullptr), free);
    std::cmatch name;
    EXPECT_TRUE(std::regex_search(signature.get(), name, std::regex(R"((\w+)[<(])")));
    // CUB puts the first into every file that includes it, and no op launches the others.
    if (!std::regex_match(name[1].str(), std::regex("EmptyKernel|never_launched|tenon_trace_hold")))
      reached[{kernel->file, name[1]}] |= kernel->launched;
  }
  std::vector<std::string> unreached;
  for (const auto &[kernel, launched] : reached) {
    if (!launched) unreached.push_back(kernel.second);
  }
  return unreached;
}

class KernelFailure : public FakeGpuTest {
 protected:
  void SetUp() override {
    if (!fake_kernel_at(0)) GTEST_SKIP() << "built without the CUDA Toolkit";
    config_.polls_to_finish = 2;
    config_.has_pages = false;  // Each would be two more calls to fail, and is the allocator's.
    config_.copy_op = &tn_copy_op;
  }

  static std::vector<Tensor> MakeInputs(const Request &request, const Case &c) {
    std::vector<Tensor> tensors(c.inputs.size());
    for (size_t i = 0; i < tensors.size(); i++) {
      const auto &[shape, dtype, transposed] = c.inputs[i];
      EXPECT_OK(tenon_tensor_empty(request.get(), dtype, static_cast<int>(shape.size()),
                                   shape.data(), &tensors[i]));
      if (transposed)
        EXPECT_OK(tenon_tensor_permute(&tensors[i], 2, Shape{1, 0}.data(), &tensors[i]));
    }
    return tensors;
  }

  static uint64_t LiveBytes(const Request &request) {
    auto stats = Sized<tenon_request_stats>();
    EXPECT_OK(tenon_request_memory_stats(request.get(), &stats));
    return stats.live_bytes;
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
    const tenon_status status =
        tenon_op_call_by_name(request.get(), c.op, in, static_cast<int>(inputs.size()),
                              values.data(), static_cast<int>(values.size()), out, 3);
    EXPECT_EQ(outputs[0].storage != nullptr, status == TENON_OK);
    if (status == TENON_OK) return status;
    EXPECT_FAILS(status, status, std::string(c.op) + ": ");
    EXPECT_EQ(LiveBytes(request), live);
    return status;
  }

  // Returns whether the op made that many calls.
  bool RunWithFailureAt(int64_t call, const Case &c, tenon_status fault, bool forever) {
    Start();
    for (auto *op = tn_builtin_ops; *op; op++) EXPECT_OK(tenon_op_register(runtime_, *op));
    const Request request = Begin();
    const std::vector<Tensor> inputs = MakeInputs(request, c);
    const int64_t before = fake_count().calls;
    fake_set_read_filler(c.read_filler);
    fake_fail(call, fault, forever);
    const tenon_status status = Run(request, c, inputs);
    const bool met_the_fault = fake_count().calls > before + call;
    // A launch on the tensor cores that lacks memory is not one for cuBLAS to try again.
    const bool is_final = fault == TENON_OUT_OF_MEMORY && status == TENON_DEVICE_ERROR;
    EXPECT_TRUE(status == TENON_OK || (met_the_fault && (status == fault || is_final)))
        << tenon_status_name(status) << ": " << tenon_error_message();
    if (fake_count().failed_launches) EXPECT_NE(status, TENON_OK) << "a failed launch was ignored";
    refusals_ += status != TENON_OK;
    if (met_the_fault && !forever) EXPECT_OK(Run(request, c, inputs));
    fake_fail(0, TENON_OK, false);
    return met_the_fault;
  }

  int64_t refusals_ = 0;
};

TEST_F(KernelFailure, GivesAStatusLeaksNothingAndLeavesTheRequestUsable) {
  // The lasting ones come first, to meet the calls that a process makes only once.
  const std::pair<tenon_status, bool> faults[] = {{TENON_DEVICE_ERROR, true},
                                                  {TENON_OUT_OF_MEMORY, true},
                                                  {TENON_DEVICE_LOST, true},
                                                  {TENON_DEVICE_ERROR, false},
                                                  {TENON_OUT_OF_MEMORY, false}};
  const std::vector<Case> cases = Cases();
  for (const auto &[fault, forever] : faults) {
    for (const Case &c : cases) {
      refusals_ = 0;
      for (int64_t call = 0; !HasFailure(); call++) {
        SCOPED_TRACE(testing::Message()
                     << "case " << &c - cases.data() << ", " << c.op << ", call " << call << ", "
                     << tenon_status_name(fault) << ", forever " << forever);
        if (!RunWithFailureAt(call, c, fault, forever)) break;
      }
      ASSERT_GT(refusals_, 0) << c.op;
    }
  }
  EXPECT_EQ(UnreachedKernels(), std::vector<std::string>{});
}

// In a process of its own, since the answer is remembered.
using KernelFailureDeathTest = KernelFailure;

TEST_F(KernelFailureDeathTest, ClustersFitASmallMigSlice) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto largest_launched = [&](int allowed, const Case &c) {
    config_.largest_cluster = allowed;
    Start();
    for (auto *op = tn_builtin_ops; *op; op++) EXPECT_OK(tenon_op_register(runtime_, *op));
    const Request request = Begin();
    EXPECT_OK(Run(request, c, MakeInputs(request, c)));
    _exit(HasFailure() || *fake_violation() ? 99 : fake_count().largest_cluster_launched);
  };
  for (const Case &c : {Case{"sgemm", {{{16, 8192}}, {{8192, 16}}}},
                        Case{"batch_norm", {{{2048, 16}}}, {{"training", true}}}}) {
    EXPECT_EXIT(largest_launched(8, c), testing::ExitedWithCode(8), "") << c.op;
    EXPECT_EXIT(largest_launched(6, c), testing::ExitedWithCode(4), "") << c.op;
    EXPECT_EXIT(largest_launched(1, c), testing::ExitedWithCode(0), "") << c.op;
  }
}

TEST_F(KernelFailure, AHopperWithSlowFloat64LeavesSmallProductsToCublas) {
  const Case small = {"sgemm", {{{64, 64}}, {{64, 64}}}};
  Start();
  for (auto *op = tn_builtin_ops; *op; op++) EXPECT_OK(tenon_op_register(runtime_, *op));
  for (const int is_h20 : {0, 1}) {
    auto options = Sized<tenon_request_options>();
    options.device = tenon_cuda(is_h20);
    const Request request = Begin(options);
    EXPECT_OK(Run(request, small, MakeInputs(request, small)));
    EXPECT_EQ(fake_count().blas_contexts, is_h20);
  }
}

}  // namespace
