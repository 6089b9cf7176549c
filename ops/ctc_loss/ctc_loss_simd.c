// A sample to a thread, in double. The loss needs two rows of states. For the gradient, the alpha
// recursion keeps its label states, and the beta recursion meets them frame by frame.
#include <stdatomic.h>

#include "ops/common/simd.h"
#include "ops/ctc_loss/ctc_loss.h"

// mantissa * 2^exponent. Zero has the exponent -inf.
typedef struct wide {
  double mantissa, exponent;
} wide;

static const wide ZERO = {1, -INFINITY}, ONE = {1, 0};

// Mantissas change by less than 5 times in a frame, and so keep far from double's ends.
enum { FRAMES_BETWEEN_RENORMALIZING = 64 };

// 2 to a whole power of at most 1023. Very low powers, and NaN, give 0.
TN_INLINE double power_of_two(double power) {
  const double biased = (power > -1023 ? power : -1023) + (0x1p52 + 1023);
  uint64_t bits;
  double result;
  memcpy(&bits, &biased, sizeof bits);
  bits <<= 52;
  memcpy(&result, &bits, sizeof result);
  return result;
}

TN_INLINE wide add(wide a, wide b) {
  const double top = a.exponent > b.exponent ? a.exponent : b.exponent;
  return (wide){a.mantissa * power_of_two(a.exponent - top) +
                    b.mantissa * power_of_two(b.exponent - top) + (top == -INFINITY ? 1.0 : 0.0),
                top};
}

TN_INLINE wide multiply(wide a, wide b) {
  return (wide){a.mantissa * b.mantissa, a.exponent + b.exponent};
}

static wide renormalize(wide a) {
  int shift;
  const double mantissa = frexp(a.mantissa, &shift);
  return (wide){mantissa, a.exponent + shift};
}

TN_INLINE wide from_logarithm(double logarithm) {
  const double exponent = rint(logarithm * M_LOG2E);
  // ln 2 in two parts, of which the first multiplies exactly.
  const double rest = logarithm - exponent * 0x1.62e42feep-1 - exponent * 0x1.a39ef35793c76p-33;
  double series = 1;
#pragma GCC unroll 13
  for (int term = 13; term > 0; term--) series = 1 + series * (rest * (1.0 / term));
  return (wide){fabs(exponent) >= 0x1p51 ? 1 : series, exponent};
}

TN_INLINE double to_double(wide a) {
  return a.mantissa * power_of_two(a.exponent > 1023 ? 1023 : a.exponent);
}

typedef struct recursion {
  const tenon_call *call;
  const tn_ctc *ctc;
  tenon_dtype dtype;
  int64_t sample, frames, count, first_label;
  // Each has an entry for each pair, in the direction of the recursion.
  int64_t *labels;
  wide *blank, *label, *emitted;
  wide *arriving;  // The label states just before a frame's probabilities are multiplied in.
  wide *table;     // The alpha recursion's label states, for each frame. Only for the gradient.
  double *shares;  // For each class, how much of a frame it accounts for. Likewise.
  double *values;  // For each pair or class, whichever are more.
} recursion;

TN_INLINE double log_prob(tenon_dtype dtype, const recursion *s, int64_t frame,
                          int64_t class_index) {
  const tn_ctc *ctc = s->ctc;
  return tn_load_float(
      dtype, ctc->log_probs,
      frame * ctc->frame_stride + s->sample * ctc->sample_stride + class_index * ctc->class_stride);
}

static void start_recursion(const recursion *s, bool reversed) {
  for (int64_t i = 0; i < s->count; i++) {
    s->labels[i] =
        tn_integer_at(s->ctc->targets, s->first_label + (reversed ? s->count - 1 - i : i));
  }
  for (int64_t i = 0; i <= s->count; i++) s->blank[i] = s->label[i] = ZERO;
  s->blank[0] = ONE;
}

TN_INLINE void emit(tenon_dtype dtype, const recursion *s, int64_t frame) {
  double *restrict values = s->values;
  wide *restrict emitted = s->emitted;
  const int64_t count = s->count;
  for (int64_t i = 0; i < count; i++) values[i] = log_prob(dtype, s, frame, s->labels[i]);
  values[count] = log_prob(dtype, s, frame, s->ctc->options.blank);
  for (int64_t i = 0; i <= count; i++) emitted[i] = from_logarithm(values[i]);
}

