// A model that is named as hf://OWNER/NAME/FILE.
#include <sys/mman.h>
#include <sys/stat.h>

#include "cli/cli.h"
#include "cli/hub/hub.h"

#define SCHEME "hf://"

// A model's external data is named after it, so those names are looked for in its bytes.
static bool mentions(const char *path, const char *name) {
  struct stat about;
  FILE *file = fopen(path, "rb");
  const size_t size = file && fstat(fileno(file), &about) == 0 ? (size_t)about.st_size : 0;
  void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fileno(file), 0) : MAP_FAILED;
  const bool is_found = bytes != MAP_FAILED && memmem(bytes, size, name, strlen(name));
  if (bytes != MAP_FAILED) munmap(bytes, size);
  if (file) fclose(file);
  return is_found;
}

static tenon_status fetch_data(const char *name, const char *model) {
  for (int i = -1;; i++) {
    char data[PATH_MAX], path[PATH_MAX];
    snprintf(data, sizeof data, i < 0 ? "%s.data" : i == 0 ? "%s_data" : "%s_data_%d", name, i);
    if (!mentions(model, strrchr(data, '/') + 1)) {
      if (i >= 0) return TENON_OK;
      continue;
    }
    TENON_TRY(find_in_cache(data, path));
    TENON_TRY(fetch(data, path, NULL, NULL));
  }
}

// A sound file is kept even if it needs more than this runtime has, such as a plugin.
static tenon_status check_model(const void *name, const char *path) {
  const tenon_runtime_options on_cpu = {.struct_size = sizeof on_cpu, .cpu_only = true};
  const tenon_model_options plainly = {.struct_size = sizeof plainly, .disabled_passes = "all"};
  tenon_runtime *runtime;
  tenon_model *model = NULL;
  TENON_TRY(fetch_data(name, path));
  TENON_TRY(tenon_runtime_create(&on_cpu, &runtime));
  const tenon_status status = tenon_model_load(runtime, path, &plainly, &model);
  tenon_model_destroy(model);
  tenon_runtime_destroy(runtime);
  return status == TENON_BAD_FILE ? status : TENON_OK;
}

const char *find_model(const char *given) {
  static char path[PATH_MAX];
  if (strncmp(given, SCHEME, strlen(SCHEME)) != 0) return given;
  const char *name = given + strlen(SCHEME), *slash = strchr(name, '/');
  if (!slash || !(slash = strchr(slash + 1, '/')) || !slash[1])
    FAIL("'%s' must name a file, as in hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", given);
  check(find_in_cache(name, path));
  check(fetch(name, path, check_model, name));
  return path;
}
