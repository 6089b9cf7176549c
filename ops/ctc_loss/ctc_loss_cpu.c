// One sample at a time, in double. The loss needs two rows of states. For the gradient, the alpha
// recursion keeps its label states, and the beta recursion meets them frame by frame.
#include <math.h>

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

static wide from_logarithm(double logarithm) {
  const double exponent = rint(logarithm * M_LOG2E);
  if (fabs(exponent) >= 0x1p51) return (wide){1, exponent};
  // ln 2 in two parts, of which the first multiplies exactly.
  const double rest = logarithm - exponent * 0x1.62e42feep-1 - exponent * 0x1.a39ef35793c76p-33;
  return (wide){exp(rest), exponent};
}

typedef struct recursion {
  const tn_ctc *ctc;
  tenon_dtype dtype;
  int64_t sample, frames, count, first_label;
  // Each has an entry for each pair, in the direction of the recursion.
  int64_t *labels;
  wide *blank, *label, *emitted;
  wide *arriving;  // The label states just before a frame's probabilities are multiplied in.
  wide *table;     // The alpha recursion's label states, for each frame. Only for the gradient.
  double *shares;  // For each class, how much of a frame it accounts for. Likewise.
} recursion;

static double log_prob(const recursion *s, int64_t frame, int64_t class_index) {
  const tn_ctc *ctc = s->ctc;
  return tn_load_float(
      s->dtype, ctc->log_probs,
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

static void step(const recursion *s, int64_t frame) {
  const int64_t count = s->count;
  const int64_t *restrict labels = s->labels;
  wide *restrict blank = s->blank, *restrict label = s->label, *restrict arriving = s->arriving;
  const wide blank_emitted = from_logarithm(log_prob(s, frame, s->ctc->options.blank));
  for (int64_t i = 0; i < count; i++) s->emitted[i] = from_logarithm(log_prob(s, frame, labels[i]));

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

static wide alpha_recursion(const recursion *s) {
  if (s->count > s->frames) return ZERO;
  start_recursion(s, false);
  for (int64_t frame = 0; frame < s->frames; frame++) {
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

static void beta_recursion(const recursion *s, wide likelihood) {
  const tn_ctc *ctc = s->ctc;
  const double scale = tn_ctc_gradient_scale(ctc, s->dtype, s->sample);
  start_recursion(s, true);
  memset(s->shares, 0, (size_t)ctc->plan.classes * sizeof *s->shares);
  for (int64_t frame = s->frames - 1; frame >= 0; frame--) {
    step(s, frame);
    double of_labels = 0;
    for (int64_t i = 0; i < s->count; i++) {
      const wide through = multiply(s->table[frame * s->count + s->count - 1 - i], s->arriving[i]);
      const double power = through.exponent - likelihood.exponent;
      const double share =
          through.mantissa / likelihood.mantissa * power_of_two(power > 1023 ? 1023 : power);
      s->shares[s->labels[i]] += share > 1 ? 1 : share;
      of_labels += share > 1 ? 1 : share;
    }
    s->shares[ctc->options.blank] += 1 - of_labels;
    for (int64_t c = 0; c < ctc->plan.classes; c++) {
      tn_store_float(s->dtype, ctc->grad, gradient_row(s, frame) + c,
                     (exp(log_prob(s, frame, c)) - s->shares[c]) * scale);
      s->shares[c] = 0;
    }
  }
}

static double run_sample(const recursion *s) {
  const wide likelihood = alpha_recursion(s);
  const double loss = 0 - (log(likelihood.mantissa) + likelihood.exponent * M_LN2);
  const bool zeroed = loss == INFINITY && s->ctc->options.zero_infinity;
  if (s->ctc->grad) {
    if (isfinite(loss)) {
      beta_recursion(s, likelihood);
    } else {
      fill_gradient(s, 0, s->frames, zeroed ? 0 : NAN);
    }
    fill_gradient(s, s->frames, s->ctc->plan.frames, 0);
  }
  return zeroed ? 0 : loss;
}

static tenon_status allocate(tenon_call *call, recursion *s) {
  const tn_ctc_plan *plan = &s->ctc->plan;
  const int64_t pairs = plan->longest_target + 1;
  void *rows, *table, *shares;
  TENON_TRY(tenon_call_scratch(call, pairs, 4 * sizeof(wide) + sizeof(int64_t), &rows));
  s->blank = rows;
  s->label = s->blank + pairs;
  s->emitted = s->label + pairs;
  s->arriving = s->emitted + pairs;
  s->labels = (int64_t *)(s->arriving + pairs);
  if (!s->ctc->grad) return TENON_OK;
  TENON_TRY(
      tenon_call_scratch(call, plan->frames, (size_t)plan->longest_target * sizeof(wide), &table));
  TENON_TRY(tenon_call_scratch(call, plan->classes, sizeof(double), &shares));
  s->table = table;
  s->shares = shares;
  return TENON_OK;
}

tenon_status tn_ctc_loss_cpu(tenon_call *call) {
  const tn_ctc ctc = tn_ctc_of_call(call);
  const bool reduces = ctc.options.reduction != TENON_REDUCTION_NONE;
  recursion s = {.ctc = &ctc, .dtype = call->outputs[0]->dtype};
  if (ctc.plan.samples > 0) TENON_TRY(allocate(call, &s));
  double total = ctc.plan.samples == 0 && ctc.options.reduction == TENON_REDUCTION_MEAN ? NAN : 0;
  for (; s.sample < ctc.plan.samples; s.sample++) {
    s.frames = tn_integer_at(ctc.input_lengths, s.sample);
    s.count = tn_integer_at(ctc.target_lengths, s.sample);
    const double loss = run_sample(&s);
    if (!reduces) tn_store_float(s.dtype, ctc.loss, s.sample, loss);
    total += loss * tn_ctc_share(&ctc, s.sample);
    s.first_label += ctc.plan.concatenated ? s.count : ctc.plan.target_room;
  }
  if (reduces) tn_store_float(s.dtype, ctc.loss, 0, total);
  return TENON_OK;
}
