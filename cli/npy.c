// NumPy's .npy: a magic string, a version, and a Python dict of descr, fortran_order and shape.
#include "cli/cli.h"

#define MAGIC "\x93NUMPY"

enum { LONGEST_HEADER = 1 << 16, HEADER_ALIGNMENT = 64 };

static const char *const codes[] = {
    [TENON_BOOL] = "b1",   [TENON_UINT8] = "u1",   [TENON_UINT16] = "u2",  [TENON_UINT32] = "u4",
    [TENON_UINT64] = "u8", [TENON_INT8] = "i1",    [TENON_INT16] = "i2",   [TENON_INT32] = "i4",
    [TENON_INT64] = "i8",  [TENON_FLOAT16] = "f2", [TENON_FLOAT32] = "f4", [TENON_FLOAT64] = "f8"};

typedef struct header {
  tenon_tensor described;
  bool is_big_endian, is_column_major;
} header;

// What follows the key, or "".
static const char *field(const char *dict, const char *key) {
  const char *found = strstr(dict, key);
  return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static tenon_status parse_header(const char *dict, header *out) {
  const char *type = field(dict, "descr"), *shape = field(dict, "shape");
  const int length = (int)strcspn(type, "'\"");
  *out = (header){.is_big_endian = *type == '>',
                  .is_column_major = *field(dict, "fortran_order") == 'T'};
  for (tenon_dtype dtype = TENON_BOOL; dtype <= TENON_FLOAT64; dtype++) {
    if (codes[dtype] && length == 3 && strncmp(type + 1, codes[dtype], 2) == 0)
      out->described.dtype = dtype;
  }
  TENON_REQUIRE(*type && *shape++ == '(', "its header is damaged");
  TENON_REQUIRE(out->described.dtype,
                "its dtype is '%.*s', but must be bool, an integer or a float", length, type);
  while (*(shape += strspn(shape, ", L")) != ')') {
    TENON_REQUIRE(out->described.rank < TENON_MAX_RANK, "it has more than %d dimensions",
                  TENON_MAX_RANK);
    TENON_REQUIRE((out->described.shape[out->described.rank++] = read_count(&shape)) >= 0,
                  "its header is damaged");
  }
  return TENON_OK;
}

static tenon_status read_header(const char *file, size_t size, header *out, size_t *end) {
  static char dict[LONGEST_HEADER + 1];
  unsigned char start[12] = {0};
  if (size >= sizeof start) memcpy(start, file, sizeof start);
  TENON_REQUIRE(memcmp(start, "PK", 2) != 0,
                "this is an .npz or another zip archive; save each array with numpy.save");
  TENON_REQUIRE(memcmp(start, MAGIC, strlen(MAGIC)) == 0,
                "this is not an .npy file; save the array with numpy.save");
  const size_t length_bytes = start[6] == 1 ? 2 : 4, first = 8 + length_bytes;
  size_t length = 0;
  memcpy(&length, &start[8], length_bytes);
  TENON_REQUIRE(length <= LONGEST_HEADER && first + length <= size,
                "it is truncated, or its header is damaged");
  memcpy(dict, file + first, length);
  dict[length] = 0;
  *end = first + length;
  return parse_header(dict, out);
}

static void reverse_each(char *bytes, size_t total, size_t size) {
  for (char *item = bytes; item < bytes + total; item += size) {
    for (size_t i = 0; i < size / 2; i++) {
      const char kept = item[i];
      item[i] = item[size - 1 - i];
      item[size - 1 - i] = kept;
    }
  }
}

tenon_status parse_npy(tenon_request *request, const char *file, size_t file_size,
                       tenon_tensor *out) {
  header h;
  size_t offset;
  TENON_TRY(read_header(file, file_size, &h, &offset));
  const int rank = h.described.rank;
  const size_t size = tenon_dtype_size(h.described.dtype), stored = file_size - offset;
  int64_t order[TENON_MAX_RANK], sizes[TENON_MAX_RANK];
  double bytes = (double)size;
  for (int i = 0; i < rank; i++) {
    order[i] = h.is_column_major ? rank - 1 - i : i;
    bytes *= (double)(sizes[i] = h.described.shape[order[i]]);
  }
  TENON_REQUIRE(bytes == (double)stored, "it is %s: its shape needs %.0f bytes, but it has %zu",
                bytes > (double)stored ? "truncated" : "more than one array", bytes, stored);
  TENON_TRY(tenon_tensor_empty_host(request, h.described.dtype, rank, sizes, out));
  if (stored) memcpy(out->data, file + offset, stored);
  if (h.is_big_endian && stored) reverse_each(out->data, stored, size);
  return tenon_tensor_permute(out, rank, order, out);
}

tenon_status read_npy(tenon_request *request, const char *path, tenon_tensor *out) {
  tenon_file *file;
  TENON_TRY(tenon_file_open(path, &file));
  const size_t size = tenon_file_size(file);
  char *bytes = tenon_host_alloc(size, 1);
  tenon_status status = bytes ? tenon_file_read(file, 0, size, bytes) : TENON_OUT_OF_MEMORY;
  if (status == TENON_OK) status = tenon_file_check_unchanged(file);
  if (status == TENON_OK) status = parse_npy(request, bytes, size, out);
  tenon_host_free(bytes);
  tenon_file_close(file);
  return status;
}

// NumPy has no bfloat16, so that is widened.
tenon_status write_npy(tenon_request *request, const char *path, const tenon_tensor *tensor) {
  const tenon_dtype dtype = codes[tensor->dtype] ? tensor->dtype : TENON_FLOAT32;
  TENON_SCOPED tenon_tensor values = {0};
  TENON_TRY(tenon_tensor_empty_host(request, dtype, tensor->rank, tensor->shape, &values));
  TENON_TRY(tenon_copy(request, tensor, &values));
  TENON_TRY(tenon_request_wait(request));
  char dict[512];
  int length = sprintf(dict, "{'descr': '<%s', 'fortran_order': False, 'shape': (", codes[dtype]);
  for (int i = 0; i < tensor->rank; i++)
    length += sprintf(dict + length, "%" PRId64 ",", tensor->shape[i]);
  length += sprintf(dict + length, ")}");
  const int prefix = 10, padded = (prefix + length) / HEADER_ALIGNMENT * HEADER_ALIGNMENT +
                                  HEADER_ALIGNMENT - prefix;
  FILE *file = fopen(path, "wb");
  if (!file) return TENON_FAIL(TENON_BAD_FILE, "cannot write %s: %m", path);
  fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, padded % 256, padded / 256, padded - 1, dict);
  if (tenon_tensor_count(&values))
    fwrite(values.data, tenon_dtype_size(dtype), (size_t)tenon_tensor_count(&values), file);
  const bool has_failed = ferror(file);
  return fclose(file) != 0 || has_failed ? TENON_FAIL(TENON_BAD_FILE, "cannot write %s: %m", path)
                                         : TENON_OK;
}
