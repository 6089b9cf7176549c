// What an op's shape function and kernels work with. The runtime puts the op's name in front of
// any message that they fail with.
#ifndef TENON_KERNEL_H_
#define TENON_KERNEL_H_

#include "tenon/op.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_PLAN_SIZE 256

// Valid until the function that received it returns. Only the runtime makes one.
struct tenon_call {
  const tenon_op *op;
  tenon_request *request;  // For calling other ops and allocating temporaries.
  const void *options;     // The op's options struct, complete.
  // NULL where absent. The first TENON_MAX_INPUTS can be read, however few the op has.
  const tenon_tensor *const *inputs;
  const tenon_tensor *const *outputs;  // The same for kernels. NULL where not declared.
  int input_count, output_count;       // The schema's, or with a variadic one the caller's.
  void *stream;                        // The cudaStream_t to launch on. Its device is current.
  const tenon_device_info *device;     // Only the fields that never change are filled in.
  void *plan;  // TENON_PLAN_SIZE bytes in which the shape function may leave notes for the kernel.
  void *workspace;  // For kernels: what the shape function declared, or NULL.
  void *state;      // What the op's prepare step left, or NULL. Other threads may be reading it.
};

// ---- For shape functions ----
//
// Under tenon_op_infer, an input's `data` may be NULL though it is not empty.

typedef enum tenon_layout {
  TENON_LAYOUT_CONTIGUOUS = 0,
  TENON_LAYOUT_CHANNELS_LAST = 1,  // Dense, with dimension 1 varying fastest.
  // Dense, with the two dimensions before the last swapped: [N, heads, L, D] lies as [N, L, heads,
  // D].
  TENON_LAYOUT_HEADS_INSIDE = 2,
} tenon_layout;

// Whether `tensor` lies in `layout`. Some shapes lie in both.
bool tenon_tensor_has_layout(const tenon_tensor *tensor, tenon_layout layout);

// In a declared shape, one size that only the kernel learns; see tenon_call_resolve_length.
#define TENON_DATA_DEPENDENT (-1)

// Says that the call produces output `index`.
TENON_MUST_USE tenon_status tenon_call_declare_output(tenon_call *call, int index,
                                                      tenon_dtype dtype, int rank,
                                                      const int64_t *shape);

// Asks for call->workspace: scratch for `count` items of `size` bytes, which tenon_op_infer
// reports.
TENON_MUST_USE tenon_status tenon_call_declare_workspace(tenon_call *call, int64_t count,
                                                         size_t size);

// Chooses the layout in which the kernel gets an argument, instead of contiguous.
void tenon_call_set_input_layout(tenon_call *call, int index, tenon_layout layout);
void tenon_call_set_output_layout(tenon_call *call, int index, tenon_layout layout);

// Says that this call writes input `index`, which is TENON_ARG_MUTABLE.
void tenon_call_will_write(tenon_call *call, int index);

// Says that the kernel does more than queue work on its stream: it waits through CUDA itself, say,
// or must run exactly once. Graphs then refuse the call, and a kernel trace does not capture it.
void tenon_call_forbid_capture(tenon_call *call);

// Fails, naming the input, unless it is absent or has `dtype`.
TENON_MUST_USE tenon_status tenon_call_require_dtype(const tenon_call *call, int index,
                                                     tenon_dtype dtype);

// Fails, naming the input, unless it is absent or has this shape.
TENON_MUST_USE tenon_status tenon_call_require_shape(const tenon_call *call, int index, int rank,
                                                     const int64_t *shape);

// ---- For kernels ----

// Gives every TENON_DATA_DEPENDENT size its value, and fills in call->outputs, which are all NULL
// until then in a call that declared such a size.
TENON_MUST_USE tenon_status tenon_call_resolve_length(tenon_call *call, int64_t length);

// Before that: contiguous memory for output `index`, as if its length were `most`, so that the
// kernel can write it while it finds the length. Resolving keeps the first bytes, and frees the
// rest.
TENON_MUST_USE tenon_status tenon_call_reserve_output(tenon_call *call, int index, int64_t most,
                                                      void **out);

// Frees all that was reserved, for a kernel that has not used it after all.
void tenon_call_cancel_reservations(tenon_call *call);

// Uninitialised memory on the call's device for `count` items of `size` bytes, aligned to at
// least 64. It is cached, counts against the budget, and is given back when the call returns.
TENON_MUST_USE tenon_status tenon_call_scratch(tenon_call *call, int64_t count, size_t size,
                                               void **out);

