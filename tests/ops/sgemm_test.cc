
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

// The offset in `array` of the element at `index` of `shape`, to which the array broadcasts.
int64_t Broadcast(const Shape &array, const Shape &shape, int64_t index) {
  int64_t offset = 0, stride = 1;
  for (size_t i = 1; i <= array.size(); i++) {
    const int64_t size = array[array.size() - i], extent = shape[shape.size() - i];
    offset += index % extent % size * stride;
    index /= extent;
    stride *= size;
  }
  return offset;
}

struct Product {
  Array a, b;
  std::optional<Array> c;
  Shape result;
  double alpha = 1, beta = 1;
  bool trans_a = false, trans_b = false;

  Call call() const {
    return {"sgemm",
            {a, b, c},
            {{"alpha", alpha}, {"beta", beta}, {"trans_a", trans_a}, {"trans_b", trans_b}}};
  }

  Array Reference() const {
    Array out(F32, result);
    const int64_t m = result.end()[-2], n = result.back(), k = a.shape.end()[trans_a ? -2 : -1];
    const auto batches = [](const Shape &shape) { return Shape(shape.begin(), shape.end() - 2); };
    for (int64_t index = 0; index < out.size(); index++) {
      const int64_t batch = index / (m * n), i = index / n % m, j = index % n;
      const int64_t in_a = Broadcast(batches(a.shape), batches(result), batch) * m * k;
      const int64_t in_b = Broadcast(batches(b.shape), batches(result), batch) * k * n;
      double sum = 0;
      for (int64_t p = 0; p < k; p++) {
        sum += a[in_a + (trans_a ? p * m + i : i * k + p)] *
               b[in_b + (trans_b ? j * k + p : p * n + j)];
      }
      out[index] =
          alpha * sum + (c && beta != 0 ? beta * (*c)[Broadcast(c->shape, result, index)] : 0);
    }
    return out;
  }
};

class Sgemm : public DeviceTest {
 protected:
  void Check(const Product &product) {
    const auto k = static_cast<double>(product.a.shape.end()[product.trans_a ? -2 : -1]);
    Conforms(product.call(), {product.Reference()}, 16, std::sqrt(k) + 1);
  }
};

TEST_P(Sgemm, MultipliesWithEveryTransposition) {
  for (const Shape &size : {Shape{1, 1, 1}, {1, 7, 5}, {6, 1, 5}, {4, 3, 1}, {33, 17, 65}}) {
    const int64_t m = size[0], n = size[1], k = size[2];
    for (int flags = 0; flags < 4; flags++) {
      const bool trans_a = flags & 1, trans_b = flags & 2;
      Check({Normal(F32, trans_a ? Shape{k, m} : Shape{m, k}),
             Normal(F32, trans_b ? Shape{n, k} : Shape{k, n}),
             Normal(F32, {m, n}),
             {m, n},
             0.5,
             -2,
             trans_a,
             trans_b});
    }
  }
}

TEST_P(Sgemm, FewRowsOrFewColumns) {
  for (const Shape &size :
       {Shape{1, 36, 128}, {2, 33, 1023}, {3, 64, 516}, {8, 5, 130}, {37, 7, 256}, {1, 35, 131}}) {
    const int64_t m = size[0], n = size[1], k = size[2];
    Check({Normal(F32, {2, m, k}), Normal(F32, {2, k, n}), Normal(F32, {n}), {2, m, n}, 0.5, -2});
    Check({Normal(F32, {m, k}), Normal(F32, {n, k}), std::nullopt, {m, n}, 1, 1, false, true});
  }
}

TEST_P(Sgemm, SmallResultsWithALongK) {
  for (const Shape &size : {Shape{9, 15, 128},
                            {16, 32, 132},
                            {35, 17, 508},
                            {17, 49, 640},
                            {12, 12, 260},
                            {35, 17, 509},
                            {20, 48, 2052}}) {
    const int64_t m = size[0], n = size[1], k = size[2];
    Check({Normal(F32, {m, k}), Normal(F32, {n, k}), std::nullopt, {m, n}, 1, 1, false, true});
    Check({Normal(F32, {2, m, k}),
           Normal(F32, {2, n, k}),
           Normal(F32, {n}),
           {2, m, n},
           0.5,
           -2,
           false,
           true});
    Check({Normal(F32, {2, m, k}), Normal(F32, {2, k, n}), Normal(F32, {n}), {2, m, n}, 0.5, -2});
  }
}

TEST_P(Sgemm, BroadcastsBatchesAndC) {
  Check({Normal(F32, {3, 4, 5}), Normal(F32, {3, 5, 2}), Normal(F32, {2}), {3, 4, 2}});
  Check({Normal(F32, {2, 3, 4, 5}), Normal(F32, {5, 2}), Normal(F32, {4, 1}), {2, 3, 4, 2}});
  Check({Normal(F32, {3, 1, 5}), Normal(F32, {5, 2}), Normal(F32, {}), {3, 1, 2}});
  Check({Normal(F32, {4, 5}), Normal(F32, {3, 5, 2}), std::nullopt, {3, 4, 2}});
  Check({Normal(F32, {2, 1, 3, 4, 5}),
         Normal(F32, {4, 1, 5, 2}),
         Normal(F32, {3, 1, 1}),
         {2, 4, 3, 4, 2}});
}

