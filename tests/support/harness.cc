#include "tests/support/harness.h"

#include <cstdlib>
#include <numeric>

#include "tests/support/typed_calls.h"

namespace {

int64_t Count(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

double LastPlace(tenon_dtype dtype) {
  switch (dtype) {
    case TENON_FLOAT16: return 0x1p-10;
    case TENON_BFLOAT16: return 0x1p-7;
    case TENON_FLOAT32: return 0x1p-23;
    case TENON_FLOAT64: return 0x1p-52;
    default: return 0;
  }
}

void RequireForcedIsa(tenon_runtime *runtime) {
  const char *forced = std::getenv("TENON_CPU_ISA");
  const std::string names[] = {"", "portable", "avx2", "avx512", "avx512_bf16", "amx"};
  auto info = Sized<tenon_device_info>();
  ASSERT_OK(tenon_runtime_device_info(runtime, {TENON_DEVICE_CPU, 0}, &info));
  if (forced && names[info.cpu_isa] != forced) GTEST_SKIP() << "this CPU lacks " << forced;
}

// One runtime serves the whole program, with fresh memory poisoned.
class SharedRuntime : public testing::Environment {
 public:
  void SetUp() override {
    auto options = Sized<tenon_runtime_options>();
    options.poison_memory = true;
    tenon_enable_amx();
    ASSERT_OK(tenon_runtime_create(&options, &runtime));
  }
  void TearDown() override { tenon_runtime_destroy(runtime); }

  static inline tenon_runtime *runtime;
};

const auto *const kEnvironment = testing::AddGlobalTestEnvironment(new SharedRuntime);

}  // namespace

Array::Array(tenon_dtype dtype, Shape shape, std::vector<double> values)
    : dtype(dtype), shape(std::move(shape)), values(std::move(values)) {
  EXPECT_EQ(size(), Count(this->shape));
  for (double &value : this->values) value = shim_round(dtype, value);
}

Array::Array(tenon_dtype dtype, Shape shape, double value)
    : dtype(dtype), shape(std::move(shape)), values(Count(this->shape), shim_round(dtype, value)) {}

std::vector<tenon_dtype> AllTypes() {
  std::vector<tenon_dtype> types;
  for (int dtype = TENON_BOOL; dtype <= TENON_FLOAT64; dtype++) types.push_back(tenon_dtype(dtype));
  return types;
}

testing::AssertionResult Close(const Array &actual, const Array &expected, double roundings,
                               double scale) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return testing::AssertionFailure()
           << "got " << tenon_dtype_name(actual.dtype) << testing::PrintToString(actual.shape)
           << ", not " << tenon_dtype_name(expected.dtype)
           << testing::PrintToString(expected.shape);
  }
  // The halves are computed in float32, and so may be off by their own last rounding only.
  const bool is_half = actual.dtype == TENON_FLOAT16 || actual.dtype == TENON_BFLOAT16;
  const double tolerance =
      (is_half ? std::min(roundings, 1.0) : roundings) * LastPlace(actual.dtype);
  for (int64_t i = 0; i < actual.size(); i++) {
    const double got = actual[i], wanted = expected[i];
    const bool close = std::isfinite(wanted)
                           ? std::abs(got - wanted) <= tolerance * std::max(std::abs(wanted), scale)
                           : got == wanted || (std::isnan(got) && std::isnan(wanted));
    if (!close)
      return testing::AssertionFailure() << "element " << i << " is " << got << ", not " << wanted;
  }
  return testing::AssertionSuccess();
}

void RequireGpu(const tenon_runtime *runtime) {
  if (tenon_runtime_gpu_count(runtime) > 0) return;
  const char *required = std::getenv("TENON_REQUIRE_GPU");
  if (required && std::string(required) == "1") FAIL() << "no GPU, and TENON_REQUIRE_GPU is 1";
  GTEST_SKIP() << "no GPU";
}

tenon_runtime *DeviceTest::runtime() { return SharedRuntime::runtime; }

void DeviceTest::SetUp() {
  on_gpu() ? RequireGpu(runtime()) : RequireForcedIsa(runtime());
  if (IsSkipped() || HasFatalFailure()) return;
  const tenon_request_options options = request_options();
  ASSERT_OK(tenon_request_begin(runtime(), &options, &request_));
}

