#include "cli/hub/hub.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/hub/transfer.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/"

enum { LONGEST_NAME = 1024, LONGEST_TOKEN = 4096 };

tenon_status find_in_cache(const char *name, char path[PATH_MAX]) {
  char enclosed[LONGEST_NAME + 3];
  snprintf(enclosed, sizeof enclosed, "/%s/", name);
  TENON_REQUIRE(strlen(name) <= LONGEST_NAME && !strstr(enclosed, "//") &&
                    !strstr(enclosed, "/./") && !strstr(enclosed, "/../"),
                "'%.200s' is too long, or has a part that is empty, '.' or '..'", name);
  const char *own = variable("TENON_CACHE", NULL), *shared = variable("XDG_CACHE_HOME", NULL);
  const int length =
      own      ? snprintf(path, PATH_MAX, "%s/models/%s", own, name)
      : shared ? snprintf(path, PATH_MAX, "%s/tenon/models/%s", shared, name)
               : snprintf(path, PATH_MAX, "%s/.cache/tenon/models/%s", variable("HOME", "."), name);
  TENON_REQUIRE(length < PATH_MAX - NAME_MAX, "the cache's path is too long");
  return TENON_OK;
}

// A portal or a proxy may answer any request with its own page, and status 200.
static bool is_web_page(const char *path) {
  char start[512] = "";
  FILE *file = fopen(path, "rb");
  const bool has_bytes = file && fread(start, 1, sizeof start - 1, file) > 0;
  if (file) fclose(file);
  const char *text = start + strspn(start, "\xEF\xBB\xBF \t\r\n");
  return has_bytes && *text == '<' && (strcasestr(text, "<html") || strcasestr(text, "<!doctype"));
}

// As huggingface_hub reads it.
static bool is_offline(void) {
  const char *value = variable("HF_HUB_OFFLINE", "0");
  return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
         !strcasecmp(value, "true");
}

// A token that was read from a file often ends with its line.
static tenon_status read_token(char token[LONGEST_TOKEN]) {
  const char *given = variable("HF_TOKEN", ""), *space = " \t\r\n";
  given += strspn(given, space);
  const size_t length = strspn(given, PLAIN "+=");
  TENON_REQUIRE(length < LONGEST_TOKEN && !given[length + strspn(given + length, space)],
                "HF_TOKEN has a character that no token has");
  snprintf(token, LONGEST_TOKEN, "%.*s", (int)length, given);
  return TENON_OK;
}

static void write_url(const char *name, char url[PATH_MAX + 3 * LONGEST_NAME]) {
  const char *endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
  url += sprintf(url, "%.2000s", endpoint);
  if (url[-1] != '/') *url++ = '/';
  for (int slashes = 0; *name; name++) {
    url += sprintf(url, strchr(PLAIN, *name) ? "%c" : "%%%02X", (unsigned char)*name);
    if (*name == '/' && ++slashes == 2) url += sprintf(url, "resolve/main/");
  }
}

static tenon_status download(const char *name, const char *part, download_check check,
                             const void *context) {
  char url[PATH_MAX + 3 * LONGEST_NAME], token[LONGEST_TOKEN], shown[LONGEST_NAME + 1];
  TENON_TRY(read_token(token));
  write_url(name, url);
  snprintf(shown, sizeof shown, "%s", name);
  tenon_make_printable(shown);
  fprintf(stderr, "downloading hf://%s\n", shown);
  unlink(part);
  TENON_TRY(transfer(url, *token ? token : NULL, part));
  if (is_web_page(part))
    return TENON_FAIL(TENON_BAD_FILE,
                      "a web page came instead, as from a proxy or a network's login");
  return check ? check(context, part) : TENON_OK;
}

// Makes the folders, and returns the file's lock, or -1. Another process that wants the same file
// then waits, and finds it there.
static int take_lock(const char *path) {
  char lock[PATH_MAX + 8];
  snprintf(lock, sizeof lock, "%s.lock", path);
  for (char *slash = lock; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    if (mkdir(lock, 0777) != 0 && errno != EEXIST) return -1;
  }
  const int opened = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (opened >= 0) flock(opened, LOCK_EX);
  return opened;
}

static bool is_cached(const char *path) { return access(path, R_OK) == 0 && !is_web_page(path); }

static tenon_status fetch_missing(const char *name, const char *path, download_check check,
                                  const void *context) {
  if (is_offline())
    return TENON_FAIL(TENON_UNAVAILABLE, "it is not in the cache, and HF_HUB_OFFLINE is set");
  const int lock = take_lock(path);
  if (lock < 0) return TENON_FAIL(TENON_UNAVAILABLE, "cannot write %s: %m", path);
  char part[PATH_MAX + 8];
  snprintf(part, sizeof part, "%s.part", path);
  tenon_status status = TENON_OK;
  if (!is_cached(path)) {
    status = download(name, part, check, context);
    if (status == TENON_OK && rename(part, path) != 0)
      status = TENON_FAIL(TENON_UNAVAILABLE, "cannot write %s: %m", path);
    unlink(part);
  }
  close(lock);
  return status;
}

tenon_status fetch(const char *name, const char *path, download_check check, const void *context) {
  const tenon_status status =
      is_cached(path) ? TENON_OK : fetch_missing(name, path, check, context);
  return status == TENON_OK
             ? status
             : TENON_FAIL(status, "could not download hf://%s: %s", name, tenon_error_message());
}
