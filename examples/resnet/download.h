// Fetching the checkpoint from Hugging Face.
#ifndef EXAMPLES_RESNET_DOWNLOAD_H_
#define EXAMPLES_RESNET_DOWNLOAD_H_

#include <limits.h>
#include <tenon/tenon.h>

#define RESNET_REPOSITORY "timm/resnet18.a1_in1k"

// Gives a folder in Tenon's cache with model.safetensors and labels.json. What is missing is
// downloaded.
tenon_status fetch_resnet(char folder[PATH_MAX]);

#endif  // EXAMPLES_RESNET_DOWNLOAD_H_
