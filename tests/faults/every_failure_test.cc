// Fails the Nth host allocation or device, BLAS or CUPTI call of a whole life, for every N.
#include <dlpack/dlpack.h>

#include "tenon/dlpack.h"
#include "tenon/ops.h"
#include "tenon/weights.h"
#include "tests/support/fake_harness.h"

extern "C" const tenon_op tn_sum_op;
extern "C" tenon_status tn_cpu_gemm(const tenon_call *call, const tenon_gemm *gemm);

namespace {

std::string WeightsFile() {
  const std::string header =
      R"({"__metadata__":{"a":"b"},"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})";
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char *>(&length), sizeof length) + header + "12345678";
}

class Life {
 public:
  explicit Life(tenon_runtime *runtime) : runtime_(runtime) {}

  tenon_status Live() {
    TENON_TRY(Serve(TENON_PROFILE_CUPTI));
    TENON_TRY(Serve(TENON_PROFILE_KERNELS));
    TENON_TRY(Serve(TENON_PROFILE_OPS));
    TENON_TRY(RunEveryOp());
    return tenon_runtime_trim_memory(runtime_);
  }

  static inline int wrapped = 0, deleted = 0;

 private:
  tenon_status Begin(tenon_device device, tenon_profile_level level, Request *out) {
    auto options = Sized<tenon_request_options>();
    options.device = device;
    options.profile = level;
    options.no_memory_caching = level == TENON_PROFILE_OFF;
    tenon_request *request;
    TENON_TRY(tenon_request_begin(runtime_, &options, &request));
    out->reset(request);
    return TENON_OK;
  }

  static tenon_status Wrap(void *data, tenon_device device, Tensor *out) {
    auto memory = Sized<tenon_external_memory>();
    memory.data = data;
    memory.device = device;
    memory.deleter = [](void *) { deleted++; };
    TENON_TRY(tenon_tensor_wrap(&memory, TENON_FLOAT32, 1, Shape{2}.data(), out));
    wrapped++;
    return TENON_OK;
  }

  static tenon_status LoadWeight(tenon_request *request, Tensor *out) {
    const std::string file = WeightsFile();
    tenon_weights *weights;
    const tenon_tensor *found;
    TENON_TRY(tenon_weights_parse(request, file.data(), file.size(), &weights));
    const tenon_status status = tenon_weights_find(weights, "w", &found);
    if (status == TENON_OK) static_cast<tenon_tensor &>(*out) = tenon_tensor_retain(found);
    tenon_weights_destroy(weights);
    return status;
  }

  static tenon_status Export(tenon_request *request, tenon_trace_format format) {
    tenon_trace *taken;
    TENON_TRY(tenon_request_take_trace(request, &taken));
    const Trace trace(taken);
    const std::unique_ptr<FILE, int (*)(FILE *)> nowhere(fopen("/dev/null", "w"), fclose);
    return tenon_trace_write(taken, format, nowhere.get());
  }

  // A kernel trace captures it, and has to stop at its wait.
  static tenon_status RunCustomOp(tenon_request *request, const tenon_tensor &x) {
    static const tenon_op op = [] {
      tenon_op custom = fake_touch_op;
      custom.cuda = [](tenon_call *call) {
        void *scratch;
        TENON_TRY(tenon_call_scratch(call, 8, 1, &scratch));
        fake_launch_on(call->stream, scratch, 8);
        TENON_TRY(tenon_call_read(call, nullptr, 0, nullptr));
        fake_launch_on(call->stream, scratch, 8);
        return TENON_OK;
      };
      return custom;
    }();
    const tenon_tensor *input = &x;
    return tenon_op_call(request, &op, &input, 1, nullptr, nullptr, 0);
  }

  // Replaces the tensor with an import of its export.
  static tenon_status Exchange(Tensor *tensor) {
    DLManagedTensorVersioned *managed;
    Tensor imported;
    TENON_TRY(tenon_tensor_to_dlpack(tensor, &managed));
    const tenon_status status = tenon_tensor_from_dlpack(managed, &imported);
    if (status == TENON_OK) {
      *tensor = imported;
    } else {
      managed->deleter(managed);
    }
    return status;
  }

