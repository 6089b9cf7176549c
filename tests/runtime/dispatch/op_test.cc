// The registry, and what the runtime does round any op's kernel.
#include <atomic>
#include <thread>

#include "tests/runtime/scale_op.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32, F64 = TENON_FLOAT64;

class Registry : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(tenon_runtime_create(nullptr, &runtime_)); }
  void TearDown() override { tenon_runtime_destroy(runtime_); }

  std::vector<std::string> Names() const {
    std::vector<std::string> names;
    while (const tenon_op *op = tenon_op_at(runtime_, static_cast<int>(names.size())))
      names.emplace_back(op->name);
    return names;
  }

  tenon_runtime *runtime_ = nullptr;
};

TEST_F(Registry, ListsAndFindsOpsOfItsOwnRuntimeOnly) {
  const tenon_op *found = nullptr;
  tenon_runtime *other = nullptr;
  ASSERT_OK(tenon_runtime_create(nullptr, &other));
  ASSERT_OK(tenon_op_register(runtime_, &scale_op));
  ASSERT_OK(tenon_op_find(runtime_, "scale", &found));
  EXPECT_EQ(found, &scale_op);
  EXPECT_EQ(Names().front(), "sgemm");
  EXPECT_EQ(Names().back(), "scale");
  EXPECT_FAILS(tenon_op_find(other, "scale", &found), TENON_NOT_FOUND, "'scale'");
  tenon_runtime_destroy(other);
}

TEST_F(Registry, AnOpCanHideABuiltInOneUnlessThatIsACoreOp) {
  tenon_op own = scale_op;
  const tenon_op *found = nullptr;
  own.name = "relu";
  EXPECT_FAILS(tenon_op_register(runtime_, &own), TENON_ALREADY_EXISTS, "'relu'");
  own.name = "sqrt";
  ASSERT_OK(tenon_op_register(runtime_, &own));
  ASSERT_OK(tenon_op_find(runtime_, "sqrt", &found));
  EXPECT_EQ(found, &own);
  EXPECT_FAILS(tenon_op_register(runtime_, &own), TENON_ALREADY_EXISTS, "'sqrt'");
}

TEST_F(Registry, RefusesABadDefinitionAndStaysAsItWas) {
  const std::vector<std::string> before = Names();
  const auto attempt = [&](void (*spoil)(tenon_op &)) {
    tenon_op op = scale_op;
    spoil(op);
    return tenon_op_register(runtime_, &op);
  };
  EXPECT_FAILS(attempt([](tenon_op &op) { op.name = "sgemm"; }), TENON_ALREADY_EXISTS, "'sgemm'");
  EXPECT_INVALID(attempt([](tenon_op &op) { op.struct_size = 0; }), "struct_size");
  EXPECT_INVALID(attempt([](tenon_op &op) { op.name = nullptr; }), "no name");
  EXPECT_INVALID(attempt([](tenon_op &op) { op.shape = nullptr; }), "'scale'", "no shape function");
  EXPECT_INVALID(attempt([](tenon_op &op) { op.cpu = nullptr; }), "no kernel");
  EXPECT_INVALID(attempt([](tenon_op &op) { op.inputs[1] = op.inputs[0]; }), "two inputs");
  EXPECT_INVALID(attempt([](tenon_op &op) { op.outputs[0].flags = TENON_ARG_OPTIONAL; }),
                 "output 'y'");
  EXPECT_INVALID(attempt([](tenon_op &op) { op.attributes[1].offset = 20; }),
                 "'offset' is not a field");
  EXPECT_INVALID(attempt([](tenon_op &op) { op.default_options = nullptr; }),
                 "'factor' is not a field");
  EXPECT_EQ(Names(), before);
}

