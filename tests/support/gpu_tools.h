// What a host program would do with CUDA itself. Without the toolkit, calling any of these aborts.
#ifndef TESTS_SUPPORT_GPU_TOOLS_H_
#define TESTS_SUPPORT_GPU_TOOLS_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void *gpu_create_stream(void);
void gpu_destroy_stream(void *stream);
void gpu_wait(void *stream);
void *gpu_per_thread_stream(void);

// Keeps the stream busy for that long.
void gpu_stall(void *stream, int milliseconds);
void gpu_fill(void *stream, void *data, size_t count, int32_t value);
void gpu_copy(void *stream, void *to, const void *from, size_t count);

// Takes nearly all the shared memory of that many multiprocessors, until they are vacated. That
// returns false if the kernel had given up waiting for it.
void *gpu_occupy(int multiprocessors);
bool gpu_vacate(void *occupation);

#ifdef __cplusplus
}
#endif

#endif  // TESTS_SUPPORT_GPU_TOOLS_H_
