// yyjson, on Tenon's host memory.
#ifndef TENON_RUNTIME_BASE_JSON_H_
#define TENON_RUNTIME_BASE_JSON_H_

#include <yyjson.h>

#include "runtime/base/errors.h"

// Reads an object, after any byte order mark. Messages begin with `what`. `*out` needs
// yyjson_doc_free whether or not this succeeds.
tenon_status tn_parse_json(const char *what, const char *text, size_t size, yyjson_doc **out);

// With its quotes. Returns false if it is not UTF-8, or if there is no memory.
bool tn_write_json_string(const char *text, FILE *file);

#endif  // TENON_RUNTIME_BASE_JSON_H_
