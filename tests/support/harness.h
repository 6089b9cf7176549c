// The conformance harness. A suite derives from DeviceTest and runs once on each device.
#ifndef TESTS_SUPPORT_HARNESS_H_
#define TESTS_SUPPORT_HARNESS_H_

#include <cmath>
#include <optional>
#include <random>

#include "tests/support/attribute.h"
#include "tests/support/checks.h"
#include "tests/support/families.h"
#include "tests/support/guarded.h"
#include "tests/support/handles.h"

// Values on the host, in row-major order, rounded to their dtype.
struct Array {
  Array(tenon_dtype dtype, Shape shape, std::vector<double> values);
  Array(tenon_dtype dtype, Shape shape, double value = 0);

  int64_t size() const { return static_cast<int64_t>(values.size()); }
  double &operator[](int64_t index) { return values[index]; }
  double operator[](int64_t index) const { return values[index]; }

  tenon_dtype dtype;
  Shape shape;
  std::vector<double> values;
};

struct Call {
  const char *op;
  std::vector<std::optional<Array>> inputs;
  std::vector<Attribute> attributes = {};
};

// An absent entry is an output that the call must not produce.
using Outputs = std::vector<std::optional<Array>>;

inline const std::vector<tenon_dtype> kFloatTypes = {TENON_FLOAT32, TENON_FLOAT64, TENON_FLOAT16,
                                                     TENON_BFLOAT16};
inline const std::vector<tenon_dtype> kNarrowFloatTypes = {TENON_FLOAT32, TENON_FLOAT16,
                                                           TENON_BFLOAT16};
std::vector<tenon_dtype> AllTypes();

// For tests of BLAS handles. At the default precision, most products never reach cuBLAS.
inline constexpr tenon_sgemm_options kThroughBlas = {
    sizeof(tenon_sgemm_options), 1, 1, false, false, TENON_PRECISION_IEEE};

// Whether each value is within `roundings` last places of its dtype, taken at the larger of its own
// magnitude and `scale`. Integers, infinities and NaN must match exactly.
testing::AssertionResult Close(const Array &actual, const Array &expected, double roundings = 0,
                               double scale = 1);

// Skips the test where there is no GPU, or fails it if TENON_REQUIRE_GPU is 1.
void RequireGpu(const tenon_runtime *runtime);

class DeviceTest : public testing::TestWithParam<tenon_device_type> {
 protected:
  void SetUp() override;
  // Checks that nothing leaked.
  void TearDown() override;

  bool on_gpu() const { return GetParam() == TENON_DEVICE_CUDA; }
  tenon_device device() const { return {GetParam(), 0}; }
  tenon_request_options request_options() const;
  tenon_request_stats request_stats() const;

  Array Normal(tenon_dtype dtype, const Shape &shape, double mean = 0, double spread = 1);
  // Whole numbers from `low` to `high`, inclusive.
  Array Integers(tenon_dtype dtype, const Shape &shape, int64_t low, int64_t high);
  int64_t Integer(int64_t low, int64_t high);

  Tensor Upload(const Array &array, shim_layout layout = SHIM_CONTIGUOUS);
  Tensor Poisoned(tenon_dtype dtype, const Shape &shape, shim_layout layout = SHIM_CONTIGUOUS);
  Array Download(const tenon_tensor &tensor);
  bool GuardsIntact(const tenon_tensor &tensor);

  std::vector<Tensor> UploadInputs(const Call &call, shim_layout layout = SHIM_CONTIGUOUS);
  // Unset inputs are absent. Resizes `outputs` to TENON_MAX_OUTPUTS.
  tenon_status Invoke(const Call &call, const std::vector<Tensor> &inputs,
                      std::vector<Tensor> *outputs, bool by_name = false);
  std::vector<Array> Results(const Call &call);
  // These prepare the op, with its second and third inputs as constants.
  tenon_status InvokePrepared(const Call &call, Tensor *y, shim_layout layout = SHIM_CONTIGUOUS);
  Array PreparedResult(const Call &call, shim_layout layout = SHIM_CONTIGUOUS);

  // Runs the call by name and by its typed function, which must give the same bits. Then, in every
  // layout, with guarded inputs, and outputs both allocated and supplied as guarded poison.
  void Conforms(const Call &call, const Outputs &expected, double roundings = 0, double scale = 1);
  // The call must be refused in words that include its op and `words`, with no output touched.
  void Refuses(const Call &call, std::vector<std::string> words);

  static tenon_runtime *runtime();
  tenon_request *request_ = nullptr;
  std::mt19937_64 random_{20240229};
};

#define ON_EVERY_DEVICE(suite)                                         \
  INSTANTIATE_TEST_SUITE_P(                                            \
      On, suite, testing::Values(TENON_DEVICE_CPU, TENON_DEVICE_CUDA), \
      [](const auto &test) { return test.param == TENON_DEVICE_CPU ? "cpu" : "cuda"; })

#define ON_THE_GPU(suite)                                                 \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values(TENON_DEVICE_CUDA), \
                           [](const auto &) { return "cuda"; })

#endif  // TESTS_SUPPORT_HARNESS_H_
