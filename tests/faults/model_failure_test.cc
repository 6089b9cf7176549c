// Fails the Nth host allocation or device call of loading a model and running it, for every N.
#include <fstream>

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

}  // namespace
