// Loads examples/custom_op, and plugins that are wrong.
#include <elf.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/harness.h"

namespace {

constexpr char kPlugin[] = "examples/custom_op/libbias_gelu.so";
constexpr tenon_dtype F32 = TENON_FLOAT32;

class CustomOp : public DeviceTest {
 protected:
  static void SetUpTestSuite() { ASSERT_OK(tenon_plugin_load(runtime(), kPlugin)); }

  static tenon_status Apply(tenon_request *request, const tenon_tensor *x, const tenon_tensor *bias,
                            tenon_tensor *y) {
    const Attribute scale("scale", 2.0);
    const tenon_tensor *inputs[] = {x, bias};
    return tenon_op_call_by_name(request, "bias_gelu", inputs, 2, &scale, 1, &y, 1);
  }

  static Array Reference(Array x, const Array &bias) {
    for (int64_t i = 0; i < x.size(); i++) {
      const double sum = 2 * x[i] + bias[i % bias.size()];
      x[i] = sum * std::erfc(-sum / std::sqrt(2)) / 2;
    }
    return x;
  }
};

TEST_P(CustomOp, GetsStridesValidationBudgetsGraphsAndProfilingForNothing) {
  const Array values = Normal(F32, {33, 70}), others = Normal(F32, {33, 70}),
              offsets = Normal(F32, {70});
  Tensor x = Upload(values, SHIM_TRANSPOSED), bias = Upload(offsets, SHIM_REVERSED), y;
  ASSERT_OK(Apply(request_, &x, &bias, &y));
  EXPECT_TRUE(Close(Download(y), Reference(values, offsets), 8));
  Refuses({"bias_gelu", {values, Array(F32, {7})}}, {"bias has shape [7]", "[70]"});

  const Graph graph = Capture(
      request_, &x, &y, [&](tenon_request *captured, const tenon_tensor *in, tenon_tensor *out) {
        return Apply(captured, in, &bias, out);
      });
  x = Upload(others);
  ASSERT_OK(tenon_request_wait(request_));
  tenon_request_options options = request_options();
  options.profile = TENON_PROFILE_KERNELS;
  options.memory_budget = 1000;
  tenon_request *begun;
  ASSERT_OK(tenon_request_begin(runtime(), &options, &begun));
  const Request request(begun);
  Tensor refused;
  ASSERT_OK(Replay(begun, graph, &x, &y));
  EXPECT_FAILS(Apply(begun, &x, &bias, &refused), TENON_OUT_OF_MEMORY, "bias_gelu", "budget");
  EXPECT_NE(TextOf(TakeTrace(begun), TENON_TRACE_TABLE)
                .find(on_gpu() ? "    bias_gelu_kernel " : "  bias_gelu "),
            std::string::npos);
  EXPECT_TRUE(Close(Download(y), Reference(others, offsets), 8));
}

ON_EVERY_DEVICE(CustomOp);

class Plugins : public testing::Test {
 protected:
  void SetUp() override {
    auto options = Sized<tenon_runtime_options>();
    options.cpu_only = true;
    ASSERT_OK(tenon_runtime_create(&options, &runtime_));
  }

  void TearDown() override { tenon_runtime_destroy(runtime_); }

  std::vector<std::string> Schemas() const {
    std::vector<std::string> schemas;
    while (const tenon_op *op = tenon_op_at(runtime_, static_cast<int>(schemas.size()))) {
      std::string text(tenon_op_describe(op, nullptr, 0), ' ');
      tenon_op_describe(op, text.data(), text.size() + 1);
      schemas.push_back(text);
    }
    return schemas;
  }

  tenon_status Load(const std::string &name) {
    return tenon_plugin_load(runtime_, ("tests/examples/lib" + name + ".so").c_str());
  }

