#include "ops/rand/rand.h"

#include <sys/random.h>

#include "tenon/nn_ops.h"

TN_DEFINE_EACH(tn_draw, tn_draws)

typedef struct rand_options {
  size_t struct_size;
  int64_t seed;
} rand_options;

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  TENON_TRY(tn_require_float(call, 0));
  // A replay would repeat the numbers.
  if (((const rand_options *)call->options)->seed == TENON_NO_SEED) tenon_call_forbid_capture(call);
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

static tenon_status run(tenon_call *call) {
  static const int bits[] = {
      [TENON_FLOAT16] = 11, [TENON_BFLOAT16] = 8, [TENON_FLOAT32] = 24, [TENON_FLOAT64] = 53};
  const tenon_tensor *y = call->outputs[0];
  int64_t seed = ((const rand_options *)call->options)->seed;
  if (seed == TENON_NO_SEED && getrandom(&seed, sizeof seed, 0) != sizeof seed)
    return TENON_FAIL(TENON_UNSUPPORTED, "the system gave no random seed");
  const tn_draws draws = {tn_scramble((uint64_t)seed), bits[y->dtype], y->dtype, y->data};
  return TN_EACH(call, tn_draw, &draws, 1, 1, tenon_tensor_count(y), 1);
}

const tenon_op tn_rand_like_op = {
    .struct_size = sizeof(tenon_op),
    .name = "rand_like",
    .summary = "Uniform random numbers from 0 up to 1.",
    .inputs = {{"x", TENON_ARG_ANY_STRIDES}},
    .outputs = {{"y", 0}},
    .attributes = {TENON_ATTRIBUTE(rand_options, seed, TENON_ATTR_INT)},
    .default_options = &(const rand_options){sizeof(rand_options), TENON_NO_SEED},
    .shape = shape,
    .cpu = run,
    .cuda = TN_CUDA_KERNEL(run),
};

tenon_status tenon_rand_like(tenon_request *request, const tenon_tensor *x, int64_t seed,
                             tenon_tensor *y) {
  const rand_options options = {sizeof options, seed};
  return tenon_op_call(request, &tn_rand_like_op, &x, 1, &options, &y, 1);
}
