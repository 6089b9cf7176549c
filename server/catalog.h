// The models that a server has, by name. Each serves one version at a time, which a request holds
// on to while another takes over. Any thread may use the catalog.
#ifndef TENON_SERVER_CATALOG_H_
#define TENON_SERVER_CATALOG_H_

#include <pthread.h>

#include "server/metrics.h"
#include "server/protocol.h"

typedef struct version version;
struct version {
  atomic_int references;
  int64_t number;
  uint64_t stamp;  // Of the files that it was loaded from.
  signature signature;
  tenon_batcher *batcher;

  // An ONNX model has these.
  tenon_model *model;
  char precision[8];
  yyjson_doc *labels;

  // Any other has these.
  tenon_status (*infer)(const version *v, tenon_request *request, const infer_request *asked,
                        tenon_tensor *outputs);
  custom_model custom;
  const tenon_op *op;

  tenon_model_port ports[];  // The inputs, and then the outputs.
};

// With one reference, and room for its ports. Returns NULL if there is no memory.
version *new_version(int64_t number, int input_count, int output_count);
void release_version(version *v);

// Why a model's newest version is not the one that is served.
typedef struct setback {
  int64_t version;
  char reason[1024];  // Or "".
} setback;

// An entry stays for as long as its catalog, and so its counts outlast its versions.
typedef struct entry {
  struct entry *_Atomic next;
  model_metrics metrics;

  // Under the catalog's lock.
  version *served;
  setback setback;

  // Under the repository's lock.
  bool is_in_repository, is_unloaded;
  uint64_t seen_stamp, tried_stamp;

  char name[];
} entry;

typedef struct catalog {
  pthread_mutex_t lock;
  entry *_Atomic first;
} catalog;

// Returns NULL if there is none.
entry *find_entry(const catalog *c, const char *name, size_t length);
tenon_status add_entry(catalog *c, const char *name, entry **out);

// Returns a new reference, or NULL if no version is served. `why` may be NULL.
version *hold_version(catalog *c, const entry *e, setback *why);
// Takes over the reference to `v`, which may be NULL.
void publish(catalog *c, entry *e, version *v, const setback *why);

void empty_catalog(catalog *c);

#endif  // TENON_SERVER_CATALOG_H_
