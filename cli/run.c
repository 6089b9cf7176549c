#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "cli/cli.h"

typedef struct file_name {
  char text[256];
} file_name;

// An output's name may hold anything, such as "../". Those that then clash get their numbers.
static void name_files(const session *s, file_name *names) {
  for (int i = 0; i < s->summary->output_count; i++) {
    char *name = names[i].text;
    snprintf(name, sizeof *names, "%.200s", shown(tenon_model_output_at(s->model, i)->name).text);
    for (char *c = name; *c; c++) {
      if (isascii(*c) && !isalnum(*c) && (c == name || !strchr(".-", *c))) *c = '_';
    }
    for (int j = 0; j < i; j++) {
      if (strcmp(names[j].text, name) == 0) sprintf(name + strlen(name), "+%d", i);
    }
  }
}

void run(session *s) {
  tenon_request *request = begin_request(s, TENON_PROFILE_OFF);
  if (s->settings.shapes.count) {
    make_inputs(s, request);
  } else {
    load_inputs(s, request);
  }
  show_progress(NULL, "running", 0, 0);
  run_once(s, request);
  end_progress();
  if (mkdir(s->settings.output, 0777) != 0 && errno != EEXIST)
    FAIL("cannot make %s: %m", s->settings.output);
  file_name *names = allocate((size_t)s->summary->output_count, sizeof *names);
  name_files(s, names);
  for (int i = 0; i < s->summary->output_count; i++) {
    const tenon_tensor *y = &s->outputs[i];
    char path[PATH_MAX + sizeof *names];
    snprintf(path, sizeof path, "%s/%s.npy", s->settings.output, names[i].text);
    check(write_npy(request, path, y));
    printf("%s: %s%s\n", shown(path).text, tenon_dtype_name(y->dtype),
           tenon_format_shape(y->rank, y->shape).text);
  }
  free(names);
  tenon_request_end(request);
}
