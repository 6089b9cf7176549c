#include "cli/hub/transfer.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/hub/progress.h"

enum { ATTEMPTS = 4, DIGEST_DIGITS = 64, NOT_STARTED = -1 };
enum { CURL_HTTP_ERROR = 22, CURL_WRITE_ERROR = 23, CURL_CANNOT_RESUME = 33 };

// A child's three streams are files in memory, so nothing can block on them.
typedef struct child {
  int streams[3];
  char output[1 << 14], errors[256];
} child;

// What the replies' headers say, through all the redirects.
typedef struct replies {
  long status;
  int64_t length;
  char digest[DIGEST_DIGITS + 1];
} replies;

static void read_stream(int stream, char *text, size_t size) {
  const ssize_t count = pread(stream, text, size - 1, 0);
  text[count < 0 ? 0 : count] = 0;
}

static const char *value_of(const char *line, const char *name) {
  return strncasecmp(line, name, strlen(name)) == 0 ? line + strlen(name) : NULL;
}

static replies read_replies(const char *headers) {
  replies r = {0};
  for (const char *line = headers, *value; *line; line += strcspn(line, "\n"), line += !!*line) {
    if (value_of(line, "HTTP/"))
      r.status = strtol(line + strcspn(line, " "), NULL, 10), r.length = 0;
    if ((value = value_of(line, "content-length:"))) r.length = strtoll(value, NULL, 10);
    if (!(value = value_of(line, "x-linked-etag:"))) continue;
    value += strspn(value, " \"");
    if (strspn(value, "0123456789abcdef") == DIGEST_DIGITS) memcpy(r.digest, value, DIGEST_DIGITS);
  }
  return r;
}

static int64_t size_of(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 ? about.st_size : 0;
}

// Takes over `input`, and returns the exit code. It shows how the file at `path` grows.
static int run(char *const *command, int input, const char *path, const char *stage, child *c) {
  *c = (child){
      .streams = {input, memfd_create("output", MFD_CLOEXEC), memfd_create("errors", MFD_CLOEXEC)}};
  posix_spawn_file_actions_t actions;
  int outcome = 0, failure = posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3 && !failure; i++)
    failure = posix_spawn_file_actions_adddup2(&actions, c->streams[i], i);
  pid_t process = 0, ended = 0;
  if (!failure) failure = posix_spawnp(&process, command[0], &actions, NULL, command, environ);
  for (const int64_t before = size_of(path); !failure && !ended; usleep(20000)) {
    ended = waitpid(process, &outcome, WNOHANG);
    read_stream(c->streams[STDOUT_FILENO], c->output, sizeof c->output);
    const replies r = read_replies(c->output);
    show_progress(NULL, stage, size_of(path),
                  r.status / 100 == 2 && r.length > 0 ? before + r.length : 0);
  }
  read_stream(c->streams[STDERR_FILENO], c->errors, sizeof c->errors);
  c->errors[strcspn(c->errors, "\n")] = 0;
  posix_spawn_file_actions_destroy(&actions);
  for (int i = 0; i < 3; i++) close(c->streams[i]);
  return failure ? NOT_STARTED : ended > 0 && WIFEXITED(outcome) ? WEXITSTATUS(outcome) : 1;
}

// The token goes through the standard input, and curl keeps it from any other host that a redirect
// names. --disable leaves out the user's .curlrc, which could log it or pass it on.
static int run_curl(const char *url, const char *token, const char *path, child *c) {
  char *patience = (char *)variable("HF_HUB_DOWNLOAD_TIMEOUT", "10");
  const int input = memfd_create("headers", MFD_CLOEXEC);
  if (token) dprintf(input, "Authorization: Bearer %s\n", token);
  lseek(input, 0, SEEK_SET);
  // clang-format off
  char *command[] = {"curl", "--disable", "--fail", "--silent", "--show-error", "--location",
                     "--header", "@-", "--dump-header", "-", "--continue-at", "-",
                     "--connect-timeout", patience, "--speed-time", patience, "--speed-limit", "1",
                     "--output", (char *)path, "--globoff", "--url", (char *)url, NULL};
  // clang-format on
  return run(command, input, path, "downloading", c);
}

static tenon_status check_digest(const char *path, const char *digest) {
  child c;
  if (run((char *[]){"sha256sum", NULL}, open(path, O_RDONLY | O_CLOEXEC), path, "checking", &c))
    return TENON_FAIL(TENON_UNAVAILABLE, "sha256sum could not check it");
  if (strncmp(c.output, digest, DIGEST_DIGITS) == 0) return TENON_OK;
  return TENON_FAIL(TENON_BAD_FILE, "it does not have the checksum that the hub gave");
}

static tenon_status explain_refusal(long status, bool has_token) {
  const char *hint = status == 404                    ? "; there is no such file"
                     : status != 401 && status != 403 ? ""
                     : has_token ? "; check the name, and that HF_TOKEN gives access"
                                 : "; check the name, or set HF_TOKEN for a private model";
  return TENON_FAIL(status == 404 ? TENON_NOT_FOUND : TENON_UNAVAILABLE, "the hub answered %ld%s",
                    status, hint);
}

static tenon_status attempt(const char *url, const char *token, const char *path, bool *may_pass) {
  child c;
  const int code = run_curl(url, token, path, &c);
  const replies r = read_replies(c.output);
  *may_pass = code != NOT_STARTED && code != CURL_WRITE_ERROR &&
              (code != CURL_HTTP_ERROR || r.status == 408 || r.status == 429 || r.status >= 500);
  if (code == NOT_STARTED) return TENON_FAIL(TENON_UNAVAILABLE, "curl is not installed");
  if (code == CURL_HTTP_ERROR) return explain_refusal(r.status, token);
  const tenon_status status = code        ? TENON_FAIL(TENON_UNAVAILABLE, "%s", c.errors)
                              : *r.digest ? check_digest(path, r.digest)
                                          : TENON_OK;
  // After any other fault, the next attempt goes on from where this one ended.
  if ((code == CURL_CANNOT_RESUME || status == TENON_BAD_FILE) && truncate(path, 0) != 0)
    *may_pass = false;
  return status;
}

tenon_status transfer(const char *url, const char *token, const char *path) {
  for (unsigned tried = 1;; tried++) {
    bool may_pass;
    const tenon_status status = attempt(url, token, path, &may_pass);
    end_progress();
    if (status == TENON_OK || !may_pass || tried == ATTEMPTS) return status;
    fprintf(stderr, "%s; trying again\n", tenon_error_message());
    usleep(250000U << tried);
  }
}
