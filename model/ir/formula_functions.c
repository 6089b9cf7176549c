// What a formula can call. None of these needs to know a rank while the graph is built.
#include <math.h>

#include "model/ir/formula.h"

// Of the terms x, a and b.
static const struct {
  const char *name, *text;
} derived[] = {
    {"rank", "gather(shape(shape(x)), 0, 0)"},
    {"size", "gather(shape(x), a, 0)"},  // Of axis a.
    {"iota", "arange(int64(0), int64(1), x)"},
    {"flip", "slice(x, -1, -inf, a, -1)"},
    // The vector x, laid along axis b of a, with which it broadcasts.
    {"along", "reshape(x, 1 - 2 * int64(iota(rank(a)) == b | iota(rank(a)) - rank(a) == b))"},
    {"positions", "along(iota(size(x, a)), x, a)"},
    // Moves axis a to the place b.
    {"movedim",
     "transpose(x, moved(iota(rank(x)), gather(iota(rank(x)), a, 0), "
     "gather(iota(rank(x)), b, 0)))"},
    {"moved", "where(x == b, a, x - int64(x > b) + int64(x - int64(x > b) >= a))"},
    {"clamp", "minimum(maximum(x, a), b)"},
    // The places at which a vector of bools is true. Their number depends on the data.
    {"nonzero", "slice(first_occurrence(cumsum(int64(x), 0), sum(int64(x)) + 1), 1, inf, 0)"},
};

// After the first, their arguments are as ONNX's inputs. A size of 0 in `reshape` is 0.
static const char *const views[] = {[TN_RESHAPE] = "reshape",     [TN_SQUEEZE] = "squeeze",
                                    [TN_UNSQUEEZE] = "unsqueeze", [TN_TRANSPOSE] = "transpose",
                                    [TN_EXPAND] = "expand",       [TN_SLICE] = "slice"};

static int64_t integer_of(tn_term term) {
  return term.number >= 0x1p63   ? INT64_MAX
         : term.number > -0x1p63 ? (int64_t)term.number
                                 : INT64_MIN;
}

tn_value *tn_value_of_term(tn_graph *graph, tn_term term, tenon_dtype dtype) {
  return term.is_number ? tn_add_scalar(graph, dtype, term.number) : term.value;
}

static tn_value *list_of(tn_graph *graph, const tn_term *items, int count) {
  tn_value *parts[TN_MOST_TERMS];
  int64_t numbers[TN_MOST_TERMS];
  bool is_all_numbers = true;
  for (int i = 0; i < count; i++) {
    is_all_numbers &= items[i].is_number;
    numbers[i] = integer_of(items[i]);
  }
  if (is_all_numbers) return tn_add_list(graph, (tenon_int_list){numbers, count});
  for (int i = 0; i < count; i++) {
    parts[i] = items[i].is_number ? list_of(graph, &items[i], 1)
                                  : tn_add_cast(graph, items[i].value, TENON_INT64);
    if (parts[i] && parts[i]->rank != 1)
      parts[i] = TN_VIEW(graph, TN_RESHAPE, parts[i], tn_add_list(graph, TN_INTS(-1)));
  }
  return count == 1 ? parts[0] : TN_CALL(graph, "concat", .inputs = {parts, count});
}

static tn_value *view(tn_graph *graph, tn_shape_op op, const tn_term *arguments, int count) {
  tn_value *inputs[TN_MOST_TERMS] = {arguments[0].value};
  for (int i = 1; i < count; i++) inputs[i] = list_of(graph, &arguments[i], 1);
  return tn_add_shape_op(graph, op, (tn_values){inputs, count}, TN_INTS(op == TN_RESHAPE));
}