static void step(const recursion *s, int64_t frame) {
  const int64_t count = s->count;
  const int64_t *restrict labels = s->labels;
  wide *restrict blank = s->blank, *restrict label = s->label, *restrict arriving = s->arriving;
  TN_SPECIALIZE_FLOAT(s->dtype, emit, s, frame);
  const wide blank_emitted = s->emitted[count];

  if (count > 0) arriving[0] = add(label[0], blank[0]);
  blank[0] = multiply(blank[0], blank_emitted);
  for (int64_t i = 1; i < count; i++) {
    const wide entering = add(blank[i], label[i - 1]);
    const bool may_skip = labels[i] != labels[i - 1];
    arriving[i] = add(label[i], (wide){may_skip ? entering.mantissa : blank[i].mantissa,
                                       may_skip ? entering.exponent : blank[i].exponent});
    blank[i] = multiply(entering, blank_emitted);
  }
  if (count > 0) blank[count] = multiply(add(blank[count], label[count - 1]), blank_emitted);
  for (int64_t i = 0; i < count; i++) label[i] = multiply(arriving[i], s->emitted[i]);

  for (int64_t i = 0; frame % FRAMES_BETWEEN_RENORMALIZING == 0 && i <= count; i++) {
    blank[i] = renormalize(blank[i]);
    label[i] = renormalize(label[i]);
  }
}

static bool should_stop(const recursion *s, int64_t frame) {
  return frame % FRAMES_BETWEEN_RENORMALIZING == 0 && tenon_call_should_stop(s->call);
}

static wide alpha_recursion(const recursion *s) {
  if (s->count > s->frames) return ZERO;
  start_recursion(s, false);
  for (int64_t frame = 0; frame < s->frames; frame++) {
    if (should_stop(s, frame)) return ZERO;
    step(s, frame);
    if (s->table) memcpy(s->table + frame * s->count, s->label, (size_t)s->count * sizeof(wide));
  }
  return s->count > 0 ? add(s->blank[s->count], s->label[s->count - 1]) : s->blank[0];
}

static int64_t gradient_row(const recursion *s, int64_t frame) {
  return (frame * s->ctc->plan.samples + s->sample) * s->ctc->plan.classes;
}

static void fill_gradient(const recursion *s, int64_t first_frame, int64_t end_frame,
                          double value) {
  for (int64_t frame = first_frame; frame < end_frame; frame++) {
    for (int64_t c = 0; c < s->ctc->plan.classes; c++) {
      tn_store_float(s->dtype, s->ctc->grad, gradient_row(s, frame) + c, value);
    }
  }
}

TN_INLINE void write_gradient(tenon_dtype dtype, const recursion *s, int64_t frame, double scale) {
  double *restrict values = s->values, *restrict shares = s->shares;
  const int64_t classes = s->ctc->plan.classes, row = gradient_row(s, frame);
  void *grad = s->ctc->grad;
  for (int64_t c = 0; c < classes; c++) values[c] = log_prob(dtype, s, frame, c);
  for (int64_t c = 0; c < classes; c++) {
    tn_store_float(dtype, grad, row + c,
                   (to_double(from_logarithm(values[c])) - shares[c]) * scale);
    shares[c] = 0;
  }
}

static void beta_recursion(const recursion *s, wide likelihood) {
  const tn_ctc *ctc = s->ctc;
  const double scale = tn_ctc_gradient_scale(ctc, s->dtype, s->sample);
  start_recursion(s, true);
  memset(s->shares, 0, (size_t)ctc->plan.classes * sizeof *s->shares);
  for (int64_t frame = s->frames - 1; frame >= 0 && !should_stop(s, frame); frame--) {
    step(s, frame);
    const int64_t count = s->count;
    const wide *alpha = s->table + frame * count,
               inverse = {1 / likelihood.mantissa, -likelihood.exponent};
    double *restrict values = s->values, of_labels = 0;
    for (int64_t i = 0; i < count; i++) {
      const double share =
          to_double(multiply(multiply(alpha[count - 1 - i], s->arriving[i]), inverse));
      values[i] = share > 1 ? 1 : share;
    }
    for (int64_t i = 0; i < count; i++)
      s->shares[s->labels[i]] += values[i], of_labels += values[i];
    s->shares[ctc->options.blank] += 1 - of_labels;
    TN_SPECIALIZE_FLOAT(s->dtype, write_gradient, s, frame, scale);
  }
}

