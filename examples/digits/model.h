// A small convolutional CTC model that reads a line of handwritten digits. train.py trains it.
#ifndef EXAMPLES_DIGITS_MODEL_H_
#define EXAMPLES_DIGITS_MODEL_H_

#include <tenon/tenon.h>

enum { LINE_HEIGHT = 8, MOST_LINE_WIDTH = 4096 };

// LINE_HEIGHT rows of `width` pixels, from 0 for paper to 255 for ink.
typedef struct digit_line {
  const uint8_t *pixels;
  int64_t width;
} digit_line;

typedef struct reading {
  char text[MOST_LINE_WIDTH / 2 + 16];
  double confidence;  // The probability that the model gives to this text.
} reading;

typedef struct digit_model digit_model;

// Loads an ONNX file.
tenon_status load_digit_model(tenon_runtime *runtime, const char *path, digit_model **out);
void destroy_digit_model(digit_model *model);

// Any number of threads may do this at once with the same model, each in its own request.
tenon_status read_digits(tenon_request *request, digit_model *model, digit_line line, reading *out);

#endif  // EXAMPLES_DIGITS_MODEL_H_
