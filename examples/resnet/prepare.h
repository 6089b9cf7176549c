// From a picture to the network's input, as timm prepares it.
#ifndef EXAMPLES_RESNET_PREPARE_H_
#define EXAMPLES_RESNET_PREPARE_H_

#include "examples/common/picture.h"
#include "examples/resnet/model.h"

// Drops alpha, scales the shorter side to 235, and normalises the middle into [3, 224, 224].
tenon_status prepare_picture(const picture *source, float *out);

#endif  // EXAMPLES_RESNET_PREPARE_H_
