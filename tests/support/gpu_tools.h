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

// Takes all the device's free memory, until it is given back.
void *gpu_take_all_memory(void);
void gpu_give_back_memory(void *taken);

// These return a cudaError_t. The last also gives one that an earlier call left behind.
int gpu_try_wait(void *stream);
int gpu_try_wait_for_device(void);
int gpu_try_copy_bytes(void *stream, void *to, const void *from, size_t bytes);
int gpu_try_begin_capture(void *stream);
int gpu_try_end_capture(void *stream, size_t *nodes);
int gpu_try_add_one(void *stream, int32_t *data, size_t count);

// Sets the handle to round inputs to TF32, and to take its scalars from the device.
void gpu_spoil_cublas(void *handle);

#ifdef __cplusplus
}
#endif

#endif  // TESTS_SUPPORT_GPU_TOOLS_H_
