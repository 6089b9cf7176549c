// Named tensors from a safetensors file. Once loaded they are complete and constant, so every
// request and thread may use them at once.
#ifndef TENON_WEIGHTS_H_
#define TENON_WEIGHTS_H_

#include "tenon/request.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_MAX_WEIGHTS_HEADER_BYTES 100000000

typedef struct tenon_weights tenon_weights;

// Loads every tensor onto the request's device and waits for the copies. A damaged file gives
// TENON_BAD_FILE and a message that names the fault.
//
// A checkpoint in shards is loaded whole, from the path of its FILE.index.json, or from that of
// FILE if there is no such file.
TENON_MUST_USE tenon_status tenon_weights_load(tenon_request *request, const char *path,
                                               tenon_weights **out);

// The same from a file's bytes, which are copied.
TENON_MUST_USE tenon_status tenon_weights_parse(tenon_request *request, const void *bytes,
                                                size_t size, tenon_weights **out);

// Tensors that were retained stay valid. Does nothing for NULL.
void tenon_weights_destroy(tenon_weights *weights);

// `*out` is borrowed from `weights`. A tensor whose type or rank Tenon lacks is listed, but gives
// TENON_UNSUPPORTED here.
TENON_MUST_USE tenon_status tenon_weights_find(const tenon_weights *weights, const char *name,
                                               const tenon_tensor **out);

// Lists the names in sorted order. Returns NULL past the last.
const char *tenon_weights_name_at(const tenon_weights *weights, int index);

// A value from the file's __metadata__, or NULL.
const char *tenon_weights_metadata(const tenon_weights *weights, const char *key);

#ifdef __cplusplus
}
#endif

#endif  // TENON_WEIGHTS_H_
