// copy, relu, log_softmax and argmax.
#include <numeric>

#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

using PlainOps = DeviceTest;

TEST_P(PlainOps, CopyTakesAnyStridesToAnyOther) {
  for (const tenon_dtype dtype : {TENON_UINT8, TENON_FLOAT16, F32, TENON_INT64}) {
    const Array x = Integers(dtype, {3, 2, 5, 16}, 0, 200);
    for (int pair = 0; pair < SHIM_LAYOUT_COUNT * SHIM_LAYOUT_COUNT; pair++) {
      const Tensor from = Upload(x, shim_layout(pair / SHIM_LAYOUT_COUNT));
      Tensor to = Poisoned(dtype, x.shape, shim_layout(pair % SHIM_LAYOUT_COUNT));
      ASSERT_OK(tenon_copy(request_, &from, &to));
      EXPECT_TRUE(Close(Download(to), x) && GuardsIntact(to)) << pair;
    }
  }
}

TEST_P(PlainOps, CopyCastsBetweenAllTypes) {
  for (const tenon_dtype from : AllTypes()) {
    for (const tenon_dtype to : AllTypes()) {
      const Array x(from, {5},
                    {0, 1, 2.75, 100, from >= TENON_INT8 && to >= TENON_INT8 ? -3.5 : 127});
      EXPECT_TRUE(Close(Results({"copy", {x}, {{"dtype", tenon_dtype_name(to)}}}).at(0),
                        Array(to, {5}, x.values)));
    }
  }
  const Call beyond = {"copy", {Array(F32, {3}, {NAN, 1e30, -1e30})}, {{"dtype", "int64"}}};
  EXPECT_EQ(Results(beyond).at(0).values, (std::vector<double>{0, 0x1p63, -0x1p63}));
}

TEST_P(PlainOps, CopyRoundsToTheHalvesLikeTheirDefinition) {
  Array x = Normal(F32, {4000});
  for (int64_t i = 0; i < x.size(); i++) x[i] = std::ldexp(x[i], static_cast<int>(i % 50) - 30);
  const std::vector<double> edges = {65504, 65519,   65520,     2049, 2051,     257,
                                     259,   0x1p-25, 0x1.8p-24, NAN,  -INFINITY};
  std::copy(edges.begin(), edges.end(), x.values.begin());
  for (const tenon_dtype half : {TENON_FLOAT16, TENON_BFLOAT16}) {
    const Array rounded(half, x.shape, x.values);
    EXPECT_TRUE(Close(Results({"copy", {x}, {{"dtype", tenon_dtype_name(half)}}}).at(0), rounded));
    EXPECT_TRUE(Close(Results({"copy", {rounded}, {{"dtype", "float32"}}}).at(0),
                      Array(F32, x.shape, rounded.values)));
  }
}

TEST_P(PlainOps, CopyBroadcastsAndSurvivesOverlap) {
  const Tensor row = Upload(Array(TENON_INT32, {4}, {1, 2, 3, 4}));
  Tensor matrix = Poisoned(TENON_INT32, {2, 4}), front, back;
  ASSERT_OK(tenon_copy(request_, &row, &matrix));
  EXPECT_TRUE(Close(Download(matrix), Array(TENON_INT32, {2, 4}, {1, 2, 3, 4, 1, 2, 3, 4})));
  ASSERT_OK(tenon_tensor_slice(&row, 0, 0, 3, 1, &front));
  ASSERT_OK(tenon_tensor_slice(&row, 0, 1, 4, 1, &back));
  ASSERT_OK(tenon_copy(request_, &front, &back));
  EXPECT_TRUE(Close(Download(row), Array(TENON_INT32, {4}, {1, 1, 2, 3})));
  EXPECT_INVALID(tenon_copy(request_, &matrix, &front), "[2, 4] does not broadcast to [3]");
}

TEST_P(PlainOps, CopyCrossesToAndFromStridedHostMemory) {
  float host[6] = {1, 2, 3, 4, 5, 6};
  double back[6] = {};
  const Shape shape = {3, 2}, transposed = {1, 3};
  auto memory = Sized<tenon_external_memory>();
  memory.strides = transposed.data();
  Tensor from, to, on_device;
  memory.data = host;
  ASSERT_OK(tenon_tensor_wrap(&memory, F32, 2, shape.data(), &from));
  memory.data = back;
  ASSERT_OK(tenon_tensor_wrap(&memory, TENON_FLOAT64, 2, shape.data(), &to));
  ASSERT_OK(tenon_contiguous(request_, &from, &on_device));
  host[0] = -1;  // Ordinary host memory is done with on return.
  EXPECT_TRUE(Close(Download(on_device), Array(F32, shape, {1, 4, 2, 5, 3, 6})));
  ASSERT_OK(tenon_copy(request_, &on_device, &to));
  EXPECT_EQ(std::vector<double>(back, back + 6), (std::vector<double>{1, 2, 3, 4, 5, 6}));
}

TEST_P(PlainOps, LogSoftmaxAndArgmaxAlongEveryDim) {
  const Shape shape = {3, 70, 2};
  const Array x = Integers(F32, shape, 990, 1010);
  for (int dim = 0; dim < 3; dim++) {
    const int64_t inner =
        std::accumulate(shape.begin() + dim + 1, shape.end(), 1L, std::multiplies<>());
    Shape reduced = shape;
    reduced.erase(reduced.begin() + dim);
    Array logs = x, indices(TENON_INT64, reduced);
    for (int64_t row = 0; row < indices.size(); row++) {
      const auto at = [&](int64_t i) {
        return (row / inner * shape[dim] + i) * inner + row % inner;
      };
      int64_t best = 0;
      double sum = 0;
      for (int64_t i = 0; i < shape[dim]; i++) best = x[at(i)] > x[at(best)] ? i : best;
      for (int64_t i = 0; i < shape[dim]; i++) sum += std::exp(x[at(i)] - 1000);
      for (int64_t i = 0; i < shape[dim]; i++) logs[at(i)] -= 1000 + std::log(sum);
      indices[row] = static_cast<double>(best);
    }
    Conforms({"log_softmax", {x}, {{"dim", dim}}}, {logs}, 4);
    Conforms({"argmax", {x}, {{"dim", dim - 3}}}, {indices});
  }
  Conforms({"argmax", {Array(F32, {4}, {1, NAN, INFINITY, NAN})}}, {Array(TENON_INT64, {}, 1)});
  Conforms({"log_softmax", {Array(F32, {2, 0})}}, {Array(F32, {2, 0})});
  Refuses({"argmax", {Array(F32, {2, 0})}}, {"must not be empty"});
  Refuses({"log_softmax", {x}, {{"dim", 3}}}, {"dim is 3"});
}

ON_EVERY_DEVICE(PlainOps);

}  // namespace
