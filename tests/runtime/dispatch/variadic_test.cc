// Ops with any number of inputs or outputs.
#include <numeric>

#include "tests/runtime/sample_ops.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

class Variadic : public DeviceTest {
 protected:
  static std::vector<tenon_tensor *> PointersTo(std::vector<Tensor> &tensors) {
    std::vector<tenon_tensor *> pointers(tensors.size());
    for (size_t i = 0; i < tensors.size(); i++) pointers[i] = &tensors[i];
    return pointers;
  }

  static tenon_status Concat(tenon_request *request, std::vector<Tensor> &parts,
                             tenon_tensor *whole) {
    return tenon_op_call(request, &concat_op, PointersTo(parts).data(),
                         static_cast<int>(parts.size()), nullptr, &whole, 1);
  }

  static tenon_status Split(tenon_request *request, const tenon_tensor *whole,
                            std::vector<Tensor> &parts) {
    return tenon_op_call(request, &split_op, &whole, 1, nullptr, PointersTo(parts).data(),
                         static_cast<int>(parts.size()));
  }
};

TEST_P(Variadic, ConcatTakesFromOneTensorToAHundredInAnyLayout) {
  for (const int count : {1, TENON_MAX_INPUTS, TENON_MAX_INPUTS + 1, 100}) {
    std::vector<Tensor> parts;
    std::vector<double> all;
    for (int i = 0; i < count; i++) {
      const Array part = Normal(F32, {1 + i % 3});
      parts.push_back(Upload(part, i % 2 ? SHIM_GAPPED : SHIM_CONTIGUOUS));
      all.insert(all.end(), part.values.begin(), part.values.end());
    }
    Tensor whole;
    ASSERT_OK(Concat(request_, parts, &whole));
    EXPECT_EQ(Download(whole).values, all);
  }
}

TEST_P(Variadic, SplitFillsAHundredOutputsAllocatedOrSupplied) {
  const Array x = Normal(F32, {200});
  const Tensor whole = Upload(x);
  std::vector<Tensor> parts(100);
  for (int i = 0; i < 100; i += 3) parts[i] = Poisoned(F32, {2}, SHIM_GAPPED);
  ASSERT_OK(Split(request_, &whole, parts));
  for (int64_t i = 0; i < 100; i++)
    EXPECT_EQ(Download(parts[i]).values, (std::vector{x[2 * i], x[2 * i + 1]}));
}

TEST_P(Variadic, ReplaysInAGraph) {
  if (!tenon_request_is_caching(request_)) GTEST_SKIP() << "graphs need the cache";
  const Tensor first = Upload(Array(F32, {40}));
  Tensor y;
  const Graph graph = Capture(request_, &first, &y, [](auto *request, auto *in, auto *out) {
    std::vector<Tensor> parts(40);
    TENON_TRY(Split(request, in, parts));
    std::reverse(parts.begin(), parts.end());
    return Concat(request, parts, out);
  });
  Array x = Normal(F32, {40});
  const Tensor second = Upload(x);
  ASSERT_OK(Replay(request_, graph, &second, &y));
  std::reverse(x.values.begin(), x.values.end());
  EXPECT_TRUE(Close(Download(y), x));
}

TEST_P(Variadic, AFaultIsNamedByItsPlace) {
  std::vector<Tensor> parts(60, Upload(Array(F32, {1}))), none;
  Tensor whole;
  EXPECT_INVALID(Concat(request_, none, &whole), "parts[0] is required");
  parts[57] = Upload(Array(TENON_INT8, {1}));
  EXPECT_INVALID(Concat(request_, parts, &whole), "concat: parts[57] has dtype int8");
  parts[31] = Tensor();
  EXPECT_INVALID(Concat(request_, parts, &whole), "parts[31] is unset");
  parts.resize(TENON_MAX_VARIADIC + 1);
  EXPECT_INVALID(Concat(request_, parts, &whole), "at most 16384 inputs");

  whole = Upload(Array(F32, {20}));
  std::vector<Tensor> outputs(20);
  outputs[3] = outputs[17] = parts[0];
  EXPECT_INVALID(Split(request_, &whole, outputs), "parts[3] and parts[17] overlap");
  EXPECT_EQ(outputs[0].storage, nullptr);
}

TEST_P(Variadic, IsDescribedAndMustComeLast) {
  char text[64];
  tenon_op_describe(&concat_op, text, sizeof text);
  EXPECT_STREQ(text, "concat(parts...) -> whole");
  tenon_op op = concat_op;
  op.inputs[1] = {"after", 0};
  EXPECT_INVALID(tenon_op_register(runtime(), &op), "'parts' is variadic");
}

ON_EVERY_DEVICE(Variadic);

}  // namespace
