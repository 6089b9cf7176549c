// A thread for each element of a pass. Memory bounds it.
#include "ops/resize/resize.h"

TN_DEFINE_EACH(tn_weigh_taps, tn_resize_pass)
TN_DEFINE_EACH(tn_resample, tn_resize_pass)
