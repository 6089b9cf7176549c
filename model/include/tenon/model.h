// Loading an ONNX model and running it. docs/models.md is the guide.
//
// A model is constant once loaded. Any number of threads may run it at once, each on its own
// request, and its weights exist once on each device that it runs on.
#ifndef TENON_MODEL_H_
#define TENON_MODEL_H_

#include <stdio.h>

#include "tenon/request.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tenon_model tenon_model;

// Zero is the default for every field but the first.
typedef struct tenon_model_options {
  size_t struct_size;  // sizeof(tenon_model_options)
  // Where the weights go at once. Another device gets a copy when the model first runs there.
  tenon_device device;
  const char *data_folder;      // For tenon_model_parse: where the external data is, if any.
  const char *disabled_passes;  // Names with commas between them, or "all".
  FILE *dump;                   // Gets the graph as it was read, and again after each pass.
  // Called now and then on the loading thread, with a word for the stage.
  void (*progress)(void *context, const char *stage, int64_t done, int64_t total);
  void *progress_context;
  // "fp16", "bf16" or "tf32" trades accuracy for speed in what the file computes in float32. Inputs
  // and outputs keep their types. The default, also spelt "fp32", changes nothing.
  const char *precision;
} tenon_model_options;

// Custom ops that the model uses must be registered first. `options` may be NULL. A damaged file
// gives TENON_BAD_FILE, and one that needs what Tenon lacks gives TENON_UNSUPPORTED.
TENON_MUST_USE tenon_status tenon_model_load(tenon_runtime *runtime, const char *path,
                                             const tenon_model_options *options, tenon_model **out);

// The same from a file's bytes, which are done with on return.
TENON_MUST_USE tenon_status tenon_model_parse(tenon_runtime *runtime, const void *bytes,
                                              size_t size, const tenon_model_options *options,
                                              tenon_model **out);

// No call may be using the model, but its queued work may still be running. Does nothing for NULL.
void tenon_model_destroy(tenon_model *model);

// Runs the model on the request's device, under its budget, caching and profiling.
//
// `inputs` and `outputs` are arrays in the model's order. An input has any strides, and is on that
// device or on the host. An optional one may be unset, or past `input_count`. An unset output is
// allocated on the device. A set one is written: it has the result's type and shape, and may be on
// the host. Outputs past `output_count` are dropped. On a GPU the work is queued, as for any op.
//
// After a failure no output has been allocated, but a supplied one may have been written.
TENON_MUST_USE tenon_status tenon_model_run(tenon_request *request, const tenon_model *model,
                                            const tenon_tensor *inputs, int input_count,
                                            tenon_tensor *outputs, int output_count);

// The same, with a name for each tensor, in any order.
TENON_MUST_USE tenon_status tenon_model_run_by_name(tenon_request *request,
                                                    const tenon_model *model,
                                                    const char *const *input_names,
                                                    const tenon_tensor *inputs, int input_count,
                                                    const char *const *output_names,
                                                    tenon_tensor *outputs, int output_count);

// ---- Looking inside. Every result is borrowed from the model. ----

// An input or an output, as the file declares it.
typedef struct tenon_model_port {
  size_t struct_size;  // The library's. Later versions add fields at the end.
  const char *name;
  tenon_dtype dtype;                    // 0 for an output whose type the file leaves open.
  int32_t rank;                         // -1 if any will do.
  int64_t shape[TENON_MAX_RANK];        // -1 for a size that may change from run to run.
  const char *symbols[TENON_MAX_RANK];  // Such a size's name, or "".
  bool is_optional;                     // An input with a default. These come after the others.
} tenon_model_port;

// Past the last there is NULL.
const tenon_model_port *tenon_model_input_at(const tenon_model *model, int index);
const tenon_model_port *tenon_model_output_at(const tenon_model *model, int index);

typedef struct tenon_port_text {
  char text[512];
} tenon_port_text;

// Spells a port's type and shape, such as "int64[batch, 128]".
tenon_port_text tenon_format_port(const tenon_model_port *port);

// A list of these ends with a NULL name.
typedef struct tenon_model_tally {
  const char *name;
  int64_t count;
} tenon_model_tally;

typedef struct tenon_model_summary {
  size_t struct_size;  // The library's. Later versions add fields at the end.
  int32_t input_count, output_count;
  int32_t opset;
  uint64_t weight_bytes;              // On each device.
  const tenon_model_tally *file_ops;  // The file's nodes, by type.
  const tenon_model_tally *passes;    // The changes made by each pass that ran.
  const tenon_model_tally *ops;       // The nodes that are left, by Tenon's op.
} tenon_model_summary;

const tenon_model_summary *tenon_model_summarize(const tenon_model *model);

// What a run's tensors take, without the inputs and the scratch of single ops.
typedef struct tenon_model_memory {
  size_t struct_size;        // Set this to sizeof(tenon_model_memory) before asking.
  uint64_t arena_bytes;      // The one allocation that holds the intermediate tensors.
  uint64_t most_live_bytes;  // Of those, at one moment.
  uint64_t output_bytes;
  bool is_partial;  // Later sizes depend on the data, so these cover the nodes up to there.
} tenon_model_memory;

// Plans a run without making it. An input may be a description, as for tenon_op_infer.
TENON_MUST_USE tenon_status tenon_model_plan_memory(tenon_request *request,
                                                    const tenon_model *model,
                                                    const tenon_tensor *inputs, int input_count,
                                                    tenon_model_memory *memory);

// Gives TENON_OK if the graph shows that, for inputs of these shapes, each row of the first axis is
// computed as it would be alone, and has its own rows in every output. Otherwise it gives
// TENON_UNSUPPORTED, and names the node. An input may be a description. tenon/batcher.h relies on
// this.
TENON_MUST_USE tenon_status tenon_model_check_rows(tenon_request *request, const tenon_model *model,
                                                   const tenon_tensor *inputs, int input_count);

#ifdef __cplusplus
}
#endif

#endif  // TENON_MODEL_H_
