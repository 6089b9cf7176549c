// What ONNX's attention and ONNX Runtime's share.
#ifndef TENON_MODEL_ONNX_ATTENTION_H_
#define TENON_MODEL_ONNX_ATTENTION_H_

#include "model/onnx/node.h"

typedef struct tn_attention {
  tn_value *q, *k, *v;  // [batch, heads, length, size]
  tn_value *bias;       // Added to the scores, or NULL.
  tn_value *past;       // How many of the keys come before the first query, or NULL.
  double scale;         // Or 0.
  bool is_causal;
} tn_attention;

// From [batch, length, heads * size], and back.
tn_value *tn_split_heads(tn_graph *g, tn_value *x, int64_t heads);
tn_value *tn_merge_heads(tn_graph *g, tn_value *x);

// Puts the cached keys and values before the new ones. They may be NULL.
void tn_prepend_past(tn_graph *g, tn_attention *a, tn_value *keys, tn_value *values);

// Adds `fill` to the bias wherever `allowed` is false.
void tn_mask_scores(tn_graph *g, tn_attention *a, tn_value *allowed, double fill);

tn_value *tn_attend(tn_graph *g, tn_attention a);

#endif  // TENON_MODEL_ONNX_ATTENTION_H_
