// Cuts a convolution into pieces whose columns fit the scratch: some images, or some groups of one
// image, or some windows of one group.
#include "ops/conv/conv.h"

enum { IMAGES, GROUPS, WINDOWS, LEVELS };

typedef struct piece {
  const tenon_tensor *x, *weight, *y;  // Whole.
  int64_t first[LEVELS], count[LEVELS];
} piece;

static bool is_own_columns(const tn_window_grid *grid) {
  bool is_same = grid->taps == 1;
  for (const tn_window_axis *axis = grid->axes; axis < grid->axes + TN_GRID_AXES; axis++) {
    is_same &= axis->padding == 0 && axis->windows == axis->pixels &&
               (axis->stride == 1 || axis->windows == 1);
  }
  return is_same;
}

// The tuned op has only two dimensions, and pads both sides of each alike.
static bool suits_unfold(const tn_window_grid *grid) {
  return grid->axes[0].pixels == 1 && grid->axes[0].taps * grid->axes[0].windows == 1 &&
         grid->axes[0].padding == 0 && tn_pads_evenly(&grid->axes[1]) &&
         tn_pads_evenly(&grid->axes[2]);
}

// `columns` gets the piece's planes times taps times windows, in some contiguous shape.
static tenon_status make_columns(tenon_call *call, const piece *p, tenon_tensor *columns) {
  const tn_conv_plan *plan = call->plan;
  const tn_window_grid *grid = &plan->grid;
  const tn_window_axis *y = &grid->axes[1], *x = &grid->axes[2];
  const int64_t channels = p->weight->shape[1];
  const int64_t first = (p->first[IMAGES] * plan->groups + p->first[GROUPS]) * channels;
  const int64_t count = p->count[IMAGES] * p->count[GROUPS] * channels;
  TENON_SCOPED tenon_tensor planes = {0};
  TENON_TRY(tenon_tensor_as_strided(p->x, first * grid->pixels,
                                    TENON_DIMS(count, grid->axes[0].pixels * y->pixels, x->pixels),
                                    (int64_t[]){grid->pixels, x->pixels, 1}, &planes));
  if (is_own_columns(grid))
    return tenon_tensor_reshape(&planes, TENON_DIMS(count, grid->pixels), columns);
  if (p->count[WINDOWS] == grid->windows && suits_unfold(grid)) {
    const tenon_unfold_options windows = {sizeof windows,
                                          {y->taps, x->taps},
                                          {y->stride, x->stride},
                                          {y->padding, x->padding},
                                          {y->dilation, x->dilation}};
    return tenon_unfold(call->request, &planes, &windows, columns);
  }
  TENON_TRY(tenon_tensor_empty(call->request, planes.dtype,
                               TENON_DIMS(count, grid->taps, p->count[WINDOWS]), columns));
  if (count == 0) return TENON_OK;
  const tn_im2col job = {*grid,
                         planes.data,
                         columns->data,
                         tenon_dtype_size(planes.dtype),
                         count * grid->taps,
                         p->first[WINDOWS],
                         p->count[WINDOWS]};
  return TN_HAS_CUDA && tn_is_on_gpu(call) ? tn_im2col_cuda(call, &job) : tn_im2col_cpu(call, &job);
}

static tenon_status multiply_piece(tenon_call *call, const piece *p) {
  const tn_conv_plan *plan = call->plan;
  const tenon_tensor *weight = p->weight;
  const int64_t filters = weight->shape[0] / plan->groups,
                depth = weight->shape[1] * plan->grid.taps;
  const int64_t images = p->count[IMAGES], groups = p->count[GROUPS], windows = p->count[WINDOWS];
  const int64_t row = plan->grid.windows, group = filters * row, image = plan->groups * group;
  TENON_SCOPED tenon_tensor columns = {0}, matrices = {0}, product = {0};
  TENON_TRY(make_columns(call, p, &columns));
  TENON_TRY(tenon_tensor_reshape(&columns, TENON_DIMS(images, groups, depth, windows), &columns));
  TENON_TRY(tenon_tensor_as_strided(weight, p->first[GROUPS] * filters * depth,
                                    TENON_DIMS(groups, filters, depth),
                                    (int64_t[]){filters * depth, depth, 1}, &matrices));
  TENON_TRY(tenon_tensor_as_strided(
      p->y, p->first[IMAGES] * image + p->first[GROUPS] * group + p->first[WINDOWS],
      TENON_DIMS(images, groups, filters, windows), (int64_t[]){image, group, row, 1}, &product));
  const tenon_matmul_options options = {
      .struct_size = sizeof options, .alpha = 1, .precision = plan->precision};
  return tenon_matmul(call->request, &matrices, &columns, NULL, NULL, &options, &product);
}

tenon_status tn_convolve_in_pieces(tenon_call *call, const tenon_tensor *x,
                                   const tenon_tensor *weight, const tenon_tensor *y) {
  const tn_conv_plan *plan = call->plan;
  const int64_t whole[LEVELS] = {x->shape[0], plan->groups, plan->grid.windows};
  const int64_t column_bytes =
      weight->shape[1] * plan->grid.taps * (int64_t)tenon_dtype_size(x->dtype);
  int64_t room = is_own_columns(&plan->grid) ? INT64_MAX
                                             : tn_piece_bytes(call) / tn_max(column_bytes, 1),
          most[LEVELS];
  for (int level = WINDOWS; level >= IMAGES; room /= whole[level--])
    most[level] =
        tn_ceil_div(whole[level], tn_ceil_div(whole[level], tn_max(tn_min(room, whole[level]), 1)));
  for (piece p = {.x = x, .weight = weight, .y = y}; p.first[IMAGES] < whole[IMAGES];) {
    for (int level = 0; level < LEVELS; level++)
      p.count[level] = tn_min(most[level], whole[level] - p.first[level]);
    TENON_TRY(multiply_piece(call, &p));
    for (int level = WINDOWS; (p.first[level] += most[level]) >= whole[level] && level > IMAGES;)
      p.first[level--] = 0;
  }
  return TENON_OK;
}