  tenon_status Serve(tenon_profile_level level) {
    alignas(float) static char on_device[8], on_host[8];
    Request request, uncached;
    Tensor weight, lent, result, direct, y;
    Graph graph;
    TENON_TRY(Begin(tenon_cuda(0), level, &request));
    TENON_TRY(Begin(tenon_cuda(0), TENON_PROFILE_OFF, &uncached));
    TENON_TRY(LoadWeight(request.get(), &weight));
    TENON_TRY(Wrap(on_device, tenon_cuda(0), &lent));
    TENON_TRY(Wrap(on_host, tenon_cpu(), &result));
    const auto network = [&](tenon_request *captured, const tenon_tensor *x, tenon_tensor *out) {
      const tenon_tensor *touched = &lent;
      tenon_span_begin(captured, "network");
      TENON_TRY(tenon_op_call(captured, &fake_touch_op, &touched, 1, nullptr, nullptr, 0));
      TENON_TRY(tenon_op_call(captured, &fake_gemm_op, nullptr, 0, nullptr, nullptr, 0));
      return tenon_op_call(captured, &fake_copy_op, &x, 1, nullptr, &out, 1);
    };
    TENON_TRY(network(request.get(), &weight, &y));
    TENON_TRY(RunCustomOp(request.get(), weight));
    TENON_TRY(Exchange(&weight));
    TENON_TRY(TryCapture(request.get(), &weight, &y, network, &graph));
    TENON_TRY(Replay(uncached.get(), graph, &y, &direct));
    TENON_TRY(tenon_request_follow(uncached.get(), request.get()));
    memset(on_host, 0, sizeof on_host);
    TENON_TRY(tenon_tensor_transfer(uncached.get(), &direct, &result));
    EXPECT_EQ(memcmp(on_host, "12345678", 8), 0);
    // JSON allocates for every value, so it is written once, for the trace that has every kind.
    return Export(request.get(),
                  level == TENON_PROFILE_CUPTI ? TENON_TRACE_CHROME : TENON_TRACE_TABLE);
  }

  static tenon_status RunPreparedSum(tenon_request *request, const Tensor &x) {
    const int64_t dim = 1;
    const tenon_reduce_options options = {sizeof options, {&dim, 1}, false};
    tenon_prepared_op *prepared;
    Tensor y;
    Graph graph;
    TENON_TRY(tenon_op_prepare(request, &tn_sum_op, nullptr, 0, &options, &prepared));
    const auto body = [&](tenon_request *captured, const tenon_tensor *in, tenon_tensor *out) {
      return tenon_prepared_op_call(captured, prepared, &in, 1, &out, 1);
    };
    const tenon_status status = TryCapture(request, &x, &y, body, &graph);
    tenon_prepared_op_destroy(prepared);
    return status;
  }

  // On the CPU. kernel_failure_test.cc fails their CUDA halves.
  tenon_status RunEveryOp() {
    const std::vector<float> values(16, -1);
    const int64_t ones[] = {1, 1, 1, 1};
    Request request;
    Tensor x, cube, channel, labels, y;
    Graph graph;
    TENON_TRY(Begin(tenon_cpu(), TENON_PROFILE_OPS, &request));
    tenon_request *r = request.get();
    TENON_TRY(
        tenon_tensor_from_values(r, values.data(), TENON_FLOAT32, 4, Shape{2, 2, 2, 2}.data(), &x));
    TENON_TRY(
        tenon_tensor_from_values(r, values.data(), TENON_FLOAT32, 1, Shape{2}.data(), &channel));
    TENON_TRY(tenon_tensor_from_values(r, ones, TENON_INT64, 1, Shape{4}.data(), &labels));
    TENON_TRY(tenon_tensor_reshape(&x, 3, Shape{2, 4, 2}.data(), &cube));
    const tenon_unfold_options cut = {sizeof cut, {1, 1}, {1, 1}, {0, 0}, {1, 1}};
    const tenon_fold_options join = {sizeof join, {1, 2}, {1, 1}, {1, 1}, {0, 0}, {1, 1}};
    const tenon_pool2d_options pool = {sizeof pool, {2, 2}, {}, {}};
    const tenon_batch_norm_options training = {sizeof training, 1e-5, 0.1, true};
    const tenon_unique_options rows = {sizeof rows, 1, false, false, false};
    Tensor out[22];
    TENON_TRY(RunPreparedSum(r, x));
    TENON_TRY(tenon_sgemm(r, &x, &x, &channel, nullptr, &out[0]));
    TENON_TRY(tenon_ctc_loss(r, &cube, &labels, &labels, &labels, nullptr, &out[1]));
    TENON_TRY(tenon_ctc_loss_backward(r, &cube, &labels, &labels, &labels, nullptr, nullptr,
                                      &out[2], &out[3]));
    TENON_TRY(tenon_unique(r, &x, &rows, &out[4], &out[5], &out[6]));
    TENON_TRY(tenon_batch_norm(r, &x, &channel, &channel, nullptr, nullptr, &training, &out[7],
                               &out[8], &out[9]));
    TENON_TRY(tenon_batch_norm_backward(r, &x, &x, &channel, &out[8], &out[9], nullptr, &out[10],
                                        &out[11], &out[12]));
    TENON_TRY(tenon_unfold(r, &x, &cut, &out[13]));
    TENON_TRY(tenon_fold(r, &cube, &join, &out[14]));
    TENON_TRY(tenon_conv2d(r, &x, &x, &channel, nullptr, nullptr, &out[15]));
    TENON_TRY(tenon_max_pool2d(r, &x, &pool, &out[16]));
    TENON_TRY(tenon_avg_pool2d(r, &x, &pool, &out[17]));
    TENON_TRY(tenon_log_softmax(r, &x, 1, &out[18]));
    TENON_TRY(tenon_argmax(r, &x, 1, &out[19]));
    TENON_TRY(tenon_cast(r, &x, TENON_FLOAT16, &out[20]));
    TENON_TRY(tenon_to_host(r, &x, &out[21]));
    TENON_TRY(TryCapture(r, &x, &y, tenon_relu, &graph));
    TENON_TRY(Replay(r, graph, &x, &y));
    return Export(r, TENON_TRACE_TABLE);
  }