TEST_P(Sgemm, HandlesEmptyDimensions) {
  Conforms(
      {"sgemm", {Array(F32, {2, 0}), Array(F32, {0, 3}), Array(F32, {2, 3}, 4)}, {{"beta", 0.5}}},
      {Array(F32, {2, 3}, 2)});
  Check({Array(F32, {2, 0}), Array(F32, {0, 3}), std::nullopt, {2, 3}});
  Check({Array(F32, {4, 2, 0}), Array(F32, {4, 0, 3}), Normal(F32, {3}), {4, 2, 3}, 2, 3});
  Check({Array(F32, {4, 2, 0}), Array(F32, {0, 3}), std::nullopt, {4, 2, 3}});
  Check({Array(F32, {0, 5}), Normal(F32, {5, 3}), std::nullopt, {0, 3}});
  Check({Array(F32, {0, 2, 5}), Normal(F32, {5, 3}), std::nullopt, {0, 2, 3}});
}

TEST_P(Sgemm, DoesNotReadCWithBetaZero) {
  Conforms({"sgemm",
            {Array(F32, {1, 2}, {2, 3}), Array(F32, {2, 1}, {4, 5}), Array(F32, {1, 1}, NAN)},
            {{"beta", 0}}},
           {Array(F32, {1, 1}, 23)});
}

TEST_P(Sgemm, KeepsAllOfFloat32UnlessTf32IsAsked) {
  Array identity(F32, {128, 128});
  for (int64_t i = 0; i < 128; i++) identity[i * 129] = 1;
  const Array x(F32, {128, 128}, 2049);
  for (const char *precision : {"fp32", "ieee"}) {
    EXPECT_TRUE(Close(Results({"sgemm", {x, identity}, {{"precision", precision}}}).at(0), x));
  }
  EXPECT_TRUE(Close(Results({"sgemm", {x, identity}, {{"precision", "tf32"}}}).at(0), x, 1 << 13));
}

TEST_P(Sgemm, OutputMayBeAnyInput) {
  const Product product = {
      Normal(F32, {9, 9}), Normal(F32, {9, 9}), Normal(F32, {9, 9}), {9, 9}, 2, 3};
  for (int aliased = 0; aliased < 3; aliased++) {
    const std::vector<Tensor> inputs = UploadInputs(product.call());
    std::vector<Tensor> outputs = {inputs[aliased]};
    ASSERT_OK(Invoke(product.call(), inputs, &outputs));
    EXPECT_TRUE(Close(Download(inputs[aliased]), product.Reference(), 64, 4));
  }
}

TEST_P(Sgemm, TakesInputsThatRepeatTheirElements) {
  std::vector<Tensor> inputs = {Upload(Array(F32, {3}, {1, 2, 3})), Upload(Array(F32, {}, 2))},
                      outputs;
  ASSERT_OK(tenon_tensor_broadcast(&inputs[0], 2, Shape{2, 3}.data(), &inputs[0]));
  ASSERT_OK(tenon_tensor_broadcast(&inputs[1], 2, Shape{3, 4}.data(), &inputs[1]));
  ASSERT_OK(Invoke({"sgemm", {}}, inputs, &outputs));
  EXPECT_TRUE(Close(Download(outputs[0]), Array(F32, {2, 4}, 12)));
}

TEST_P(Sgemm, RefusesBadInput) {
  const Array a(F32, {2, 3}), b(F32, {3, 4});
  Refuses({"sgemm", {a}}, {"b is required"});
  Refuses({"sgemm", {a, b, a, a}}, {"at most 3 inputs"});
  Refuses({"sgemm", {Array(F32, {3}), b}}, {"a has shape [3]", "rank"});
  Refuses({"sgemm", {a, Array(TENON_FLOAT64, {3, 4})}}, {"b has dtype float64", "float32"});
  Refuses({"sgemm", {a, a}}, {"inner sizes", "[2, 3]"});
  Refuses({"sgemm", {Array(F32, {2, 2, 3}), Array(F32, {3, 3, 4})}}, {"batch", "broadcast"});
  Refuses({"sgemm", {a, b, Array(F32, {3})}}, {"c has shape [3]", "[2, 4]"});
  Refuses({"sgemm", {a, b, Array(F32, {1, 2, 4})}}, {"c has shape [1, 2, 4]"});
  Refuses({"sgemm", {a, b}, {{"gamma", 1}}}, {"unknown attribute 'gamma'", "alpha, beta"});
  Refuses({"sgemm", {a, b}, {{"alpha", "big"}}}, {"alpha must be a number"});
  Refuses({"sgemm", {a, b}, {{"alpha", 1e300}}}, {"alpha", "overflows"});
  Refuses({"sgemm", {a, b}, {{"precision", "fp8"}}}, {"precision is 'fp8'", "fp32, ieee, tf32"});
  Refuses({"sgemm", {Array(F32, {1L << 40, 0}), Array(F32, {0, 1L << 40})}}, {"out", "overflows"});
  Refuses({"sgemm", {a, b}}, {"output out has shape [2]", "[2, 4]"});
}

ON_EVERY_DEVICE(Sgemm);

}  // namespace
