// Reading and checking the header of a safetensors file: an 8-byte little-endian length, that much
// JSON, and then the tensors' bytes without gaps.
#ifndef TENON_RUNTIME_LOAD_SAFETENSORS_H_
#define TENON_RUNTIME_LOAD_SAFETENSORS_H_

#include "runtime/base/json.h"
#include "runtime/request/transfer.h"

typedef struct tn_stored_tensor {
  const char *name, *dtype_name;
  size_t begin, end;  // Offsets in the file.
  tenon_tensor
      tensor;  // Only dtype, rank and shape, until it is loaded. No dtype if Tenon cannot hold it.
} tn_stored_tensor;

typedef struct tn_safetensors {
  yyjson_doc *header;  // Owns the names and the metadata.
  size_t count;
  tn_stored_tensor *tensors;  // In the file's order.
} tn_safetensors;

// `out` starts zeroed, and needs tn_safetensors_free whether or not this succeeds.
tenon_status tn_safetensors_read(tn_source source, size_t size, tn_safetensors *out);
void tn_safetensors_free(tn_safetensors *file);

const char *tn_safetensors_metadata(const tn_safetensors *file, const char *key);

#endif  // TENON_RUNTIME_LOAD_SAFETENSORS_H_
