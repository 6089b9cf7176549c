// The ONNX models on disk. Of each, the highest version that loads is served, and it is loaded
// again when its files change.
#ifndef TENON_SERVER_REPOSITORY_H_
#define TENON_SERVER_REPOSITORY_H_

#include <semaphore.h>

#include "server/catalog.h"

typedef struct repository {
  const char *path;  // Or NULL.
  bool is_one_file;
  pthread_mutex_t lock;  // One load at a time.
  bool is_polled;
  pthread_t poller;
  sem_t stop;
} repository;

// Loads a model afresh, or unloads it until it is next loaded so.
tenon_status control_model(server *s, const char *name, size_t length, bool loads);

tenon_status start_polling(server *s);
// Returns false if a load is under way, and the server then cannot be destroyed.
bool stop_polling(repository *r);

// Loads one version, and warms it up. `folder` has its config, and is NULL for none.
tenon_status load_version(server *s, const char *file, const char *folder, int64_t number,
                          version **out);

#endif  // TENON_SERVER_REPOSITORY_H_
