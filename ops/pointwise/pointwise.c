#include "ops/pointwise/pointwise.h"

#define UNARY(op, ...) {#op, 1},
#define BINARY(op, ...) {#op, 2},

static const struct {
  const char *name;
  int operands;
} words[TN_WORD_COUNT] = {{"a", 0},
                          {"b", 0},
                          {"c", 0},
                          {"k", 0},
                          TENON_FUSIBLE_UNARY_OPS(UNARY) TENON_BINARY_OPS(BINARY)};

static tenon_status find_word(const char *text, size_t length, uint8_t *out) {
  for (*out = 0; *out < TN_WORD_COUNT; ++*out) {
    if (strncmp(words[*out].name, text, length) == 0 && !words[*out].name[length]) return TENON_OK;
  }
  return TENON_FAIL(TENON_INVALID_ARGUMENT,
                    "the program's word '%.*s' is not a, b, c, k or a unary or binary op",
                    (int)tn_min((int64_t)length, 40), text);
}

static tenon_status compile(const tenon_call *call, tn_program *program) {
  const tenon_pointwise_options *options = call->options;
  int depth = 0, constants = 0;
  *program = (tn_program){.checks_range = options->check_range};
  for (const char *text = options->program; *(text += strspn(text, " ")); program->length++) {
    const size_t length = strcspn(text, " ");
    uint8_t word;
    TENON_REQUIRE(program->length < TENON_LONGEST_PROGRAM, "the program has more than %d words",
                  TENON_LONGEST_PROGRAM);
    TENON_TRY(find_word(text, length, &word));
    TENON_REQUIRE(word >= TN_POINTWISE_INPUTS || call->inputs[word],
                  "the program reads %s, which is absent", words[word].name);
    TENON_REQUIRE(depth >= words[word].operands, "the program's %s lacks an operand",
                  words[word].name);
    depth += 1 - words[word].operands;
    TENON_REQUIRE(depth <= TENON_DEEPEST_STACK, "the program holds more than %d values at once",
                  TENON_DEEPEST_STACK);
    if (word == TN_WORD_CONSTANT && constants++ < options->constants.count)
      program->constants[program->length] = (float)options->constants.items[constants - 1];
    program->words[program->length] = word;
    text += length;
  }
  TENON_REQUIRE(depth == 1, "the program leaves %d values, but must leave one", depth);
  TENON_REQUIRE(constants == options->constants.count,
                "the program reads %d constants, but there are %" PRId64, constants,
                options->constants.count);
  return TENON_OK;
}

static tenon_status shape(tenon_call *call) {
  const tenon_pointwise_options *options = call->options;
  const tenon_tensor *largest = call->inputs[0];
  const tenon_dtype dtype = options->dtype ? options->dtype : largest->dtype;
  int rank = 0;
  int64_t sizes[TENON_MAX_RANK];
  TENON_REQUIRE(call->inputs[1] || !call->inputs[2], "c is given without b");
  for (int i = 0; i < TN_POINTWISE_INPUTS && (i == 0 || call->inputs[i]); i++) {
    const tenon_tensor *x = call->inputs[i];
    TENON_TRY(tn_require_narrow_float(call, i));
    TENON_REQUIRE(tn_broadcast_with(x, 0, &rank, sizes), "%s and %s do not broadcast",
                  TN_SHAPE_OF(largest), TN_SHAPE_OF(x));
    if (tenon_tensor_count(x) > tenon_tensor_count(largest)) largest = x;
  }
  TENON_REQUIRE(tn_is_narrow_float(dtype), "dtype is %s, but must be float16, bfloat16 or float32",
                tenon_dtype_name(dtype));
  TENON_TRY(compile(call, call->plan));
  if (largest->rank == rank) tenon_call_set_output_layout(call, 0, tn_natural_layout(largest));
  return tenon_call_declare_output(call, 0, dtype, rank, sizes);
}

enum { OPERAND = TENON_ARG_ANY_STRIDES | TENON_ARG_IN_PLACE };

const tenon_op tn_pointwise_op = {
    .struct_size = sizeof(tenon_op),
    .name = "pointwise",
    .summary = "Runs a short program of unary and binary ops on each element.",
    .inputs = {{"a", OPERAND},
               {"b", OPERAND | TENON_ARG_OPTIONAL},
               {"c", OPERAND | TENON_ARG_OPTIONAL}},
    .outputs = {{"out", TENON_ARG_ANY_STRIDES}},
    .attributes = {TENON_ATTRIBUTE(tenon_pointwise_options, program, TENON_ATTR_STRING),
                   TENON_ATTRIBUTE(tenon_pointwise_options, constants, TENON_ATTR_FLOATS),
                   TENON_ATTRIBUTE(tenon_pointwise_options, dtype, TENON_ATTR_DTYPE),
                   TENON_ATTRIBUTE(tenon_pointwise_options, check_range, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_pointwise_options)TENON_POINTWISE_DEFAULTS,
    .shape = shape,
    .cpu = tn_pointwise_cpu,
    .cuda = TN_CUDA_KERNEL(tn_pointwise_cuda),
};

tenon_status tenon_pointwise(tenon_request *request, const tenon_tensor *a, const tenon_tensor *b,
                             const tenon_tensor *c, const tenon_pointwise_options *options,
                             tenon_tensor *out) {
  return tenon_op_call(request, &tn_pointwise_op, (const tenon_tensor *[]){a, b, c}, 3, options,
                       &out, 1);
}
