#include "ops/ctc_loss/ctc_loss.h"

TN_FITS_IN_PLAN(tn_ctc_plan);

// Under tenon_op_infer it may have no values.
static bool is_on_host(const tenon_tensor *tensor) {
  return tensor->device.type == TENON_DEVICE_CPU &&
         (tensor->data || tenon_tensor_count(tensor) == 0);
}

// Element (row, column) of a host tensor with any strides. A lower rank has only the last indices.
static long long host_integer(const tenon_tensor *tensor, int64_t row, int64_t column) {
  const int64_t offset = (tensor->rank == 2 ? row * tensor->strides[0] : 0) +
                         (tensor->rank >= 1 ? column * tensor->strides[tensor->rank - 1] : 0);
  return tn_integer_at((tn_integers){tensor->data, tensor->dtype == TENON_INT64}, offset);
}

static tenon_status check_lengths(const tenon_tensor *lengths, const char *format, long long most) {
  for (long long sample = 0; is_on_host(lengths) && sample < tenon_tensor_count(lengths);
       sample++) {
    const long long length = host_integer(lengths, 0, sample);
    TENON_REQUIRE(length >= 0 && length <= most, format, length, sample, most);
  }
  return TENON_OK;
}

static tenon_status check_labels(const tenon_tensor *targets, const tn_ctc_plan *plan,
                                 long long sample, int64_t first, int64_t count) {
  for (int64_t i = first; is_on_host(targets) && i < first + count; i++) {
    const long long label = host_integer(targets, sample, i);
    TENON_REQUIRE(label >= 0 && label < plan->classes, TN_CTC_BAD_LABEL, label, sample,
                  (long long)plan->classes - 1);
  }
  return TENON_OK;
}

// Checks the values that the host can see. The kernels check those on the GPU.
static tenon_status check_host_values(const tenon_call *call, tn_ctc_plan *plan) {
  const tenon_tensor *lengths = call->inputs[TN_CTC_TARGET_LENGTHS];
  TENON_TRY(
      check_lengths(call->inputs[TN_CTC_INPUT_LENGTHS], TN_CTC_BAD_INPUT_LENGTH, plan->frames));
  TENON_TRY(check_lengths(lengths, TN_CTC_BAD_TARGET_LENGTH, plan->target_room));
  plan->longest_target = tn_min(plan->target_room, plan->frames);
  if (!is_on_host(lengths)) return TENON_OK;

  long long total = 0, longest = 0;
  for (int64_t sample = 0; sample < plan->samples; sample++) {
    const long long length = host_integer(lengths, 0, sample);
    if (__builtin_add_overflow(total, length, &total)) total = INT64_MAX;
    longest = tn_max(longest, length);
  }
  plan->longest_target = tn_min(longest, plan->frames);
  TENON_REQUIRE(!plan->concatenated || total == plan->target_room, TN_CTC_BAD_TOTAL, total,
                (long long)plan->target_room);
  for (int64_t sample = 0, first = 0; sample < plan->samples; sample++) {
    const int64_t count = host_integer(lengths, 0, sample);
    TENON_TRY(check_labels(call->inputs[TN_CTC_TARGETS], plan, sample, first, count));
    if (plan->concatenated) first += count;
  }
  return TENON_OK;
}

static tenon_status check_integer_inputs(const tenon_call *call, int64_t samples) {
  for (int i = TN_CTC_TARGETS; i <= TN_CTC_TARGET_LENGTHS; i++) {
    const tenon_tensor *input = call->inputs[i];
    TENON_REQUIRE(input->dtype == TENON_INT32 || input->dtype == TENON_INT64,
                  "%s has dtype %s, but must be int32 or int64", call->op->inputs[i].name,
                  tenon_dtype_name(input->dtype));
    if (i == TN_CTC_TARGETS) {
      TENON_REQUIRE(input->rank == 1 || (input->rank == 2 && input->shape[0] == samples),
                    "targets has shape %s, but must be [%" PRId64 ", S] or concatenated in rank 1",
                    TN_SHAPE_OF(input), samples);
    } else if (input->rank != 0 || samples != 1) {
      TENON_TRY(tenon_call_require_shape(call, i, 1, &samples));
    }
  }
  return TENON_OK;
}

static int loss_rank(const tenon_call *call) {
  const tenon_ctc_loss_options *options = call->options;
  return options->reduction == TENON_REDUCTION_NONE && call->inputs[TN_CTC_LOG_PROBS]->rank == 3;
}

static tenon_status forward_shape(tenon_call *call) {
  const tenon_tensor *log_probs = call->inputs[TN_CTC_LOG_PROBS];
  const tenon_tensor *targets = call->inputs[TN_CTC_TARGETS];
  const tenon_ctc_loss_options *options = call->options;
  TENON_REQUIRE(log_probs->dtype == TENON_FLOAT32 || log_probs->dtype == TENON_FLOAT64,
                "log_probs has dtype %s, but must be float32 or float64",
                tenon_dtype_name(log_probs->dtype));
  TENON_REQUIRE(log_probs->rank == 3 || log_probs->rank == 2,
                "log_probs has shape %s, but must have rank 3 [T, N, C] or 2 [T, C]",
                TN_SHAPE_OF(log_probs));
  tn_ctc_plan *plan = call->plan;
  *plan = (tn_ctc_plan){.frames = log_probs->shape[0],
                        .samples = log_probs->rank == 3 ? log_probs->shape[1] : 1,
                        .classes = log_probs->shape[log_probs->rank - 1]};
  TENON_REQUIRE(options->blank >= 0 && options->blank < plan->classes,
                "blank is %" PRId64 ", but must be one of the %" PRId64 " classes of log_probs",
                options->blank, plan->classes);
  TENON_TRY(check_integer_inputs(call, plan->samples));
  plan->concatenated = targets->rank == 1;
  plan->target_room = targets->shape[targets->rank - 1];
  TENON_TRY(check_host_values(call, plan));
  return tenon_call_declare_output(call, 0, log_probs->dtype, loss_rank(call), &plan->samples);
}

