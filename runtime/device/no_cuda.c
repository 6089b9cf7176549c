// What stands in for CUDA in a build without the toolkit.
#include "runtime/device/driver.h"

#if !TN_HAS_CUDA

static tenon_status count_devices(int *count) {
  *count = 0;
  return TENON_FAIL(TENON_UNAVAILABLE, "this Tenon was built without the CUDA Toolkit");
}

const tn_driver tn_cuda_driver = {.count_devices = count_devices};

tenon_status tenon_cuda_status(int error, const char *what) {
  if (error == 0) return TENON_OK;
  return TENON_FAIL(TENON_DEVICE_ERROR, "%s: CUDA error %d", what ? what : "CUDA", error);
}

#endif
