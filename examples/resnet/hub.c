#include "examples/resnet/hub.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

// timm's repository does not name the classes, and this one's configuration does.
#define LABELS_REPOSITORY "microsoft/resnet-50"

static const char *variable(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value && *value ? value : otherwise;
}

// The file appears only once it is whole.
static tenon_status fetch(const char *repository, const char *file, const char *folder,
                          const char *name) {
  char url[PATH_MAX], path[PATH_MAX + 32], part[sizeof path + 32];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  if (access(path, R_OK) == 0) return TENON_OK;
  snprintf(url, sizeof url, "%s/%s/resolve/main/%s",
           variable("HF_ENDPOINT", "https://huggingface.co"), repository, file);
  snprintf(part, sizeof part, "%s.%d.part", path, getpid());
  fprintf(stderr, "downloading %s\n", url);
  char *command[] = {"curl",       "--fail",
                     "--silent",   "--show-error",
                     "--location", "--create-dirs",
                     "--output",   part,
                     "--url",      url,
                     NULL};
  pid_t curl;
  int outcome = 1;
  if (posix_spawnp(&curl, command[0], NULL, NULL, command, environ) == 0)
    waitpid(curl, &outcome, 0);
  if (outcome == 0 && rename(part, path) == 0) return TENON_OK;
  unlink(part);
  return TENON_FAIL(TENON_UNAVAILABLE,
                    "curl could not download %s; name a folder that has it instead", url);
}

tenon_status fetch_resnet(char folder[PATH_MAX]) {
  const char *own = variable("TENON_CACHE", NULL), *shared = variable("XDG_CACHE_HOME", NULL);
  snprintf(folder, PATH_MAX, "%s%s/models/" RESNET_REPOSITORY,
           own      ? own
           : shared ? shared
                    : variable("HOME", "."),
           own      ? ""
           : shared ? "/tenon"
                    : "/.cache/tenon");
  TENON_TRY(fetch(RESNET_REPOSITORY, "model.safetensors", folder, "model.safetensors"));
  return fetch(LABELS_REPOSITORY, "config.json", folder, "labels.json");
}
