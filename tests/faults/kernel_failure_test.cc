// Fails the Nth launch, allocation or other device call of each built-in op's CUDA half, for every
// N.
#include <cxxabi.h>

#include <map>
#include <regex>

#include "tests/support/kernel_cases.h"

namespace {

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

class KernelFailure : public KernelCasesTest {
 protected:
  // Returns whether the op made that many calls.
  bool RunWithFailureAt(int64_t call, const Case &c, tenon_status fault, bool forever) {
    StartWithOps();
    const Request request = Begin();
    const std::vector<Tensor> inputs = MakeInputs(request, c);
    const int64_t before = fake_count().calls;
    fake_set_read_ones(c.read_ones);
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
    StartWithOps();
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
  StartWithOps();
  for (const int is_slow : {0, 1}) {
    auto options = Sized<tenon_request_options>();
    options.device = tenon_cuda(is_slow);
    const Request request = Begin(options);
    EXPECT_OK(Run(request, small, MakeInputs(request, small)));
    EXPECT_EQ(fake_count().blas_contexts, is_slow);
  }
}

}  // namespace
