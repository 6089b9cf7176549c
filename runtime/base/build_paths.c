#include "runtime/base/build_paths.h"

#ifndef TN_CUDA_LIBRARY_FOLDER
#define TN_CUDA_LIBRARY_FOLDER "/usr/local/cuda/lib64"
#define TN_CUPTI_LIBRARY_FOLDER "/usr/local/cuda/extras/CUPTI/lib64"
#endif

const struct tn_build_paths tn_build_paths = {TN_CUDA_LIBRARY_FOLDER, TN_CUPTI_LIBRARY_FOLDER};
