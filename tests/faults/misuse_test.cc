// What a careless host does: each is safe, or refused by name.
#include <dlpack/dlpack.h>
#include <sys/wait.h>

#include <algorithm>

#include "tests/support/harness.h"

namespace {

// A runtime, and one of everything that depends on it, with work still queued.
struct Belongings {
  Belongings(tenon_device device, uint32_t linger_ms) {
    auto options = Sized<tenon_runtime_options>();
    options.cupti_linger_ms = linger_ms;
    options.sole_cuda_user = true;
    EXPECT_OK(tenon_runtime_create(&options, &runtime));
    BeginRequest(runtime, TENON_PROFILE_CUPTI, device);
    request = BeginRequest(runtime, TENON_PROFILE_OPS, device);
    EXPECT_OK(tenon_tensor_from_values(request.get(), &value, TENON_FLOAT32, 0, nullptr, &x));
    graph = Capture(request.get(), &x, &y, tenon_relu);
  }

  float value = 3;
  tenon_runtime *runtime = nullptr;
  Request request;
  Tensor x, y;
  Graph graph;
};

using Misuse = DeviceTest;
using MisuseDeathTest = DeviceTest;

TEST_P(Misuse, ThingsMayBeDestroyedInAnyOrder) {
  int order[] = {0, 1, 2, 3};
  do {
    Belongings own(device(), 0);
    ASSERT_OK(tenon_request_follow(request_, own.request.get()));
    for (const int which : order) {
      if (which == 0) tenon_runtime_destroy(own.runtime);
      if (which == 1) own.request.reset();
      if (which == 2) own.graph.reset();
      if (which == 3) own.x.Release();
    }
    EXPECT_EQ(Download(own.y)[0], 3);
  } while (std::next_permutation(std::begin(order), std::end(order)));
}

TEST_P(Misuse, TwoRuntimesShareTensorsButNotGraphs) {
  Belongings own(device(), 0);
  Tensor y;
  ASSERT_OK(tenon_request_follow(request_, own.request.get()));
  EXPECT_OK(tenon_relu(request_, &own.y, &y));
  EXPECT_EQ(Download(y)[0], 3);
  EXPECT_INVALID(Replay(request_, own.graph, &own.x, &y), "another device or runtime");
  tenon_runtime_destroy(own.runtime);
}

TEST_P(Misuse, ARequestThatHasEndedIsRefused) {
  tenon_request *ended = BeginRequest(runtime(), {}, device()).release();
  tenon_request_end(ended);
  tenon_request_end(ended);
  EXPECT_FAILS(tenon_request_wait(ended), TENON_INVALID_STATE, "has ended");
}

TEST_P(Misuse, AForkedChildIsRefusedAndItsParentGoesOn) {
  Belongings own(device(), 3'600'000);
  const pid_t child = fork();
  if (child == 0) {
    tenon_runtime *another;
    tenon_request *request;
    EXPECT_FAILS(tenon_runtime_create(nullptr, &another), TENON_INVALID_STATE, "forked");
    EXPECT_FAILS(tenon_request_begin(own.runtime, nullptr, &request), TENON_INVALID_STATE,
                 "forked");
    EXPECT_FAILS(tenon_runtime_health(own.runtime), TENON_INVALID_STATE, "forked");
    EXPECT_FAILS(tenon_relu(own.request.get(), &own.x, &own.y), TENON_INVALID_STATE, "forked");
    own.y.Release();
    own.graph.reset();
    own.request.reset();
    tenon_runtime_destroy(own.runtime);
    _exit(HasFailure());
  }
  int outcome = 1;
  waitpid(child, &outcome, 0);
  EXPECT_EQ(outcome, 0);
  EXPECT_OK(Replay(own.request.get(), own.graph, &own.x, &own.y));
  EXPECT_OK(tenon_request_wait(own.request.get()));
  EXPECT_EQ(Download(own.y)[0], 3);
  tenon_runtime_destroy(own.runtime);
}

TEST_P(MisuseDeathTest, ExitLeavesEverythingAliveOrDestroysItAfterMain) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  static Belongings *own;
  const auto leave = [this](bool tidies_up) {
    own = new Belongings(device(), 3'600'000);
    const auto tidy_up = [] {
      tenon_runtime_destroy(own->runtime);
      delete own;
    };
    if (tidies_up) atexit(tidy_up);
    exit(7);
  };
  EXPECT_EXIT(leave(false), testing::ExitedWithCode(7), "");
  EXPECT_EXIT(leave(true), testing::ExitedWithCode(7), "");
}

