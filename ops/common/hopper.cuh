// Hopper's barriers, bulk copies and warpgroup products. Only a file named *_hopper.cu has them.
#ifndef TENON_OPS_COMMON_HOPPER_CUH_
#define TENON_OPS_COMMON_HOPPER_CUH_

#include "ops/common/kernel_support.cuh"

constexpr int TN_WARPGROUP = 128;

// A matrix in shared memory has rows of 128 bytes, in which 16-byte piece p of row r is at place
// p ^ (r % 8). It must be aligned to that pattern.
constexpr int TN_ROW_BYTES = 128, TN_SWIZZLE_BYTES = 8 * TN_ROW_BYTES;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// An mbarrier in shared memory.
struct tn_barrier {
  unsigned address;

  // A __syncthreads must follow.
  __device__ void initialize(unsigned arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.proxy.async.shared::cta;"
                 :
                 : "r"(address), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" : : "r"(address) : "memory");
  }

  // The phase then also lasts until so many bytes have been copied.
  __device__ void arrive_and_expect(unsigned bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :
                 : "r"(address), "r"(bytes)
                 : "memory");
  }

  __device__ void wait_for(unsigned phase) const {
    for (int passed = 0; !passed;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.s32 %0, 1, 0, p; }"
          : "=r"(passed)
          : "r"(address), "r"(phase)
          : "memory");
    }
  }
};

// A ring of stages in shared memory. Each has a barrier that says when it is full and one that says
// when it is empty, whose phases flip each time round.
template <int STAGES, int STAGE_BYTES>
class tn_pipeline {
 public:
  static constexpr int BARRIER_BYTES = 2 * STAGES * sizeof(uint64_t);

  __device__ explicit tn_pipeline(const void *memory)
      : stages_(tn_shared_address(memory)), barriers_(stages_ + STAGES * STAGE_BYTES) {}

  // A __syncthreads must follow.
  __device__ void initialize(int releases) const {
    if (threadIdx.x < 2 * STAGES)
      tn_barrier{barriers_ + threadIdx.x * 8}.initialize(threadIdx.x < STAGES ? 1 : releases);
  }

  __device__ unsigned stage() const { return stages_ + index_ * STAGE_BYTES; }
  __device__ unsigned filled() const { return barriers_ + index_ * 8; }

  // For the producer: waits until the stage is empty, and says how much will be copied to it.
  __device__ void acquire(unsigned bytes) const {
    emptied().wait_for(phase_ ^ 1);
    tn_barrier{filled()}.arrive_and_expect(bytes);
  }

  __device__ void fetch(unsigned offset, const void *from, unsigned bytes) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :
        : "r"(stage() + offset), "l"(from), "r"(bytes), "r"(filled())
        : "memory");
  }

  // A box of a matrix's tensor map.
  __device__ void fetch_box(unsigned offset, const void *map, int column, int row) const {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
        "{%3, %4}], [%2];"
        :
        : "r"(stage() + offset), "l"(map), "r"(filled()), "r"(column), "r"(row)
        : "memory");
  }

  __device__ void wait_until_full() const { tn_barrier{filled()}.wait_for(phase_); }
  __device__ void release() const { emptied().arrive(); }

  __device__ void advance() {
    if (++index_ == STAGES) index_ = 0, phase_ ^= 1;
  }

  __device__ void skip(unsigned stages) {
    phase_ ^= (index_ + stages) / STAGES % 2;
    index_ = (index_ + stages) % STAGES;
  }

 private:
  __device__ tn_barrier emptied() const { return {filled() + STAGES * 8}; }

  unsigned stages_, barriers_, index_ = 0, phase_ = 0;
};

// A descriptor of 16 halves of each row, from the `k`th 16 on.
__device__ inline uint64_t tn_describe_matrix(unsigned address, int k) {
  return (((address & 0x3FFFF) >> 4) + 2 * k) | UINT64_C(1) << 16 |
         uint64_t{TN_SWIZZLE_BYTES >> 4} << 32 | UINT64_C(1) << 62;
}

// tn_start_product starts d = a * b' (+ d, if it adds), for 64 rows of a and N of b, each 16 halves
// long. A thread holds N / 2 results. a is a descriptor, or float16s in registers.
// clang-format off
#define TN_REGISTERS_16 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define TN_REGISTERS_32 TN_REGISTERS_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TN_REGISTERS_48 TN_REGISTERS_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define TN_REGISTERS_64 TN_REGISTERS_48 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TN_REGISTERS_80 TN_REGISTERS_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define TN_REGISTERS_96 TN_REGISTERS_80 \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define TN_REGISTERS_112 TN_REGISTERS_96 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define TN_REGISTERS_128 TN_REGISTERS_112 \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TN_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define TN_SIXTEEN(i) TN_FOUR(i), TN_FOUR(i + 4), TN_FOUR(i + 8), TN_FOUR(i + 12)
#define TN_RESULTS_32 TN_SIXTEEN(0), TN_SIXTEEN(16)
#define TN_RESULTS_48 TN_RESULTS_32, TN_SIXTEEN(32)
#define TN_RESULTS_64 TN_RESULTS_48, TN_SIXTEEN(48)
#define TN_RESULTS_96 TN_RESULTS_64, TN_SIXTEEN(64), TN_SIXTEEN(80)
#define TN_RESULTS_128 TN_RESULTS_96, TN_SIXTEEN(96), TN_SIXTEEN(112)

