#include "tenon/weights.h"

#include <stdlib.h>

#include "runtime/load/safetensors.h"
#include "runtime/request/request.h"
#include "tenon/host.h"

struct tenon_weights {
  tn_safetensors file;  // With its tensors loaded, and sorted by name.
};

static int compare_names(const void *first, const void *second) {
  return strcmp(((const tn_stored_tensor *)first)->name, ((const tn_stored_tensor *)second)->name);
}

static tenon_status load_tensors(tenon_request *request, tn_source source, size_t size,
                                 tn_safetensors *file) {
  TENON_TRY(tn_safetensors_read(source, size, file));
  for (size_t i = 0; i < file->count; i++) {
    tn_stored_tensor *stored = &file->tensors[i];
    TENON_TRY(tn_request_allocate(request, TENON_LAYOUT_CONTIGUOUS, &stored->tensor));
    TENON_TRY(tn_upload(request, source, stored->begin, &stored->tensor));
  }
  qsort(file->tensors, file->count, sizeof *file->tensors, compare_names);
  return tn_request_drain(request);
}

static tenon_status load(tenon_request *request, tn_source source, size_t size,
                         tenon_weights **out) {
  tenon_weights *weights = tn_calloc(1, sizeof *weights);
  if (!weights) return TENON_OUT_OF_MEMORY;
  const tenon_status status = load_tensors(request, source, size, &weights->file);
  if (status == TENON_OK) {
    *out = weights;
  } else {
    tenon_weights_destroy(weights);
  }
  return status;
}

static tenon_status read_file(const void *file, size_t offset, size_t bytes, void *to) {
  return tenon_file_read(file, offset, bytes, to);
}

static tenon_status load_file(tenon_request *request, const tenon_file *file, tenon_weights **out) {
  tenon_weights *weights = NULL;
  TENON_TRY(load(request, (tn_source){read_file, file}, tenon_file_size(file), &weights));
  const tenon_status status = tenon_file_check_unchanged(file);
  if (status == TENON_OK) {
    *out = weights;
  } else {
    tenon_weights_destroy(weights);
  }
  return status;
}

tenon_status tenon_weights_load(tenon_request *request, const char *path, tenon_weights **out) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TN_REQUIRE_NON_NULL(path);
  TN_REQUIRE_NON_NULL(out);
  tenon_file *file;
  TENON_TRY(tn_in_context(path, tenon_file_open(path, &file)));
  const tenon_status status = load_file(request, file, out);
  tenon_file_close(file);
  return tn_in_context(path, status);
}

tenon_status tenon_weights_parse(tenon_request *request, const void *bytes, size_t size,
                                 tenon_weights **out) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TENON_REQUIRE(bytes || size == 0, "%s: bytes is NULL", __func__);
  TN_REQUIRE_NON_NULL(out);
  return tn_in_context("safetensors", load(request, tn_memory_source(bytes), size, out));
}

void tenon_weights_destroy(tenon_weights *weights) {
  if (!weights) return;
  for (size_t i = 0; i < weights->file.count; i++) {
    tenon_tensor_release(&weights->file.tensors[i].tensor);
  }
  tn_safetensors_free(&weights->file);
  tn_free(weights);
}

tenon_status tenon_weights_find(const tenon_weights *weights, const char *name,
                                const tenon_tensor **out) {
  TN_REQUIRE_NON_NULL(weights);
  TN_REQUIRE_NON_NULL(name);
  TN_REQUIRE_NON_NULL(out);
  const tn_stored_tensor wanted = {.name = name};
  const tn_stored_tensor *found =
      bsearch(&wanted, weights->file.tensors, weights->file.count, sizeof wanted, compare_names);
  if (!found) return TENON_FAIL(TENON_NOT_FOUND, "the weights have no tensor named '%s'", name);
  *out = &found->tensor;
  return TENON_OK;
}

const char *tenon_weights_name_at(const tenon_weights *weights, int index) {
  if (!weights || index < 0 || (size_t)index >= weights->file.count) return NULL;
  return weights->file.tensors[index].name;
}

const char *tenon_weights_metadata(const tenon_weights *weights, const char *key) {
  return weights && key ? tn_safetensors_metadata(&weights->file, key) : NULL;
}
