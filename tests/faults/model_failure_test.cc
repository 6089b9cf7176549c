// Fails the Nth host allocation or device call of loading a model and running it, for every N. The
// fake's two GPUs also show that a batcher uses all.
#include <fstream>
#include <future>

#include "tenon/batcher.h"
#include "tests/model/sample_model.h"
#include "tests/support/kernel_cases.h"

namespace {

using Model = std::unique_ptr<tenon_model, Destroyer<tenon_model, tenon_model_destroy>>;

class ModelFailure : public KernelCasesTest {
 protected:
  tenon_status Run(const Model &model, tenon_device device, bool is_uncached, int outputs) {
    auto options = Sized<tenon_request_options>();
    options.device = device;
    options.no_memory_caching = is_uncached;
    tenon_request *begun;
    TENON_TRY(tenon_request_begin(runtime_, &options, &begun));
    const Request request(begun);
    const std::vector<float> values(3 * onnx::kWidth, 5);
    Tensor x, results[3];
    TENON_TRY(tenon_tensor_from_values(begun, values.data(), TENON_FLOAT32, 2,
                                       Shape{3, onnx::kWidth}.data(), &x));
    const tenon_status status = tenon_model_run(begun, model.get(), &x, 1, results, outputs);
    EXPECT_EQ(results[0].storage != nullptr, status == TENON_OK);
    // The fake GPU runs no kernels.
    if (status == TENON_OK && device.type == TENON_DEVICE_CPU)
      EXPECT_EQ(*static_cast<float *>(results[0].data), 2);
    return status;
  }

  // `model` is left loaded if only a run fails.
  tenon_status Live(const std::string &path, Model *model) {
    tenon_model *loaded = nullptr;
    if (!*model) TENON_TRY(tenon_model_load(runtime_, path.c_str(), nullptr, &loaded));
    if (loaded) model->reset(loaded);
    for (const tenon_device device : {tenon_cuda(0), tenon_cuda(1), tenon_cpu()})
      TENON_TRY(Run(*model, device, false, 3));
    return Run(*model, tenon_cpu(), true, 1);
  }
};

TEST_F(ModelFailure, GivesAStatusLeaksNothingAndLeavesTheModelUsable) {
  const std::string path = testing::TempDir() + "/sample.onnx";
  std::ofstream(path) << onnx::SampleModel(true);
  int refusals = 0;
  for (const auto &[fault, forever] : {std::pair{TENON_OUT_OF_MEMORY, false},
                                       {TENON_OUT_OF_MEMORY, true},
                                       {TENON_DEVICE_ERROR, false}}) {
    for (int64_t call = 0, met_the_fault = true; met_the_fault && !HasFailure(); call++) {
      SCOPED_TRACE(testing::Message() << "call " << call << ", " << tenon_status_name(fault)
                                      << ", forever " << forever);
      StartWithOps();
      Model model;
      const int64_t before = fake_count().calls;
      fake_fail(call, fault, forever);
      const tenon_status status = Live(path, &model);
      met_the_fault = fake_count().calls > before + call;
      EXPECT_TRUE(status == TENON_OK ||
                  (met_the_fault && *tenon_error_message() &&
                   (status == TENON_OUT_OF_MEMORY || status == TENON_DEVICE_ERROR)))
          << tenon_status_name(status) << ": " << tenon_error_message();
      refusals += status != TENON_OK;
      fake_fail(0, TENON_OK, false);
      if (status != TENON_OK) EXPECT_OK(Live(path, &model));
    }
  }
  EXPECT_GT(refusals, 300);
}

using Batcher = std::unique_ptr<tenon_batcher, Destroyer<tenon_batcher, tenon_batcher_destroy>>;
using Job = std::unique_ptr<tenon_job, Destroyer<tenon_job, tenon_job_destroy>>;

// Two jobs that are joined, on the calling thread.
tenon_status RunBatch(tenon_runtime *runtime, const Model &model) {
  auto options = Sized<tenon_batcher_options>();
  options.device = tenon_cpu();
  tenon_batcher *created;
  TENON_TRY(tenon_batcher_create(runtime, model.get(), &options, &created));
  const Batcher batcher(created);
  float values[2] = {-3, 4};
  Job owners[2];
  tenon_job *jobs[2];
  for (int i = 0; i < 2; i++) {
    auto memory = Sized<tenon_external_memory>();
    memory.data = &values[i];
    Tensor x;
    TENON_TRY(tenon_tensor_wrap(&memory, TENON_FLOAT32, 2, Shape{1, 1}.data(), &x));
    TENON_TRY(tenon_job_create(created, &x, 1, nullptr, &jobs[i]));
    owners[i].reset(jobs[i]);
  }
  tenon_jobs_run(jobs, 2);
  for (int i = 0; i < 2; i++) {
    TENON_TRY(tenon_job_wait(jobs[i]));
    EXPECT_EQ(*static_cast<float *>(tenon_job_get_result(jobs[i])->outputs->data), 4 * i);
  }
  return TENON_OK;
}

TEST_F(ModelFailure, InABatcherGivesAStatusAndLeaksNothing) {
  const std::string file =
      onnx::Model(onnx::Input("x", 1) + onnx::Node("Shape", {"x"}, {"shape"}) +
                  onnx::Node("Relu", {"x"}, {"positive"}) +
                  onnx::Node("Reshape", {"positive", "shape"}, {"y"}) + onnx::Output("y"));
  int refusals = 0;
  for (const bool forever : {false, true}) {
    for (int64_t call = 0, met_the_fault = true; met_the_fault && !HasFailure(); call++) {
      StartWithOps();
      tenon_model *loaded;
      ASSERT_OK(tenon_model_parse(runtime_, file.data(), file.size(), nullptr, &loaded));
      const Model model(loaded);
      const int64_t before = fake_count().calls;
      fake_fail(call, TENON_OUT_OF_MEMORY, forever);
      const tenon_status status = RunBatch(runtime_, model);
      met_the_fault = fake_count().calls > before + call;
      EXPECT_TRUE(status == TENON_OK || (met_the_fault && status == TENON_OUT_OF_MEMORY))
          << call << ": " << tenon_error_message();
      refusals += status != TENON_OK;
      fake_fail(0, TENON_OK, false);
      EXPECT_OK(RunBatch(runtime_, model));
    }
  }
  EXPECT_GT(refusals, 20);
}

TEST_F(ModelFailure, ABatcherGivesEachGpuARunBeforeAnyASecond) {
  StartWithOps();
  tenon_batcher *created;
  ASSERT_OK(tenon_batcher_create(runtime_, nullptr, nullptr, &created));
  const Batcher batcher(created);
  struct Meeting {
    std::promise<int> devices[2];
    std::promise<void> end;
    std::shared_future<void> has_ended = end.get_future();
    std::atomic<int> arrivals = 0;
  } meeting;
  auto options = Sized<tenon_job_options>();
  options.function_context = &meeting;
  options.function = [](void *context, tenon_request *request) {
    auto *shared = static_cast<Meeting *>(context);
    shared->devices[shared->arrivals++].set_value(tenon_request_device(request).index);
    shared->has_ended.wait();
    return TENON_OK;
  };
  Job jobs[2];
  for (int i = 0; i < 2; i++) {
    tenon_job *job = nullptr;
    EXPECT_OK(tenon_job_create(created, nullptr, 0, &options, &job));
    jobs[i].reset(job);
    tenon_job_submit(job, nullptr, nullptr);
    EXPECT_EQ(meeting.devices[i].get_future().get(), i);
  }
  meeting.end.set_value();
}

}  // namespace