  tenon_runtime *runtime_;
};

struct Fault {
  tenon_status status;
  bool forever;
};

class EveryFailure : public FakeGpuTest, public testing::WithParamInterface<Fault> {
 protected:
  void SetUp() override {}

  // Returns how many calls the life made.
  int64_t LiveWithFailureAt(int64_t call) {
    const Fault fault = GetParam();
    config_.polls_to_finish = 2;
    config_.cpu_gemm = tn_cpu_gemm;
    fake_reset(&config_);
    Life::wrapped = Life::deleted = 0;
    fake_fail(call, fault.status, fault.forever);
    tenon_set_error_message("%s", "");
    tenon_status status = fake_runtime_create(&options_, &runtime_);
    if (status == TENON_OK) status = Life(runtime_).Live();
    EXPECT_TRUE(status == TENON_OK || (status == fault.status && *tenon_error_message()))
        << tenon_status_name(status) << ": " << tenon_error_message();
    if (status != TENON_OK) refusals_++;

    const bool has_passed = !fault.forever && fake_count().calls > call;
    if (runtime_ && has_passed && status != TENON_OK) EXPECT_OK(Life(runtime_).Live());
    if (runtime_ && status == TENON_DEVICE_LOST)
      EXPECT_FAILS(tenon_runtime_health(runtime_), TENON_DEVICE_LOST);
    tenon_runtime_destroy(std::exchange(runtime_, nullptr));
    const int64_t calls = fake_count().calls;
    EXPECT_EQ(Life::deleted, Life::wrapped);

    // CUPTI is the process's, and a lasting failure keeps it attached.
    fake_fail(0, TENON_OK, false);
    if (fake_cupti_is_attached()) EXPECT_OK(fake_runtime_create(&options_, &runtime_));
    Stop();
    return calls;
  }

  int64_t refusals_ = 0;
};

TEST_P(EveryFailure, GivesAStatusLeaksNothingAndRunsEachDeleterOnce) {
  for (const bool has_pages : {true, false}) {
    config_.has_pages = has_pages;
    const int64_t calls = LiveWithFailureAt(INT32_MAX);
    for (int64_t call = 0; call < calls && !HasFailure(); call++) {
      SCOPED_TRACE(testing::Message()
                   << "call " << call << " of " << calls << ", pages " << has_pages);
      LiveWithFailureAt(call);
    }
  }
  EXPECT_GT(refusals_, 100);
}

INSTANTIATE_TEST_SUITE_P(Of, EveryFailure,
                         testing::Values(Fault{TENON_OUT_OF_MEMORY, false},
                                         Fault{TENON_OUT_OF_MEMORY, true},
                                         Fault{TENON_DEVICE_ERROR, false},
                                         Fault{TENON_DEVICE_ERROR, true},
                                         Fault{TENON_DEVICE_LOST, true}));

}  // namespace
