#include "server/protocol.h"

// The most that a number takes on its way into JSON, and that a class takes beside its label.
enum { BYTES_FOR_A_NUMBER = 80, MOST_CLASSES = 1 << 16 };

// An output as it is sent. Strings are as in a binary tensor, each behind its length.
typedef struct wire_tensor {
  tenon_tensor like;
  const char *data;
  size_t bytes;
  char *strings;  // To be freed.
} wire_tensor;

static yyjson_mut_val *list_numbers(yyjson_mut_doc *doc, tenon_dtype dtype, const void *data,
                                    size_t count) {
  if (count == 0) return yyjson_mut_arr(doc);
  switch (dtype) {
    case TENON_UINT8: return yyjson_mut_arr_with_uint8(doc, data, count);
    case TENON_UINT16: return yyjson_mut_arr_with_uint16(doc, data, count);
    case TENON_UINT32: return yyjson_mut_arr_with_uint32(doc, data, count);
    case TENON_UINT64: return yyjson_mut_arr_with_uint64(doc, data, count);
    case TENON_INT8: return yyjson_mut_arr_with_sint8(doc, data, count);
    case TENON_INT16: return yyjson_mut_arr_with_sint16(doc, data, count);
    case TENON_INT32: return yyjson_mut_arr_with_sint32(doc, data, count);
    case TENON_INT64: return yyjson_mut_arr_with_sint64(doc, data, count);
    case TENON_FLOAT32: return yyjson_mut_arr_with_float(doc, data, count);
    case TENON_FLOAT64: return yyjson_mut_arr_with_double(doc, data, count);
    default: break;
  }
  yyjson_mut_val *flags = yyjson_mut_arr(doc);
  for (size_t i = 0; flags && i < count; i++)
    flags = yyjson_mut_arr_add_bool(doc, flags, ((const uint8_t *)data)[i] != 0) ? flags : NULL;
  return flags;
}

static tenon_status write_numbers(account *a, const wire_tensor *w, FILE *body) {
  const size_t count = w->bytes / tenon_dtype_size(w->like.dtype);
  TENON_REQUIRE(w->like.dtype != TENON_FLOAT16 && w->like.dtype != TENON_BFLOAT16,
                "JSON cannot hold %s; ask for it as binary", wire_type_name(w->like.dtype));
  TENON_REQUIRE(count <= MOST_JSON_VALUES, "it has more than %d elements; ask for it as binary",
                MOST_JSON_VALUES);
  TENON_TRY(charge(a, count * BYTES_FOR_A_NUMBER));
  yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
  const bool is_written =
      yyjson_mut_val_write_fp(body, list_numbers(doc, w->like.dtype, w->data, count),
                              YYJSON_WRITE_ALLOW_INF_AND_NAN, NULL, NULL);
  yyjson_mut_doc_free(doc);
  return is_written ? TENON_OK : OUT_OF_MEMORY();
}

static void write_strings(const wire_tensor *w, FILE *body) {
  fputc('[', body);
  uint32_t length;
  for (size_t at = 0; at < w->bytes; at += sizeof length + length) {
    memcpy(&length, w->data + at, sizeof length);
    fputs(comma_unless_first((int64_t)at), body);
    write_text(body, w->data + at + sizeof length, length);
  }
  fputc(']', body);
}

static tenon_status prepare(const infer_request *r, const wanted_output *wanted,
                            const tenon_tensor *y, wire_tensor *w) {
  const bool is_text = r->signature->outputs[wanted->port].dtype == WIRE_TEXT;
  const int64_t count = tenon_tensor_count(y), rows = y->rank > 1 ? y->shape[0] : 1;
  *w = (wire_tensor){*y, y->data, (size_t)count * tenon_dtype_size(y->dtype), NULL};
  if (!is_text && !wanted->classes) return TENON_OK;
  TENON_REQUIRE(!is_text || !wanted->classes, "text has no classes");
  TENON_REQUIRE(is_text || count <= MOST_CLASSES || rows <= MOST_CLASSES / wanted->classes,
                "a reply may have %d classes", MOST_CLASSES);
  const uint32_t length = (uint32_t)w->bytes;
  FILE *strings = open_memstream(&w->strings, &w->bytes);
  if (!strings) return OUT_OF_MEMORY();
  w->like = (tenon_tensor){.dtype = WIRE_TEXT, .rank = 1, .shape = {1}};
  if (is_text) fwrite(&length, sizeof length, 1, strings);
  if (is_text && length) fwrite(y->data, 1, length, strings);
  const tenon_status status =
      is_text ? TENON_OK : classify(y, wanted->classes, r->signature->labels, strings, &w->like);
  const bool is_whole = !ferror(strings);
  if (fclose(strings) != 0 || !is_whole) return OUT_OF_MEMORY();
  w->data = w->strings;
  return status;
}

static tenon_status describe(const infer_request *r, const wanted_output *wanted,
                             const wire_tensor *w, FILE *body) {
  write_string(body, "{\"name\":", r->signature->outputs[wanted->port].name);
  fprintf(body, ",\"datatype\":\"%s\"", wire_type_name(w->like.dtype));
  write_integers(body, ",\"shape\":", w->like.shape, w->like.rank);
  if (wanted->is_binary || w->strings) TENON_TRY(charge(r->account, w->bytes));
  if (wanted->is_binary) {
    fprintf(body, ",\"parameters\":{\"binary_data_size\":%zu}}", w->bytes);
    return TENON_OK;
  }
  fputs(",\"data\":", body);
  if (w->strings) write_strings(w, body);
  if (!w->strings) TENON_TRY(write_numbers(r->account, w, body));
  fputc('}', body);
  return TENON_OK;
}

static tenon_status encode(const infer_request *r, const tenon_tensor *outputs, wire_tensor *wires,
                           FILE *body, size_t *json_size) {
  bool has_binary = false;
  fputs("\"outputs\":[", body);
  for (int i = 0, written = 0; i < r->wanted_count; i++) {
    const wanted_output *wanted = &r->wanted[i];
    if (!outputs[wanted->port].storage) continue;  // An op need not give all of its outputs.
    fputs(comma_unless_first(written++), body);
    tenon_status status = prepare(r, wanted, &outputs[wanted->port], &wires[i]);
    if (status == TENON_OK) status = describe(r, wanted, &wires[i], body);
    if (status != TENON_OK)
      return TENON_FAIL(status, "output '%.100s': %s", r->signature->outputs[wanted->port].name,
                        tenon_error_message());
    has_binary |= wanted->is_binary;
  }
  fputs("]}", body);
  *json_size = has_binary ? (size_t)ftell(body) : 0;
  for (int i = 0; i < r->wanted_count; i++) {
    if (r->wanted[i].is_binary && wires[i].bytes) fwrite(wires[i].data, 1, wires[i].bytes, body);
  }
  return TENON_OK;
}

tenon_status encode_outputs(const infer_request *request, const tenon_tensor *outputs, FILE *body,
                            size_t *json_size) {
  wire_tensor *wires = calloc((size_t)request->wanted_count + 1, sizeof *wires);
  if (!wires) return OUT_OF_MEMORY();
  const tenon_status status = encode(request, outputs, wires, body, json_size);
  for (int i = 0; i < request->wanted_count; i++) free(wires[i].strings);
  free(wires);
  return status;
}
