// Two models that are C functions, and not ONNX files.
#ifndef EXAMPLES_SERVER_MODELS_H_
#define EXAMPLES_SERVER_MODELS_H_

#include "server/server.h"

tenon_status serve_digits(server *s, const char *path);
tenon_status serve_resnet(server *s, const char *folder);

#endif  // EXAMPLES_SERVER_MODELS_H_
