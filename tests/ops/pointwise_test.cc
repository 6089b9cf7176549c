#include "tests/support/coordinates.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32, F16 = TENON_FLOAT16;

using Pointwise = DeviceTest;

TEST_P(Pointwise, MixesTypesAndBroadcasts) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    for (const int64_t width : {1, 7, 8, 1032}) {
      const Array a = Normal(dtype, {2, 3, width}), b = Normal(F32, {width}),
                  c = Normal(F16, {3, 1});
      Array out(dtype, a.shape);
      for (int64_t i = 0; i < a.size(); i++)
        out[i] = std::tanh(a[i] - b[i % width] * (c[Project(i, a.shape, c.shape)] + 2)) / 0.5;
      Conforms({"pointwise",
                {a, b, c},
                {{"program", "b c k add mul a sub k mul tanh k div"},
                 {"constants", std::vector{2.0, -1.0, 0.5}},
                 {"dtype", tenon_dtype_name(dtype)}}},
               {out}, 16);
    }
  }
}

TEST_P(Pointwise, ScalesAndShiftsWithAnActivation) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    for (const Shape &shape : {Shape{16}, {3, 1}, {2, 1, 16}, {49}, {2, 1, 49}}) {
      const Array a = Normal(dtype, {2, 3, std::max<int64_t>(shape.back(), 16)}),
                  b = Normal(F32, shape), c = Normal(dtype, a.shape);
      Array scaled = a, summed = a;
      for (int64_t i = 0; i < a.size(); i++) {
        const double other = b[Project(i, a.shape, shape)], sum = a[i] + other + c[i];
        scaled[i] = std::max(a[i] * other + c[i], 0.0);
        summed[i] = sum / 2 * (1 + std::erf(sum * M_SQRT1_2));
      }
      Conforms({"pointwise", {a, b, c}, {{"program", "a b mul c add relu"}}}, {scaled}, 4);
      Conforms({"pointwise", {a, b, c}, {{"program", "a b add c add gelu"}}}, {summed}, 4);
    }
  }
}

TEST_P(Pointwise, HasEveryFusibleUnaryAndBinaryOp) {
  const Array a = Normal(F32, {4, 8}, 3, 0.5), b = Normal(F32, {8});
  for (const char *op : {TENON_FUSIBLE_UNARY_OPS(NAME_OF_ROW)}) {
    const std::string program = std::string("a ") + op;
    Conforms({"pointwise", {a}, {{"program", program.c_str()}}}, {Results({op, {a}}).at(0)}, 2);
  }
  for (const char *op : kBinaryOps) {
    const std::string program = std::string("a b ") + op;
    Conforms({"pointwise", {a, b}, {{"program", program.c_str()}}}, {Results({op, {a, b}}).at(0)},
             2);
  }
}

TEST_P(Pointwise, ReportsAFloat16ThatOverflowsOnlyIfAsked) {
  Call call = {"pointwise", {Array(F32, {2}, {65519, -65520})}, {{"dtype", "float16"}}};
  Conforms(call, {Array(F16, {2}, {65504, -INFINITY})});
  call.attributes.emplace_back("check_range", true);
  std::vector<Tensor> outputs;
  const tenon_status status = Invoke(call, UploadInputs(call), &outputs);
  EXPECT_INVALID(status == TENON_OK ? tenon_request_wait(request_) : status, "float16", "bf16");
  call.inputs[0] = Array(F32, {2}, {65519, NAN});
  Conforms(call, {Array(F16, {2}, {65504, NAN})});
}

TEST_P(Pointwise, RefusesABadProgram) {
  const Array x(F32, {2});
  const auto refuses = [&](const char *program, const char *words) {
    Refuses({"pointwise", {x}, {{"program", program}}}, {words});
  };
  refuses("a cosh", "'cosh'");
  refuses("a add", "add lacks an operand");
  refuses("a b add", "reads b");
  refuses("a a", "leaves 2 values");
  refuses("", "leaves 0 values");
  refuses("a k add", "reads 1 constants");
  refuses("a a a a add add add", "more than 3 values");
  Refuses({"pointwise", {Array(TENON_FLOAT64, {2})}}, {"float64"});
  Refuses({"pointwise", {x, Array(F32, {3})}}, {"[2] and [3]"});
}

ON_EVERY_DEVICE(Pointwise);

}  // namespace
