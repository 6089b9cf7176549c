// Sizes past 65,535 blocks and 2^31 elements, long service, and a crowded GPU. Needs 20 GB of GPU
// memory.
#include <thread>

#include "tests/support/gpu_tools.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32, F16 = TENON_FLOAT16, I64 = TENON_INT64;
constexpr int64_t kPast31Bits = (1L << 31) + 4096;

class Large : public DeviceTest {
 protected:
  Tensor Repeat(const Array &pattern, const Shape &shape) {
    Tensor tensor, from = Upload(pattern);
    EXPECT_OK(tenon_tensor_empty(request_, pattern.dtype, static_cast<int>(shape.size()),
                                 shape.data(), &tensor));
    EXPECT_OK(tenon_copy(request_, &from, &tensor));
    return tensor;
  }

  // Elements of a contiguous tensor. A negative start counts from the end.
  std::vector<double> At(const Tensor &tensor, int64_t start, int64_t count = 1) {
    Tensor part;
    if (start < 0) start += tenon_tensor_count(&tensor);
    EXPECT_OK(tenon_tensor_as_strided(&tensor, start, 1, &count, Shape{1}.data(), &part));
    return Download(part).values;
  }

  std::vector<Tensor> Apply(const char *op, const std::vector<Tensor> &inputs,
                            const std::vector<Attribute> &attributes = {}) {
    std::vector<Tensor> outputs;
    EXPECT_OK(Invoke({op, {}, attributes}, inputs, &outputs));
    return outputs;
  }
};

using Values = std::vector<double>;

TEST_P(Large, UnfoldAndFold) {
  Array image(F32, {1, 1, 512, 512});
  for (int64_t i = 0; i < image.size(); i++) image[i] = static_cast<double>(i);
  const Tensor columns = Apply("unfold", {Upload(image)}, {{"kernel", 91}, {"padding", 45}})[0];
  EXPECT_EQ(At(columns, -512L * 512), Values{23085});
  const Tensor folded =
      Apply("fold", {columns}, {{"kernel", 91}, {"padding", 45}, {"output_size", 512}})[0];
  EXPECT_EQ(At(folded, 0, 2), (Values{0, 46 * 47}));
  EXPECT_NEAR(At(folded, -1)[0], 46.0 * 46 * 262143, 1e-4 * 46 * 46 * 262143);
}

TEST_P(Large, BatchNorm) {
  for (const Shape &shape :
       {Shape{kPast31Bits / 4, 2, 2}, {2, kPast31Bits / 4096, 2048}, {64, kPast31Bits / 128, 2}}) {
    Array pattern(F16, {shape[2]});
    for (int64_t i = 0; i < pattern.size(); i++) pattern[i] = i % 2 ? 7 : 3;
    const std::vector<Tensor> out =
        Apply("batch_norm", {Repeat(pattern, shape)}, {{"training", true}});
    EXPECT_EQ(At(out[0], -2, 2), (Values{-1, 1}));
    EXPECT_EQ(At(out[1], -1), Values{5});
  }
}

TEST_P(Large, Unique) {
  const Tensor x = Repeat(Array(TENON_UINT8, {4}, {9, 9, 4, 9}), {kPast31Bits / 4, 4});
  const std::vector<Tensor> sorted = Apply("unique", {x}, {{"return_counts", true}});
  EXPECT_EQ(Download(sorted[0]).values, (Values{4, 9}));
  EXPECT_EQ(Download(sorted[2]).values, (Values{kPast31Bits / 4.0, kPast31Bits * 0.75}));
  const Tensor runs = Apply("unique", {x}, {{"consecutive", true}})[0];
  EXPECT_EQ(runs.sizes(), Shape{kPast31Bits / 2 + 1});
  EXPECT_EQ(At(runs, -3, 3), (Values{9, 4, 9}));
}

// From 2^30 keys on, the radix sort counts in 64 bits.
TEST_P(Large, UniqueBySorting) {
  const Tensor x = Repeat(Array(TENON_INT32, {4}, {0x1p30, 7, -2, 7}), {kPast31Bits / 8, 4});
  const std::vector<Tensor> sorted = Apply("unique", {x}, {{"return_counts", true}});
  EXPECT_EQ(Download(sorted[0]).values, (Values{-2, 7, 0x1p30}));
  EXPECT_EQ(Download(sorted[2]).values,
            (Values{kPast31Bits / 8.0, kPast31Bits / 4.0, kPast31Bits / 8.0}));
}

