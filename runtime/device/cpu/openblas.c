// Matrix products on the CPU, through the host's OpenBLAS. Where it has none, one loads on first
// use and runs on the caller's thread alone.
#include "runtime/device/cpu/openblas.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/base/build_paths.h"
#include "runtime/base/library.h"
#include "runtime/device/cpu/openblas_buffers.h"

enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112 };  // CBLAS's values.

#define SYSTEM_OPENBLAS "libopenblas.so.0"

// Passed as 64 bits, the sizes suit builds with either width of integer.
static struct {
  void (*sgemm)(int order, int trans_a, int trans_b, int64_t m, int64_t n, int64_t k, float alpha,
                const float *a, int64_t lda, const float *b, int64_t ldb, float beta, float *c,
                int64_t ldc);
  void (*set_num_threads)(int count);
} openblas;

static const char *const names[] = {"cblas_sgemm", "openblas_set_num_threads", NULL};

static pthread_mutex_t load_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool loaded;

static tenon_status open_library(const char *file, void **library) {
  *library = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!*library) return TENON_FAIL(TENON_UNAVAILABLE, "cannot load %s", dlerror());
  return tn_find_functions(*library, names, &openblas);
}

// Returns whether it did, and then `before` has the processors to go back to.
static bool keep_to_this_processor(cpu_set_t *before) {
  const int processor = sched_getcpu();
  if (processor < 0 || sched_getaffinity(0, sizeof *before, before) != 0) return false;
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(processor, &only);
  return sched_setaffinity(0, sizeof only, &only) == 0;
}

// As it loads, OpenBLAS starts a thread for each other processor that the caller may run on, and
// ends the process if it cannot. A build that starts them regardless has them stopped again.
static tenon_status open_without_threads(const char *file) {
  cpu_set_t processors;
  void *library;
  const bool confined = keep_to_this_processor(&processors);
  const tenon_status status = open_library(file, &library);
  if (confined) (void)sched_setaffinity(0, sizeof processors, &processors);
  TENON_TRY(status);
  openblas.set_num_threads(1);
  int (*shut_down)(void) = (int (*)(void))dlsym(library, "blas_thread_shutdown_");
  if (shut_down) shut_down();
  return TENON_OK;
}

// With a thread count from the host, it keeps the threads that it starts.
static tenon_status load_from(const char *file) {
  void *library;
  return getenv("OPENBLAS_NUM_THREADS") ? open_library(file, &library) : open_without_threads(file);
}

// A second copy would bind to the internals of one that the host exports, and compute nonsense.
static tenon_status load_any(void) {
  TENON_TRY(tn_require_openblas_room(2));  // For its code, and a buffer that it may map at once.
  void *hosts = dlopen(SYSTEM_OPENBLAS, RTLD_NOW | RTLD_NOLOAD);
  if (dlsym(RTLD_DEFAULT, "blas_memory_alloc")) {
    TENON_TRY(tn_find_functions(RTLD_DEFAULT, names, &openblas));
  } else if (hosts) {
    TENON_TRY(tn_find_functions(hosts, names, &openblas));
  } else if (load_from(tn_build_paths.openblas) != TENON_OK) {
    TENON_TRY(load_from(SYSTEM_OPENBLAS));
  }
  atomic_store(&loaded, true);
  return TENON_OK;
}

static tenon_status load(void) {
  if (atomic_load(&loaded)) return TENON_OK;
  pthread_mutex_lock(&load_lock);
  const tenon_status status = atomic_load(&loaded) ? TENON_OK : load_any();
  pthread_mutex_unlock(&load_lock);
  return tn_in_context("the CPU needs OpenBLAS", status);
}

// Moves to the element at (row, column).
static tenon_gemm_operand advance(tenon_gemm_operand matrix, int64_t row, int64_t column) {
  const int64_t offset =
      matrix.column_major ? column * matrix.leading + row : row * matrix.leading + column;
  matrix.data = (float *)matrix.data + offset;
  return matrix;
}

// The longest piece of a dimension that CBLAS's 32-bit sizes can express. Stepping by a leading
// dimension that does not fit takes pieces of one.
static int64_t longest_piece(const tenon_gemm_operand *first, bool first_steps_rows,
                             const tenon_gemm_operand *second, bool second_steps_rows) {
  const bool too_far = (first->leading > INT_MAX && first->column_major != first_steps_rows) ||
                       (second->leading > INT_MAX && second->column_major != second_steps_rows);
  return too_far ? 1 : INT_MAX / 2;
}

static int at_most(int64_t value, int64_t limit) { return (int)(value < limit ? value : limit); }

// OpenBLAS cuts k about so for large products. For small ones, with AVX-512, it would add up all of
// k in one run, and the error would grow with it.
enum { LONGEST_SUM = 384 };

static void multiply_matrix(const tenon_gemm *g) {
  const int64_t m_piece = longest_piece(&g->a, true, &g->c, true);
  const int64_t n_piece = longest_piece(&g->b, false, &g->c, false);
  const int64_t k_piece = at_most(longest_piece(&g->a, false, &g->b, true), LONGEST_SUM);
  for (int64_t i = 0; i < g->m; i += m_piece) {
    for (int64_t j = 0; j < g->n; j += n_piece) {
      for (int64_t p = 0; p == 0 || p < g->k; p += k_piece) {
        openblas.sgemm(ROW_MAJOR, g->a.column_major ? TRANSPOSED : AS_STORED,
                       g->b.column_major ? TRANSPOSED : AS_STORED, at_most(g->m - i, m_piece),
                       at_most(g->n - j, n_piece), at_most(g->k - p, k_piece), g->alpha,
                       advance(g->a, i, p).data, at_most(g->a.leading, INT_MAX),
                       advance(g->b, p, j).data, at_most(g->b.leading, INT_MAX),
                       p == 0 ? g->beta : 1, advance(g->c, i, j).data,
                       at_most(g->c.leading, INT_MAX));
      }
    }
  }
}

static tenon_status gemm(void *handle, tenon_dtype dtype, const tenon_gemm *batched) {
  (void)dtype;
  (void)handle;
  TENON_TRY(load());
  TENON_TRY(tn_begin_openblas_call());
  for (int64_t i = 0; i < batched->batch; i++) {
    tenon_gemm one = *batched;
    one.a.data = (float *)one.a.data + i * one.a.batch_stride;
    one.b.data = (float *)one.b.data + i * one.b.batch_stride;
    one.c.data = (float *)one.c.data + i * one.c.batch_stride;
    multiply_matrix(&one);
  }
  tn_end_openblas_call();
  return TENON_OK;
}

const tn_blas_driver tn_openblas_driver = {.gemm = gemm};
