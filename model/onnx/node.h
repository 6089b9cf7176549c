// Lowering one of ONNX's nodes to Tenon's.
#ifndef TENON_MODEL_ONNX_NODE_H_
#define TENON_MODEL_ONNX_NODE_H_

#include "model/onnx/reader.h"

// So many inputs and outputs can be touched, however few a node has.
enum { TN_ABSENT_PADDING = 5 };

typedef struct tn_onnx_node {
  tn_reader *reader;
  tn_graph *graph;
  const onnx_NodeProto *proto;
  tn_value **in, **out;  // NULL where absent. The lowering sets the outputs.
  int input_count, output_count;
  const char *op;            // From its row.
  uint64_t attributes_read;  // A bit for each. One that nothing reads is refused.
} tn_onnx_node;

// It fails as the builder does.
typedef void tn_lowering(tn_onnx_node *node);

typedef struct tn_onnx_op {
  const char *type;
  int since;  // The first opset that has it.
  int required_inputs, most_inputs;
  tn_lowering *lower;
  const char *op;  // For lowerings that serve several types.
} tn_onnx_op;

enum { TN_ANY_NUMBER = TENON_MAX_VARIADIC };

// Each ends with a NULL type.
extern const tn_onnx_op tn_math_ops[], tn_layer_ops[], tn_tensor_ops[];

// Tallies the nodes by type, and fails with a list of every type that Tenon cannot run.
tenon_status tn_survey_nodes(tn_reader *reader, const onnx_NodeProto *const *nodes, int count,
                             tn_tallies *types);

tenon_status tn_lower_node(tn_onnx_node *node);

// The file's, or one made of its type and place. NULL if there is no memory.
const char *tn_name_of_node(tn_region *region, const onnx_NodeProto *proto, int index);

// ---- Attributes. One of another type fails the graph. ----

const onnx_AttributeProto *tn_attribute(tn_onnx_node *node, const char *name,
                                        int type);  // Or NULL.
int64_t tn_int(tn_onnx_node *node, const char *name, int64_t otherwise);
int64_t tn_required_int(tn_onnx_node *node, const char *name);
double tn_float(tn_onnx_node *node, const char *name, double otherwise);
tenon_int_list tn_ints(tn_onnx_node *node, const char *name);
// The string's place in `choices`, which ends with NULL and starts with the default.
int tn_choice(tn_onnx_node *node, const char *name, const char *const *choices);

// What was an attribute and became input `index` in a later opset. NULL if it is absent.
tn_value *tn_ints_or_input(tn_onnx_node *node, const char *name, int index);

bool tn_wants_output(const tn_onnx_node *node, int index);

// Fails the graph, unless it has failed already.
#define TN_REFUSE_NODE(node, status_, ...) \
  tn_fail_graph((node)->graph,             \
                (node)->graph->status ? (node)->graph->status : TENON_FAIL(status_, __VA_ARGS__))

static inline bool tn_is_integer(const tn_value *value) {
  return value->dtype && value->dtype < TENON_FLOAT16;
}

#endif  // TENON_MODEL_ONNX_NODE_H_
