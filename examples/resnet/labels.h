// The classes' names, from the `id2label` object of a JSON file.
#ifndef EXAMPLES_RESNET_LABELS_H_
#define EXAMPLES_RESNET_LABELS_H_

#include "examples/resnet/model.h"

// Each is fit for a terminal, or NULL.
typedef struct labels {
  char *names[RESNET_CLASSES];
} labels;

// `out` starts zeroed, and needs free_labels whether or not this succeeds.
tenon_status load_labels(const char *path, labels *out);
void free_labels(labels *all);

#endif  // EXAMPLES_RESNET_LABELS_H_
