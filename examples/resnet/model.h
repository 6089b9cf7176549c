// ResNet-18, from a checkpoint with timm's and torchvision's names.
#ifndef EXAMPLES_RESNET_MODEL_H_
#define EXAMPLES_RESNET_MODEL_H_

#include <tenon/tenon.h>

enum { RESNET_SIDE = 224, RESNET_CLASSES = 1000 };

typedef struct resnet resnet;

// Loads `folder`/model.safetensors onto the request's device, folding each batch norm into the
// convolution before it.
tenon_status load_resnet(tenon_request *request, const char *folder, tenon_precision precision,
                         resnet **out);
void destroy_resnet(resnet *model);

// `images` is float32 [N, 3, 224, 224], normalised, on the host or the device, and `logits` becomes
// [N, 1000]. Any number of threads may do this at once, each in its own request.
tenon_status run_resnet(tenon_request *request, resnet *model, const tenon_tensor *images,
                        tenon_tensor *logits);

#endif  // EXAMPLES_RESNET_MODEL_H_
