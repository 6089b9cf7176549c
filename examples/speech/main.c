// Speech to text with a wav2vec2 model. A file of any length goes through in overlapping windows,
// and its words are printed as they are found.
#include <math.h>
#include <string.h>

#include "examples/common/program.h"
#include "examples/speech/audio.h"
#include "examples/speech/vocabulary.h"

static const char usage[] =
    "usage: speech --model FOLDER [--cpu] FILE...\n"
    "  Prints the words of each WAV, FLAC or MP3 file, and a confidence from 0 to 1.\n"
    "  --model  where model.onnx and vocab.json are; export.py writes them\n"
    "  --cpu    use the CPU even if there is a GPU\n";

// In samples. The model hears a margin at each end of a window, but its frames there are dropped
// for those of the neighbour, which has them in its middle.
enum { WINDOW = 20 * SAMPLE_RATE, MARGIN = 2 * SAMPLE_RATE, SHORTEST = SAMPLE_RATE / 10 };

typedef struct recognizer {
  tenon_runtime *runtime;
  tenon_model *model;
  vocabulary words;
  float samples[WINDOW];
} recognizer;

typedef struct transcript {
  int64_t last_class;  // Of the window before, whose run the next may continue.
  bool is_in_word;
  double loss;
  int64_t labels;
} transcript;

// The model wants mean 0 and variance 1. Too short a sound gets silence after it.
static tenon_status make_input(tenon_request *request, const float *samples, int64_t count,
                               tenon_tensor *input) {
  double mean = 0, variance = 0;
  for (int64_t i = 0; i < count; i++) mean += samples[i] / (double)count;
  for (int64_t i = 0; i < count; i++) variance += pow(samples[i] - mean, 2) / (double)count;
  TENON_TRY(tenon_tensor_empty_host(request, TENON_FLOAT32,
                                    TENON_DIMS(1, count < SHORTEST ? SHORTEST : count), input));
  for (int64_t i = 0; i < input->shape[1]; i++)
    ((float *)input->data)[i] =
        i < count ? (float)((samples[i] - mean) / sqrt(variance + 1e-7)) : 0;
  return TENON_OK;
}

// Makes `log_probs` [frames, classes] for the samples from `first` up to `end` of the window.
static tenon_status hear(const recognizer *r, tenon_request *request, int64_t count, int64_t first,
                         int64_t end, tenon_tensor *log_probs) {
  TENON_SCOPED tenon_tensor input = {0}, logits = {0};
  TENON_TRY(make_input(request, r->samples, count, &input));
  TENON_TRY(tenon_model_run(request, r->model, &input, 1, &logits, 1));
  TENON_REQUIRE(logits.rank == 3 && logits.shape[0] == 1 && logits.shape[1] > 0 &&
                    logits.shape[2] >= r->words.count && logits.shape[2] <= MOST_CLASSES,
                "the model gives %s, but vocab.json needs [1, frames, %lld]",
                tenon_format_shape(logits.rank, logits.shape).text, (long long)r->words.count);
  const int64_t frames = logits.shape[1];
  const double frames_per_sample =
      (double)(frames + 1) / (double)input.shape[1];  // The last is never whole.
  TENON_TRY(tenon_tensor_reshape(&logits, TENON_DIMS(frames, -1), &logits));
  TENON_TRY(tenon_tensor_slice(&logits, 0, llround((double)first * frames_per_sample),
                               end == count ? frames : llround((double)end * frames_per_sample), 1,
                               &logits));
  return tenon_log_softmax(request, &logits, -1, log_probs);
}

static void spell(const char *spelling, transcript *t) {
  if (!spelling) return;
  const bool is_letter = *spelling != ' ';
  if (is_letter) printf("%s%s", t->is_in_word ? "" : " ", spelling);
  t->is_in_word = is_letter;
}

// Takes each frame's likeliest class, merges repeats, and drops the blanks. What is left is
// printed, and stays in `labels`.
static tenon_status decode(const recognizer *r, tenon_request *request,
                           const tenon_tensor *log_probs, transcript *t, tenon_tensor *labels) {
  tenon_unique_options runs = TENON_UNIQUE_DEFAULTS;
  runs.consecutive = true;
  TENON_SCOPED tenon_tensor best = {0};
  TENON_TRY(tenon_argmax(request, log_probs, -1, &best));
  TENON_TRY(tenon_unique(request, &best, &runs, labels, NULL, NULL));
  TENON_TRY(tenon_to_host(request, labels, labels));
  TENON_TRY(tenon_request_wait(request));
  int64_t *classes = labels->data, kept = 0;
  for (int64_t i = 0; i < labels->shape[0]; i++) {
    if (classes[i] != t->last_class) spell(r->words.spellings[classes[i]], t);
    t->last_class = classes[i];
    if (classes[i] != r->words.blank) classes[kept++] = classes[i];
  }
  fflush(stdout);
  return tenon_tensor_slice(labels, 0, 0, kept, 1, labels);
}

