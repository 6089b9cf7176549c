// A thread takes a chunk, so the latency of its reads bounds the speed.
#include "ops/cumulative/cumulative.h"

TN_DEFINE_EACH(tn_total_chunk, tn_scan)
TN_DEFINE_EACH(tn_scan_chunk, tn_scan)