TEST_F(Registry, TakesNewOpsWhileOthersAreLookedUp) {
  std::vector<std::string> names(100);
  std::vector<tenon_op> ops(names.size(), scale_op);
  std::atomic<bool> done = false;
  std::thread reader([&] {
    const tenon_op *found = nullptr;
    while (!done) EXPECT_FAILS(tenon_op_find(runtime_, "missing", &found), TENON_NOT_FOUND);
  });
  for (size_t i = 0; i < ops.size(); i++) {
    ops[i].name = (names[i] = "scale" + std::to_string(i)).c_str();
    EXPECT_OK(tenon_op_register(runtime_, &ops[i]));
  }
  done = true;
  reader.join();
  EXPECT_EQ(Names().back(), "scale99");
}

class OpCall : public DeviceTest {
 protected:
  tenon_status Scale(const tenon_tensor &x, const void *options, tenon_tensor *y) {
    const tenon_tensor *input = &x;
    return tenon_op_call(request_, &scale_op, &input, 1, options, &y, 1);
  }
};

TEST_P(OpCall, ACustomKernelSeesOnlyContiguousSeparateTensorsAndNeverFallsBack) {
  Tensor x = Upload(Array(F64, {2, 2}, {1, 2, 3, 4}), SHIM_REVERSED), transposed;
  if (on_gpu()) {
    EXPECT_FAILS(Scale(x, nullptr, &transposed), TENON_UNSUPPORTED, "scale: has no CUDA kernel");
    return;
  }
  ASSERT_OK(tenon_tensor_permute(&x, 2, Shape{1, 0}.data(), &transposed));
  ASSERT_OK(Scale(x, nullptr, &transposed));
  EXPECT_TRUE(Close(Download(x), Array(F64, {2, 2}, {102, 106, 104, 108})));

  Tensor y;
  const scale_options failing = {sizeof failing, 0, 0};
  const uint64_t live = request_stats().live_bytes;
  EXPECT_FAILS(Scale(x, &failing, &y), TENON_UNSUPPORTED, "scale: failed halfway");
  EXPECT_EQ(y.storage, nullptr);
  EXPECT_EQ(request_stats().live_bytes, live);
}

TEST_P(OpCall, OptionsOfAnOlderOrNewerProgramWork) {
  const Tensor x = Upload(Array(F32, {1, 1}, 3));
  const auto square = [&](const void *options, Tensor *y) {
    return tenon_sgemm(request_, &x, &x, &x, static_cast<const tenon_sgemm_options *>(options), y);
  };
  Tensor y;
  const tenon_sgemm_options older = {
      offsetof(tenon_sgemm_options, beta), 2, -99, true, true, TENON_PRECISION_TF32};
  ASSERT_OK(square(&older, &y));
  EXPECT_EQ(Download(y)[0], 21);

  struct {
    tenon_sgemm_options known = TENON_SGEMM_DEFAULTS;
    int64_t added = 0;
  } newer;
  newer.known.struct_size = sizeof newer;
  ASSERT_OK(square(&newer, &y));
  EXPECT_EQ(Download(y)[0], 12);
  newer.added = 1;
  EXPECT_FAILS(square(&newer, &y), TENON_UNSUPPORTED, "newer Tenon");
  newer.known.struct_size = 0;
  EXPECT_INVALID(square(&newer, &y), "sgemm: options: struct_size is 0");
}

// Its typed function changes the options before it passes them on.
TEST_P(OpCall, UniqueTakesOptionsOfAnOlderOrNewerProgramToo) {
  const Tensor x = Upload(Array(F32, {3}, {5, 4, 5}));
  struct {
    tenon_unique_options known = TENON_UNIQUE_DEFAULTS;
    int64_t added = 0;
  } options;
  Tensor values, counts;
  const auto count = [&](size_t size) {
    options.known.struct_size = size;
    return tenon_unique(request_, &x, &options.known, &values, nullptr, &counts);
  };
  for (const size_t size : {offsetof(tenon_unique_options, consecutive), sizeof options}) {
    ASSERT_OK(count(size));
    EXPECT_TRUE(Close(Download(counts), Array(TENON_INT64, {2}, {1, 2})));
    counts.Release();
  }
  options.added = 1;
  EXPECT_FAILS(count(sizeof options), TENON_UNSUPPORTED, "newer Tenon");
  EXPECT_INVALID(count(0), "unique: options: struct_size is 0");
}

