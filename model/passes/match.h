// The matcher that every fusion uses. A pattern is a tree of the macros below.
//
// It tries both orders of add and mul, and refuses a match in which a node's result is also read
// from outside.
#ifndef TENON_MODEL_PASSES_MATCH_H_
#define TENON_MODEL_PASSES_MATCH_H_

#include "model/passes/rewrite.h"

typedef enum tn_pattern_kind {
  TN_IS_ANY,
  TN_IS_CONSTANT,
  TN_IS_SCALAR,
  TN_IS_NUMBER,
  TN_IS_OP,
  TN_IS_EITHER
} tn_pattern_kind;

typedef struct tn_pattern {
  tn_pattern_kind kind;
  int slot;  // Where the match keeps the value, which must be the same each time. Or -1.
  double number;
  const char *op;
  const struct tn_pattern *parts[4];
} tn_pattern;

#define PATTERN(kind, slot, ...) (&(const tn_pattern){kind, slot, __VA_ARGS__})
#define ANY(slot) PATTERN(TN_IS_ANY, slot, .number = 0)
#define CONSTANT(slot) PATTERN(TN_IS_CONSTANT, slot, .number = 0)
#define SCALAR(slot) PATTERN(TN_IS_SCALAR, slot, .number = 0)       // A constant of one float.
#define NUMBER(value) PATTERN(TN_IS_NUMBER, -1, .number = (value))  // One that rounds to this.
#define OP(name, ...) PATTERN(TN_IS_OP, -1, .op = (name), .parts = {__VA_ARGS__})
#define CALL(name) PATTERN(TN_IS_OP, -1, .op = (name))  // With any inputs.
#define EITHER(...) PATTERN(TN_IS_EITHER, -1, .parts = {__VA_ARGS__})
#define NAMED(slot, pattern) PATTERN(TN_IS_EITHER, slot, .parts = {pattern})
// Defines a part that other patterns share. Macros would make deep trees, on which clang-tidy
// hangs.
#define DEFINE(name, pattern) \
  static const tn_pattern name[] = {{TN_IS_EITHER, -1, .parts = {pattern}}}

enum { TN_MOST_SLOTS = 8, TN_MOST_MATCHED_NODES = 16 };

typedef struct tn_match {
  tn_value *slots[TN_MOST_SLOTS];               // NULL for those of other alternatives.
  double numbers[TN_MOST_SLOTS];                // Of the scalars among them.
  const tn_node *nodes[TN_MOST_MATCHED_NODES];  // The root is first.
  int node_count;
  int scalar_rank;  // The greatest, which broadcasting would give to a result of less.
} tn_match;

// A list of these ends with a NULL pattern.
typedef struct tn_fusion {
  const tn_pattern *pattern;
  // Adds what replaces the root's value, or returns NULL if a condition does not hold.
  tn_value *(*fuse)(tn_graph *graph, const tn_match *match);
} tn_fusion;

tenon_status tn_fuse(tn_graph *graph, const tn_fusion *fusions, int64_t *changes);

static inline bool tn_scalars_keep_rank(const tn_match *match, const tn_value *x) {
  return match->scalar_rank == 0 || match->scalar_rank <= x->rank;
}

#endif  // TENON_MODEL_PASSES_MATCH_H_
