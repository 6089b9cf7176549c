// From a picture file to the network's input, as timm prepares it.
#ifndef EXAMPLES_RESNET_PICTURE_H_
#define EXAMPLES_RESNET_PICTURE_H_

#include "examples/resnet/model.h"

typedef struct picture {
  uint8_t *rgb;  // Free this.
  int width, height;
  int orientation;  // EXIF's number, or 0.
} picture;

// Reads a JPEG or a PNG of any kind, and turns it upright. Like timm, it drops alpha.
tenon_status read_picture(const char *path, picture *out);

// Scales the shorter side to 235, and normalises the middle 224 by 224 into [3, 224, 224].
tenon_status prepare_picture(const picture *source, float *out);

// ---- For the decoders ----

tenon_status read_jpeg(FILE *file, picture *out);
tenon_status read_png(FILE *file, picture *out);

tenon_status allocate_picture(int64_t width, int64_t height, picture *out);

// From a block that begins with "Exif" and two zeros, or else 0.
int read_orientation(const uint8_t *bytes, size_t size);

#endif  // EXAMPLES_RESNET_PICTURE_H_
