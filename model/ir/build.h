// Adding to a graph. A node is named after graph->node_name, and one whose inputs and outputs are
// all small constants is computed at once instead.
//
// The first failure stays in graph->status. From then on these do nothing and return a stand-in, so
// that calls can be nested as in a formula.
#ifndef TENON_MODEL_IR_BUILD_H_
#define TENON_MODEL_IR_BUILD_H_

#include "model/ir/graph.h"

typedef struct tn_values {
  tn_value *const *items;  // NULL where absent.
  int count;
} tn_values;

typedef struct tn_attributes {
  const tenon_named_value *items;
  int count;
} tn_attributes;

#define TN_ARRAY_OF(type, ...) \
  (type[]){__VA_ARGS__}, (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define TN_VALUES(...) ((tn_values){TN_ARRAY_OF(tn_value *, __VA_ARGS__)})
#define TN_ATTRIBUTES(...) ((tn_attributes){TN_ARRAY_OF(tenon_named_value, __VA_ARGS__)})
#define TN_INTS(...) ((tenon_int_list){TN_ARRAY_OF(int64_t, __VA_ARGS__)})

#define TN_FLAG(name, value)                   \
  {                                            \
    name, TENON_ATTR_BOOL, { .flag = (value) } \
  }
#define TN_INTEGER(name, value)                  \
  {                                              \
    name, TENON_ATTR_INT, { .integer = (value) } \
  }
#define TN_REAL(name, value)                    \
  {                                             \
    name, TENON_ATTR_FLOAT, { .real = (value) } \
  }
#define TN_INT_LIST(name, value)               \
  {                                            \
    name, TENON_ATTR_INTS, { .ints = (value) } \
  }
#define TN_CHOICE(name, value)                     \
  {                                                \
    name, TENON_ATTR_CHOICE, { .choice = (value) } \
  }

typedef struct tn_call {
  const char *op;          // A built-in one.
  const tenon_op *opaque;  // Or else one that must run as it is.
  tn_values inputs;
  tn_attributes attributes;
  const void *options;  // Instead of attributes. The struct is copied, but not what it points to.
  // Attributes that are set from values, of integers or float64, unless those are NULL.
  struct {
    const char *name;
    tn_value *value;
  } bound[TN_MOST_BOUND];
  int output_count;     // 0 means 1.
  bool folds_any_size;  // If the inputs are constants, it is computed at once however large.
} tn_call;

void tn_begin_graph(tn_graph *graph, tenon_request *host);

// Records a failure whose message has been set, and returns the stand-in.
tn_value *tn_fail_graph(tn_graph *graph, tenon_status status);

const tenon_op *tn_builtin_op(const tenon_runtime *runtime, const char *name);

// Each returns the outputs, or the first.
tn_value **tn_add_call(tn_graph *graph, const tn_call *call);
#define TN_CALL(graph, name, ...) tn_add_call(graph, &(tn_call){.op = name, __VA_ARGS__})[0]
#define TN_OP(graph, name, ...) TN_CALL(graph, name, .inputs = TN_VALUES(__VA_ARGS__))
tn_value *tn_add_shape_op(tn_graph *graph, tn_shape_op op, tn_values inputs,
                          tenon_int_list parameters);
// Another call like `node`. `inputs` has one for each of its own, and NULL `options` keeps them.
tn_value **tn_add_like(tn_graph *graph, const tn_node *node, tn_value *const *inputs,
                       const void *options);
#define TN_VIEW(graph, op, ...) \
  tn_add_shape_op(graph, op, TN_VALUES(__VA_ARGS__), (tenon_int_list){0})

// One that no pass looks into. The caller says what is known of its outputs.
tenon_status tn_add_opaque_node(tn_graph *graph, const tenon_op *op, tn_values inputs,
                                int output_count, tn_node **out);

// One of which nothing is known yet.
tn_value *tn_add_value(tn_graph *graph);
// These two take over the reference. The second is for a tensor that has been counted already.
tn_value *tn_add_constant(tn_graph *graph, tenon_tensor *tensor);
tn_value *tn_share_constant(tn_graph *graph, tenon_tensor *tensor);
tn_value *tn_add_values(tn_graph *graph, const void *values, tenon_dtype dtype, int rank,
                        const int64_t *shape);
tn_value *tn_add_list(tn_graph *graph, tenon_int_list list);
tn_value *tn_add_scalar(tn_graph *graph, tenon_dtype dtype, double number);

// These pass NULL through, and the first a value that has the type.
tn_value *tn_add_cast(tn_graph *graph, tn_value *x, tenon_dtype dtype);
tn_value *tn_add_shape(tn_graph *graph, tn_value *x);

#endif  // TENON_MODEL_IR_BUILD_H_
