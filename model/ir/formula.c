// A parser by precedence climbing, which builds as it reads. The texts are Tenon's own.
#include "model/ir/formula.h"

#include <math.h>

enum { LONGEST_NAME = 31 };

typedef struct parser {
  tn_graph *graph;
  const char *at, *names;
  const tn_term *terms;
} parser;

// Longer symbols come before their prefixes.
static const struct infix {
  const char *symbol, *op;
  int precedence;
} infixes[] = {{"|", "logical_or", 1},  {"&", "logical_and", 2},
               {"==", "equal", 3},      {"!=", "not_equal", 3},
               {"<=", "less_equal", 3}, {">=", "greater_equal", 3},
               {"<", "less", 3},        {">", "greater", 3},
               {"+", "add", 4},         {"-", "sub", 4},
               {"*", "mul", 5},         {"/", "div", 5},
               {"%", "remainder", 5},   {0}};

static bool take(parser *p, const char *symbol) {
  p->at += strspn(p->at, " ");
  if (strncmp(p->at, symbol, strlen(symbol)) != 0) return false;
  p->at += strlen(symbol);
  return true;
}

static tn_term give_up(parser *p) {
  const tenon_status status =
      p->graph->status ? p->graph->status
                       : TENON_FAIL(TENON_INVALID_STATE, "a formula is wrong before '%s'", p->at);
  p->at = "";
  return tn_value_term(tn_fail_graph(p->graph, status));
}

static tn_term apply(const parser *p, const char *name, const tn_term *arguments, int count) {
  return tn_value_term(tn_apply_function(p->graph, name, arguments, count));
}

static tn_term combine(const parser *p, const struct infix *infix, tn_term a, tn_term b) {
  const char symbol = *infix->symbol;
  if (a.is_number && b.is_number && strchr("+-*/", symbol)) {
    const double x = a.number, y = b.number;
    return tn_number_term(symbol == '+'   ? x + y
                          : symbol == '-' ? x - y
                          : symbol == '*' ? x * y
                                          : x / y);
  }
  if (!b.value && !b.is_number && strchr("+-*", symbol)) return a;
  if (!a.value && !a.is_number && strchr("+*", symbol)) return b;
  return apply(p, infix->op, (tn_term[TN_MOST_TERMS]){a, b}, 2);
}

static tn_term expression(parser *p, int least_precedence);

static tn_term call(parser *p, const char *name, const char *closer) {
  tn_term arguments[TN_MOST_TERMS] = {0};
  int count = 0;
  while (!take(p, closer)) {
    if (count == TN_MOST_TERMS || (count > 0 && !take(p, ","))) return give_up(p);
    arguments[count++] = expression(p, 0);
  }
  return apply(p, name, arguments, count);
}

// Not strtod, which follows the host's locale.
static tn_term number(parser *p) {
  double digits = 0, divisor = 1;
  for (bool has_point = false; *p->at == '.' || (*p->at >= '0' && *p->at <= '9'); p->at++) {
    if (has_point) divisor *= 10;
    if (*p->at != '.') digits = 10 * digits + (*p->at - '0');
    has_point |= *p->at == '.';
  }
  return tn_number_term(digits / divisor);
}

static tn_term variable(parser *p, const char *name) {
  const char *names = p->names;
  for (int i = 0; *names && i < TN_MOST_TERMS; i++, names += strspn(names, ", ")) {
    const size_t length = strcspn(names, ",");
    if (length == strlen(name) && strncmp(names, name, length) == 0) return p->terms[i];
    names += length;
  }
  if (strcmp(name, "none") == 0) return (tn_term){0};
  if (strcmp(name, "inf") == 0) return tn_number_term(INFINITY);
  return strcmp(name, "pi") == 0 ? tn_number_term(M_PI) : give_up(p);
}

static tn_term operand(parser *p) {
  if (take(p, "[")) return call(p, "list", "]");
  if (take(p, "!"))
    return apply(p, "equal", (tn_term[TN_MOST_TERMS]){operand(p), tn_number_term(0)}, 2);
  if (take(p, "-")) {
    const tn_term x = operand(p);
    return x.is_number ? tn_number_term(-x.number)
                       : apply(p, "neg", (tn_term[TN_MOST_TERMS]){x}, 1);
  }
  if (take(p, "(")) {
    const tn_term inside = expression(p, 0);
    return take(p, ")") ? inside : give_up(p);
  }
  if (*p->at >= '0' && *p->at <= '9') return number(p);
  char name[LONGEST_NAME + 1] = "";
  const size_t length = strspn(p->at, "abcdefghijklmnopqrstuvwxyz0123456789_");
  if (length > LONGEST_NAME) return give_up(p);
  memcpy(name, p->at, length);
  p->at += length;
  return take(p, "(") ? call(p, name, ")") : variable(p, name);
}

static tn_term expression(parser *p, int least_precedence) {
  tn_term left = operand(p);
  for (const struct infix *infix = infixes; infix->symbol;) {
    if (infix->precedence < least_precedence || !take(p, infix->symbol)) {
      infix++;
      continue;
    }
    left = combine(p, infix, left, expression(p, infix->precedence + 1));
    infix = infixes;
  }
  return left;
}

tn_value *tn_add_formula(tn_graph *graph, const char *text, const char *names,
                         const tn_term *terms) {
  if (graph->status != TENON_OK) return &graph->stand_in;
  parser p = {graph, text, names, terms};
  const tn_term result = expression(&p, 0);
  return tn_value_of_term(graph, *p.at ? give_up(&p) : result, TENON_FLOAT64);
}