static tenon_status backward_shape(tenon_call *call) {
  const tenon_tensor *log_probs = call->inputs[TN_CTC_LOG_PROBS];
  const tn_ctc_plan *plan = call->plan;
  TENON_TRY(forward_shape(call));
  TENON_TRY(tenon_call_require_dtype(call, TN_CTC_GRAD_LOSS, log_probs->dtype));
  TENON_TRY(tenon_call_require_shape(call, TN_CTC_GRAD_LOSS, loss_rank(call), &plan->samples));
  return tenon_call_declare_output(call, 1, log_probs->dtype, log_probs->rank, log_probs->shape);
}

static tn_integers integers_of(const tenon_call *call, int index) {
  return (tn_integers){call->inputs[index]->data, call->inputs[index]->dtype == TENON_INT64};
}

tn_ctc tn_ctc_of_call(const tenon_call *call) {
  const tenon_tensor *log_probs = call->inputs[TN_CTC_LOG_PROBS];
  return (tn_ctc){.plan = *(const tn_ctc_plan *)call->plan,
                  .options = *(const tenon_ctc_loss_options *)call->options,
                  .log_probs = log_probs->data,
                  .frame_stride = log_probs->strides[0],
                  .sample_stride = log_probs->rank == 3 ? log_probs->strides[1] : 0,
                  .class_stride = log_probs->strides[log_probs->rank - 1],
                  .targets = integers_of(call, TN_CTC_TARGETS),
                  .input_lengths = integers_of(call, TN_CTC_INPUT_LENGTHS),
                  .target_lengths = integers_of(call, TN_CTC_TARGET_LENGTHS),
                  .grad_loss = tn_data_or_null(call->inputs[TN_CTC_GRAD_LOSS]),
                  .loss = call->outputs[0]->data,
                  .grad = tenon_tensor_count(call->outputs[1]) ? call->outputs[1]->data : NULL};
}

static const char *const reductions[] = {"mean", "sum", "none", NULL};

#define SHARED_INPUTS                                                       \
  {"log_probs", TENON_ARG_ANY_STRIDES}, {"targets", TENON_ARG_MAY_BE_HOST}, \
      {"input_lengths", TENON_ARG_MAY_BE_HOST}, {                           \
    "target_lengths", TENON_ARG_MAY_BE_HOST                                 \
  }

#define SHARED_ATTRIBUTES                                                    \
  TENON_ATTRIBUTE(tenon_ctc_loss_options, blank, TENON_ATTR_INT),            \
      TENON_CHOICE_ATTRIBUTE(tenon_ctc_loss_options, reduction, reductions), \
      TENON_ATTRIBUTE(tenon_ctc_loss_options, zero_infinity, TENON_ATTR_BOOL)

static const tenon_ctc_loss_options defaults = TENON_CTC_LOSS_DEFAULTS;

const tenon_op tn_ctc_loss_op = {
    .struct_size = sizeof(tenon_op),
    .name = "ctc_loss",
    .summary = "The connectionist temporal classification loss.",
    .inputs = {SHARED_INPUTS},
    .outputs = {{"loss", 0}},
    .attributes = {SHARED_ATTRIBUTES},
    .default_options = &defaults,
    .shape = forward_shape,
    .cpu = tn_ctc_loss_cpu,
    .cuda = TN_CUDA_KERNEL(tn_ctc_loss_cuda),
};

const tenon_op tn_ctc_loss_backward_op = {
    .struct_size = sizeof(tenon_op),
    .name = "ctc_loss_backward",
    .summary = "The CTC loss and its gradient for the logits under log_softmax.",
    .inputs = {SHARED_INPUTS, {"grad_loss", TENON_ARG_OPTIONAL}},
    .outputs = {{"loss", 0}, {"grad", 0}},
    .attributes = {SHARED_ATTRIBUTES},
    .default_options = &defaults,
    .shape = backward_shape,
    .cpu = tn_ctc_loss_cpu,
    .cuda = TN_CUDA_KERNEL(tn_ctc_loss_cuda),
};

tenon_status tenon_ctc_loss(tenon_request *request, const tenon_tensor *log_probs,
                            const tenon_tensor *targets, const tenon_tensor *input_lengths,
                            const tenon_tensor *target_lengths,
                            const tenon_ctc_loss_options *options, tenon_tensor *loss) {
  const tenon_tensor *inputs[] = {log_probs, targets, input_lengths, target_lengths};
  return tenon_op_call(request, &tn_ctc_loss_op, inputs, 4, options, &loss, 1);
}

tenon_status tenon_ctc_loss_backward(tenon_request *request, const tenon_tensor *log_probs,
                                     const tenon_tensor *targets, const tenon_tensor *input_lengths,
                                     const tenon_tensor *target_lengths,
                                     const tenon_tensor *grad_loss,
                                     const tenon_ctc_loss_options *options, tenon_tensor *loss,
                                     tenon_tensor *grad) {
  const tenon_tensor *inputs[] = {log_probs, targets, input_lengths, target_lengths, grad_loss};
  tenon_tensor *outputs[] = {loss, grad};
  return tenon_op_call(request, &tn_ctc_loss_backward_op, inputs, 5, options, outputs, 2);
}
