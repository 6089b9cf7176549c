// What the parts of the reader share.
#ifndef TENON_MODEL_ONNX_READER_H_
#define TENON_MODEL_ONNX_READER_H_

#include "model/onnx/onnx.h"
#include "onnx/onnx-ml.upb.h"
#include "tenon/host.h"

enum { TN_NEWEST_OPSET = 27, TN_MOST_NODES = 1000000 };

// Functions and lowerings make a graph larger than its file. Its parts are counted as it grows,
// each of which takes about so much memory.
enum { TN_BYTES_IN_A_PART = 256, TN_PARTS_IN_A_BODY = 64 };

typedef struct tn_function {
  upb_StringView name, domain, overload;
  const onnx_FunctionProto *proto;
  int opset;
  bool is_surveyed;
} tn_function;

typedef struct tn_reader {
  tn_graph *graph;
  const tenon_model_options *options;
  const char *path;  // Or NULL.
  tn_region scratch;
  tn_function *functions;  // Sorted.
  size_t function_count;
  int64_t parts_made, most_parts;  // The first leaves out the values, which the graph counts.
  int opset, depth;
  bool owns_bytes;        // The file's bytes are pages of the reader's own, which it may discard.
  tenon_file *data_file;  // The latest of the external data.
  upb_StringView data_location;
} tn_reader;

// For "%.*s", cut short.
#define TN_SHOWN(view) (int)((view).size < 200 ? (view).size : 200), (view).size ? (view).data : ""

static inline bool tn_view_is(upb_StringView view, const char *text) {
  return upb_StringView_IsEqual(view, upb_StringView_FromString(text));
}

static inline int tn_compare_views(upb_StringView a, upb_StringView b) {
  return a.size != b.size ? (a.size > b.size) - (a.size < b.size)
         : a.size         ? memcmp(a.data, b.data, a.size)
                          : 0;
}

#define TN_REQUIRE_VALID(condition, ...)                              \
  do {                                                                \
    if (!(condition)) return TENON_FAIL(TENON_BAD_FILE, __VA_ARGS__); \
  } while (0)

// Fails, saying what it is, if the bytes start as some other kind of file does.
tenon_status tn_refuse_other_formats(const char *bytes, size_t size);

// Leaves `*opset` alone if ONNX's own domain is not among them.
tenon_status tn_read_opset(const onnx_OperatorSetIdProto *const *imports, size_t count, int *opset);

tenon_status tn_list_functions(tn_reader *reader, const onnx_ModelProto *model);
// The one that a node calls, or NULL.
tn_function *tn_find_function(const tn_reader *reader, const onnx_NodeProto *proto);

// These fail past the limits. Whoever enters a scope takes one off the depth afterwards.
tenon_status tn_check_growth(const tn_reader *reader);
tenon_status tn_enter_scope(tn_reader *reader);

tenon_status tn_read_graph(tn_reader *reader, const onnx_GraphProto *graph, tn_tallies *types);

tenon_status tn_read_dtype(int64_t onnx_type, tenon_dtype *out);
// Its names go in the region.
tenon_status tn_read_port(tn_region *region, const onnx_ValueInfoProto *info,
                          tenon_model_port *port);

// These add a constant, and fail as the builder does.
tn_value *tn_read_tensor(tn_reader *reader, const onnx_TensorProto *proto);
tn_value *tn_read_sparse_tensor(tn_reader *reader, const onnx_SparseTensorProto *proto);

// Checks where a tensor's `bytes` lie, and opens their file as the reader's data_file.
tenon_status tn_find_external_data(tn_reader *reader, const onnx_TensorProto *proto, size_t bytes,
                                   size_t *offset);
tenon_status tn_close_external_data(tn_reader *reader);

#endif  // TENON_MODEL_ONNX_READER_H_
