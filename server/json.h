// Reading and writing JSON, over yyjson.
#ifndef TENON_SERVER_JSON_H_
#define TENON_SERVER_JSON_H_

#include <yyjson.h>

#include "server/common.h"

// Reads an object. It allows a byte order mark, and NaN and Infinity as Python writes them.
tenon_status parse_object(const char *text, size_t size, yyjson_doc **out);

// Their messages leave the path to the caller, who frees the result whether or not they succeed.
tenon_status read_text(const char *path, char **text, size_t *size);
tenon_status read_json_file(const char *path, yyjson_doc **out);

typedef enum json_kind { JSON_OBJECT, JSON_ARRAY, JSON_STRING, JSON_COUNT, JSON_FLAG } json_kind;

// An absent or null member gives NULL, and so does a NULL object.
tenon_status get_optional(yyjson_val *object, const char *key, json_kind kind, yyjson_val **out);
tenon_status get_required(yyjson_val *object, const char *key, json_kind kind, yyjson_val **out);

// Reads a list of sizes into a tensor's rank and shape.
tenon_status read_shape(yyjson_val *sizes, tenon_tensor *out);

// Bytes that are not UTF-8 become U+FFFD.
void write_text(FILE *file, const char *text, size_t size);
// Writes `before` as it is, and then `text` in quotes.
void write_string(FILE *file, const char *before, const char *text);
void write_integers(FILE *file, const char *before, const int64_t *items, int count);

static inline const char *comma_unless_first(int64_t index) { return index ? "," : ""; }

#endif  // TENON_SERVER_JSON_H_
