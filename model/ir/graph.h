// A model's graph: nodes in the order in which they run, and values that are each written once.
#ifndef TENON_MODEL_IR_GRAPH_H_
#define TENON_MODEL_IR_GRAPH_H_

#include <inttypes.h>
#include <string.h>

#include "model/ir/region.h"
#include "tenon/memory.h"
#include "tenon/model.h"
#include "tenon/op.h"

// A tensor of up to this many elements is computed on the host if its inputs are known there. That
// covers shape arithmetic.
enum { TN_MOST_HOST_ELEMENTS = 256 };

typedef struct tn_node tn_node;
typedef struct tn_graph tn_graph;

typedef struct tn_value {
  tn_node *producer;  // NULL for an input or a constant.
  tenon_dtype dtype;  // What holds for every run: or 0, -1 and NULL.
  int rank;
  const int64_t *shape;
  tenon_tensor *constant;        // On the host. A view of a constant has a producer as well.
  int uses;                      // By nodes, and as an output of the graph.
  struct tn_value *replacement;  // What a pass has put in its place.
  struct tn_value *fallback;     // An optional input's constant.
  int id;

  // While the graph is read.
  int declared_rank;            // The file's word, or -1. It is taken only where a rank is needed.
  struct tn_value *as_float32;  // A cheaper way to what a cast would give.
  const tn_graph *captor;       // The latest body to capture it, and its value there.
  struct tn_value *captured;
  const struct tn_sequence *sequence;  // If it stands for one. No node ever gets such a value.

  // Set by tn_finish_graph. The first two are nodes' indices, or past them for an output.
  int last_use;
  int last_read;      // Of its elements, and not just its shape.
  int weight;         // A constant's place among the graph's weights, or -1.
  int first_product;  // For a weight: as a node's `twin`, the first node that could be one.
} tn_value;

// What the planner works out on the host. All but the last two make a view of their first input.
typedef enum tn_shape_op {
  TN_RESHAPE = 1,   // (x, shape; allows zero)
  TN_FLATTEN,       // (x; axis)
  TN_SQUEEZE,       // (x, axes?)
  TN_UNSQUEEZE,     // (x, axes)
  TN_TRANSPOSE,     // (x, order?)
  TN_EXPAND,        // (x, shape)
  TN_SLICE,         // (x, starts, ends, axes?, steps?)
  TN_SPLIT,         // (x, sizes?; axis, which part, how many)
  TN_SHAPE,         // (x; start, end)
  TN_RANGE_LENGTH,  // (start, limit, step)
} tn_shape_op;

enum { TN_MOST_PARAMETERS = 3, TN_MOST_BOUND = 3 };

// The inputs of matmul, conv and layer_norm.
enum { TN_X, TN_WEIGHT, TN_BIAS, TN_RESIDUAL };

// See control.h. A branch has two bodies, and a loop one.
typedef struct tn_control {
  tn_graph *bodies[2];
  int states, sequences;
} tn_control;

// A call of an op, a shape op with its parameters, or a control node, which is opaque.
struct tn_node {
  const char *name;  // From the file.
  const tenon_op *op;
  const void *options;
  tn_shape_op shape_op;
  int64_t parameters[TN_MOST_PARAMETERS];
  const tn_control *control;
  tn_value **inputs, **outputs;  // An absent input is NULL.
  int input_count, output_count;
  // The inputs from here on are read on the host. For an op, they set the `bound` attributes.
  int first_host_input;
  const tenon_attribute *bound[TN_MOST_BOUND];
  bool is_opaque;  // Nothing is known of what it does, so it runs exactly as the file says.
  // Set by tn_finish_graph: 0, or one more than the index of an earlier call with the same weights
  // and options. The two share their packed weights.
  int twin;
  bool is_dead;
  tn_node *next_dead;
};

typedef struct tn_port {
  tenon_model_port about;
  tn_value *value;
} tn_port;

typedef TN_LIST(tn_port) tn_ports;
typedef TN_LIST(tenon_model_tally) tn_tallies;

typedef enum tn_precision { TN_FP32, TN_TF32, TN_FP16, TN_BF16 } tn_precision;

struct tn_graph {
  tn_region region;
  TN_LIST(tn_node *) nodes;
  TN_LIST(tn_value *) values;
  TN_LIST(tn_value *) weights;
  tn_ports inputs, outputs;
  TN_LIST(tn_graph *) bodies;

  // For a body.
  tn_graph *outer;
  int place;     // Among the outer graph's bodies.
  bool is_used;  // Set by tn_finish_graph on the outer graph.
  TN_LIST(tn_value *) captures;

  // The outermost graph counts these for its bodies too.
  size_t constant_bytes, constant_elements;  // Of those that were read.
  int64_t folded_bytes, values_made;

  // While it is being built; see build.h.
  tn_precision precision;
  tenon_request *host;
  tenon_status status;
  const char *node_name;
  tn_value stand_in, *stand_ins[TENON_MAX_OUTPUTS];
};

