#ifndef EXAMPLES_DIGITS_LINE_PICTURE_H_
#define EXAMPLES_DIGITS_LINE_PICTURE_H_

#include "examples/digits/model.h"

// Crops a picture of one line to its ink, dark or light, and scales it to LINE_HEIGHT.
tenon_status load_line_picture(const char *path, uint8_t pixels[LINE_HEIGHT * MOST_LINE_WIDTH],
                               digit_line *out);

#endif  // EXAMPLES_DIGITS_LINE_PICTURE_H_
