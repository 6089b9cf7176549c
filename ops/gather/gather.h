// gather and gather_nd both make [outer, picks, inner] from [outer, sizes..., inner].
// scatter_nd goes the other way, with an outer size of 1.
#ifndef TENON_OPS_GATHER_GATHER_H_
#define TENON_OPS_GATHER_GATHER_H_

#include "ops/common/numbers.h"

TN_DECLARE_KERNELS(gather);
TN_DECLARE_KERNELS(scatter);

typedef struct tn_scatter_options {
  size_t struct_size;
  tenon_join join;
} tn_scatter_options;

#define TN_BAD_INDEX "indices has %lld, but must be %lld to %lld"

// The plan.
typedef struct tn_gather {
  int64_t outer, picks, inner;
  int64_t sizes[TENON_MAX_RANK];  // Of the dimensions that a pick has an index in.
  int depth;                      // How many those are.
  bool is_batched;                // Each outer slice has picks of its own.
  tenon_dtype index_dtype;
} tn_gather;

TN_FITS_IN_PLAN(tn_gather);

// Which of the input's runs of `inner` elements a pick means. If one of its indices is out of
// range, that is -1, with the index and its dimension's size in `bad`.
TN_INLINE int64_t tn_picked_run(const tn_gather *g, const void *indices, int64_t outer,
                                int64_t pick, int64_t bad[2]) {
  const int64_t first = ((g->is_batched ? outer * g->picks : 0) + pick) * g->depth;
  int64_t run = outer;
  for (int i = 0; i < g->depth; i++) {
    const int64_t size = g->sizes[i], index = g->index_dtype == TENON_INT32
                                                  ? ((const int32_t *)indices)[first + i]
                                                  : ((const int64_t *)indices)[first + i];
    bad[0] = index, bad[1] = size;
    if (index < -size || index >= size) return -1;
    run = run * size + (index < 0 ? index + size : index);
  }
  return run;
}

// For the CPU: fails if an index is out of range.
TN_C_LINKAGE tenon_status tn_check_picks(const tenon_call *call);

TN_INLINE void tn_update(tenon_join join, tenon_dtype dtype, void *out, int64_t to,
                         const void *updates, int64_t from) {
  tn_store_number(
      dtype, out, to,
      tn_join(join, dtype, tn_load_number(dtype, out, to), tn_load_number(dtype, updates, from)));
}

#endif  // TENON_OPS_GATHER_GATHER_H_
