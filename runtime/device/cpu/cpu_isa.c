#include "runtime/device/cpu/cpu_isa.h"

#ifdef __x86_64__

#include <sys/syscall.h>
#include <unistd.h>

// From Linux 5.16, whose headers a builder may lack.
enum { GET_XCOMP_PERM = 0x1022, REQ_XCOMP_PERM = 0x1023, XCOMP_TILEDATA = 18 };

static bool may_use_tiles(void) {
  uint64_t allowed = 0;
  return syscall(SYS_arch_prctl, GET_XCOMP_PERM, &allowed) == 0 && (allowed >> XCOMP_TILEDATA & 1);
}

// These also ask whether the system saves the registers.
tenon_cpu_isa tn_find_cpu_isa(void) {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return TENON_ISA_PORTABLE;
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq"))
    return TENON_ISA_AVX2;
  // Such a Xeon's vectors multiply pairs of bfloat16 more slowly than floats.
  if (__builtin_cpu_supports("amx-bf16")) return may_use_tiles() ? TENON_ISA_AMX : TENON_ISA_AVX512;
  return __builtin_cpu_supports("avx512bf16") ? TENON_ISA_AVX512_BF16 : TENON_ISA_AVX512;
}

bool tenon_enable_amx(void) {
  return syscall(SYS_arch_prctl, REQ_XCOMP_PERM, XCOMP_TILEDATA) == 0 &&
         tn_find_cpu_isa() == TENON_ISA_AMX;
}

#else

tenon_cpu_isa tn_find_cpu_isa(void) { return TENON_ISA_PORTABLE; }

bool tenon_enable_amx(void) { return false; }

#endif