TEST_P(Large, Sgemm) {
  const Tensor product = Apply("sgemm", {Repeat(Array(F32, {}, 2), {kPast31Bits / 4096, 1}),
                                         Repeat(Array(F32, {}, 3), {1, 4096})})[0];
  EXPECT_EQ(At(product, -1), Values{6});
  EXPECT_EQ(At(Apply("relu", {product})[0], -1), Values{6});
  const Tensor batch = Repeat(Array(F32, {}, 2), {70000, 2, 2});
  EXPECT_EQ(At(Apply("sgemm", {batch, batch})[0], -1), Values{8});
}

TEST_P(Large, CtcLoss) {
  const int64_t samples = 70000, classes = 16384;
  const Tensor twos = Repeat(Array(I64, {}, 2), {samples});
  const std::vector<Tensor> out =
      Apply("ctc_loss_backward",
            {Repeat(Array(F32, {}, -1), {2, samples, classes}),
             Repeat(Array(I64, {2}, {1, classes - 1}), {samples, 2}), twos, twos},
            {{"reduction", "none"}});
  EXPECT_NEAR(At(out[0], -1)[0], 2, 1e-6);
  EXPECT_NEAR(At(out[1], -1)[0], std::exp(-1) - 1, 1e-6);
}

// Their blocks wait for each other, and most cannot start while the host's kernel runs.
TEST_P(Large, KernelsThatCooperateFinishBesideOneThatNeverEnds) {
  auto info = Sized<tenon_device_info>();
  ASSERT_OK(tenon_runtime_device_info(runtime(), device(), &info));
  // Batch norm's blocks exchange their sums in words of each size.
  for (const auto &[dtype, channels] :
       {std::pair{F32, 64}, {F32, 34}, {F32, 33}, {F16, 64}, {F16, 36}, {F16, 34}}) {
    SCOPED_TRACE(tenon_dtype_name(dtype) + std::to_string(channels));
    const Shape shape = {30000, channels};
    const Tensor x = Upload(Normal(dtype, shape)), grad = Upload(Normal(dtype, shape));
    const auto run = [&] {
      const std::vector<Tensor> forward = Apply("batch_norm", {x}, {{"training", true}});
      const std::vector<Tensor> backward =
          Apply("batch_norm_backward", {grad, x, {}, forward[1], forward[2]});
      std::vector<Array> results = {Download(Apply("unique", {x})[0])};
      for (int i = 0; i < 3; i++) {
        results.push_back(Download(forward[i]));
        results.push_back(Download(backward[i]));
      }
      return results;
    };
    const std::vector<Array> alone = run();
    for (const int spared : {3, info.multiprocessors / 2}) {
      void *occupation = gpu_occupy(info.multiprocessors - spared);
      const std::vector<Array> crowded = run();
      EXPECT_TRUE(gpu_vacate(occupation));
      for (size_t i = 0; i < alone.size(); i++) EXPECT_TRUE(Close(crowded[i], alone[i])) << i;
    }
  }
}

TEST_P(Large, HundredThousandSgemmsLeaveHandlesAndMemoryLevel) {
  constexpr int kThreads = 8, kCallsPerRequest = 10;
  tenon_runtime *own = nullptr;
  ASSERT_OK(tenon_runtime_create(nullptr, &own));
  const Tensor x = Upload(Normal(F32, {32, 32}));
  ASSERT_OK(tenon_request_wait(request_));
  const auto serve = [&](tenon_request *request) {
    for (int i = 0; i < kCallsPerRequest; i++) {
      Tensor y;
      ASSERT_OK(tenon_sgemm(request, &x, &x, nullptr, &kThroughBlas, &y));
    }
    ASSERT_OK(tenon_request_wait(request));
    tenon_request_end(request);
  };
  const auto info = [&] {
    auto result = Sized<tenon_device_info>();
    EXPECT_OK(tenon_runtime_device_info(own, device(), &result));
    return result;
  };
  tenon_request *first[kThreads];
  for (auto *&request : first) ASSERT_OK(tenon_request_begin(own, nullptr, &request));
  for (auto *request : first) serve(request);
  const tenon_device_info before = info();

  std::vector<std::thread> threads(kThreads);
  for (std::thread &thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 100000 / kThreads / kCallsPerRequest; i++) {
        tenon_request *request = nullptr;
        ASSERT_OK(tenon_request_begin(own, nullptr, &request));
        serve(request);
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
  const tenon_device_info after = info();
  EXPECT_EQ(before.blas_handles, kThreads);
  EXPECT_EQ(after.blas_handles, kThreads);
  EXPECT_EQ(after.streams, kThreads);
  EXPECT_EQ(after.free_memory, before.free_memory);
  tenon_runtime_destroy(own);
}

ON_THE_GPU(Large);

}  // namespace