// The numbers from P on are those of the operands that follow the R results.
#define TN_WGMMA(N, R, TYPE, P, B, A, TAIL, ...)                                       \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #P ", 0; "                           \
               "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE         \
               " {" TN_REGISTERS_##R "}, " A ", %" #B ", p, 1, 1, " TAIL "; }"         \
               : TN_RESULTS_##R : "r"(int{adds}), "l"(b), __VA_ARGS__)
#define TN_DEFINE_PRODUCTS(N, R, B, A0, A1, A2, A3)                                               \
  template <typename T>                                                                           \
  __device__ void tn_start_product(float (&d)[R], uint64_t a, uint64_t b, bool adds) {            \
    if constexpr (std::is_same_v<T, __half>) {                                                    \
      TN_WGMMA(N, R, "f16", R, B, "%" #A0, "0, 0", "l"(a));                                       \
    } else {                                                                                      \
      TN_WGMMA(N, R, "bf16", R, B, "%" #A0, "0, 0", "l"(a));                                      \
    }                                                                                             \
  }                                                                                               \
  __device__ inline void tn_start_product(float (&d)[R], const uint32_t (&a)[4], uint64_t b,      \
                                          bool adds) {                                            \
    TN_WGMMA(N, R, "f16", R, B, "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}", "0",                  \
             "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                         \
  }

TN_DEFINE_PRODUCTS(64, 32, 33, 34, 35, 36, 37)
TN_DEFINE_PRODUCTS(96, 48, 49, 50, 51, 52, 53)
TN_DEFINE_PRODUCTS(128, 64, 65, 66, 67, 68, 69)
TN_DEFINE_PRODUCTS(192, 96, 97, 98, 99, 100, 101)
TN_DEFINE_PRODUCTS(256, 128, 129, 130, 131, 132, 133)
// clang-format on

// The same with a in registers, for 64 columns of a b that may lie transposed.
template <typename T, bool IS_TRANSPOSED>
__device__ void tn_start_product_of(float (&d)[32], const uint32_t (&a)[4], uint64_t b, bool adds) {
#define TN_WGMMA_OF(TYPE)                                                                        \
  TN_WGMMA(64, 32, TYPE, 32, 33, "{%34, %35, %36, %37}", "%38", "r"(a[0]), "r"(a[1]), "r"(a[2]), \
           "r"(a[3]), "n"(int{IS_TRANSPOSED}))
  if constexpr (std::is_same_v<T, __half>) {
    TN_WGMMA_OF("f16");
  } else {
    TN_WGMMA_OF("bf16");
  }
}

// Keeps the compiler from moving a use of these registers across this point.
template <int N>
__device__ void tn_pin(float (&values)[N]) {
#pragma unroll
  for (float &value : values) asm volatile("" : "+f"(value) : : "memory");
}

template <int N>
__device__ void tn_pin(uint32_t (&values)[N]) {
#pragma unroll
  for (uint32_t &value : values) asm volatile("" : "+r"(value) : : "memory");
}

template <typename Row, int N>
__device__ void tn_pin(Row (&rows)[N]) {
#pragma unroll
  for (Row &row : rows) tn_pin(row);
}

// Comes between writing these registers and starting products with them.
template <typename... Registers>
__device__ void tn_begin_products(Registers &...registers) {
  (tn_pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void tn_commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last so many committed groups, after which these registers may be used.
template <int STILL_RUNNING, typename... Registers>
__device__ void tn_finish_products(Registers &...registers) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(STILL_RUNNING) : "memory");
  (tn_pin(registers), ...);
}

// The warpgroup that fetches gives its registers to the two or three that multiply.
template <int TAKERS = 2>
__device__ void tn_give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(TAKERS == 2 ? 40 : 32));
}

template <int TAKERS = 2>
__device__ void tn_take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(TAKERS == 2 ? 232 : 160));
}

// Two warpgroups go through some stretch of code in turn, the first one first.
struct tn_turns {
  int warpgroup;

  __device__ void begin() const {
    if (warpgroup == 1) pass();
  }
  __device__ void take() const {
    asm volatile("bar.sync %0, %1;" : : "r"(1 + warpgroup), "n"(2 * TN_WARPGROUP) : "memory");
  }
  __device__ void pass() const {
    asm volatile("bar.arrive %0, %1;" : : "r"(2 - warpgroup), "n"(2 * TN_WARPGROUP) : "memory");
  }
};

#endif  // __CUDA_ARCH_FEAT_SM90_ALL

#endif  // TENON_OPS_COMMON_HOPPER_CUH_