static inline tn_graph *tn_outermost(tn_graph *graph) {
  while (graph->outer) graph = graph->outer;
  return graph;
}

// Drops the dead nodes and unused constants, and numbers what is left.
tenon_status tn_finish_graph(tn_graph *graph);
void tn_free_graph(tn_graph *graph);
void tn_dump_graph(const tn_graph *graph, const char *title, FILE *file);

const char *tn_op_name(const tn_node *node);

// Adds `count` under the name, which is not copied. A list is ended by appending a zeroed tally.
bool tn_tally(tn_region *region, tn_tallies *tallies, const char *name, int64_t count);

static inline bool tn_is_call_of(const tn_node *node, const char *op) {
  return node && node->op && !node->is_opaque && strcmp(node->op->name, op) == 0;
}

// The list ends with NULL.
bool tn_is_call_among(const tn_node *node, const char *const *ops);
#define TN_IS_CALL_AMONG(node, ...) tn_is_call_among(node, (const char *const[]){__VA_ARGS__, NULL})

// These three are the families of tenon/op_families.h. The first has only those that
// `pointwise` takes, and the last has all, and `where`.
bool tn_is_unary(const tn_node *node);
bool tn_is_binary(const tn_node *node);
bool tn_is_elementwise(const tn_node *node);

static inline bool tn_is_integer(const tn_value *value) {
  return value->dtype && value->dtype < TENON_FLOAT16;
}

// Fails unless the tensor has the type and rank that loading relied on, some of which was the
// file's word.
tenon_status tn_check_kind(const tn_value *value, const tenon_tensor *tensor);

static inline tn_value *tn_input(const tn_node *node, int index) {
  return index < node->input_count ? node->inputs[index] : NULL;
}

static inline bool tn_reads_only_shape(const tn_node *node) { return node->shape_op == TN_SHAPE; }

// A tensor's type, shape and strides, without its memory.
static inline tenon_tensor tn_layout_of(tenon_tensor tensor) {
  tensor.data = tensor.storage = NULL;
  tensor.device = (tenon_device){0};
  return tensor;
}

// These also measure a description, which has no storage.
static inline int64_t tn_count(const tenon_tensor *tensor) {
  int64_t count = 1;
  for (int i = 0; i < tensor->rank; i++) count *= tensor->shape[i];
  return count;
}

static inline int64_t tn_bytes(const tenon_tensor *tensor) {
  return tn_count(tensor) * (int64_t)tenon_dtype_size(tensor->dtype);
}

static inline bool tn_is_small(const tenon_tensor *tensor) {
  return tn_count(tensor) <= TN_MOST_HOST_ELEMENTS;
}

static inline bool tn_have_same_shape(const tenon_tensor *a, const tenon_tensor *b) {
  return a->dtype == b->dtype && a->rank == b->rank &&
         memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

#define TN_SHAPE_OF(tensor) tenon_format_shape((tensor)->rank, (tensor)->shape).text

static inline tenon_status tn_begin_on(tenon_runtime *runtime, tenon_device device,
                                       tenon_request **out) {
  const tenon_request_options options = {.struct_size = sizeof options, .device = device};
  return tenon_request_begin(runtime, &options, out);
}

// A weight that has been copied leaves a hole that the next copy seldom fits, so loading gives such
// pages back. It leaves a runtime with GPUs alone, whose caches that would empty too.
static inline tenon_status tn_return_freed_pages(const tenon_request *request) {
  tenon_runtime *runtime = tenon_request_runtime(request);
  return tenon_runtime_gpu_count(runtime) ? TENON_OK : tenon_runtime_trim_memory(runtime);
}

// A contiguous description. It fails for a negative size, or more bytes than could exist.
tenon_status tn_describe(tenon_dtype dtype, int64_t rank, const int64_t *shape, tenon_tensor *out);

// Copies a struct that begins with its size, and zeroes what an older one lacks. `given` may be
// NULL.
static inline tenon_status tn_read_options(const char *type, const void *given, void *out,
                                           size_t size) {
  memset(out, 0, size);
  if (!given) return TENON_OK;
  const size_t has = *(const size_t *)given;
  TENON_REQUIRE(has >= sizeof has && has <= size,
                "options: struct_size is %zu, but must be sizeof(%s)", has, type);
  memcpy(out, given, has);
  return TENON_OK;
}

static inline tenon_status tn_at_node(const char *name, tenon_status status) {
  if (status != TENON_OK) tenon_set_error_message("node '%s': %s", name, tenon_error_message());
  return status;
}

static inline void tn_report_progress(const tenon_model_options *options, const char *stage,
                                      int64_t done, int64_t total) {
  if (options->progress) options->progress(options->progress_context, stage, done, total);
}

#endif  // TENON_MODEL_IR_GRAPH_H_
