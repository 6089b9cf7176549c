#include "model/ir/build.h"

#include "model/ir/infer.h"

void tn_begin_graph(tn_graph *graph, tenon_request *host) {
  *graph = (tn_graph){.host = host, .node_name = "", .stand_in = {.rank = -1, .declared_rank = -1}};
  for (int i = 0; i < TENON_MAX_OUTPUTS; i++) graph->stand_ins[i] = &graph->stand_in;
}

tn_value *tn_fail_graph(tn_graph *graph, tenon_status status) {
  if (graph->status == TENON_OK) graph->status = status;
  return &graph->stand_in;
}

// The first of its name, whatever has been registered since.
const tenon_op *tn_builtin_op(const tenon_runtime *runtime, const char *name) {
  const tenon_op *op;
  for (int i = 0; (op = tenon_op_at(runtime, i)) && strcmp(op->name, name) != 0;) i++;
  return op;
}

tn_value *tn_add_value(tn_graph *graph) {
  tn_value *value = graph->status == TENON_OK ? TN_NEW(&graph->region, tn_value, 1) : NULL;
  if (!value || !TN_APPEND(&graph->region, &graph->values, value))
    return tn_fail_graph(graph, TENON_OUT_OF_MEMORY);
  *value = (tn_value){.rank = -1,
                      .id = graph->values.count - 1,
                      .declared_rank = -1,
                      .last_use = -1,
                      .last_read = -1,
                      .weight = -1};
  tn_outermost(graph)->values_made++;
  return value;
}

tn_value *tn_add_constant(tn_graph *graph, tenon_tensor *tensor) {
  tn_outermost(graph)->constant_bytes += (size_t)tn_bytes(tensor);
  tn_outermost(graph)->constant_elements += (size_t)tn_count(tensor);
  return tn_share_constant(graph, tensor);
}

tn_value *tn_share_constant(tn_graph *graph, tenon_tensor *tensor) {
  tn_value *value = tn_add_value(graph);
  if (graph->status != TENON_OK) {
    tenon_tensor_release(tensor);
    return value;
  }
  const tenon_status status = tn_make_constant(graph, value, tensor);
  return status == TENON_OK ? value : tn_fail_graph(graph, status);
}

tn_value *tn_add_values(tn_graph *graph, const void *values, tenon_dtype dtype, int rank,
                        const int64_t *shape) {
  tenon_tensor tensor;
  const tenon_status status =
      graph->status ? graph->status
                    : tenon_tensor_from_values(graph->host, values, dtype, rank, shape, &tensor);
  return status == TENON_OK ? tn_add_constant(graph, &tensor) : tn_fail_graph(graph, status);
}

tn_value *tn_add_list(tn_graph *graph, tenon_int_list list) {
  return tn_add_values(graph, list.items, TENON_INT64, 1, &list.count);
}

tn_value *tn_add_scalar(tn_graph *graph, tenon_dtype dtype, double number) {
  return tn_add_cast(graph, tn_add_values(graph, &number, TENON_FLOAT64, 0, NULL), dtype);
}

tn_value *tn_add_cast(tn_graph *graph, tn_value *x, tenon_dtype dtype) {
  if (!x || graph->status != TENON_OK || (dtype && x->dtype == dtype)) return x;
  if (dtype == TENON_FLOAT32 && x->as_float32) return x->as_float32;
  if (!dtype) {
    return tn_fail_graph(
        graph,
        TENON_FAIL(TENON_UNSUPPORTED,
                   "the type of a custom op's output is needed; add it to the graph's value_info"));
  }
  return TN_CALL(graph, "copy", .inputs = TN_VALUES(x),
                 .attributes = TN_ATTRIBUTES(TN_CHOICE("dtype", tenon_dtype_name(dtype))));
}

tn_value *tn_add_shape(tn_graph *graph, tn_value *x) {
  return tn_add_shape_op(graph, TN_SHAPE, TN_VALUES(x), TN_INTS(0, TENON_MAX_RANK));
}

static bool is_all_small(void *unused, const tn_node *node, const tenon_tensor *outputs) {
  (void)unused;
  bool is_small = true;
  for (int i = 0; i < node->input_count && !tn_reads_only_shape(node); i++)
    is_small = is_small && (!node->inputs[i] || tn_is_small(node->inputs[i]->constant));
  for (int i = 0; i < node->output_count; i++) is_small = is_small && tn_is_small(&outputs[i]);
  return is_small;
}

static bool is_any_size(void *unused, const tn_node *node, const tenon_tensor *outputs) {
  (void)unused, (void)node, (void)outputs;
  return true;
}

// With room for the bound inputs, and without the absent ones at the end.
static tenon_status new_node(tn_graph *graph, tn_values inputs, int output_count, tn_node **out) {
  TENON_TRY(graph->status);
  while (inputs.count > 0 && !inputs.items[inputs.count - 1]) inputs.count--;
  tn_node *node = *out = TN_NEW(&graph->region, tn_node, 1);
  tn_value **values =
      TN_NEW(&graph->region, tn_value *, output_count + inputs.count + TN_MOST_BOUND);
  TN_TRY_MEMORY(node && values);
  *node = (tn_node){.name = graph->node_name,
                    .inputs = values + output_count,
                    .outputs = values,
                    .input_count = inputs.count,
                    .output_count = output_count,
                    .first_host_input = inputs.count};
  for (int i = 0; i < inputs.count; i++) node->inputs[i] = inputs.items[i];
  for (int i = 0; i < output_count; i++) node->outputs[i] = tn_add_value(graph);
  return graph->status;
}

