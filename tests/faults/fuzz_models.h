// Loads any bytes as a model, and runs it on small inputs.
#ifndef TESTS_FAULTS_FUZZ_MODELS_H_
#define TESTS_FAULTS_FUZZ_MODELS_H_

#include <stdlib.h>

#include "tenon/tenon.h"

enum { MOST_INPUTS = 8, MOST_ELEMENTS = 1 << 12, BUDGET = 1 << 20 };

static tenon_runtime *shared_runtime(void) {
  static const tenon_runtime_options options = {
      .struct_size = sizeof options, .cpu_only = true, .cpu_threads = 1, .memory_limit = 1 << 28};
  static tenon_runtime *runtime;
  if (!runtime && tenon_runtime_create(&options, &runtime) != TENON_OK) abort();
  return runtime;
}

// Small numbers of both signs, which serve as axes, sizes and indices too.
static tenon_status make_input(tenon_request *request, const tenon_model_port *port, size_t seed,
                               tenon_tensor *input) {
  int64_t shape[TENON_MAX_RANK];
  const int rank = port->rank < 0 ? 2 : port->rank;
  for (int i = 0; i < rank; i++)
    shape[i] = port->rank < 0 || port->shape[i] < 0 ? (int64_t)(seed >> i) % 4 : port->shape[i];
  TENON_SCOPED tenon_tensor values = {0};
  TENON_TRY(tenon_tensor_empty(request, TENON_INT8, rank, shape, &values));
  TENON_REQUIRE(tenon_tensor_count(&values) <= MOST_ELEMENTS, "too slow to fuzz");
  for (int64_t i = 0; i < tenon_tensor_count(&values); i++)
    ((int8_t *)values.data)[i] = (int8_t)((int)((seed + (size_t)i) % 5) - 1);
  return tenon_cast(request, &values, port->dtype, input);
}

// The caller releases `output`, which is the first.
static tenon_status run(const tenon_model *model, size_t seed, tenon_tensor *output) {
  const tenon_request_options options = {.struct_size = sizeof options,
                                         .memory_budget = BUDGET,
                                         .no_memory_caching = seed % 2,
                                         .timeout_us = 200000};
  tenon_request *request;
  TENON_TRY(tenon_request_begin(shared_runtime(), &options, &request));
  tenon_tensor inputs[MOST_INPUTS] = {0};
  tenon_status status = TENON_OK;
  int count = 0;
  for (; status == TENON_OK && count < MOST_INPUTS && tenon_model_input_at(model, count); count++)
    status = make_input(request, tenon_model_input_at(model, count), seed + (size_t)count,
                        &inputs[count]);
  if (status == TENON_OK) status = tenon_model_run(request, model, inputs, count, output, 1);
  for (int i = 0; i < count; i++) tenon_tensor_release(&inputs[i]);
  tenon_request_end(request);
  return status;
}

static void load_and_run(const uint8_t *data, size_t size, const char *disabled_passes,
                         const char *precision, tenon_tensor *output) {
  const tenon_model_options options = {
      .struct_size = sizeof options, .disabled_passes = disabled_passes, .precision = precision};
  tenon_model *model = NULL;
  tenon_status status = tenon_model_parse(shared_runtime(), data, size, &options, &model);
  if (status == TENON_OK) status = run(model, size, output);
  if (status != TENON_OK && !*tenon_error_message()) abort();
  tenon_model_destroy(model);
}

#endif  // TESTS_FAULTS_FUZZ_MODELS_H_
