// The same product on AMX, whose eight registers each hold 16 vectors: four of sums, two of a and
// two of the panel. They load rows that lie evenly, so those of a are gathered first. The cache
// bounds the speed.
#include "ops/microkernel/microkernel.h"

#if TN_LANES == 16

enum { SIDE = 16, REGISTERS = 8, VECTOR_BYTES = sizeof(tn_lanes) };

// GCC's intrinsics do not tell it which memory they touch.
#define LOAD(tmm, from, stride)                        \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tmm   \
                   :                                   \
                   : "r"(from), "r"((int64_t)(stride)) \
                   : "memory")
#define STORE(tmm, to, stride)                           \
  __asm__ volatile("tilestored %%tmm" #tmm ", (%0,%1,1)" \
                   :                                     \
                   : "r"(to), "r"((int64_t)(stride))     \
                   : "memory")
#define ZERO(tmm) __asm__ volatile("tilezero %%tmm" #tmm : :)
#define MULTIPLY(sums, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

void tn_begin_amx(tn_amx_config *saved) {
  static const tn_amx_config whole = {.palette = 1,
                                      .row_bytes = {[0 ... REGISTERS - 1] = VECTOR_BYTES},
                                      .rows = {[0 ... REGISTERS - 1] = SIDE}};
  __asm__ volatile("sttilecfg %0\n\tldtilecfg %1" : "=m"(*saved) : "m"(whole));
}

// A thread that had no layout gets none, which spares Linux saving the registers.
void tn_end_amx(const tn_amx_config *saved) { __asm__ volatile("ldtilecfg %0" : : "m"(*saved)); }

typedef struct operands {
  // Zeros follow the pairs in both, up to a whole step.
  _Alignas(64) tn_lanes a[TN_AMX_LENGTH / SIDE][TN_AMX_ROWS];
  tn_lanes last_of_panel[SIDE * TN_PANEL_VECTORS];
  tn_lanes sums[TN_AMX_ROWS][TN_PANEL_VECTORS];
} operands;

static void gather(const tn_tile *t, operands *o) {
  const int64_t steps = t->length / SIDE, rest = t->length % SIDE;
  for (int r = 0; r < tn_ceil_div(t->rows, SIDE) * SIDE; r++) {
    const float *row = t->a[r < t->rows ? r : 0];
    for (int64_t step = 0; step < steps; step++) o->a[step][r] = _mm512_loadu_ps(row + step * SIDE);
    if (rest) o->a[steps][r] = _mm512_maskz_loadu_ps((1U << rest) - 1, row + steps * SIDE);
  }
  const tn_lanes *last = (const tn_lanes *)t->panel + steps * SIDE * t->vectors;
  for (int i = 0; rest && i < SIDE * t->vectors; i++)
    o->last_of_panel[i] = i < rest * t->vectors ? last[i] : (tn_lanes){0};
}

// One or two vectors of the panel, from `v` on.
static void multiply(const tn_tile *t, operands *o, int v) {
  const bool is_tall = t->rows > SIDE, is_wide = v + 1 < t->vectors;
  const int64_t stride = t->vectors * VECTOR_BYTES;
  ZERO(0);
  ZERO(1);
  ZERO(2);
  ZERO(3);
  for (int64_t i = 0; i < t->length; i += SIDE) {
    const tn_lanes *a = o->a[i / SIDE], *b = i + SIDE > t->length
                                                 ? o->last_of_panel
                                                 : (const tn_lanes *)t->panel + i * t->vectors;
    LOAD(4, a, VECTOR_BYTES);
    LOAD(6, b + v, stride);
    MULTIPLY(0, 4, 6);
    if (is_wide) LOAD(7, b + v + 1, stride);
    if (is_wide) MULTIPLY(1, 4, 7);
    if (is_tall) LOAD(5, a + SIDE, VECTOR_BYTES);
    if (is_tall) MULTIPLY(2, 5, 6);
    if (is_tall && is_wide) MULTIPLY(3, 5, 7);
  }
  STORE(0, &o->sums[0][v], sizeof o->sums[0]);
  if (is_wide) STORE(1, &o->sums[0][v + 1], sizeof o->sums[0]);
  if (is_tall) STORE(2, &o->sums[SIDE][v], sizeof o->sums[0]);
  if (is_tall && is_wide) STORE(3, &o->sums[SIDE][v + 1], sizeof o->sums[0]);
}

void tn_multiply_amx(const tn_tile *restrict t) {
  operands o TN_FILLED_LATER;
  gather(t, &o);
  for (int v = 0; v < t->vectors; v += 2) multiply(t, &o, v);
  for (int r = 0; r < t->rows; r++) {
    for (int v = 0; v < t->vectors; v++) {
      tn_lanes sum = o.sums[r][v];
      if (t->bias) sum += ((const tn_lanes *)t->bias)[v];
      if (t->addend) sum += ((const tn_lanes *)(t->addend + r * t->addend_stride))[v];
      ((tn_lanes *)(t->out + r * t->out_stride))[v] =
          t->clamps ? tn_clamp_lanes(sum, t->least, t->most) : sum;
    }
  }
}

#endif