static tenon_status append(tn_graph *graph, tn_node *node, tn_fold_policy policy) {
  TENON_TRY(tn_infer_node(graph, node, policy, NULL));
  if (node->outputs[0]->constant) return TENON_OK;
  for (int i = 0; i < node->output_count; i++) node->outputs[i]->producer = node;
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i]) node->inputs[i]->uses++;
  }
  return TN_APPEND(&graph->region, &graph->nodes, node) ? TENON_OK : TENON_OUT_OF_MEMORY;
}

tenon_status tn_add_opaque_node(tn_graph *graph, const tenon_op *op, tn_values inputs,
                                int output_count, tn_node **out) {
  TENON_TRY(new_node(graph, inputs, output_count, out));
  (*out)->op = op;
  (*out)->is_opaque = true;
  // A loop's inputs keep their places.
  (*out)->input_count = (*out)->first_host_input = inputs.count;
  return append(graph, *out, is_all_small);
}

// Copies the options into the graph, with the lists and strings that they point to.
static tenon_status keep_options(tn_graph *graph, tn_node *node, tn_attributes attributes) {
  tenon_any_options parsed;
  TENON_TRY(tenon_op_parse_options(node->op, attributes.items, attributes.count, &parsed));
  for (const tenon_attribute *a = node->op->attributes;
       a < node->op->attributes + TENON_MAX_ATTRIBUTES && a->name; a++) {
    const bool is_list = a->type == TENON_ATTR_INTS || a->type == TENON_ATTR_FLOATS;
    if (!is_list && a->type != TENON_ATTR_STRING) continue;
    tenon_named_value value;  // A list begins with its pointer, and a string is one.
    memcpy(&value.as, parsed.bytes + a->offset,
           is_list ? sizeof value.as.ints : sizeof value.as.string);
    const size_t bytes =
        is_list ? (size_t)value.as.ints.count * sizeof(int64_t) : strlen(value.as.string);
    if (is_list && bytes == 0) {
      value.as.string = NULL;
    } else {
      TN_TRY_MEMORY(value.as.string = tn_region_copy(&graph->region, value.as.string, bytes));
    }
    memcpy(parsed.bytes + a->offset, (const void *)&value.as.string, sizeof value.as.string);
  }
  node->options = tn_region_copy(&graph->region, &parsed, parsed.struct_size);
  return node->options ? TENON_OK : TENON_OUT_OF_MEMORY;
}

static tenon_status add_call(tn_graph *graph, const tn_call *call, tn_node **out) {
  TENON_TRY(new_node(graph, call->inputs, call->output_count ? call->output_count : 1, out));
  tn_node *node = *out;
  node->is_opaque = call->opaque;
  node->op =
      call->opaque ? call->opaque : tn_builtin_op(tenon_request_runtime(graph->host), call->op);
  TENON_REQUIRE(node->op, "the runtime lacks the built-in op %s", call->op);
  if (call->options) {
    TN_TRY_MEMORY(node->options = tn_region_copy(&graph->region, call->options,
                                                 *(const size_t *)call->options));
  } else {
    TENON_TRY(keep_options(graph, node, call->attributes));
  }
  for (int i = 0; i < TN_MOST_BOUND; i++) {
    if (!call->bound[i].value) continue;
    const tenon_attribute *attribute = node->op->attributes;
    while (strcmp(attribute->name, call->bound[i].name) != 0) attribute++;
    node->bound[node->input_count - node->first_host_input] = attribute;
    node->inputs[node->input_count++] = call->bound[i].value;
  }
  return append(graph, node, call->folds_any_size ? is_any_size : is_all_small);
}

tn_value **tn_add_call(tn_graph *graph, const tn_call *call) {
  tn_node *node;
  const tenon_status status = add_call(graph, call, &node);
  if (status == TENON_OK) return node->outputs;
  tn_fail_graph(graph, status);
  return graph->stand_ins;
}

tn_value *tn_add_shape_op(tn_graph *graph, tn_shape_op op, tn_values inputs,
                          tenon_int_list parameters) {
  tn_node *node;
  tenon_status status = new_node(graph, inputs, 1, &node);
  if (status != TENON_OK) return tn_fail_graph(graph, status);
  node->shape_op = op;
  node->first_host_input = op != TN_RANGE_LENGTH;
  for (int i = 0; i < parameters.count; i++) node->parameters[i] = parameters.items[i];
  status = append(graph, node, is_all_small);
  return status == TENON_OK ? node->outputs[0] : tn_fail_graph(graph, status);
}

tn_value **tn_add_like(tn_graph *graph, const tn_node *node, tn_value *const *inputs,
                       const void *options) {
  tn_call call = {.op = tn_op_name(node),
                  .inputs = {inputs, node->first_host_input},
                  .options = options ? options : node->options,
                  .output_count = node->output_count};
  for (int i = node->first_host_input, bound = 0; i < node->input_count; i++, bound++) {
    call.bound[bound].name = node->bound[bound]->name;
    call.bound[bound].value = inputs[i];
  }
  return tn_add_call(graph, &call);
}
