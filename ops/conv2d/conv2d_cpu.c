#include "ops/conv2d/conv2d.h"

tenon_status tn_conv2d_cpu(tenon_call *call) {
  tn_conv_finish finish;
  TENON_TRY(tn_conv_multiply(call, &finish));
  for (int64_t plane = 0; plane * finish.area < finish.count; plane++) {
    const int64_t channel = plane % finish.channels;
    for (int64_t i = 0; i < finish.area; i++)
      tn_conv_finish_one(&finish, plane * finish.area + i, channel);
  }
  return TENON_OK;
}
