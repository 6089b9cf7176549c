// What the commands of the `tenon` program share. A failure ends the program.
#ifndef TENON_CLI_CLI_H_
#define TENON_CLI_CLI_H_

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/tenon.h>

#include "cli/hub/progress.h"
#include "server/server.h"

// The values of a flag that may be repeated.
typedef struct word_list {
  const char **items;
  int count;
} word_list;

typedef struct settings {
  const char *model, *precision, *disabled_passes, *output, *trace;
  word_list shapes, inputs, plugins;
  tenon_device device;
  int64_t threads, runs;
  bool json, dump;
  server_options server;
} settings;

typedef struct session {
  settings settings;
  tenon_runtime *runtime;
  tenon_model *model;
  const tenon_model_summary *summary;
  tenon_tensor *inputs, *outputs;  // One for each of the model's.
  double load_began;               // In seconds_now's terms.
} session;

void inspect(session *s);
void run(session *s);
void bench(session *s);
void profile(session *s);
void serve(const settings *given);

// ---- session.c ----

void check(tenon_status status);
#define FAIL(...) (check(TENON_FAIL(TENON_INVALID_ARGUMENT, __VA_ARGS__)), __builtin_unreachable())
void *allocate(size_t count, size_t size);
// Reads the digits at `*text`, and moves past them. Returns -1 if there are none, or too many.
static inline int64_t read_count(const char **text) {
  const size_t digits = strspn(*text, "0123456789");
  const int64_t count = digits > 0 && digits < 19 ? strtoll(*text, NULL, 10) : -1;
  *text += digits;
  return count;
}

typedef struct shown_text {
  char text[1024];
} shown_text;

// A name from a file, made fit for a terminal.
shown_text shown(const char *text);

void open_session(session *s);
void close_session(session *s);
tenon_request *begin_request(const session *s, tenon_profile_level level);
// Replaces the outputs, and waits.
void run_once(session *s, tenon_request *request);

// ---- inputs.c ----

// Loads those of --input, and leaves the others unset.
void load_inputs(session *s, tenon_request *request);
// Makes each required one that is unset a description, from --shape and what the others show.
void describe_inputs(session *s);
// Both, and then makes up values for the descriptions.
void make_inputs(session *s, tenon_request *request);
void print_input_shapes(const session *s);

// ---- npy.c ----

tenon_status read_npy(tenon_request *request, const char *path, tenon_tensor *out);
tenon_status parse_npy(tenon_request *request, const char *file, size_t file_size,
                       tenon_tensor *out);
tenon_status write_npy(tenon_request *request, const char *path, const tenon_tensor *tensor);

// ---- download.c ----

// The path of a model, which is downloaded first if it is named as hf://OWNER/NAME/FILE.
const char *find_model(const char *given);

#endif  // TENON_CLI_CLI_H_
