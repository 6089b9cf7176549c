// A serving binary of your own: Tenon's server, with models that are written in C.
#include <string.h>

#include "examples/common/program.h"
#include "examples/resnet/download.h"
#include "examples/server/models.h"

static const char usage[] =
    "usage: server [OPTION...]\n"
    "  Serves the model 'digits' over the Open Inference Protocol (KServe v2), until SIGTERM.\n"
    "  --cpu                   use the CPU even if there is a GPU\n"
    "  --digits FILE           the digit model's ONNX file\n"
    "  --resnet FOLDER         also serve 'resnet18'; for a FOLDER of 'download', fetch it\n"
    "  --models FOLDER         also serve its NAME/VERSION/model.onnx\n"
    "  --plugin FILE           also serve each of a plugin's ops as a model; may be repeated\n"
    "  --list-ops              print every op's schema, and exit\n";

enum { MOST_PLUGINS = 64 };

typedef struct settings {
  server_options server;
  const char *digits, *resnet, *models, *plugins[MOST_PLUGINS];
  int plugin_count;
  bool lists_ops;
} settings;

static void parse_flags(int argc, char **argv, settings *s) {
  static const struct option own[] = {{"cpu", 0, NULL, 'c'},    {"digits", 1, NULL, 'd'},
                                      {"resnet", 1, NULL, 'r'}, {"models", 1, NULL, 'm'},
                                      {"plugin", 1, NULL, 'p'}, {"list-ops", 0, NULL, 'l'},
                                      {"help", 0, NULL, 'h'},   {0}};
  const struct option *flags = join_server_flags(own);
  for (int flag, which = 0;
       (flag = getopt_long(argc, argv, "", flags, &which)) != -1 || optind < argc;) {
    switch (flag) {
      case SERVER_FLAG: check(set_server_flag(&s->server, flags[which].name, optarg)); break;
      case 'c': s->server.device = tenon_cpu(); break;
      case 'd': s->digits = optarg; break;
      case 'r': s->resnet = optarg; break;
      case 'm': s->models = optarg; break;
      case 'l': s->lists_ops = true; break;
      case 'p':
        if (s->plugin_count == MOST_PLUGINS)
          check(TENON_FAIL(TENON_UNSUPPORTED, "too many plugins"));
        s->plugins[s->plugin_count++] = optarg;
        break;
      default: show_usage(usage, flag == 'h'); exit(show_usage(server_flags_usage, flag == 'h'));
    }
  }
}

static void list_ops(const tenon_runtime *runtime) {
  char schema[1024];
  const tenon_op *op;
  for (int i = 0; (op = tenon_op_at(runtime, i)); i++) {
    tenon_op_describe(op, schema, sizeof schema);
    printf("%s\n    %s\n", schema, op->summary ? op->summary : "");
  }
}

int main(int argc, char **argv) {
  settings given = {.server = SERVER_DEFAULTS};
  given.server.workers = 8;
  given.server.budget_mib = 1024;
  parse_flags(argc, argv, &given);
  char path[PATH_MAX], downloaded[PATH_MAX], models[PATH_MAX];
  if (given.resnet && strcmp(given.resnet, "download") == 0)
    check(fetch_resnet(downloaded)), given.resnet = downloaded;

  server *s;
  check(create_server(&given.server, &s));
  for (int i = 0; i < given.plugin_count; i++)
    check(add_plugin(s, users_path(given.plugins[i], path)));
  if (given.lists_ops) {
    list_ops(server_runtime(s));
  } else {
    check(serve_digits(
        s, given.digits ? users_path(given.digits, path) : "examples/digits/data/model.onnx"));
    if (given.resnet) check(serve_resnet(s, users_path(given.resnet, path)));
    if (given.models) check(add_repository(s, users_path(given.models, models)));
    check(run_server(s));
  }
  destroy_server(s);
  return EXIT_SUCCESS;
}
