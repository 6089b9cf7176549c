// tenon/model.h: arguments, requests' options, threads and devices.
#include <atomic>
#include <thread>

#include "tests/model/sample_model.h"
#include "tests/support/harness.h"

namespace {

using onnx::kWidth;
using Model = std::unique_ptr<tenon_model, Destroyer<tenon_model, tenon_model_destroy>>;

constexpr tenon_dtype F32 = TENON_FLOAT32;

Array ResultFor(Array x) {
  for (double &value : x.values) value = std::max(value + 1, 0.0) / x.shape[0];
  return x;
}

class Models : public DeviceTest {
 protected:
  Model Load(const std::string &file = onnx::SampleModel(false),
             tenon_device_type where = GetParam()) {
    auto options = Sized<tenon_model_options>();
    options.device = {where, 0};
    tenon_model *model = nullptr;
    EXPECT_OK(tenon_model_parse(runtime(), file.data(), file.size(), &options, &model));
    return Model(model);
  }

  Request Begin(void (*adjust)(tenon_request_options &)) {
    tenon_request_options options = request_options();
    adjust(options);
    tenon_request *request = nullptr;
    EXPECT_OK(tenon_request_begin(runtime(), &options, &request));
    return Request(request);
  }

  void ExpectRight(tenon_request *request, const Model &model, const Array &x) {
    const Tensor input = Upload(x);
    Tensor y;
    ASSERT_OK(tenon_model_run(request, model.get(), &input, 1, &y, 1));
    EXPECT_TRUE(Close(Download(y), ResultFor(x), 2));
  }

