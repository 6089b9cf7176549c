// Reads pictures as cameras and editors save them.
#ifndef EXAMPLES_COMMON_PICTURE_H_
#define EXAMPLES_COMMON_PICTURE_H_

#include <stdio.h>
#include <tenon/tenon.h>

typedef struct picture {
  uint8_t *rgba;  // Free this.
  int width, height;
  int orientation;  // EXIF's number, or 0.
} picture;

// Reads a JPEG or a PNG of any kind, and turns it upright.
tenon_status read_picture(const char *path, picture *out);

// ---- For the decoders ----

tenon_status read_jpeg(FILE *file, picture *out);
tenon_status read_png(FILE *file, picture *out);

tenon_status allocate_picture(int64_t width, int64_t height, picture *out);

// From a block that begins with "Exif" and two zeros, or else 0.
int read_orientation(const uint8_t *bytes, size_t size);

#endif  // EXAMPLES_COMMON_PICTURE_H_