static double run_sample(const recursion *s) {
  const wide likelihood = alpha_recursion(s);
  const double loss = 0 - (log(likelihood.mantissa) + likelihood.exponent * M_LN2);
  const bool zeroed = loss == INFINITY && s->ctc->options.zero_infinity;
  if (s->table) {
    if (isfinite(loss)) {
      beta_recursion(s, likelihood);
    } else {
      fill_gradient(s, 0, s->frames, zeroed ? 0 : NAN);
    }
    fill_gradient(s, s->frames, s->ctc->plan.frames, 0);
  }
  return zeroed ? 0 : loss;
}

// Each worker has its own rows and table, and takes the next sample until none is left.
typedef struct job {
  const tenon_call *call;
  tn_ctc ctc;
  tenon_dtype dtype;
  _Atomic int64_t next_sample;
  int64_t *first_labels;
  double *losses, *scratch;
  int64_t pairs, classes, scratch_doubles;  // Classes count only for the gradient.
} job;

static void work(void *context, int64_t worker, int64_t end) {
  (void)end;
  job *j = context;
  double *own = j->scratch + worker * j->scratch_doubles;
  recursion s = {.call = j->call,
                 .ctc = &j->ctc,
                 .dtype = j->dtype,
                 .labels = (int64_t *)own,
                 .shares = own + j->pairs,
                 .values = own + j->pairs + j->classes};
  s.blank = (wide *)(s.values + j->pairs + j->classes);
  s.label = s.blank + j->pairs, s.emitted = s.label + j->pairs, s.arriving = s.emitted + j->pairs;
  s.table = j->ctc.grad ? s.arriving + j->pairs : NULL;
  while ((s.sample = atomic_fetch_add(&j->next_sample, 1)) < j->ctc.plan.samples) {
    s.frames = tn_integer_at(j->ctc.input_lengths, s.sample);
    s.count = tn_integer_at(j->ctc.target_lengths, s.sample);
    s.first_label = j->first_labels[s.sample];
    j->losses[s.sample] = run_sample(&s);
  }
}

static tenon_status run_samples(tenon_call *call, job *j) {
  const tn_ctc_plan *plan = &j->ctc.plan;
  j->pairs = plan->longest_target + 1, j->classes = j->ctc.grad ? plan->classes : 0;
  int64_t states = 0;
  TENON_REQUIRE(
      !__builtin_mul_overflow(plan->frames, j->pairs, &states) && states < INT64_MAX / 1024,
      "the input is too large");
  j->scratch_doubles =
      tn_ceil_div(10 * j->pairs + 2 * j->classes + (j->ctc.grad ? 2 * states : 0), 8) * 8;
  const int64_t workers = states < TN_ELEMENTS_FOR_A_THREAD / plan->samples
                              ? 1
                              : tn_min(plan->samples, call->device->cpu_threads);
  TENON_TRY(tenon_call_scratch(call, workers, (size_t)j->scratch_doubles * sizeof(double),
                               (void **)&j->scratch));
  TENON_TRY(tenon_call_scratch(call, plan->samples, sizeof(int64_t) + sizeof(double),
                               (void **)&j->first_labels));
  j->losses = (double *)(j->first_labels + plan->samples);
  for (int64_t sample = 0, first = 0; sample < plan->samples; sample++) {
    j->first_labels[sample] = first;
    first += plan->concatenated ? tn_integer_at(j->ctc.target_lengths, sample) : plan->target_room;
  }
  tenon_call_parallel_for(call, workers, 1, work, j);
  return TENON_OK;
}

TN_SIMD_FUNCTION(tn_ctc_loss_cpu, (tenon_call * call), (call)) {
  job j = {.call = call, .ctc = tn_ctc_of_call(call), .dtype = call->outputs[0]->dtype};
  const tn_ctc *ctc = &j.ctc;
  const bool reduces = ctc->options.reduction != TENON_REDUCTION_NONE;
  if (ctc->plan.samples > 0) TENON_TRY(run_samples(call, &j));
  double total = ctc->plan.samples == 0 && ctc->options.reduction == TENON_REDUCTION_MEAN ? NAN : 0;
  for (int64_t sample = 0; sample < ctc->plan.samples; sample++) {
    if (!reduces) tn_store_float(j.dtype, ctc->loss, sample, j.losses[sample]);
    total += j.losses[sample] * tn_ctc_share(ctc, sample);
  }
  if (reduces) tn_store_float(j.dtype, ctc->loss, 0, total);
  return TENON_OK;
}