void DeviceTest::TearDown() {
  if (!request_) return;
  EXPECT_OK(tenon_request_wait(request_));
  tenon_request_end(request_);
  for (const tenon_memory_kind kind : {TENON_MEMORY_DEVICE, TENON_MEMORY_HOST}) {
    auto stats = Sized<tenon_memory_stats>();
    EXPECT_OK(tenon_runtime_memory_stats(runtime(), device(), kind, &stats));
    // What a deferred deleter holds is freed by a later call, such as this.
    EXPECT_OK(stats.live.current ? tenon_runtime_trim_memory(runtime()) : TENON_OK);
    EXPECT_OK(tenon_runtime_memory_stats(runtime(), device(), kind, &stats));
    EXPECT_EQ(stats.live.current, 0U) << "leaked";
  }
}

tenon_request_options DeviceTest::request_options() const {
  auto options = Sized<tenon_request_options>();
  options.device = device();
  return options;
}

tenon_request_stats DeviceTest::request_stats() const {
  auto stats = Sized<tenon_request_stats>();
  EXPECT_OK(tenon_request_memory_stats(request_, &stats));
  return stats;
}

Array DeviceTest::Normal(tenon_dtype dtype, const Shape &shape, double mean, double spread) {
  Array array(dtype, shape);
  std::normal_distribution<double> normal(mean, spread);
  for (double &value : array.values) value = shim_round(dtype, normal(random_));
  return array;
}

int64_t DeviceTest::Integer(int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random_);
}

Array DeviceTest::Integers(tenon_dtype dtype, const Shape &shape, int64_t low, int64_t high) {
  Array array(dtype, shape);
  for (double &value : array.values)
    value = shim_round(dtype, static_cast<double>(Integer(low, high)));
  return array;
}

Tensor DeviceTest::Upload(const Array &array, shim_layout layout) {
  Tensor tensor;
  EXPECT_OK(shim_make_guarded(request_, array.dtype, static_cast<int>(array.shape.size()),
                              array.shape.data(), layout, array.values.data(), &tensor));
  return tensor;
}

Tensor DeviceTest::Poisoned(tenon_dtype dtype, const Shape &shape, shim_layout layout) {
  Tensor tensor;
  EXPECT_OK(shim_make_guarded(request_, dtype, static_cast<int>(shape.size()), shape.data(), layout,
                              nullptr, &tensor));
  return tensor;
}

Array DeviceTest::Download(const tenon_tensor &tensor) {
  Array array(tensor.dtype, Shape(tensor.shape, tensor.shape + tensor.rank));
  EXPECT_OK(shim_read(request_, &tensor, array.values.data()));
  return array;
}

bool DeviceTest::GuardsIntact(const tenon_tensor &tensor) {
  bool intact = false;
  EXPECT_OK(shim_check_guards(request_, &tensor, &intact));
  return intact;
}

std::vector<Tensor> DeviceTest::UploadInputs(const Call &call, shim_layout layout) {
  std::vector<Tensor> inputs;
  inputs.reserve(call.inputs.size());
  for (const auto &input : call.inputs) inputs.push_back(input ? Upload(*input, layout) : Tensor());
  return inputs;
}

tenon_status DeviceTest::Invoke(const Call &call, const std::vector<Tensor> &inputs,
                                std::vector<Tensor> *outputs, bool by_name) {
  const tenon_tensor *in[TENON_MAX_INPUTS] = {};
  tenon_tensor *out[TENON_MAX_OUTPUTS];
  outputs->resize(TENON_MAX_OUTPUTS);
  for (size_t i = 0; i < inputs.size(); i++) in[i] = inputs[i].storage ? &inputs[i] : nullptr;
  for (int i = 0; i < TENON_MAX_OUTPUTS; i++) out[i] = &(*outputs)[i];
  const std::vector<tenon_named_value> values(call.attributes.begin(), call.attributes.end());
  const int value_count = static_cast<int>(values.size());
  if (!by_name) return shim_call_typed(request_, call.op, in, values.data(), value_count, out[0]);
  return tenon_op_call_by_name(request_, call.op, in, static_cast<int>(inputs.size()),
                               values.data(), value_count, out, TENON_MAX_OUTPUTS);
}