  tenon_runtime *runtime_ = nullptr;
};

TEST_F(Plugins, ABadOneIsNamedAndLeavesTheRegistryAsItWas) {
  const auto before = Schemas();
  EXPECT_FAILS(Load("duplicate"), TENON_ALREADY_EXISTS, "libduplicate.so", "'relu'");
  EXPECT_FAILS(Load("twins"), TENON_ALREADY_EXISTS, "'good'");
  EXPECT_INVALID(Load("shapeless"), "'shapeless'", "no shape function");
  EXPECT_FAILS(Load("old"), TENON_UNSUPPORTED, "ABI version 1", "rebuild it");
  EXPECT_FAILS(Load("unmarked"), TENON_BAD_FILE, "not a Tenon plugin");
  EXPECT_FAILS(Load("absent"), TENON_NOT_FOUND, "libabsent.so");
  EXPECT_FAILS(tenon_plugin_load(runtime_, "libm.so.6"), TENON_NOT_FOUND, "libm.so.6");
  EXPECT_FAILS(tenon_plugin_load(runtime_, "examples/digits/data/line.png"), TENON_BAD_FILE,
               "cannot load");
  EXPECT_EQ(Schemas(), before);
}

TEST_F(Plugins, OneThatIsCutShortOrIsNoFileIsRefused) {
  namespace fs = std::filesystem;
  const std::string path = testing::TempDir() + "/damaged" + std::to_string(getpid()) + ".so";
  fs::copy_file(kPlugin, path);
  fs::permissions(path, fs::perms::owner_all);
  for (const size_t size : {2000, 1000, 100}) {  // Within the code of even the smallest build.
    fs::resize_file(path, size);
    EXPECT_FAILS(tenon_plugin_load(runtime_, path.c_str()), TENON_BAD_FILE, path, "truncated");
  }
  fs::resize_file(path, 0);
  EXPECT_FAILS(tenon_plugin_load(runtime_, path.c_str()), TENON_BAD_FILE, "cannot load", "damaged");
  fs::remove(path);
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_FAILS(tenon_plugin_load(runtime_, path.c_str()), TENON_BAD_FILE, "not a regular file");
  fs::remove(path);
  EXPECT_FAILS(tenon_plugin_load(runtime_, "examples"), TENON_BAD_FILE, "not a regular file");
}

// As strip leaves the segment of thread-local zeros.
TEST_F(Plugins, OneWithAnEmptySegmentPastItsEndLoads) {
  std::ifstream original(kPlugin, std::ios::binary);
  std::vector<char> bytes(std::istreambuf_iterator<char>(original), {});
  const auto *header = reinterpret_cast<Elf64_Ehdr *>(bytes.data());
  auto *first = reinterpret_cast<Elf64_Phdr *>(&bytes[header->e_phoff]),
       *end = first + header->e_phnum;
  auto *empty = std::find_if(first, end, [](const auto &s) { return s.p_type == PT_GNU_STACK; });
  ASSERT_NE(empty, end);
  empty->p_offset = bytes.size() + 4096;
  const std::string path = testing::TempDir() + "/stripped" + std::to_string(getpid()) + ".so";
  std::ofstream(path, std::ios::binary)
      .write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  EXPECT_OK(tenon_plugin_load(runtime_, path.c_str()));
  std::filesystem::remove(path);
}

TEST_F(Plugins, AMissingKernelIsNamed) {
  ASSERT_OK(Load("faulting"));
  EXPECT_FAILS(tenon_op_call_by_name(BeginRequest(runtime_).get(), "fault", nullptr, 0, nullptr, 0,
                                     nullptr, 0),
               TENON_UNSUPPORTED, "fault", "no CPU kernel");
}

TEST_F(Plugins, OneLoadsWhileOtherThreadsListAndFind) {
  std::thread reader([&] {
    for (const tenon_op *op; tenon_op_find(runtime_, "bias_gelu", &op) != TENON_OK;) Schemas();
  });
  EXPECT_OK(tenon_plugin_load(runtime_, kPlugin));
  reader.join();
  EXPECT_EQ(
      Schemas().front(),
      "sgemm(a, b, c?; alpha=1, beta=1, trans_a=false, trans_b=false, precision=fp32) -> out");
  EXPECT_THAT(Schemas(), testing::Contains(testing::StartsWith("unique(x; dim=none, ")));
  EXPECT_EQ(Schemas().back(), "bias_gelu(x, bias; scale=1) -> y");
  EXPECT_FAILS(tenon_plugin_load(runtime_, kPlugin), TENON_ALREADY_EXISTS, "bias_gelu");
  char cut[6];
  EXPECT_GT(tenon_op_describe(tenon_op_at(runtime_, 0), cut, sizeof cut), sizeof cut);
  EXPECT_STREQ(cut, "sgemm");
}

}  // namespace
