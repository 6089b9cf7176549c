#include "model/ir/evaluate.h"

#include "tenon/kernel.h"
#include "tenon/ops.h"

tenon_status tn_bind_options(tn_region *region, const tn_node *node,
                             const tenon_tensor *const *inputs, const void **out) {
  *out = node->options;
  if (!node->op || node->first_host_input == node->input_count) return TENON_OK;
  char *options = tn_region_copy(region, node->options, *(const size_t *)node->options);
  TN_TRY_MEMORY(options);
  for (int i = node->first_host_input; i < node->input_count; i++) {
    const tenon_attribute *attribute = node->bound[i - node->first_host_input];
    TENON_TRY(tn_check_list(attribute->name, inputs[i], 2 * TENON_MAX_RANK));
    const int64_t count = tn_length(inputs[i]);
    int64_t *items = TN_NEW(region, int64_t, count + 1);
    TN_TRY_MEMORY(items);
    for (int j = 0; j < count; j++) items[j] = tn_item(inputs[i], j);
    if (attribute->type == TENON_ATTR_INT) {
      memcpy(options + attribute->offset, items, sizeof *items);
    } else {
      memcpy(options + attribute->offset, &(tenon_int_list){items, count}, sizeof(tenon_int_list));
    }
  }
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