std::vector<Array> DeviceTest::Results(const Call &call) {
  std::vector<Tensor> outputs;
  std::vector<Array> results;
  EXPECT_OK(Invoke(call, UploadInputs(call), &outputs, true));
  for (const Tensor &output : outputs) {
    if (output.storage) results.push_back(Download(output));
  }
  return results;
}

tenon_status DeviceTest::InvokePrepared(const Call &call, Tensor *y, shim_layout layout) {
  const tenon_op *op = nullptr;
  tenon_any_options options;
  const std::vector<tenon_named_value> values(call.attributes.begin(), call.attributes.end());
  EXPECT_OK(tenon_op_find(runtime(), call.op, &op));
  EXPECT_OK(tenon_op_parse_options(op, values.data(), static_cast<int>(values.size()), &options));
  Tensor tensors[4];
  const tenon_tensor *constants[4] = {}, *inputs[4] = {};
  for (size_t i = 0; i < call.inputs.size(); i++) {
    if (!call.inputs[i]) continue;
    const bool is_constant = i == 1 || i == 2;
    tensors[i] = Upload(*call.inputs[i], is_constant ? SHIM_CONTIGUOUS : layout);
    (is_constant ? constants : inputs)[i] = &tensors[i];
  }
  tenon_prepared_op *prepared = nullptr;
  EXPECT_OK(tenon_op_prepare(request_, op, constants, 4, &options, &prepared));
  tenon_tensor *output = y;
  const tenon_status status = tenon_prepared_op_call(request_, prepared, inputs, 4, &output, 1);
  tenon_prepared_op_destroy(prepared);
  return status == TENON_OK ? tenon_request_wait(request_) : status;
}

Array DeviceTest::PreparedResult(const Call &call, shim_layout layout) {
  Tensor y;
  EXPECT_OK(InvokePrepared(call, &y, layout));
  return Download(y);
}

void DeviceTest::Conforms(const Call &call, const Outputs &expected, double roundings,
                          double scale) {
  const std::vector<Array> by_name = Results(call);
  for (int variant = 0; variant < 2 * SHIM_LAYOUT_COUNT; variant++) {
    const auto layout = static_cast<shim_layout>(variant / 2);
    const bool supplied = variant % 2;
    SCOPED_TRACE(testing::Message()
                 << call.op << ", layout " << layout << ", supplied " << supplied);
    std::vector<Tensor> outputs(expected.size());
    for (size_t i = 0; supplied && i < expected.size(); i++) {
      if (expected[i]) outputs[i] = Poisoned(expected[i]->dtype, expected[i]->shape, layout);
    }
    ASSERT_OK(Invoke(call, UploadInputs(call, layout), &outputs));
    for (size_t i = 0, produced = 0; i < outputs.size(); i++) {
      ASSERT_EQ(outputs[i].storage != nullptr, i < expected.size() && expected[i])
          << "output " << i;
      if (!outputs[i].storage) continue;
      const Array result = Download(outputs[i]);
      ASSERT_TRUE(Close(result, *expected[i], roundings, scale)) << "output " << i;
      ASSERT_TRUE(!supplied || GuardsIntact(outputs[i])) << "output " << i;
      ASSERT_TRUE(variant > 0 || Close(result, by_name.at(produced++))) << "output " << i;
    }
  }
}

void DeviceTest::Refuses(const Call &call, std::vector<std::string> words) {
  words.push_back(std::string(call.op) + ": ");
  const std::vector<Tensor> inputs = UploadInputs(call);
  std::vector<Tensor> outputs(1, Upload(Array(TENON_FLOAT32, {2}, 7)));
  const uint64_t allocations = request_stats().allocations;
  EXPECT_TRUE(Fails(Invoke(call, inputs, &outputs, true), TENON_INVALID_ARGUMENT, words));
  EXPECT_EQ(request_stats().allocations, allocations);
  EXPECT_TRUE(Close(Download(outputs[0]), Array(TENON_FLOAT32, {2}, 7)));
  for (size_t i = 1; i < outputs.size(); i++) EXPECT_EQ(outputs[i].storage, nullptr);
}
