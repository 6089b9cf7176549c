// A model's config.json. docs/serving.md lists its keys.
#ifndef TENON_SERVER_CONFIG_H_
#define TENON_SERVER_CONFIG_H_

#include "server/json.h"

typedef struct model_config {
  const char *precision;
  tenon_batcher_options batching;
  yyjson_val *warm_up;  // An array of objects, each with a shape for every input. Or NULL.
  yyjson_doc *labels;   // An array of strings, or NULL.
  yyjson_doc *json;
} model_config;

// Changes the defaults in `config` to what the folder's file says, if there is one. The caller
// frees both documents, whether or not this succeeds.
tenon_status read_config(const char *folder, model_config *config);

#endif  // TENON_SERVER_CONFIG_H_
