// From a picture file to the network's input, as timm prepares it.
#ifndef EXAMPLES_RESNET_PICTURE_H_
#define EXAMPLES_RESNET_PICTURE_H_

#include "examples/resnet/model.h"

typedef struct picture {
  uint8_t *rgb;  // Free this.
  int width, height;
} picture;

// Reads a JPEG or a PNG of any kind. Like timm, it drops alpha and ignores EXIF's orientation.
tenon_status read_picture(const char *path, picture *out);

// Scales the shorter side to 235, and normalises the middle 224 by 224 into [3, 224, 224].
tenon_status prepare_picture(const picture *source, float *out);

#endif  // EXAMPLES_RESNET_PICTURE_H_
