// What a kernel may ask of the runtime. The device is already current.
#include <inttypes.h>

#include "runtime/base/settings.h"
#include "runtime/dispatch/frame.h"
#include "runtime/tensor/geometry.h"

static const tn_driver *driver_of(const tenon_call *call) {
  return call->request->device->target.driver;
}

tenon_status tenon_call_scratch(tenon_call *call, int64_t count, size_t size, void **out) {
  tenon_request *request = call->request;
  size_t bytes;
  tenon_storage *storage;
  TENON_TRY(tn_in_context(
      "scratch", tn_dense_bytes(TENON_UINT8, 2, (int64_t[]){count, (int64_t)size}, &bytes)));
  TENON_TRY(request->allocator->allocate(request->arena, bytes, &storage));
  tn_frame *frame = tn_frame_of(call);
  storage->next = frame->scratch;
  frame->scratch = storage;
  *out = storage->data;
  return TENON_OK;
}

void tenon_call_parallel_for(const tenon_call *call, int64_t count, int64_t grain,
                             tenon_range_function body, void *context) {
  tn_parallel_for(call->request->runtime->thread_pool, count, grain, body, context);
}

bool tenon_call_should_stop(const tenon_call *call) { return tn_should_stop(call->request); }

tenon_status tenon_call_fill(tenon_call *call, void *data, uint8_t value, size_t bytes) {
  if (bytes == 0) return TENON_OK;
  call->request->fill_count++;
  return tn_request_queue_fill(call->request, data, value, bytes);
}

tenon_status tenon_call_read(tenon_call *call, const void *data, size_t bytes, void *out) {
  tn_readback_buffer *readback = call->request->readback;
  TENON_REQUIRE(bytes <= sizeof readback->reply, "tenon_call_read takes at most %zu bytes, not %zu",
                sizeof readback->reply, bytes);
  TENON_TRY(tn_refuse_in_capture(call->request, "a wait for the device"));
  if (readback && bytes) {
    TENON_TRY(tn_request_queue_copy(call->request, readback->reply, data, bytes));
    data = readback->reply;
  }
  TENON_TRY(tn_request_drain(call->request));
  if (bytes) memcpy(out, data, bytes);
  return TENON_OK;
}

static tenon_status need_blas(const tenon_call *call) {
  tenon_request *request = call->request;
  if (request->blas) return TENON_OK;
  TENON_TRY(TN_DRIVER_MAKE(request->device->target, blas->create(call->device, &tn_made),
                           &request->blas));
  atomic_fetch_add(&request->device->blas_count, 1);
  return TENON_OK;
}

tenon_status tenon_call_cublas(tenon_call *call, void **out) {
  const tn_blas_driver *blas = driver_of(call)->blas;
  TENON_REQUIRE(blas->create, "there is no cuBLAS handle on the CPU");
  TENON_TRY(need_blas(call));
  return blas->bind(call->request->blas, call->stream, true, out);
}

// BLAS libraries print or abort on a bad leading dimension, so none may reach them.
static tenon_status check_operand(const char *name, const tenon_gemm_operand *matrix, int64_t rows,
                                  int64_t columns) {
  const int64_t least = matrix->column_major ? rows : columns;
  TENON_REQUIRE(matrix->leading >= least && matrix->leading >= 1,
                "gemm: %s.leading is %" PRId64 ", but must be positive and at least %" PRId64, name,
                matrix->leading, least);
  return TENON_OK;
}

// The drivers write a row-major c. A column-major one is the row-major transpose, c' = b' a'.
static tenon_gemm transposed(const tenon_gemm *gemm) {
  tenon_gemm result = *gemm;
  result.m = gemm->n;
  result.n = gemm->m;
  result.a = gemm->b;
  result.b = gemm->a;
  result.a.column_major = !gemm->b.column_major;
  result.b.column_major = !gemm->a.column_major;
  result.c.column_major = false;
  return result;
}

static tenon_status run_library(const tenon_call *call,
                                tenon_status (*work)(void *context, void *stream), void *context) {
  TENON_TRY(need_blas(call));
  const tenon_request *request = call->request;
  return request->times_work ? request->runtime->wiring.profiler->observe(request->recorder, NULL,
                                                                          true, work, context)
                             : work(context, call->stream);
}

typedef struct product {
  const tenon_call *call;
  tenon_dtype dtype;
  const tenon_gemm *gemm;
} product;

static tenon_status multiply_on(void *context, void *stream) {
  const product *p = context;
  const tn_blas_driver *blas = driver_of(p->call)->blas;
  void *handle;
  TENON_TRY(blas->bind(p->call->request->blas, stream, false, &handle));
  return blas->gemm(handle, p->dtype, p->gemm);
}

