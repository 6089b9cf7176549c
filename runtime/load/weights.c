#include "tenon/weights.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/host_memory.h"
#include "runtime/load/safetensors.h"
#include "runtime/request/request.h"
#include "tenon/host.h"

#define INDEX_SUFFIX ".index.json"

struct tenon_weights {
  tn_safetensors *shards;  // With their tensors loaded.
  size_t shard_count, count;
  const tn_stored_tensor **by_name;  // Of all the shards.
};

static int compare_names(const void *first, const void *second) {
  return strcmp((*(const tn_stored_tensor *const *)first)->name,
                (*(const tn_stored_tensor *const *)second)->name);
}

static int compare_strings(const void *first, const void *second) {
  return strcmp(*(const char *const *)first, *(const char *const *)second);
}

static tenon_status load_tensors(tenon_request *request, tn_source source, size_t size,
                                 tn_safetensors *file) {
  TENON_TRY(tn_safetensors_read(source, size, file));
  for (size_t i = 0; i < file->count; i++) {
    tn_stored_tensor *stored = &file->tensors[i];
    if (!stored->tensor.dtype) continue;
    TENON_TRY(tn_request_allocate(request, TENON_LAYOUT_CONTIGUOUS, &stored->tensor));
    TENON_TRY(tn_upload(request, source, stored->begin, &stored->tensor));
  }
  return tn_request_drain(request);
}

static tenon_status add_shards(tenon_weights *weights, size_t count) {
  weights->shards = tn_calloc(count, sizeof *weights->shards);
  weights->shard_count = weights->shards ? count : 0;
  return weights->shards ? TENON_OK : TENON_OUT_OF_MEMORY;
}

static tenon_status sort_names(tenon_weights *weights) {
  size_t count = 0;
  for (size_t i = 0; i < weights->shard_count; i++) count += weights->shards[i].count;
  const tn_stored_tensor **all = weights->by_name =
      (const tn_stored_tensor **)tn_calloc(count, sizeof(void *));
  if (!all) return TENON_OUT_OF_MEMORY;
  for (size_t i = 0; i < weights->shard_count; i++) {
    for (size_t j = 0; j < weights->shards[i].count; j++)
      all[weights->count++] = &weights->shards[i].tensors[j];
  }
  qsort((void *)all, count, sizeof(void *), compare_names);
  for (size_t i = 1; i < count; i++) {
    if (compare_names((const void *)&all[i - 1], (const void *)&all[i]) == 0)
      return TENON_FAIL(TENON_BAD_FILE, "tensor '%.200s' has a duplicate", all[i]->name);
  }
  return TENON_OK;
}

// Takes over `weights`, which is NULL if there was no memory.
static tenon_status finish(tenon_weights *weights, tenon_status status, tenon_weights **out) {
  if (weights && status == TENON_OK) status = sort_names(weights);
  if (status == TENON_OK) *out = weights;
  if (status != TENON_OK) tenon_weights_destroy(weights);
  return status;
}

static tenon_status read_file(const void *file, size_t offset, size_t bytes, void *to) {
  return tenon_file_read(file, offset, bytes, to);
}

static tenon_status load_shard(tenon_request *request, const char *path, tn_safetensors *shard) {
  tenon_file *file;
  TENON_TRY(tenon_file_open(path, &file));
  tenon_status status =
      load_tensors(request, (tn_source){read_file, file}, tenon_file_size(file), shard);
  if (status == TENON_OK) status = tenon_file_check_unchanged(file);
  tenon_file_close(file);
  return status;
}

static tenon_status read_index(const char *path, yyjson_doc **out) {
  tenon_file *file;
  TENON_TRY(tenon_file_open(path, &file));
  const size_t size = tenon_file_size(file);
  const bool fits = size <= TENON_MAX_WEIGHTS_HEADER_BYTES;
  char *text = fits ? tn_malloc(size) : NULL;
  tenon_status status = text   ? tenon_file_read(file, 0, size, text)
                        : fits ? TENON_OUT_OF_MEMORY
                               : TENON_FAIL(TENON_UNSUPPORTED, "it is over the limit of %d bytes",
                                            TENON_MAX_WEIGHTS_HEADER_BYTES);
  if (status == TENON_OK) status = tn_parse_json("it", text, size, out);
  tn_free(text);
  tenon_file_close(file);
  return status;
}

// `names` has room for one for each tensor.
static tenon_status load_named_shards(tenon_request *request, const char *index, yyjson_val *map,
                                      const char **names, tenon_weights *weights) {
  size_t count = 0, kept = 0;
  yyjson_obj_iter members = yyjson_obj_iter_with(map);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&members));) {
    const char *name = names[count++] = yyjson_get_str(yyjson_obj_iter_get_val(key));
    if (!name || strchr(name, '/') || strlen(name) > NAME_MAX)
      return TENON_FAIL(TENON_BAD_FILE, "the shard of '%.200s' must be a file beside the index",
                        yyjson_get_str(key));
  }
  qsort((void *)names, count, sizeof *names, compare_strings);
  for (size_t i = 0; i < count; i++) {
    if (kept == 0 || strcmp(names[kept - 1], names[i]) != 0) names[kept++] = names[i];
  }
  TENON_TRY(add_shards(weights, kept));
  for (size_t i = 0; i < kept; i++) {
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%.*s%s", (int)(basename(index) - index), index, names[i]);
    TENON_TRY(tn_in_context(names[i], load_shard(request, path, &weights->shards[i])));
  }
  return TENON_OK;
}

