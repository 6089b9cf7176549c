// NVTX is all headers, and its calls do nothing unless a tool has injected itself.
#include "profiler/tracer.h"

#if TN_HAS_CUDA && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

static void push(const char *name) { nvtxRangePushA(name); }
static void pop(void) { nvtxRangePop(); }

const tn_range_marker tn_nvtx_marker = {push, pop, nvtxRangeStartA, nvtxRangeEnd};
#else
const tn_range_marker tn_nvtx_marker = {0};
#endif
