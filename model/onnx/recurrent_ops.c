// RNN, GRU and LSTM. The inputs of all steps go through one product, and a loop does the rest.
#include "model/ir/control.h"
#include "model/onnx/node.h"

enum { X, W, R, B, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES };
enum { MOST_FUNCTIONS = 3 };

typedef struct function {
  const tn_activation *activation;
  double alpha, beta;
} function;

// One direction's step, in the loop's body.
typedef struct step {
  tn_graph *g;
  function functions[MOST_FUNCTIONS];
  double clip;
  bool is_variant;                     // GRU's linear_before_reset, or LSTM's input_forget.
  tn_value *x, *r, *bias, *peepholes;  // `x` has been through W. `bias` is R's.
  tn_value *states[2];
} step;

typedef struct cell {
  const char *type;
  int states, function_count;
  const char *functions[MOST_FUNCTIONS], *variant;
  void (*take)(step *s);
} cell;

static tn_value *activate(const step *s, int which, tn_value *x) {
  const function *f = &s->functions[which];
  const double clip = s->clip, alpha = f->alpha, beta = f->beta;
  if (clip > 0) x = TN_FORMULA(s->g, "clamp(x, -clip, clip)", x, clip);
  return TN_FORMULA(s->g, f->activation->formula, x, alpha, beta);
}

// The parts of some gates, which lie one after another along the axis.
static tn_value *gates(const step *s, tn_value *x, int first, int end, int axis) {
  tn_value *r = s->r, *width = TN_FORMULA(s->g, "size(r, 1)", r);
  return TN_FORMULA(s->g, "slice(x, width * first, width * end, axis)", x, width, first, end, axis);
}

static tn_value *gate(const step *s, tn_value *x, int index) {
  return gates(s, x, index, index + 1, -1);
}

static tn_value *recur(const step *s, tn_value *h, int first, int end) {
  tn_value *r = gates(s, s->r, first, end, 0), *bias = gates(s, s->bias, first, end, 0);
  return TN_FORMULA(s->g, "matmul(h, transpose(r), bias)", h, r, bias);
}

static void take_rnn_step(step *s) {
  s->states[0] = activate(s, 0, TN_OP(s->g, "add", recur(s, s->states[0], 0, 1), s->x));
}

static void take_gru_step(step *s) {
  tn_graph *g = s->g;
  tn_value *h = s->states[0];
  tn_value *both = activate(s, 0, TN_OP(g, "add", recur(s, h, 0, 2), gates(s, s->x, 0, 2, -1)));
  tn_value *update = gate(s, both, 0), *reset = gate(s, both, 1);
  tn_value *past = s->is_variant ? TN_OP(g, "mul", recur(s, h, 2, 3), reset)
                                 : recur(s, TN_OP(g, "mul", h, reset), 2, 3);
  tn_value *fresh = activate(s, 1, TN_OP(g, "add", past, gate(s, s->x, 2)));
  s->states[0] = TN_FORMULA(g, "(h - fresh) * update + fresh", h, fresh, update);
}

static tn_value *lstm_gate(const step *s, tn_value *sums, int index, tn_value *c) {
  tn_value *x = gate(s, sums, index), *peephole = gate(s, s->peepholes, index);
  return activate(s, 0, peephole ? TN_FORMULA(s->g, "c * peephole + x", x, peephole, c) : x);
}

// The gates are input, output, forget and cell.
static void take_lstm_step(step *s) {
  tn_graph *g = s->g;
  tn_value *sums = TN_OP(g, "add", recur(s, s->states[0], 0, 4), s->x), *c = s->states[1];
  tn_value *input = lstm_gate(s, sums, 0, c), *fresh = activate(s, 1, gate(s, sums, 3));
  tn_value *forget = s->is_variant ? TN_FORMULA(g, "1 - input", input) : lstm_gate(s, sums, 2, c);
  c = s->states[1] = TN_FORMULA(g, "forget * c + input * fresh", forget, c, input, fresh);
  tn_value *output = lstm_gate(s, sums, 1, c);
  s->clip = 0;
  s->states[0] = TN_OP(g, "mul", activate(s, 2, c), output);
}

static const cell cells[] = {
    {"RNN", 1, 1, {"Tanh"}, NULL, take_rnn_step},
    {"GRU", 1, 2, {"Sigmoid", "Tanh"}, "linear_before_reset", take_gru_step},
    {"LSTM", 2, 3, {"Sigmoid", "Tanh", "Tanh"}, "input_forget", take_lstm_step}};

// Each function takes the next alpha and beta only if it has such a parameter.
static void read_functions(tn_onnx_node *n, const cell *c, int directions, step *steps) {
  const onnx_AttributeProto *listed = tn_attribute(n, "activations", onnx_AttributeProto_STRINGS);
  size_t count = 0;
  const upb_StringView *names = listed ? onnx_AttributeProto_strings(listed, &count) : NULL;
  tenon_float_list alphas = tn_floats(n, "activation_alpha"),
                   betas = tn_floats(n, "activation_beta");
  for (size_t i = 0, each = (size_t)c->function_count; i < directions * each; i++) {
    const upb_StringView name =
        i < count ? names[i] : upb_StringView_FromString(c->functions[i % each]);
    const tn_activation *a = tn_find_activation(name);
    if (!a) TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "there is no activation '%.*s'", TN_SHOWN(name));
    if (!a) return;
    steps[i / each].functions[i % each] =
        (function){a, a->alpha.name && alphas.count-- > 0 ? *alphas.items++ : a->alpha.otherwise,
                   a->beta.name && betas.count-- > 0 ? *betas.items++ : a->beta.otherwise};
  }
}

