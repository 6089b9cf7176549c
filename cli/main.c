// The `tenon` program's command line.
#include <getopt.h>
#include <unistd.h>

#include "cli/cli.h"

static const char usage[] =
    "usage: tenon COMMAND MODEL.onnx [FLAG...]\n"
    "  inspect  show the inputs, outputs and ops, what was fused, and the memory\n"
    "  run      run once, from .npy files to .npy files\n"
    "  bench    time the model\n"
    "  profile  time each node, and write a trace for Perfetto\n"
    "  serve    serve it over HTTP, or a folder of NAME/VERSION/model.onnx\n"
    "A model may also be hf://OWNER/NAME/FILE, which is downloaded from Hugging Face.\n"
    "\n"
    "  --input NAME=FILE.npy   an input; NAME= may be left out for the model's first ones\n"
    "  --shape NAME=1x128      the shape of an input to make up, or the size of a symbol\n"
    "  --device cpu|cuda[:N]   by default, the first GPU if there is one; serve uses all\n"
    "  --threads N             the most threads for a CPU op\n"
    "  --precision NAME        fp16, bf16 or tf32; by default, the types of the file\n"
    "  --plugin FILE.so        load custom ops first\n"
    "  --disable-passes A,B    or \"all\"\n"
    "  --dump                  print the graph after each pass\n"
    "  --output FOLDER         for run: where NAME.npy goes; by default, here\n"
    "  --runs N                for bench: by default, as many as take 3 seconds\n"
    "  --json                  for bench: print one JSON object\n"
    "  --trace FILE            for profile: by default, a new temporary file\n"
    "  --help, --version\n"
    "\nFor serve:\n";

enum { USAGE_ERROR = 2 };

static _Noreturn void refuse(const char *what, const char *given) {
  fprintf(stderr, "error: %s '%s'; see tenon --help\n", what, shown(given).text);
  exit(USAGE_ERROR);
}

static int64_t parse_count(const char *what, const char *text, int64_t least, int64_t most) {
  const char *end = text;
  const int64_t count = read_count(&end);
  if (*end || count < least || count > most) refuse(what, text);
  return count;
}

static tenon_device parse_device(const char *text) {
  if (strcmp(text, "cpu") == 0) return tenon_cpu();
  if (strcmp(text, "cuda") == 0) return tenon_cuda(0);
  if (strncmp(text, "cuda:", strlen("cuda:")) != 0)
    refuse("--device is cpu, cuda or cuda:N, not", text);
  return tenon_cuda(
      (int32_t)parse_count("there is no GPU numbered", text + strlen("cuda:"), 0, INT32_MAX));
}

static void parse_flags(int argc, char **argv, settings *s) {
  static const struct option flags[] = {{"input", required_argument, NULL, 'i'},
                                        {"shape", required_argument, NULL, 's'},
                                        {"device", required_argument, NULL, 'd'},
                                        {"threads", required_argument, NULL, 't'},
                                        {"precision", required_argument, NULL, 'P'},
                                        {"plugin", required_argument, NULL, 'p'},
                                        {"disable-passes", required_argument, NULL, 'x'},
                                        {"dump", no_argument, NULL, 'D'},
                                        {"output", required_argument, NULL, 'o'},
                                        {"runs", required_argument, NULL, 'r'},
                                        {"json", no_argument, NULL, 'j'},
                                        {"trace", required_argument, NULL, 'T'},
                                        {"help", no_argument, NULL, 'h'},
                                        {"version", no_argument, NULL, 'v'},
                                        {0}};
  const struct option *all = join_server_flags(flags);
  for (int flag, which = 0; (flag = getopt_long(argc, argv, ":h", all, &which)) != -1;) {
    switch (flag) {
      case SERVER_FLAG: check(set_server_flag(&s->server, all[which].name, optarg)); break;
      case 'i': s->inputs.items[s->inputs.count++] = optarg; break;
      case 's': s->shapes.items[s->shapes.count++] = optarg; break;
      case 'p': s->plugins.items[s->plugins.count++] = optarg; break;
      case 'd': s->device = parse_device(optarg); break;
      case 't': s->threads = parse_count("--threads is 1 to 1024, not", optarg, 1, 1024); break;
      case 'r': s->runs = parse_count("--runs is 1 to 10000000, not", optarg, 1, 10000000); break;
      case 'x': s->disabled_passes = optarg; break;
      case 'o': s->output = optarg; break;
      case 'T': s->trace = optarg; break;
      case 'D': s->dump = true; break;
      case 'j': s->json = true; break;
      case 'P': s->precision = optarg; break;
      case 'h': printf("%s%s", usage, server_flags_usage); exit(EXIT_SUCCESS);
      case 'v': printf("tenon %s\n", tenon_version()); exit(EXIT_SUCCESS);
      case ':': refuse("a value must follow", argv[optind - 1]);
      default: refuse("there is no flag", argv[optind - 1]);
    }
  }
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(session *s);
  } commands[] = {{"inspect", inspect}, {"run", run},    {"bench", bench},
                  {"profile", profile}, {"serve", NULL}, {0}};
  // `bazel run` starts the program in a folder of its own, and names the user's here.
  const char *folder = getenv("BUILD_WORKING_DIRECTORY");
  if (folder && chdir(folder) != 0) FAIL("cannot enter %s: %m", folder);

  const char **words = (const char **)allocate(3 * (size_t)argc, sizeof *words);
  session s = {.settings = {.output = ".",
                            .shapes = {words, 0},
                            .inputs = {words + argc, 0},
                            .plugins = {words + 2 * argc, 0},
                            .server = SERVER_DEFAULTS}};
  parse_flags(argc, argv, &s.settings);
  if (optind == argc) {
    fprintf(stderr, "%s%s", usage, server_flags_usage);
    exit(USAGE_ERROR);
  }
  int chosen = 0;
  while (commands[chosen].name && strcmp(commands[chosen].name, argv[optind]) != 0) chosen++;
  if (!commands[chosen].name) refuse("there is no command", argv[optind]);
  if (optind + 1 == argc) refuse("a model must follow", argv[optind]);
  s.settings.model = find_model(argv[optind + 1]);
  for (int i = optind + 2; i < argc; i++)
    s.settings.inputs.items[s.settings.inputs.count++] = argv[i];

  tenon_enable_amx();
  if (commands[chosen].run) {
    open_session(&s);
    commands[chosen].run(&s);
    close_session(&s);
  } else {
    if (optind + 2 < argc) refuse("serve takes one folder or file, and not also", argv[optind + 2]);
    serve(&s.settings);
  }
  free((void *)words);
  if (fflush(stdout) != 0 || ferror(stdout)) FAIL("cannot write the output: %m");
  return EXIT_SUCCESS;
}
