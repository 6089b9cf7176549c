// Einsum, as one matmul for each operand after the first. The axes under an ellipsis get the labels
// '0' to '7', with '7' last.
#include "model/onnx/node.h"

enum { MOST_OPERANDS = 16, MOST_LABELS = MOST_OPERANDS * TENON_MAX_RANK };

typedef struct labels {
  char at[MOST_LABELS + 1];
} labels;

typedef struct operand {
  tn_value *value;
  labels axes;
} operand;

static int count_of(const labels *l) { return (int)strlen(l->at); }

static labels joined(labels first, const labels *second) {
  snprintf(first.at + count_of(&first), sizeof first.at - (size_t)count_of(&first), "%s",
           second->at);
  return first;
}

// Each label of `from` once, if its being among `others` is as wanted.
static labels picked(const labels *from, bool is_among, const labels *others) {
  labels kept = {""};
  for (const char *label = from->at; *label; label++) {
    if ((strchr(others->at, *label) != NULL) == is_among && !strchr(kept.at, *label))
      kept.at[count_of(&kept)] = *label;
  }
  return kept;
}

static tn_value *places_of(tn_graph *g, const labels *wanted, const labels *axes) {
  int64_t places[MOST_LABELS];
  for (int i = 0; wanted->at[i]; i++) places[i] = strchr(axes->at, wanted->at[i]) - axes->at;
  return tn_add_list(g, (tenon_int_list){places, count_of(wanted)});
}

static tn_value *in_order(tn_graph *g, const operand *x, labels order) {
  return TN_VIEW(g, TN_TRANSPOSE, x->value, places_of(g, &order, &x->axes));
}

// A label that occurs twice takes a diagonal, which becomes the first axis.
static void take_diagonals(tn_graph *g, operand *o) {
  for (int first = 0; o->axes.at[first]; first++) {
    char *axes = o->axes.at, *again = strchr(axes + first + 1, axes[first]), label = axes[first];
    if (!again) continue;
    const int second = (int)(again - axes);
    tn_value *x = o->value;
    x = TN_FORMULA(g, "movedim(movedim(x, first, 0), second, 1)", x, first, second);
    o->value = TN_FORMULA(
        g, "gather_nd(x, expand(unsqueeze(iota(maximum(size(x, 0), size(x, 1))), 1), [1, 2]))", x);
    memmove(again, again + 1, strlen(again));
    memmove(axes + 1, axes, (size_t)first);
    axes[0] = label;
    first = -1;
  }
}

static void sum_all_but(tn_graph *g, operand *o, const labels *needed) {
  const labels summed = picked(&o->axes, false, needed);
  if (!summed.at[0]) return;
  tn_value *x = o->value, *axes = places_of(g, &summed, &o->axes);
  *o = (operand){TN_FORMULA(g, "sum(x, axes)", x, axes), picked(&o->axes, true, needed)};
}

// As [batch..., rows, columns]. `*sizes` gets those of the free axes.
static tn_value *as_matrices(tn_graph *g, const operand *o, const labels *batch, const labels *rows,
                             const labels *columns, bool has_free_rows, tn_value **sizes) {
  tn_value *x = in_order(g, o, joined(joined(*batch, rows), columns));
  const int first = count_of(batch), second = first + count_of(rows);
  tn_value *down = TN_FORMULA(g, "shape(x, first, second)", x, first, second),
           *across = TN_FORMULA(g, "shape(x, second)", x, second);
  *sizes = has_free_rows ? down : across;
  return TN_FORMULA(g, "reshape(x, [shape(x, 0, first), prod(down), prod(across)])", x, first, down,
                    across);
}