// Calls `function` with each pointer among `arguments` NULL in turn.
template <typename... Parameters, size_t... I>
void EachNullOf(const char *name, tenon_status (*function)(Parameters...),
                std::tuple<Parameters...> arguments, std::index_sequence<I...>) {
  const auto try_one = [&](auto index) {
    auto changed = arguments;
    auto &argument = std::get<decltype(index)::value>(changed);
    if constexpr (std::is_pointer_v<std::remove_reference_t<decltype(argument)>>) {
      if (!argument) return;
      argument = nullptr;
      tenon_set_error_message("%s", "");
      EXPECT_EQ(std::apply(function, changed), TENON_INVALID_ARGUMENT) << name << " " << index;
      EXPECT_STRNE(tenon_error_message(), "") << name << " " << index;
    }
  };
  (try_one(std::integral_constant<size_t, I>()), ...);
}

template <typename... Parameters, typename... Arguments>
void EachNull(const char *name, tenon_status (*function)(Parameters...), Arguments... arguments) {
  EachNullOf(name, function, std::tuple<Parameters...>(arguments...),
             std::index_sequence_for<Parameters...>());
}

#define EACH_NULL(function, ...) EachNull(#function, function, __VA_ARGS__)

TEST_P(Misuse, EveryRequiredPointerMayBeNull) {
  const Tensor square = Upload({TENON_FLOAT32, {2, 2}}), other = Upload({TENON_FLOAT32, {2, 2}});
  const tenon_tensor *x = &square, *found;
  const int64_t shape[] = {2, 2}, order[] = {1, 0};
  const tenon_op *op = tenon_op_at(runtime(), 0);
  const auto memory = Sized<tenon_external_memory>();
  const tenon_graph_function body = [](auto...) { return TENON_OK; };
  auto info = Sized<tenon_device_info>();
  auto stats = Sized<tenon_memory_stats>();
  auto used = Sized<tenon_request_stats>();
  auto state = Sized<tenon_profiler_state>();
  tenon_tensor out = {}, *outputs = &out;
  tenon_any_options options;
  tenon_runtime *rt = runtime();
  tenon_request *r = request_;
  tenon_weights *weights;
  tenon_graph *graph;
  tenon_trace *trace;
  DLManagedTensorVersioned managed = {}, *exported;
  EACH_NULL(tenon_runtime_create, nullptr, &rt);
  EACH_NULL(tenon_runtime_device_info, rt, device(), &info);
  EACH_NULL(tenon_runtime_health, rt);
  EACH_NULL(tenon_runtime_memory_stats, rt, device(), TENON_MEMORY_DEVICE, &stats);
  EACH_NULL(tenon_runtime_profiler_state, rt, &state);
  EACH_NULL(tenon_runtime_teardown_cupti, rt);
  EACH_NULL(tenon_runtime_trim_memory, rt);
  EACH_NULL(tenon_request_begin, rt, nullptr, &r);
  EACH_NULL(tenon_request_follow, r, r);
  EACH_NULL(tenon_request_memory_stats, r, &used);
  EACH_NULL(tenon_request_take_trace, r, &trace);
  EACH_NULL(tenon_request_wait, r);
  EACH_NULL(tenon_tensor_as_strided, x, 0, 2, shape, order, &out);
  EACH_NULL(tenon_tensor_broadcast, x, 2, shape, &out);
  EACH_NULL(tenon_tensor_empty, r, TENON_INT8, 2, shape, &out);
  EACH_NULL(tenon_tensor_empty_host, r, TENON_INT8, 2, shape, &out);
  EACH_NULL(tenon_tensor_from_dlpack, &managed, &out);
  EACH_NULL(tenon_tensor_from_dlpack_with_stream, &managed, nullptr, &out);
  EACH_NULL(tenon_tensor_from_values, r, shape, TENON_INT8, 2, shape, &out);
  EACH_NULL(tenon_tensor_permute, x, 2, order, &out);
  EACH_NULL(tenon_tensor_record_stream, rt, x, device(), nullptr);
  EACH_NULL(tenon_tensor_reshape, x, 2, shape, &out);
  EACH_NULL(tenon_tensor_slice, x, 0, 0, 1, 1, &out);
  EACH_NULL(tenon_tensor_to_dlpack, x, &exported);
  EACH_NULL(tenon_tensor_to_dlpack_with_stream, x, nullptr, &exported);
  EACH_NULL(tenon_tensor_transfer, r, x, &other);
  EACH_NULL(tenon_tensor_wrap, &memory, TENON_INT8, 2, order, &out);
  EACH_NULL(tenon_op_call, r, op, &x, 1, nullptr, &outputs, 1);
  EACH_NULL(tenon_op_call_by_name, r, "relu", &x, 1, nullptr, 0, &outputs, 1);
  tenon_prepared_op *prepared = nullptr;
  EACH_NULL(tenon_op_infer, r, op, &x, 1, nullptr, &out, 1, nullptr);
  EACH_NULL(tenon_op_prepare, r, op, &x, 1, nullptr, &prepared);
  EXPECT_INVALID(tenon_prepared_op_call(r, nullptr, &x, 1, &outputs, 1), "prepared is NULL");
  EACH_NULL(tenon_op_find, rt, "relu", &op);
  EACH_NULL(tenon_op_parse_options, op, nullptr, 0, &options);
  EACH_NULL(tenon_op_register, rt, op);
  EACH_NULL(tenon_plugin_load, rt, "path");
  EACH_NULL(tenon_graph_capture, r, body, nullptr, x, 1, &out, 1, &graph);
  EACH_NULL(tenon_weights_load, r, "path", &weights);
  EACH_NULL(tenon_weights_parse, r, shape, sizeof shape, &weights);
  EACH_NULL(tenon_sgemm, r, x, x, nullptr, nullptr, &out);
  EACH_NULL(tenon_ctc_loss, r, x, x, x, x, nullptr, &out);
  EACH_NULL(tenon_unique, r, x, nullptr, &out, nullptr, nullptr);
  EACH_NULL(tenon_batch_norm, r, x, nullptr, nullptr, nullptr, nullptr, nullptr, &out, nullptr,
            nullptr);
  EACH_NULL(tenon_conv2d, r, x, x, nullptr, nullptr, nullptr, &out);
  EACH_NULL(tenon_cast, r, x, TENON_INT8, &out);
  EACH_NULL(tenon_argmax, r, x, 0, &out);
  EACH_NULL(tenon_log_softmax, r, x, 0, &out);
  for (const auto unary : {tenon_copy, tenon_contiguous, tenon_to_host, tenon_relu})
    EACH_NULL(unary, r, x, &out);
  EXPECT_INVALID(tenon_weights_find(nullptr, "w", &found), "weights is NULL");
  EXPECT_EQ(out.storage, nullptr);
}

