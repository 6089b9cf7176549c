#include "examples/resnet/download.h"

#include "cli/hub/hub.h"
#include "examples/resnet/labels.h"

// timm's repository does not name the classes, and this one's configuration does.
#define LABELS "microsoft/resnet-50/config.json"

static tenon_status check_weights(const void *unused, const char *path) {
  (void)unused;
  const tenon_runtime_options on_cpu = {.struct_size = sizeof on_cpu, .cpu_only = true};
  tenon_runtime *runtime;
  tenon_request *request = NULL;
  tenon_weights *weights = NULL;
  TENON_TRY(tenon_runtime_create(&on_cpu, &runtime));
  tenon_status status = tenon_request_begin(runtime, NULL, &request);
  if (status == TENON_OK) status = tenon_weights_load(request, path, &weights);
  tenon_weights_destroy(weights);
  tenon_request_end(request);
  tenon_runtime_destroy(runtime);
  return status;
}

static tenon_status check_labels(const void *unused, const char *path) {
  (void)unused;
  labels names = {0};
  const tenon_status status = load_labels(path, &names);
  free_labels(&names);
  return status;
}

tenon_status fetch_resnet(char folder[PATH_MAX]) {
  char path[PATH_MAX + 32];
  TENON_TRY(find_in_cache(RESNET_REPOSITORY, folder));
  snprintf(path, sizeof path, "%s/model.safetensors", folder);
  TENON_TRY(fetch(RESNET_REPOSITORY "/model.safetensors", path, check_weights, NULL));
  snprintf(path, sizeof path, "%s/labels.json", folder);
  return fetch(LABELS, path, check_labels, NULL);
}
