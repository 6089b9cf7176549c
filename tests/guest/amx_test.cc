// AMX changes what signal stacks a process may have, and a host may have its own use for the tiles.
#include <array>
#include <csignal>

#include "tenon/tenon.h"
#include "tests/support/handles.h"

namespace {

// Runs a model in bfloat16 on this thread, and returns the instructions that it had.
tenon_cpu_isa RunInBfloat16() {
  auto options = Sized<tenon_runtime_options>();
  auto loading = Sized<tenon_model_options>();
  auto info = Sized<tenon_device_info>();
  options.cpu_only = true;
  options.cpu_threads = 1;
  loading.precision = "bf16";
  tenon_runtime *runtime = nullptr;
  tenon_model *model = nullptr;
  EXPECT_OK(tenon_runtime_create(&options, &runtime));
  EXPECT_OK(tenon_model_load(runtime, "examples/digits/data/model.onnx", &loading, &model));
  const Request request = BeginRequest(runtime);
  const float pixels[8][32] = {};
  Tensor x, y;
  EXPECT_OK(tenon_tensor_from_values(request.get(), pixels, TENON_FLOAT32, 3,
                                     Shape{1, 8, 32}.data(), &x));
  EXPECT_OK(tenon_model_run(request.get(), model, &x, 1, &y, 1));
  EXPECT_OK(tenon_runtime_device_info(runtime, {TENON_DEVICE_CPU, 0}, &info));
  tenon_model_destroy(model);
  tenon_runtime_destroy(runtime);
  return info.cpu_isa;
}

TEST(Amx, IsLeftAloneUntilTheHostAsks) {
  EXPECT_LT(RunInBfloat16(), TENON_ISA_AMX);
  std::array<char, 8192> bytes;
  stack_t small = {bytes.data(), 0, bytes.size()}, usual;
  ASSERT_EQ(sigaltstack(&small, &usual), 0);
  ASSERT_EQ(sigaltstack(&usual, nullptr), 0);
}

#ifdef __x86_64__
TEST(Amx, KeepsTheHostsLayoutOfTiles) {
  if (!tenon_enable_amx()) GTEST_SKIP() << "this CPU lacks AMX";
  std::array<uint8_t, 64> hosts = {1}, after = {};
  hosts[16] = 8, hosts[48] = 3;  // One tile, of three rows of eight bytes.
  asm volatile("ldtilecfg %0" : : "m"(hosts));
  EXPECT_EQ(RunInBfloat16(), TENON_ISA_AMX);
  asm volatile("sttilecfg %0\n\ttilerelease" : "=m"(after));
  EXPECT_EQ(after, hosts);
}
#endif

}  // namespace