static operand contract(tn_graph *g, operand a, operand b, const labels *needed) {
  const labels for_a = joined(b.axes, needed), for_b = joined(a.axes, needed);
  sum_all_but(g, &a, &for_a);
  sum_all_but(g, &b, &for_b);
  const labels shared = picked(&a.axes, true, &b.axes), batch = picked(&shared, true, needed),
               inner = picked(&shared, false, needed), left = picked(&a.axes, false, &shared),
               right = picked(&b.axes, false, &shared);
  tn_value *rows, *columns;
  tn_value *first = as_matrices(g, &a, &batch, &left, &inner, true, &rows);
  tn_value *y =
      TN_OP(g, "matmul", first, as_matrices(g, &b, &batch, &inner, &right, false, &columns));
  return (operand){TN_FORMULA(g, "reshape(y, [shape(y, 0, -2), rows, columns])", y, rows, columns),
                   joined(joined(batch, &left), &right)};
}

// Reads up to a comma, an arrow or the end. `*dots` is where the ellipsis is, or -1.
static bool read_term(const char **at, labels *out, int *dots) {
  *out = (labels){""};
  for (*dots = -1; **at && **at != ',' && **at != '-'; ++*at) {
    const bool is_letter = (**at | ' ') >= 'a' && (**at | ' ') <= 'z';
    if (strncmp(*at, "...", 3) == 0 && *dots < 0) {
      *dots = count_of(out), *at += 2;
    } else if (is_letter && count_of(out) < TENON_MAX_RANK) {
      out->at[count_of(out)] = **at;
    } else if (**at != ' ') {
      return false;
    }
  }
  return true;
}

static void fill_dots(labels *term, int dots, int count) {
  if (dots < 0) return;
  memmove(term->at + dots + count, term->at + dots, strlen(term->at + dots) + 1);
  memcpy(term->at + dots, &"01234567"[TENON_MAX_RANK - count], (size_t)count);
}

// Without an arrow, the result has the ellipsis and then the letters that occur once, in order.
static bool parse(tn_onnx_node *n, const char *at, operand *operands, labels *result) {
  labels all = {""};
  int dots, widest = 0;
  for (int i = 0; i < n->input_count; i++) {
    if (i > 0 && *at++ != ',') return false;
    if (!read_term(&at, &operands[i].axes, &dots)) return false;
    const int rank = dots < 0 ? n->in[i]->rank : tn_rank_of(n, n->in[i]),
              hidden = rank < 0 ? 0 : rank - count_of(&operands[i].axes);
    if (hidden < 0 || (hidden > 0 && dots < 0)) return false;
    fill_dots(&operands[i].axes, dots, hidden);
    widest = hidden > widest ? hidden : widest;
    operands[i].value = n->in[i];
    all = joined(all, &operands[i].axes);
  }
  *result = (labels){""};
  dots = 0;
  for (char label = 'A'; !*at && label <= 'z'; label++) {
    const char *first = strchr(all.at, label);
    if (first && !strchr(first + 1, label)) result->at[count_of(result)] = label;
  }
  if (*at && (strncmp(at, "->", 2) != 0 || (at += 2, !read_term(&at, result, &dots)) || *at))
    return false;
  fill_dots(result, dots, widest);
  return strcmp(picked(result, true, &all).at, result->at) == 0;
}

void tn_lower_einsum(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const char *equation = tn_string(n, "equation", "");
  operand operands[MOST_OPERANDS] = {0};
  labels result;
  if (n->input_count > MOST_OPERANDS || !parse(n, equation, operands, &result)) {
    TN_REFUSE_NODE(n, TENON_BAD_FILE,
                   "the equation '%.200s' does not suit its inputs, or has more than %d", equation,
                   MOST_OPERANDS);
    return;
  }
  for (int i = 0; i < n->input_count; i++) take_diagonals(g, &operands[i]);
  for (int i = 1; i < n->input_count && g->status == TENON_OK; i++) {
    labels later = result;
    for (int j = i + 1; j < n->input_count; j++) later = joined(later, &operands[j].axes);
    const labels needed = picked(&later, true, &later);
    operands[0] = contract(g, operands[0], operands[i], &needed);
  }
  sum_all_but(g, operands, &result);
  if (g->status == TENON_OK) n->out[0] = in_order(g, operands, result);
}