static tenon_status multiply(tenon_call *call, tenon_dtype dtype, const tenon_gemm *given) {
  tenon_gemm gemm = {0};
  TENON_TRY(tn_read_struct("tenon_gemm", given, &gemm, sizeof gemm));
  TENON_REQUIRE(gemm.batch >= 0 && gemm.m >= 0 && gemm.n >= 0 && gemm.k >= 0,
                "gemm: a size is negative");
  if (gemm.batch == 0 || gemm.m == 0 || gemm.n == 0) return TENON_OK;
  TENON_TRY(check_operand("a", &gemm.a, gemm.m, gemm.k));
  TENON_TRY(check_operand("b", &gemm.b, gemm.k, gemm.n));
  TENON_TRY(check_operand("c", &gemm.c, gemm.m, gemm.n));
  if (gemm.c.column_major) gemm = transposed(&gemm);
  if (!driver_of(call)->blas->create) return call->request->runtime->wiring.cpu_gemm(call, &gemm);
  return run_library(call, multiply_on, &(product){call, dtype, &gemm});
}

tenon_status tenon_call_gemm(tenon_call *call, const tenon_gemm *gemm) {
  return multiply(call, TENON_FLOAT32, gemm);
}

tenon_status tenon_call_half_gemm(tenon_call *call, tenon_dtype dtype, const tenon_gemm *gemm) {
  TENON_REQUIRE(call->request->timeline && (dtype == TENON_FLOAT16 || dtype == TENON_BFLOAT16),
                "tenon_call_half_gemm takes float16 or bfloat16, on a GPU");
  return multiply(call, dtype, gemm);
}

bool tenon_call_has_cudnn(const tenon_call *call) {
  const tn_blas_driver *blas = driver_of(call)->blas;
  return blas->can_convolve && !call->request->runtime->options.no_cudnn && blas->can_convolve();
}

typedef struct convolving {
  const tenon_call *call;
  tenon_convolution convolution;
} convolving;

static tenon_status convolve_on(void *context, void *stream) {
  const convolving *c = context;
  return driver_of(c->call)->blas->convolve(c->call->request->blas, stream, &c->convolution);
}

tenon_status tenon_call_convolve(tenon_call *call, const tenon_convolution *convolution) {
  convolving job = {.call = call};
  const tenon_convolution *c = &job.convolution;
  TENON_TRY(tn_read_struct("tenon_convolution", convolution, &job.convolution, sizeof *c));
  const tenon_tensor *tensors[] = {c->x, c->weight, c->y};
  bool fits = tenon_call_has_cudnn(call) && c->groups <= INT32_MAX;
  for (int i = 0; i < 3; i++) {
    TENON_REQUIRE(tensors[i] && tensors[i]->rank == 4 && tenon_dtype_size(tensors[i]->dtype) == 2 &&
                      tensors[i]->dtype >= TENON_FLOAT16 && tensors[i]->dtype == c->x->dtype &&
                      tenon_tensor_has_layout(tensors[i], TENON_LAYOUT_CHANNELS_LAST),
                  "convolve: x, weight and y must be channels-last halves of rank 4");
    fits &= tenon_tensor_count(tensors[i]) > 0 && tenon_tensor_count(tensors[i]) <= INT32_MAX;
  }
  for (int i = 0; i < 2; i++)
    fits &= (uint64_t)(c->stride[i] | c->padding[i] | c->dilation[i]) <= INT16_MAX;
  return fits ? run_library(call, convolve_on, &job)
              : TENON_FAIL(TENON_UNSUPPORTED, "convolve: cuDNN is missing, or a size is beyond it");
}

bool tenon_call_times_launches(const tenon_call *call) { return call->request->times_work; }

void tenon_call_begin_launch(const tenon_call *call, const char *name, const unsigned grid[3],
                             const unsigned block[3]) {
  tn_request_begin_work(call->request, &(tn_work){.kind = TN_WORK_KERNEL,
                                                  .name = name,
                                                  .grid = {grid[0], grid[1], grid[2]},
                                                  .block = {block[0], block[1], block[2]}});
}

tenon_status tenon_call_end_launch(const tenon_call *call, tenon_status status) {
  return tn_request_end_work(call->request, status);
}

tenon_fault_reporter tenon_call_fault_reporter(const tenon_call *call, const char *format) {
  tenon_request *request = call->request;
  request->may_fault = true;
  const char *where = request->label ? tn_intern(&request->runtime->labels, "node '%s': %s",
                                                 request->label, call->op->name)
                                     : NULL;
  return (tenon_fault_reporter){.fault = request->fault,
                                .ticket = request->fault_ticket,
                                .op_name = where ? where : call->op->name,
                                .format = format};
}