TEST_P(OpCall, RefusesUnusableArgumentsByName) {
  const Tensor x = Upload(Array(F32, {2, 2})), p = Upload(Array(F32, {2})), unset;
  Tensor y, wrong_type = Poisoned(F64, {2, 2}), repeating, elsewhere;
  ASSERT_OK(tenon_tensor_broadcast(&p, 2, x.shape, &repeating));
  auto memory = Sized<tenon_external_memory>();
  memory.data = x.data;
  memory.device = tenon_cuda(7);
  ASSERT_OK(tenon_tensor_wrap(&memory, F32, 2, x.shape, &elsewhere));

  EXPECT_INVALID(tenon_relu(nullptr, &x, &y), "relu: request is NULL");
  EXPECT_INVALID(tenon_relu(request_, &unset, &y), "relu: x is unset");
  EXPECT_INVALID(tenon_relu(request_, &x, nullptr), "relu: output y is NULL");
  EXPECT_INVALID(tenon_relu(request_, &x, &wrong_type), "output y has dtype float64");
  EXPECT_INVALID(tenon_relu(request_, &x, &repeating), "y is written", "overlap each other");
  EXPECT_INVALID(tenon_relu(request_, &elsewhere, &y), "relu: x is on device cuda:7");
  EXPECT_INVALID(tenon_relu(request_, &x, &elsewhere), "relu: y is on device cuda:7");
  Tensor same = Poisoned(F32, {2}), same_again = same;
  EXPECT_INVALID(tenon_copy(request_, &x, &same), "copy: ", "[2, 2] does not broadcast to [2]");
  EXPECT_INVALID(
      tenon_batch_norm_backward(request_, &x, &x, &p, &p, &p, nullptr, &y, &same, &same_again),
      "outputs grad_weight and grad_bias overlap");
  EXPECT_FAILS(tenon_op_call_by_name(request_, "unheard", nullptr, 0, nullptr, 0, nullptr, 0),
               TENON_NOT_FOUND, "'unheard'");
  EXPECT_EQ(y.storage, nullptr);
}

TEST_P(OpCall, WritesOnlyAnInputThatItsSchemaCallsMutable) {
  tenon_op op = scale_op;
  op.shape = [](tenon_call *call) {
    tenon_call_will_write(call, 0);
    return TENON_OK;
  };
  op.cpu = op.cuda = [](tenon_call *call) {
    return tenon_call_fill(call, call->inputs[0]->data, 0, 16);
  };
  const Tensor x = Upload(Array(F64, {2}, 7), SHIM_GAPPED);
  const tenon_tensor *input = &x;
  EXPECT_INVALID(tenon_op_call(request_, &op, &input, 1, nullptr, nullptr, 0), "scale: x",
                 "TENON_ARG_MUTABLE");
  EXPECT_TRUE(Close(Download(x), Array(F64, {2}, 7)));
  op.inputs[0].flags = TENON_ARG_MUTABLE;
  EXPECT_OK(tenon_op_call(request_, &op, &input, 1, nullptr, nullptr, 0));
  EXPECT_TRUE(Close(Download(x), Array(F64, {2}, 0)));
}

TEST_P(OpCall, InterleavedOutputsDoNotCountAsOverlapping) {
  const Tensor x = Upload(Array(F32, {2, 2}, {1, 10, 3, 30})), both = Poisoned(F32, {4});
  Tensor y, mean, invstd;
  ASSERT_OK(tenon_tensor_slice(&both, 0, 0, 4, 2, &mean));
  ASSERT_OK(tenon_tensor_slice(&both, 0, 1, 4, 2, &invstd));
  const tenon_batch_norm_options options = {sizeof options, 0, 0, true};
  ASSERT_OK(tenon_batch_norm(request_, &x, nullptr, nullptr, nullptr, nullptr, &options, &y, &mean,
                             &invstd));
  EXPECT_TRUE(Close(Download(both), Array(F32, {4}, {2, 1, 20, 0.1})));
}

ON_EVERY_DEVICE(OpCall);

}  // namespace
