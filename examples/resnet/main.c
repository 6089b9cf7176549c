// Classifies pictures with ResNet-18.
#include <getopt.h>
#include <math.h>
#include <stdlib.h>

#include "examples/common/program.h"
#include "examples/resnet/download.h"
#include "examples/resnet/labels.h"
#include "examples/resnet/prepare.h"

enum { CLASSES_SHOWN = 5 };

static const char usage[] =
    "usage: resnet [--cpu] [--logits] [--weights FOLDER] PICTURE...\n"
    "  Names what each JPEG or PNG shows.\n"
    "  --cpu      use the CPU even if there is a GPU\n"
    "  --logits   print all 1,000 logits instead\n"
    "  --weights  a folder with model.safetensors; by default " RESNET_REPOSITORY
    " is downloaded\n";

static tenon_status classify(tenon_request *request, resnet *model, const char *path,
                             tenon_tensor *input, tenon_tensor *logits) {
  picture decoded;
  TENON_TRY(tenon_tensor_empty_host(request, TENON_FLOAT32,
                                    TENON_DIMS(1, 3, RESNET_SIDE, RESNET_SIDE), input));
  TENON_TRY(read_picture(path, &decoded));
  const tenon_status prepared = prepare_picture(&decoded, input->data);
  free(decoded.rgba);
  TENON_TRY(prepared);
  TENON_TRY(run_resnet(request, model, input, logits));
  TENON_TRY(tenon_to_host(request, logits, logits));
  return tenon_request_wait(request);
}

static int likeliest(const float *logits) {
  int best = 0;
  for (int i = 1; i < RESNET_CLASSES; i++) best = logits[i] > logits[best] ? i : best;
  return best;
}

static void print_likeliest(const char *path, float *logits, const labels *classes) {
  const double top = logits[likeliest(logits)];
  double total = 0;
  for (int i = 0; i < RESNET_CLASSES; i++) total += exp(logits[i] - top);
  printf("%s\n", path);
  for (int shown = 0; shown < CLASSES_SHOWN; shown++) {
    const int best = likeliest(logits);
    printf("  %5.1f%%  %3d  %s\n", 100 * exp(logits[best] - top) / total, best,
           classes->names[best] ? classes->names[best] : "");
    logits[best] = -INFINITY;
  }
}

// A picture that cannot be read does not stop the others.
static bool report(tenon_request *request, resnet *model, const char *path, const labels *classes,
                   bool as_logits) {
  char buffer[PATH_MAX];
  tenon_tensor input = {0}, logits = {0};
  const bool worked =
      classify(request, model, users_path(path, buffer), &input, &logits) == TENON_OK;
  if (!worked) fprintf(stderr, "resnet: %s\n", tenon_error_message());
  if (worked && !as_logits) print_likeliest(path, logits.data, classes);
  for (int i = 0; worked && as_logits && i < RESNET_CLASSES; i++)
    printf("%.9g%c", ((float *)logits.data)[i], i + 1 < RESNET_CLASSES ? ' ' : '\n');
  tenon_tensor_release(&input);
  tenon_tensor_release(&logits);
  return worked;
}

int main(int argc, char **argv) {
  static const struct option flags[] = {{"cpu", no_argument, NULL, 'c'},
                                        {"logits", no_argument, NULL, 'l'},
                                        {"weights", required_argument, NULL, 'w'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  tenon_runtime_options options = {.struct_size = sizeof options};
  char buffer[PATH_MAX], labels_path[PATH_MAX + 32];
  const char *folder = NULL;
  bool as_logits = false, all_worked = true;
  for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
    switch (flag) {
      case 'c': options.cpu_only = true; break;
      case 'l': as_logits = true; break;
      case 'w': folder = users_path(optarg, buffer); break;
      default: return show_usage(usage, flag == 'h');
    }
  }
  if (optind == argc) return show_usage(usage, false);
  if (!folder) check(fetch_resnet(buffer)), folder = buffer;
  snprintf(labels_path, sizeof labels_path, "%s/labels.json", folder);
  static labels classes;  // Without the file, they have only numbers.
  if (access(labels_path, F_OK) == 0) check(load_labels(labels_path, &classes));

  tenon_runtime *runtime;
  tenon_request *request;
  resnet *model;
  check(tenon_runtime_create(&options, &runtime));
  check(tenon_request_begin(runtime, NULL, &request));
  check(load_resnet(request, folder, TENON_PRECISION_FP32, &model));
  for (int i = optind; i < argc; i++)
    all_worked &= report(request, model, argv[i], &classes, as_logits);
  free_labels(&classes);
  destroy_resnet(model);
  tenon_request_end(request);
  tenon_runtime_destroy(runtime);
  return all_worked ? EXIT_SUCCESS : EXIT_FAILURE;
}
