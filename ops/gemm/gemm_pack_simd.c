// Packs weights as gemm_cpu.h describes, a panel to a task.
#include "ops/gemm/gemm_cpu.h"

typedef struct job {
  const tn_packed_weights *weights;
  tn_packing packing;
} job;

static void pack_pairs(const tenon_tensor *source, int64_t index, int64_t length, int64_t columns,
                       float *panel) {
  const int64_t width = tn_vectors_for(columns) * TN_LANES, step = source->strides[2];
  memset(panel, 0, (size_t)(length * width) * sizeof *panel);
  for (int64_t i = 0; i < length; i++) {
    for (int64_t column = 0; column < columns; column++) {
      const uint16_t *first =
          (const uint16_t *)source->data + index + 2 * i * step + column * source->strides[0];
      memcpy(&panel[i * width + column], (uint16_t[]){first[0], first[step]}, sizeof *panel);
    }
  }
}

static void pack_panels(void *context, int64_t begin, int64_t end) {
  const tn_packed_weights *w = ((const job *)context)->weights;
  const tn_packing *p = &((const job *)context)->packing;
  const tenon_tensor *source = &w->source;
  for (int64_t task = begin; task < end; task++) {
    const int64_t group = task / p->panels, left = task % p->panels * p->panel_columns;
    const int64_t columns = tn_min(p->panel_columns, p->filters - left);
    const int64_t floats = p->length * tn_vectors_for(columns) * TN_LANES;
    float *panel = (float *)w->tiles + (group * p->padded_filters + left) * p->taps * p->length;
    for (int64_t tap = 0; tap < w->taps; tap++) {
      const int64_t index =
          (group * p->filters + left) * source->strides[0] + tap * source->strides[1];
      p->holds_pairs ? pack_pairs(source, index, p->length, columns, panel + tap * floats)
                     : tn_pack_panel(source->dtype, source->data, index, source->strides[2],
                                     source->strides[0], p->length, columns, panel + tap * floats);
    }
    if (w->is_winograd) TN_SIMD(tn_transform_filters)(panel, floats);
  }
}

TN_SIMD_FUNCTION(tn_pack_cpu,
                 (tenon_call * call, tn_packed_weights *packed, const tenon_tensor *bias),
                 (call, packed, bias)) {
  packed->isa = call->device->cpu_isa;
  job j = {packed, tn_describe_packing(packed)};
  const tn_packing *p = &j.packing;
  const int64_t filters = p->groups * p->padded_filters, depth = p->taps * p->length;
  TENON_SCOPED tenon_tensor adjacent = {0};
  if (bias) TENON_TRY(tenon_contiguous(call->request, bias, &adjacent));
  TENON_TRY(tenon_tensor_empty(call->request, TENON_FLOAT32, TENON_DIMS(filters * (depth + 1)),
                               &packed->memory));
  float *biases = (float *)packed->memory.data + filters * depth;
  packed->tiles = packed->memory.data;
  packed->bias = biases;
  memset(biases, 0, (size_t)filters * sizeof *biases);
  if (bias)
    tn_pack_panel(bias->dtype, adjacent.data, 0, p->filters, 1, p->groups, p->filters, biases);
  tenon_call_parallel_for(call, p->groups * p->panels,
                          TN_ELEMENTS_FOR_A_THREAD / (depth * p->panel_columns) + 1, pack_panels,
                          &j);
  return TENON_OK;
}
