// Lowering one of ONNX's nodes to Tenon's.
#ifndef TENON_MODEL_ONNX_NODE_H_
#define TENON_MODEL_ONNX_NODE_H_

#include "model/ir/formula.h"
#include "model/onnx/reader.h"

// So many inputs and outputs can be touched, however few a node has.
enum { TN_ABSENT_PADDING = 9 };

// In a function, it may be the caller's under another name.
typedef struct tn_onnx_attribute {
  upb_StringView name;
  const onnx_AttributeProto *proto;
  bool is_read;  // One that nothing reads is refused.
} tn_onnx_attribute;

typedef struct tn_onnx_node {
  tn_reader *reader;
  tn_graph *graph;
  struct tn_scope *scope;
  const onnx_NodeProto *proto;
  tn_value **in, **out;  // NULL where absent. The lowering sets the outputs.
  int input_count, output_count;
  const char *op;  // From its row.
  TN_LIST(tn_onnx_attribute) attributes;
} tn_onnx_node;

// It fails as the builder does.
typedef void tn_lowering(tn_onnx_node *node);

typedef struct tn_onnx_op {
  const char *type;
  int since;  // The first opset in which Tenon reads it.
  int required_inputs, most_inputs;
  tn_lowering *lower;
  const char *op;  // For lowerings that serve several types: an op, a formula or a variant.
} tn_onnx_op;

// For `most_inputs`. With the first, none may be absent.
enum { TN_ANY_NUMBER = TENON_MAX_VARIADIC, TN_ANY_OR_ABSENT };

// For `op`: its first input is a sequence, as no other input of any row may be.
#define TN_TAKES_SEQUENCE "sequence"

static inline tenon_status tn_refuse_sequence(const tn_value *value) {
  if (!value || !value->sequence) return TENON_OK;
  return TENON_FAIL(TENON_UNSUPPORTED,
                    "a sequence can go only to the ops of sequences, within one graph");
}

// Each ends with a NULL type.
extern const tn_onnx_op tn_math_ops[], tn_activation_ops[], tn_reduction_ops[], tn_layer_ops[],
    tn_norm_ops[], tn_tensor_ops[], tn_index_ops[], tn_attention_ops[], tn_recurrent_ops[],
    tn_vision_ops[], tn_signal_ops[], tn_quantized_ops[], tn_random_ops[], tn_control_ops[],
    tn_sequence_ops[], tn_microsoft_ops[];

// These return NULL unless the node is of that kind. A function of the file comes before both, and
// a registered op before one of com.microsoft.
const tn_onnx_op *tn_find_row(const tn_reader *reader, const onnx_NodeProto *proto);
const tenon_op *tn_find_custom(const tn_reader *reader, const onnx_NodeProto *proto);

static inline bool tn_is_standard(upb_StringView domain) {
  return !domain.size || tn_view_is(domain, "ai.onnx");
}

// Tallies the nodes by type, with those of subgraphs and of the functions that are called. It fails
// with a list of every type that Tenon cannot run.
tenon_status tn_survey_nodes(tn_reader *reader, const onnx_GraphProto *graph, tn_tallies *types);

tenon_status tn_lower_node(tn_onnx_node *node);
tenon_status tn_call_function(tn_onnx_node *node, const tn_function *function);

// The file's, or one made of its type and place. NULL if there is no memory.
const char *tn_name_of_node(tn_region *region, const onnx_NodeProto *proto, int index);

// ---- Attributes. One of another type fails the graph. ----

// `caller` is the node whose function this one is in, or NULL.
tenon_status tn_read_attributes(tn_onnx_node *node, const tn_onnx_node *caller);
tenon_status tn_add_attribute(tn_onnx_node *node, upb_StringView name,
                              const onnx_AttributeProto *proto);

const onnx_AttributeProto *tn_attribute(tn_onnx_node *node, const char *name,
                                        int type);  // Or NULL.
int64_t tn_int(tn_onnx_node *node, const char *name, int64_t otherwise);
int64_t tn_required_int(tn_onnx_node *node, const char *name);
double tn_float(tn_onnx_node *node, const char *name, double otherwise);
tenon_int_list tn_ints(tn_onnx_node *node, const char *name);
tenon_float_list tn_floats(tn_onnx_node *node, const char *name);
tenon_dtype tn_dtype(tn_onnx_node *node, const char *name, tenon_dtype otherwise);
const char *tn_string(tn_onnx_node *node, const char *name, const char *otherwise);
// The string's place in `choices`, which ends with NULL and starts with the default.
int tn_choice(tn_onnx_node *node, const char *name, const char *const *choices);

// What was an attribute and became input `index` in a later opset. NULL if it is absent.
tn_value *tn_ints_or_input(tn_onnx_node *node, const char *name, int index);

bool tn_wants_output(const tn_onnx_node *node, int index);

// Fails the graph, unless it has failed already.
#define TN_REFUSE_NODE(node, status_, ...) \
  tn_fail_graph((node)->graph,             \
                (node)->graph->status ? (node)->graph->status : TENON_FAIL(status_, __VA_ARGS__))

// ---- What several families share ----

// For a lowering that cannot do without a rank. It takes the file's word if need be, or else fails.
int tn_rank_of(tn_onnx_node *node, tn_value *x);

// Halves as float32, and integers as float64. It passes NULL through.
static inline tn_value *tn_real(tn_onnx_node *node, tn_value *x) {
  return TN_FORMULA(node->graph, "real(x)", x);
}

static inline tn_value *tn_like_first_input(tn_onnx_node *node, tn_value *y) {
  return node->in[0]->dtype ? tn_add_cast(node->graph, y, node->in[0]->dtype) : y;
}

// The first takes the row's formula, of the inputs x, y and z.
tn_lowering tn_lower_formula, tn_lower_activation, tn_lower_einsum;

typedef struct tn_activation {
  const char *type, *formula;  // Of x, alpha and beta.
  struct {
    const char *name;  // Of the attribute, or NULL.
    double otherwise;
  } alpha, beta;
} tn_activation;

// Or NULL.
const tn_activation *tn_find_activation(upb_StringView type);

// With the node's attributes.
tn_value *tn_convolve(tn_onnx_node *node, tn_value *x, tn_value *weight, tn_value *bias);

// Over `axis` and all after it.
tn_value *tn_rms_norm(tn_graph *graph, tn_value *x, tn_value *scale, int64_t axis, double eps);

// Of x [time, batch, ...]. Without lengths, each is whole.
tn_value *tn_reverse_sequences(tn_graph *graph, tn_value *x, tn_value *lengths);

// Sets the quantized tensor, its scale and its zero point.
void tn_quantize_dynamically(tn_onnx_node *node, tn_value *x, tn_value **out);

// With an input for each of those that tn_add_loop will get. Returns NULL on failure.
tn_graph *tn_add_loop_body(tn_onnx_node *node, tn_values inputs, int states);

#endif  // TENON_MODEL_ONNX_NODE_H_
