// Reading ONNX. Nothing outside this folder knows the format.
#ifndef TENON_MODEL_ONNX_ONNX_H_
#define TENON_MODEL_ONNX_ONNX_H_

#include "model/ir/build.h"

// A file, or else its bytes.
typedef struct tn_onnx_source {
  const char *path;
  const void *bytes;
  size_t size;
} tn_onnx_source;

// Fills a graph that has just been begun, and tallies the file's nodes by type.
tenon_status tn_read_onnx(const tn_onnx_source *source, const tenon_model_options *options,
                          tn_graph *graph, tn_tallies *types, int32_t *opset);

#endif  // TENON_MODEL_ONNX_ONNX_H_