  uint64_t LiveBytes() {
    auto stats = Sized<tenon_memory_stats>();
    EXPECT_OK(tenon_runtime_memory_stats(runtime(), device(), TENON_MEMORY_DEVICE, &stats));
    return stats.live.current;
  }
};

TEST_P(Models, ListTheirInputsAndOutputs) {
  const Model model = Load();
  EXPECT_STREQ(tenon_model_input_at(model.get(), 0)->name, "x");
  EXPECT_STREQ(tenon_format_port(tenon_model_input_at(model.get(), 0)).text, "float32[rows, 20]");
  EXPECT_STREQ(tenon_model_output_at(model.get(), 1)->name, "flat");
  EXPECT_EQ(tenon_model_input_at(model.get(), 1), nullptr);
  EXPECT_EQ(tenon_model_output_at(model.get(), 2), nullptr);
}

TEST_P(Models, TakeInputsAndSuppliedOutputsInEveryLayout) {
  const Model model = Load();
  const Array x = Normal(F32, {7, kWidth});
  for (int layout = 0; layout < SHIM_LAYOUT_COUNT; layout++) {
    const Tensor input = Upload(x, shim_layout(layout));
    Tensor outputs[] = {Poisoned(F32, x.shape, shim_layout(layout)), {}};
    ASSERT_OK(tenon_model_run(request_, model.get(), &input, 1, outputs, 2));
    EXPECT_TRUE(Close(Download(outputs[0]), ResultFor(x), 2));
    EXPECT_TRUE(GuardsIntact(outputs[0]));
    EXPECT_EQ(Download(outputs[1])[1], x[kWidth]);
  }
}

TEST_P(Models, WriteASuppliedOutputDirectlyUnlessItIsAnInput) {
  const Model model = Load();
  const Array x = Normal(F32, {7, kWidth});
  Tensor input = Upload(x), outputs[] = {Poisoned(F32, x.shape), Poisoned(F32, {7 * kWidth})};
  const uint64_t before = request_stats().allocations;
  ASSERT_OK(tenon_model_run(request_, model.get(), &input, 1, outputs, 1));
  // The arena, the divisor, and the other output.
  if (tenon_request_is_caching(request_)) EXPECT_EQ(request_stats().allocations - before, 3U);
  outputs[0] = input;
  ASSERT_OK(tenon_model_run(request_, model.get(), &input, 1, outputs, 2));
  EXPECT_TRUE(Close(Download(input), ResultFor(x), 2));
  EXPECT_EQ(Download(outputs[1])[1], x[kWidth]);
}

TEST_P(Models, RunByNameFromAndToTheHost) {
  const Model model = Load(onnx::SampleModel(true));
  std::vector<float> values(2 * kWidth, 3), results(values.size());
  values[5] = -4;
  auto memory = Sized<tenon_external_memory>();
  Tensor x, outputs[2];
  memory.data = values.data();
  ASSERT_OK(tenon_tensor_wrap(&memory, F32, 2, Shape{2, kWidth}.data(), &x));
  memory.data = results.data();
  ASSERT_OK(tenon_tensor_wrap(&memory, F32, 2, Shape{2, kWidth}.data(), &outputs[1]));
  const char *input = "x", *names[] = {"distinct", "y"};
  ASSERT_OK(tenon_model_run_by_name(request_, model.get(), &input, &x, 1, names, outputs, 2));
  EXPECT_TRUE(Close(Download(outputs[0]), Array(F32, {2}, {-4, 3})));
  EXPECT_EQ(results[4] + results[5], 2);
}

TEST_P(Models, RefuseBadArgumentsAndAllocateNothing) {
  const Model model = Load();
  const Tensor x = Upload(Array(F32, {2, kWidth}));
  Tensor outputs[3] = {{}, Poisoned(F32, {3})};
  const char *twice[] = {"y", "y"}, *input = "x";
  const auto run = [&](int inputs, int count) {
    return tenon_model_run(request_, model.get(), &x, inputs, outputs, count);
  };
  EXPECT_INVALID(run(0, 1), "input 'x' is missing");
  EXPECT_INVALID(run(1, 3), "3 outputs were given, but the model has 2: 'y', 'flat'");
  EXPECT_INVALID(run(1, 2), "output 'flat': it is float32[3], but the result is float32[40]");
  EXPECT_INVALID(run(-1, 1), "negative");
  EXPECT_INVALID(tenon_model_run_by_name(request_, model.get(), &input, &x, 1, twice, outputs, 2),
                 "'y' is given twice");
  EXPECT_INVALID(tenon_model_run(nullptr, model.get(), &x, 1, outputs, 1), "NULL");
  EXPECT_INVALID(tenon_model_run(request_, nullptr, &x, 1, outputs, 1), "NULL");
  EXPECT_EQ(outputs[0].storage, nullptr);
  tenon_model *none = nullptr;
  EXPECT_INVALID(tenon_model_load(runtime(), nullptr, nullptr, &none), "NULL");
  EXPECT_INVALID(tenon_model_parse(nullptr, "", 1, nullptr, &none), "NULL");
  const tenon_model_options unsized = {};
  EXPECT_INVALID(tenon_model_parse(runtime(), "", 1, &unsized, &none), "struct_size");
}

TEST_P(Models, KeepToTheRequestsBudgetWithoutTheWeights) {
  const Model model = Load();
  const Request request = Begin([](auto &options) { options.memory_budget = 1 << 20; });
  const Tensor large = Upload(Array(F32, {10000, kWidth}));
  Tensor y;
  EXPECT_FAILS(tenon_model_run(request.get(), model.get(), &large, 1, &y, 1), TENON_OUT_OF_MEMORY,
               "budget");
  auto stats = Sized<tenon_request_stats>();
  ASSERT_OK(tenon_request_memory_stats(request.get(), &stats));
  EXPECT_EQ(stats.live_bytes, 0U);
  ExpectRight(request.get(), model, Normal(F32, {100, kWidth}));
}

TEST_P(Models, ReuseMemoryInOneArenaUnlessTheCacheIsOff) {
  std::string chain = onnx::Input("0", kWidth) +
                      onnx::Constant("w", {kWidth, kWidth}, std::vector<float>(kWidth * kWidth));
  for (int i = 0; i < 20; i++)
    chain += i % 2 ? onnx::Node("Relu", {std::to_string(i)}, {std::to_string(i + 1)})
                   : onnx::Node("MatMul", {std::to_string(i), "w"}, {std::to_string(i + 1)});
  const Model model = Load(onnx::Model(chain + onnx::Output("20")));
  const Tensor x = Upload(Array(F32, {64, kWidth}));
  auto memory = Sized<tenon_model_memory>();
  ASSERT_OK(tenon_model_plan_memory(request_, model.get(), &x, 1, &memory));
  EXPECT_EQ(memory.arena_bytes, 2U * 64 * kWidth * 4);
  EXPECT_EQ(memory.most_live_bytes, memory.arena_bytes);
  for (const Request &request :
       {Begin([](auto &) {}), Begin([](auto &o) { o.no_memory_caching = true; })}) {
    Tensor y;
    auto stats = Sized<tenon_request_stats>();
    ASSERT_OK(tenon_model_run(request.get(), model.get(), &x, 1, &y, 1));
    ASSERT_OK(tenon_request_memory_stats(request.get(), &stats));
    EXPECT_EQ(stats.allocations, tenon_request_is_caching(request.get()) ? 2U : 10U);
    EXPECT_LE(stats.peak_bytes, memory.arena_bytes + memory.output_bytes);
    EXPECT_OK(tenon_request_wait(request.get()));
  }
}

TEST_P(Models, TraceEachNodeUnderItsName) {
  const Model model = Load();
  const Request request = Begin([](auto &options) { options.profile = TENON_PROFILE_KERNELS; });
  ExpectRight(request.get(), model, Normal(F32, {3, kWidth}));
  const Trace trace = TakeTrace(request.get());
  std::vector<std::string> spans;
  for (const tenon_trace_event &event : EventsOf(trace)) {
    if (event.kind == TENON_EVENT_SPAN) spans.emplace_back(event.name);
  }
  EXPECT_EQ(spans,
            (std::vector<std::string>{"/product .. /positive", "/either", "/same", "/y", "/flat"}));
}

TEST_P(Models, ServeManyThreadsAndShapesWithOneCopyOfTheWeights) {
  const Model model = Load(onnx::SampleModel(false), TENON_DEVICE_CPU);
  const uint64_t loaded_bytes = LiveBytes();
  std::vector<std::thread> threads(6);
  for (std::thread &thread : threads) {
    thread = std::thread([&, first = &thread - threads.data()] {
      for (int64_t rows = first; rows < 1500; rows += 5) {
        const Request request = Begin([](auto &) {});
        const std::vector<float> values(rows * kWidth, static_cast<float>(rows - 1));
        Tensor x, y;
        ASSERT_OK(tenon_tensor_from_values(request.get(), values.data(), F32, 2,
                                           Shape{rows, kWidth}.data(), &x));
        ASSERT_OK(tenon_model_run(request.get(), model.get(), &x, 1, &y, 1));
        ASSERT_OK(tenon_to_host(request.get(), &y, &y));
        ASSERT_OK(tenon_request_wait(request.get()));
        ASSERT_EQ(std::count(static_cast<float *>(y.data),
                             static_cast<float *>(y.data) + rows * kWidth, 1),
                  rows * kWidth);
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
  // The CPU had its copy from the load, and a GPU has got its own since.
  EXPECT_LT(LiveBytes() - loaded_bytes, (on_gpu() ? 2U : 1U) * kWidth * kWidth * sizeof(float));
}

TEST_P(Models, RunOnTheCpuWhereverTheyWereLoaded) {
  const Model model = Load();
  const Request on_cpu = BeginRequest(runtime(), TENON_PROFILE_OFF, tenon_cpu());
  const std::vector<float> values(kWidth, 2);
  Tensor x, y;
  ASSERT_OK(
      tenon_tensor_from_values(on_cpu.get(), values.data(), F32, 2, Shape{1, kWidth}.data(), &x));
  ASSERT_OK(tenon_model_run(on_cpu.get(), model.get(), &x, 1, &y, 1));
  EXPECT_EQ(static_cast<float *>(y.data)[kWidth - 1], 3);
}

TEST_P(Models, CanBeCapturedInAGraphThatOutlivesThem) {
  if (!tenon_request_is_caching(request_)) GTEST_SKIP() << "graphs need the cache";
  Model model = Load();
  const Array first = Normal(F32, {4, kWidth}), second = Normal(F32, {4, kWidth});
  Tensor x = Upload(first), y, replayed;
  const Graph graph = Capture(
      request_, &x, &y, [&](tenon_request *captured, const tenon_tensor *in, tenon_tensor *out) {
        return tenon_model_run(captured, model.get(), in, 1, out, 1);
      });
  model.reset();
  x = Upload(second);
  ASSERT_OK(Replay(request_, graph, &x, &replayed));
  EXPECT_TRUE(Close(Download(y), ResultFor(first), 2));
  EXPECT_TRUE(Close(Download(replayed), ResultFor(second), 2));
}

TEST_P(Models, PrepareACustomOpOnceWithItsConstants) {
  static std::atomic<int> prepared, released;
  static const tenon_op op = [] {
    tenon_op twice = Sized<tenon_op>();
    twice.name = "prepared_add";
    twice.inputs[0] = {"x", 0}, twice.inputs[1] = {"w", 0}, twice.outputs[0] = {"y", 0};
    twice.shape = [](tenon_call *call) {
      return tenon_call_declare_output(call, 0, F32, 2, call->inputs[0]->shape);
    };
    twice.cpu = twice.cuda = [](tenon_call *call) {
      tenon_tensor y = *call->outputs[0];
      TENON_REQUIRE(call->state, "was not prepared");
      return tenon_add(call->request, call->inputs[0], call->inputs[1], &y);
    };
    twice.prepare = [](tenon_call *call) {
      TENON_REQUIRE(!call->inputs[0] && call->inputs[1], "only w is constant");
      return prepared++, call->state = &prepared, TENON_OK;
    };
    twice.release = [](void *) { released++; };
    return twice;
  }();
  static const tenon_status registered = tenon_op_register(runtime(), &op);
  ASSERT_OK(registered);
  prepared = released = 0;
  Model model = Load(
      onnx::Model(onnx::Input("x", 1) + onnx::Constant<float>("w", {1}, {1}) + onnx::Output("y") +
                  onnx::Node("prepared_add", {"x", "w"}, {"y"}, onnx::Field(7, "mine"))));
  for (const double value : {2, 5}) ExpectRight(request_, model, Array(F32, {1, 1}, value));
  ASSERT_OK(tenon_request_wait(request_));
  model.reset();
  EXPECT_EQ(prepared, 1);
  EXPECT_EQ(released, 1);
}

ON_EVERY_DEVICE(Models);

}  // namespace
