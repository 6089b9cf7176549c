// Adding nodes to a graph by writing their formula:
//
//   y = TN_FORMULA(graph, "(x - mean(x, [axis], 1)) * scale + bias", x, axis, scale, bias);
//
// The arguments are the variables that the text names. Each is a value, or a number, which takes
// the type of the value beside it. A NULL value drops out of + - and *, as an absent bias should.
// It fails as the builder does.
//
//   | & == != < <= > >= + - * / % !   As in C. The sign of % is the divisor's.
//   2, 0.5, inf, pi, none             `none` is an absent input.
//   [a, b]                            The int64 list of these numbers and lists.
//   OP(inputs..., attributes...)      A built-in op, with its arguments in the schema's order.
//   int64(x), float32(x), ...         Casts.
//
// formula_functions.c has the views and the other functions.
#ifndef TENON_MODEL_IR_FORMULA_H_
#define TENON_MODEL_IR_FORMULA_H_

#include "model/ir/build.h"

typedef struct tn_term {
  tn_value *value;
  double number;
  bool is_number;
} tn_term;

static inline tn_term tn_value_term(tn_value *value) { return (tn_term){.value = value}; }
static inline tn_term tn_number_term(double number) { return (tn_term){NULL, number, true}; }
static inline tn_term tn_integer_term(int64_t number) { return tn_number_term((double)number); }
static inline tn_term tn_same_term(tn_term term) { return term; }

#define TN_TERM(x)               \
  _Generic((x),                  \
      tn_term: tn_same_term,     \
      tn_value *: tn_value_term, \
      double: tn_number_term,    \
      default: tn_integer_term)(x)
#define TN_TERMS(a, b, c, d, e, f, g, h, ...) \
  {TN_TERM(a), TN_TERM(b), TN_TERM(c), TN_TERM(d), TN_TERM(e), TN_TERM(f), TN_TERM(g), TN_TERM(h)}

enum { TN_MOST_TERMS = 8 };

#define TN_FORMULA(graph, text, ...)        \
  tn_add_formula(graph, text, #__VA_ARGS__, \
                 (const tn_term[])TN_TERMS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0))

// `names` has one for each of `terms`, with ", " between them.
tn_value *tn_add_formula(tn_graph *graph, const char *text, const char *names,
                         const tn_term *terms);

// ---- For the parser ----

// There are TN_MOST_TERMS arguments, of which those past `count` are NULL values.
tn_value *tn_apply_function(tn_graph *graph, const char *name, const tn_term *arguments, int count);

// A number becomes a scalar of `dtype`.
tn_value *tn_value_of_term(tn_graph *graph, tn_term term, tenon_dtype dtype);

#endif  // TENON_MODEL_IR_FORMULA_H_