static tenon_status load_shards(tenon_request *request, const char *index, tenon_weights *weights) {
  yyjson_doc *json = NULL;
  tenon_status status = read_index(index, &json);
  yyjson_val *map = yyjson_obj_get(yyjson_doc_get_root(json), "weight_map");
  if (status == TENON_OK && !yyjson_is_obj(map))
    status = TENON_FAIL(TENON_BAD_FILE, "it has no weight_map object");
  const char **names =
      status == TENON_OK ? (const char **)tn_calloc(yyjson_obj_size(map), sizeof *names) : NULL;
  if (status == TENON_OK)
    status = names ? load_named_shards(request, index, map, names, weights) : TENON_OUT_OF_MEMORY;
  tn_free((void *)names);
  yyjson_doc_free(json);
  return status;
}

static bool is_index(const char *path) {
  const size_t length = strlen(path), suffix = strlen(INDEX_SUFFIX);
  return length >= suffix && strcmp(path + length - suffix, INDEX_SUFFIX) == 0;
}

tenon_status tenon_weights_load(tenon_request *request, const char *path, tenon_weights **out) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TN_REQUIRE_NON_NULL(path);
  TN_REQUIRE_NON_NULL(out);
  char index[PATH_MAX];
  snprintf(index, sizeof index, "%s" INDEX_SUFFIX, path);
  if (access(path, F_OK) != 0 && access(index, F_OK) == 0) path = index;
  tenon_weights *weights = tn_calloc(1, sizeof *weights);
  tenon_status status = !weights         ? TENON_OUT_OF_MEMORY
                        : is_index(path) ? load_shards(request, path, weights)
                                         : add_shards(weights, 1);
  if (status == TENON_OK && !is_index(path)) status = load_shard(request, path, weights->shards);
  return tn_in_context(path, finish(weights, status, out));
}

tenon_status tenon_weights_parse(tenon_request *request, const void *bytes, size_t size,
                                 tenon_weights **out) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TENON_REQUIRE(bytes || size == 0, "%s: bytes is NULL", __func__);
  TN_REQUIRE_NON_NULL(out);
  tenon_weights *weights = tn_calloc(1, sizeof *weights);
  tenon_status status = weights ? add_shards(weights, 1) : TENON_OUT_OF_MEMORY;
  if (status == TENON_OK)
    status = load_tensors(request, tn_memory_source(bytes), size, weights->shards);
  return tn_in_context("safetensors", finish(weights, status, out));
}

void tenon_weights_destroy(tenon_weights *weights) {
  if (!weights) return;
  for (size_t i = 0; i < weights->shard_count; i++) {
    tn_safetensors *shard = &weights->shards[i];
    for (size_t j = 0; j < shard->count; j++) tenon_tensor_release(&shard->tensors[j].tensor);
    tn_safetensors_free(shard);
  }
  tn_free(weights->shards);
  tn_free((void *)weights->by_name);
  tn_free(weights);
}

tenon_status tenon_weights_find(const tenon_weights *weights, const char *name,
                                const tenon_tensor **out) {
  TN_REQUIRE_NON_NULL(weights);
  TN_REQUIRE_NON_NULL(name);
  TN_REQUIRE_NON_NULL(out);
  const tn_stored_tensor *wanted = &(tn_stored_tensor){.name = name};
  const tn_stored_tensor *const *found = (const tn_stored_tensor *const *)bsearch(
      (const void *)&wanted, (const void *)weights->by_name, weights->count, sizeof(void *),
      compare_names);
  if (!found) return TENON_FAIL(TENON_NOT_FOUND, "the weights have no tensor named '%s'", name);
  const tenon_tensor *tensor = &(*found)->tensor;
  if (tensor->rank > TENON_MAX_RANK)
    return TENON_FAIL(TENON_UNSUPPORTED, "tensor '%s': its rank is %d, over the limit of %d", name,
                      tensor->rank, TENON_MAX_RANK);
  if (!tensor->dtype)
    return TENON_FAIL(TENON_UNSUPPORTED, "tensor '%s': Tenon has no dtype %s", name,
                      (*found)->dtype_name);
  *out = tensor;
  return TENON_OK;
}

const char *tenon_weights_name_at(const tenon_weights *weights, int index) {
  if (!weights || index < 0 || (size_t)index >= weights->count) return NULL;
  return weights->by_name[index]->name;
}

const char *tenon_weights_metadata(const tenon_weights *weights, const char *key) {
  const char *value = NULL;
  for (size_t i = 0; weights && key && !value && i < weights->shard_count; i++)
    value = tn_safetensors_metadata(&weights->shards[i], key);
  return value;
}
