// A thread for each number. Memory bounds it.
#include "ops/rand/rand.h"

TN_DEFINE_EACH(tn_draw, tn_draws)