// For CPU kernels. Calls `body` on ranges that together cover 0 to `count` once, on this thread and
// the pool's, and returns when all are done. Ranges begin at multiples of `grain`, which should be
// some tens of microseconds of work. `body` must not use the call or its request.
typedef void (*tenon_range_function)(void *context, int64_t begin, int64_t end);
void tenon_call_parallel_for(const tenon_call *call, int64_t count, int64_t grain,
                             tenon_range_function body, void *context);

// Whether the request has been cancelled or has timed out. A long CPU kernel should ask now and
// then, as its `body` may, and return with its work undone. The call then fails whatever it
// returns.
bool tenon_call_should_stop(const tenon_call *call);

// Sets `bytes` bytes on the call's device, in stream order.
TENON_MUST_USE tenon_status tenon_call_fill(tenon_call *call, void *data, uint8_t value,
                                            size_t bytes);

// Waits for the stream, then copies 0 to 64 bytes from the call's device to the host.
TENON_MUST_USE tenon_status tenon_call_read(tenon_call *call, const void *data, size_t bytes,
                                            void *out);

// For a prepare step whose state holds all that it needs of constant input `index`. From then on
// the kernel gets `stand_in` instead, which has the same type and shape. So the constant can be
// freed.
TENON_MUST_USE tenon_status tenon_call_replace_constant(tenon_call *call, int index,
                                                        const tenon_tensor *stand_in);

// A batch of float32 matrices in BLAS terms.
typedef struct tenon_gemm_operand {
  void *data;
  bool column_major;
  int64_t leading;       // Elements from one row to the next; columns, if column_major.
  int64_t batch_stride;  // In elements.
} tenon_gemm_operand;

// c[m,n] = alpha * a[m,k] * b[k,n] + beta * c. With beta 0, c is not read.
typedef struct tenon_gemm {
  size_t struct_size;  // sizeof(tenon_gemm)
  int64_t batch, m, n, k;
  float alpha, beta;
  tenon_gemm_operand a, b, c;
  bool allow_tf32;
} tenon_gemm;

// Multiplies with cuBLAS on a GPU, and with Tenon's own kernels and threads on the CPU.
TENON_MUST_USE tenon_status tenon_call_gemm(tenon_call *call, const tenon_gemm *gemm);

// The same on a GPU for matrices of float16 or bfloat16, whose sums are float32.
TENON_MUST_USE tenon_status tenon_call_half_gemm(tenon_call *call, tenon_dtype dtype,
                                                 const tenon_gemm *gemm);

// A 2-D convolution of halves, with float32 sums. Each tensor is dense and channels-last, and has
// its sizes in the usual order: x [N, C, H, W], weight [K, C / groups, R, S] and y [N, K, P, Q].
typedef struct tenon_convolution {
  size_t struct_size;  // sizeof(tenon_convolution)
  const tenon_tensor *x, *weight, *y;
  int64_t stride[2], padding[2], dilation[2], groups;
} tenon_convolution;

// Whether the call is on a GPU, and cuDNN is installed and not turned off.
bool tenon_call_has_cudnn(const tenon_call *call);

// Convolves with cuDNN. Gives TENON_UNSUPPORTED, and does nothing, if that has no method for it.
TENON_MUST_USE tenon_status tenon_call_convolve(tenon_call *call,
                                                const tenon_convolution *convolution);

// A pooled cublasHandle_t, with the call's stream, a workspace and cuBLAS's default modes. Settings
// that you change last until the handle is next asked for, here or by tenon_call_gemm.
TENON_MUST_USE tenon_status tenon_call_cublas(tenon_call *call, void **out);

// tenon_launch brackets a launch with these, so that a kernel trace can time it without a capture.
// The last returns `status`, which is the launch's.
bool tenon_call_times_launches(const tenon_call *call);
void tenon_call_begin_launch(const tenon_call *call, const char *name, const unsigned grid[3],
                             const unsigned block[3]);
tenon_status tenon_call_end_launch(const tenon_call *call, tenon_status status);

// Turns a cudaError_t into a status whose message starts with `what`.
TENON_MUST_USE tenon_status tenon_cuda_status(int error, const char *what);

// Where a GPU kernel leaves word of a bad value, for tenon_request_wait to report.
typedef struct tenon_fault {
  unsigned long long ticket;
  const char *op_name;
  const char *format;
  long long values[3];
} tenon_fault;

// Pass one to a kernel by value, and there to tenon_report_fault of tenon/cuda.cuh.
typedef struct tenon_fault_reporter {
  tenon_fault *fault;
  unsigned long long ticket;
  const char *op_name;
  const char *format;
} tenon_fault_reporter;

// `format` is a string constant with up to three %lld.
tenon_fault_reporter tenon_call_fault_reporter(const tenon_call *call, const char *format);

#ifdef __cplusplus
}
#endif

#endif  // TENON_KERNEL_H_