// The CTC loss of a text is minus the logarithm of its probability.
static tenon_status rate(const recognizer *r, tenon_request *request, const tenon_tensor *log_probs,
                         const tenon_tensor *labels, transcript *t) {
  tenon_ctc_loss_options options = TENON_CTC_LOSS_DEFAULTS;
  options.blank = r->words.blank;
  options.reduction = TENON_REDUCTION_SUM;
  TENON_SCOPED tenon_tensor frames = {0}, length = {0}, loss = {0};
  TENON_TRY(
      tenon_tensor_from_values(request, log_probs->shape, TENON_INT64, TENON_DIMS(1), &frames));
  TENON_TRY(tenon_tensor_from_values(request, labels->shape, TENON_INT64, TENON_DIMS(1), &length));
  TENON_TRY(tenon_ctc_loss(request, log_probs, labels, &frames, &length, &options, &loss));
  TENON_TRY(tenon_to_host(request, &loss, &loss));
  TENON_TRY(tenon_request_wait(request));
  t->loss += *(const float *)loss.data;
  t->labels += labels->shape[0];
  return TENON_OK;
}

static tenon_status transcribe(recognizer *r, tenon_request *request, audio *sound) {
  transcript t = {.last_class = -1};
  for (int64_t held = 0, got;; held = 2 * MARGIN) {
    TENON_TRY(read_audio(sound, r->samples + held, WINDOW - held, &got));
    const int64_t count = held + got;
    TENON_SCOPED tenon_tensor log_probs = {0}, labels = {0};
    TENON_TRY(
        hear(r, request, count, held / 2, count < WINDOW ? count : WINDOW - MARGIN, &log_probs));
    TENON_TRY(decode(r, request, &log_probs, &t, &labels));
    TENON_TRY(rate(r, request, &log_probs, &labels, &t));
    if (count < WINDOW) break;
    memmove(r->samples, r->samples + WINDOW - 2 * MARGIN, 2 * MARGIN * sizeof *r->samples);
  }
  // For each label, so that a long text is not doubted for its length.
  printf("  (confidence %.3f)", exp(-t.loss / (double)(t.labels ? t.labels : 1)));
  return TENON_OK;
}

// A file that fails is reported, and the others go on.
static bool transcribe_file(recognizer *r, const char *path) {
  char full_path[PATH_MAX], name[PATH_MAX];
  snprintf(name, sizeof name, "%s", path);
  tenon_make_printable(name);
  audio *sound;
  tenon_request *request;
  check(tenon_request_begin(r->runtime, NULL, &request));
  tenon_status status = open_audio(users_path(path, full_path), &sound);
  if (status == TENON_OK) {
    printf("%s:", name);
    status = transcribe(r, request, sound);
    putchar('\n');
    fflush(stdout);
  }
  if (status != TENON_OK) fprintf(stderr, "error: %s: %s\n", name, tenon_error_message());
  close_audio(sound);
  tenon_request_end(request);
  return status == TENON_OK;
}

int main(int argc, char **argv) {
  static recognizer r;
  tenon_runtime_options options = {.struct_size = sizeof options};
  char folder_buffer[PATH_MAX], path[PATH_MAX + 32];
  const char *folder = NULL;
  int files = 0;
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "--cpu") == 0) {
      options.cpu_only = true;
    } else if (strcmp(argv[i], "--model") == 0 && i + 1 < argc) {
      folder = users_path(argv[++i], folder_buffer);
    } else if (argv[i][0] != '-') {
      argv[files++] = argv[i];
    } else {
      return show_usage(usage, strcmp(argv[i], "--help") == 0);
    }
  }
  if (!folder || files == 0) return show_usage(usage, false);

  snprintf(path, sizeof path, "%s/vocab.json", folder);
  check(load_vocabulary(path, &r.words));
  snprintf(path, sizeof path, "%s/model.onnx", folder);
  check(tenon_runtime_create(&options, &r.runtime));
  check(tenon_model_load(r.runtime, path, NULL, &r.model));
  bool has_failed = false;
  for (int i = 0; i < files; i++) has_failed |= !transcribe_file(&r, argv[i]);
  tenon_model_destroy(r.model);
  tenon_runtime_destroy(r.runtime);
  free_vocabulary(&r.words);
  return has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
