#include "model/ir/evaluate.h"

#include "tenon/kernel.h"
#include "tenon/ops.h"

static tenon_status bind_one(tn_region *region, const tenon_attribute *attribute,
                             const tenon_tensor *x, char *options) {
  const bool is_real = attribute->type == TENON_ATTR_FLOAT || attribute->type == TENON_ATTR_FLOATS,
             is_list = attribute->type == TENON_ATTR_INTS || attribute->type == TENON_ATTR_FLOATS;
  const int64_t count = tn_count(x), most = is_list ? 2 * TENON_MAX_RANK : 1;
  if (!is_real) TENON_TRY(tn_check_list(attribute->name, x, most));
  TENON_REQUIRE(x->rank <= 1 && count <= most && (is_list || count == 1) &&
                    (!is_real || x->dtype == TENON_FLOAT64),
                "%s has shape %s, but must be %s", attribute->name, TN_SHAPE_OF(x),
                is_list ? "a short list" : "one number");
  // tn_item moves a float64's bits unchanged.
  int64_t *items = TN_NEW(region, int64_t, count + 1);
  TN_TRY_MEMORY(items);
  for (int i = 0; i < count; i++) items[i] = tn_item(x, i);
  const tenon_int_list list = {items, count};
  memcpy(options + attribute->offset, is_list ? (const void *)&list : items,
         is_list ? sizeof list : sizeof *items);
  return TENON_OK;
}

tenon_status tn_bind_options(tn_region *region, const tn_node *node,
                             const tenon_tensor *const *inputs, const void **out) {
  *out = node->options;
  if (!node->op || node->first_host_input == node->input_count) return TENON_OK;
  char *options = tn_region_copy(region, node->options, *(const size_t *)node->options);
  TN_TRY_MEMORY(options);
  for (int i = node->first_host_input; i < node->input_count; i++)
    TENON_TRY(bind_one(region, node->bound[i - node->first_host_input], inputs[i], options));
  *out = options;
  return TENON_OK;
}

tenon_status tn_infer_outputs(tenon_request *request, const tn_node *node, const void *options,
                              const tenon_tensor *const *inputs, tenon_tensor *outputs) {
  if (node->op)
    return tenon_op_infer(request, node->op, inputs, node->first_host_input, options, outputs,
                          node->output_count, NULL);
  tn_shape_result result;
  TENON_TRY(tn_apply_shape_op(node, inputs, &result));
  *outputs = result.layout;
  return TENON_OK;
}

bool tn_depends_on_data(const tenon_tensor *described) {
  for (int i = 0; i < described->rank; i++) {
    if (described->shape[i] == TENON_DATA_DEPENDENT) return true;
  }
  return false;
}

static tenon_status evaluate_shape_op(tenon_request *host, const tn_node *node,
                                      const tenon_tensor *const *inputs, tenon_tensor *out) {
  tn_shape_result result;
  TENON_TRY(tn_apply_shape_op(node, inputs, &result));
  const tenon_tensor *layout = &result.layout;
  if (!tn_is_view(node))
    return tenon_tensor_from_values(host, result.values, layout->dtype, layout->rank, layout->shape,
                                    out);
  TENON_SCOPED tenon_tensor source = tenon_tensor_retain(inputs[0]);
  if (result.needs_copy) TENON_TRY(tenon_contiguous(host, &source, &source));
  return tenon_tensor_as_strided(&source, result.offset, layout->rank, layout->shape,
                                 layout->strides, out);
}

tenon_status tn_evaluate(tenon_request *host, const tn_node *node, const void *options,
                         const tenon_tensor *const *inputs, tenon_tensor *outputs) {
  tenon_tensor *pointers[TENON_MAX_OUTPUTS];
  for (int i = 0; i < node->output_count; i++) *(pointers[i] = &outputs[i]) = (tenon_tensor){0};
  if (!node->op) return evaluate_shape_op(host, node, inputs, outputs);
  return tenon_op_call(host, node->op, inputs, node->first_host_input, options, pointers,
                       node->output_count);
}
