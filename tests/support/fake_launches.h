// Lets the built-in ops' CUDA host code run on the fake GPU. The linker sends their calls into
// cudart here, where they are checked, counted and failed on command. No kernel runs.
#ifndef TESTS_SUPPORT_FAKE_LAUNCHES_H_
#define TESTS_SUPPORT_FAKE_LAUNCHES_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fake_kernel {
  const void *file;  // The same for all the kernels of one .cu file.
  const char *mangled_name;
  bool launched;
  size_t dynamic_shared_bytes;  // The most that a launch had.
  size_t opted_shared_bytes;    // What cudaFuncSetAttribute allowed it, or 0.
} fake_kernel;

// Lists every kernel in the program. Returns NULL past the last, and so at once without the
// toolkit.
const fake_kernel *fake_kernel_at(int index);
void fake_forget_launches(void);

// What tenon_call_read then finds: a length of 1, and then bytes that are 1 up to `count` and 0
// after.
void fake_set_read_ones(size_t count);

#ifdef __cplusplus
}
#endif

#endif  // TESTS_SUPPORT_FAKE_LAUNCHES_H_
