#ifndef TENON_RUNTIME_DEVICE_CPU_OPENBLAS_H_
#define TENON_RUNTIME_DEVICE_CPU_OPENBLAS_H_

#include "runtime/device/driver.h"

// Needs no context, so it has only `gemm`.
extern const tn_blas_driver tn_openblas_driver;

#endif  // TENON_RUNTIME_DEVICE_CPU_OPENBLAS_H_
