#ifndef TENON_RUNTIME_DEVICE_CPU_CPU_ISA_H_
#define TENON_RUNTIME_DEVICE_CPU_CPU_ISA_H_

#include "tenon/runtime.h"

// The best that the CPU has and the system allows now.
tenon_cpu_isa tn_find_cpu_isa(void);

#endif  // TENON_RUNTIME_DEVICE_CPU_CPU_ISA_H_