// The last argument of `concat` is its dim. A number for a gather's indices is an int64.
static tn_value *call_op(tn_graph *graph, const char *name, const tn_term *arguments, int count) {
  const tenon_op *op = tn_builtin_op(tenon_request_runtime(graph->host), name);
  if (!op) return TN_OP(graph, name, NULL);
  tn_value *inputs[TN_MOST_TERMS];
  tenon_named_value attributes[TN_MOST_TERMS];
  tn_call call = {name, .inputs = {inputs, 0}, .attributes = {attributes, 0}};
  tenon_dtype dtype = TENON_FLOAT64;
  int taken = 0;
  for (; taken < count && (op->inputs[taken].name ||
                           (op->inputs[0].flags & TENON_ARG_VARIADIC && taken < count - 1));
       taken++) {
    if (arguments[taken].value) dtype = arguments[taken].value->dtype;
  }
  if (strcmp(name, "gather") == 0) dtype = TENON_INT64;
  for (int i = 0; i < taken; i++) {
    inputs[i] = tn_value_of_term(graph, arguments[i], dtype);
    if (inputs[i]) call.inputs.count = i + 1;
  }
  for (int i = taken, bound = 0; i < count; i++) {
    const tenon_attribute *attribute = &op->attributes[i - taken];
    if (!arguments[i].is_number) {
      call.bound[bound].name = attribute->name;
      call.bound[bound++].value = arguments[i].value;
    } else {
      attributes[call.attributes.count++] =
          attribute->type == TENON_ATTR_FLOAT
              ? (tenon_named_value)TN_REAL(attribute->name, arguments[i].number)
              : (tenon_named_value)TN_INTEGER(attribute->name, integer_of(arguments[i]));
    }
  }
  return tn_add_call(graph, &call)[0];
}

// The type that a function of this name casts to, or else -1. `wide` is the one in which x is
// computed, and `real` is also a float.
static int cast_named(const char *name, const tn_term *arguments) {
  const tenon_dtype own = arguments[0].value ? arguments[0].value->dtype : TENON_FLOAT64;
  if (strcmp(name, "like") == 0) return arguments[1].value ? (int)arguments[1].value->dtype : 0;
  if (strcmp(name, "real") == 0 && own && own < TENON_FLOAT16) return TENON_FLOAT64;
  if (strcmp(name, "real") == 0 || strcmp(name, "wide") == 0)
    return own == TENON_FLOAT16 || own == TENON_BFLOAT16 ? TENON_FLOAT32 : (int)own;
  for (int dtype = TENON_BOOL; dtype <= TENON_FLOAT64; dtype++) {
    if (strcmp(name, tenon_dtype_name((tenon_dtype)dtype)) == 0) return dtype;
  }
  return -1;
}

tn_value *tn_apply_function(tn_graph *graph, const char *name, const tn_term *arguments,
                            int count) {
  if (graph->status != TENON_OK) return &graph->stand_in;
  const tn_term x = arguments[0], a = arguments[1], b = arguments[2];
  if (strcmp(name, "list") == 0) return list_of(graph, arguments, count);
  if (!x.value && !x.is_number) return NULL;
  // The sizes of the axes from a up to b, or of all.
  if (strcmp(name, "shape") == 0)
    return tn_add_shape_op(graph, TN_SHAPE, TN_VALUES(x.value),
                           TN_INTS(integer_of(a), count > 2 ? integer_of(b) : TENON_MAX_RANK));
  if (x.value && tn_is_integer(x.value) && strcmp(name, "neg") == 0)
    return TN_FORMULA(graph, "0 - x", x);
  if (x.value && tn_is_integer(x.value) && strcmp(name, "abs") == 0)
    return TN_FORMULA(graph, "where(x < 0, -x, x)", x);
  const int dtype = cast_named(name, arguments);
  if (dtype == 0 && x.value && !x.value->dtype) return x.value;  // Both follow a custom op.
  if (dtype >= 0)
    return tn_add_cast(graph, tn_value_of_term(graph, x, (tenon_dtype)dtype), (tenon_dtype)dtype);
  for (size_t i = 0; i < sizeof derived / sizeof *derived; i++) {
    if (strcmp(name, derived[i].name) == 0) return TN_FORMULA(graph, derived[i].text, x, a, b);
  }
  for (tn_shape_op op = TN_RESHAPE; op <= TN_SLICE; op++) {
    if (views[op] && strcmp(name, views[op]) == 0) return view(graph, op, arguments, count);
  }
  return call_op(graph, name, arguments, count);
}