static tn_value *of_direction(tn_graph *g, tn_value *x, int direction) {
  return TN_FORMULA(g, "gather(x, direction, 0)", x, direction);
}

// A sequence that has ended keeps its states, and gives zeros.
static void fill_body(tn_onnx_node *n, const cell *c, int direction, step *s) {
  tn_graph *g = s->g;
  const tn_port *own = g->inputs.items + TN_FIRST_STATE;
  tn_value *before[] = {own[0].value, own[c->states - 1].value};
  tn_value *goes_on = n->in[LENGTHS] ? own[c->states + 1].value : NULL;
  s->x = own[c->states].value;
  memcpy((void *)s->states, (const void *)before, sizeof before);
  s->r = of_direction(g, tn_capture(g, n->in[R]), direction);
  s->peepholes = of_direction(g, tn_capture(g, n->in[PEEPHOLES]), direction);
  tn_value *b = of_direction(g, tn_capture(g, n->in[B]), direction);
  s->bias = b ? TN_FORMULA(g, "slice(b, size(b, 0) / 2, inf, 0)", b) : NULL;
  c->take(s);
  tn_add_body_output(g, tn_add_scalar(g, TENON_BOOL, true), NULL);
  for (int i = 0; i < c->states; i++)
    tn_add_body_output(
        g, goes_on ? TN_OP(g, "where", goes_on, s->states[i], before[i]) : s->states[i], NULL);
  tn_value *h = s->states[0];
  tn_add_body_output(g, goes_on ? TN_FORMULA(g, "where(goes_on, h, 0)", goes_on, h) : h, NULL);
}

// Sets Y [T, 1, N, H] and the last states [1, N, H]. The inputs have time before the batch.
static void run_direction(tn_onnx_node *n, const cell *c, int direction, bool is_reversed, step *s,
                          tn_value **results) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[X], *r = n->in[R], *lengths = n->in[LENGTHS];
  tn_value *w = of_direction(g, n->in[W], direction), *b = of_direction(g, n->in[B], direction);
  tn_value *zeros = TN_FORMULA(g, "expand(like(0, x), [size(x, 1), size(r, 2)])", x, r);
  tn_value *inputs[TN_FIRST_STATE + 4] = {0};
  int count = TN_FIRST_STATE;
  for (int i = FIRST_H; i < FIRST_H + c->states; i++)
    inputs[count++] = n->in[i] ? of_direction(g, n->in[i], direction) : zeros;
  if (b) b = TN_FORMULA(g, "slice(b, 0, size(b, 0) / 2, 0)", b);
  tn_value *steps = is_reversed ? tn_reverse_sequences(g, x, lengths) : x;
  inputs[count++] = TN_FORMULA(g, "matmul(steps, transpose(w), b)", steps, w, b);
  if (lengths)
    inputs[count++] = TN_FORMULA(g, "positions(x, 0) < along(int64(lengths), x, 1)", x, lengths);
  s->g = tn_add_loop_body(n, (tn_values){inputs, count}, c->states);
  if (s->g && s->g->status == TENON_OK) fill_body(n, c, direction, s);
  tn_value **out = tn_add_loop(g, s->g, (tn_values){inputs, count}, c->states);
  for (int i = 0; out && i <= c->states; i++) {
    tn_value *y = out[i ? i - 1 : c->states];
    // With no steps, the loop does not know its slices' sizes.
    if (i == 0) y = TN_FORMULA(g, "reshape(y, [size(x, 0), shape(zeros)])", y, x, zeros);
    if (i == 0 && is_reversed) y = tn_reverse_sequences(g, y, lengths);
    tn_value *earlier = results[i];
    y = TN_FORMULA(g, "unsqueeze(y, -3)", y);
    results[i] = earlier ? TN_FORMULA(g, "concat(earlier, y, -3)", earlier, y) : y;
  }
}

static void recurrent(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const cell *c = cells;
  while (strcmp(c->type, n->op) != 0) c++;
  const int way =
      tn_choice(n, "direction", (const char *[]){"forward", "reverse", "bidirectional", NULL});
  const bool has_batch_first = tn_int(n, "layout", 0);
  tn_int(n, "hidden_size", 0);  // R's shape has it.
  step steps[2] = {
      {.clip = tn_float(n, "clip", 0), .is_variant = c->variant && tn_int(n, c->variant, 0)}};
  steps[1] = steps[0];
  read_functions(n, c, 1 + way / 2, steps);
  for (int i = X; has_batch_first && i <= FIRST_C; i = i == X ? FIRST_H : i + 1) {
    tn_value *x = n->in[i];
    n->in[i] = TN_FORMULA(g, "transpose(x, [1, 0, 2])", x);
  }
  for (int i = 0; i <= way / 2 && g->status == TENON_OK; i++)
    run_direction(n, c, i, way == 1 || i == 1, &steps[i], n->out);
  for (int i = 0; has_batch_first && i <= c->states; i++) {
    tn_value *y = n->out[i];
    n->out[i] = TN_FORMULA(g, "movedim(y, -2, 0)", y);
  }
}

// clang-format off
const tn_onnx_op tn_recurrent_ops[] = {
    {"GRU",  7, 3, 6, recurrent, "GRU"},
    {"LSTM", 7, 3, 8, recurrent, "LSTM"},
    {"RNN",  7, 3, 6, recurrent, "RNN"},
    {0}};
// clang-format on
