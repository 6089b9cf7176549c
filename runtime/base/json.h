// Tenon's own copy of Jansson, on Tenon's host memory.
#ifndef TENON_RUNTIME_BASE_JSON_H_
#define TENON_RUNTIME_BASE_JSON_H_

#include <jansson.h>
#include <stdbool.h>

typedef struct tn_json_usage {
  size_t bytes, most_bytes;
  bool out_of_memory;
} tn_json_usage;

// Starts a piece of work on this thread that may allocate `most_bytes`. After one failure nothing
// more is granted, because Jansson carries on after some and would deliver a cut string.
const tn_json_usage *tn_json_begin(size_t most_bytes);

#endif  // TENON_RUNTIME_BASE_JSON_H_