TEST(NullHandles, AreEmptyAndMayBeDestroyed) {
  tenon_runtime_destroy(nullptr);
  tenon_request_end(nullptr);
  tenon_graph_destroy(nullptr);
  tenon_prepared_op_destroy(nullptr);
  tenon_trace_destroy(nullptr);
  tenon_weights_destroy(nullptr);
  tenon_tensor_release(nullptr);
  tenon_span_begin(nullptr, nullptr);
  tenon_span_end(nullptr);
  tenon_caching_scope_exit(nullptr);
  EXPECT_FALSE(tenon_runtime_gpu_count(nullptr) || tenon_runtime_is_caching(nullptr) ||
               tenon_op_at(nullptr, 0) || tenon_op_describe(nullptr, nullptr, 9));
  EXPECT_FALSE(tenon_request_runtime(nullptr) || tenon_request_stream(nullptr) ||
               tenon_request_is_caching(nullptr) || tenon_request_device(nullptr).type);
  EXPECT_FALSE(tenon_tensor_count(nullptr) || tenon_tensor_is_contiguous(nullptr) ||
               tenon_tensor_is_pinned(nullptr) || tenon_tensor_retain(nullptr).storage);
  EXPECT_FALSE(tenon_trace_summarize(nullptr) || tenon_trace_event_at(nullptr, 0) ||
               tenon_weights_name_at(nullptr, 0) || tenon_weights_metadata(nullptr, nullptr));
}

ON_EVERY_DEVICE(Misuse);
ON_EVERY_DEVICE(MisuseDeathTest);

}  // namespace
