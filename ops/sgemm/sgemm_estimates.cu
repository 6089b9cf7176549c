// The constants are fitted to each method's times on an H100, from a cold cache, over 6,300 random
// shapes and layouts. `tests/gpu/run HOST random_products` checks them on others.
#include "ops/sgemm/sgemm_estimates.cuh"
#include "ops/sgemm/sgemm_halves.cuh"

namespace {

// As doubles, whose products cannot overflow.
struct sizes {
  double batch, m, n, k, processors;

  sizes(const tenon_call *call, const tn_product &p)
      : batch(p.batch),
        m(p.a.count),
        n(p.b.count),
        k(p.k),
        processors(call->device->multiprocessors) {}
};

// For one k. Single floats take more instructions, and 16 lines side by side fill half a cache
// line.
double time_to_fetch(const tn_lines &lines, int count) {
  const bool is_narrow = count == 16 && lines.k_stride != 1;
  return 2.3e-5 * count * (1 + (lines.has_vectors() ? 0 : 0.8) + (is_narrow ? 0.9 : 0));
}

double time_in_doubles(const tn_product &p, const sizes &s, const tn_tiling &tiling, int parts) {
  const double results = tiling.rows * tiling.columns, steps = ceil(s.k / (parts * tiling.step));
  const double for_each_k =
      4.2e-6 * results + time_to_fetch(p.a, tiling.rows) + time_to_fetch(p.b, tiling.columns);
  const double storing = results * (p.c.has_vectors() ? 1.15e-4 : 1.75e-4);
  const double block = 0.044 + storing + steps * tiling.step * for_each_k;
  const double blocks = s.batch * ceil(s.m / tiling.rows) * ceil(s.n / tiling.columns) * parts;
  // Large clusters leave some processors out.
  const double on_busiest = ceil(blocks / (s.processors * (parts > 2 ? 0.91 : 1)));
  const double latency = ceil(on_busiest / TN_RESIDENT_TILES) * steps * 0.157;
  return (parts > 1 ? 5.5 : 4.5) + on_busiest * block + latency;
}

// For one k. A broadcast operand is split once.
double time_to_split(const tn_lines &lines, double batch) {
  return (lines.batch_stride ? batch : 1) * tn_ceil_div(lines.count, TN_TILE) * TN_TILE *
         (lines.has_vectors_along_k() ? 4.1e-6 : 5.1e-6);
}

}  // namespace

double tn_estimate_cublas(const tenon_call *call, const tn_product &p) {
  const sizes s(call, p);
  // It walks a short k in one block, however few there are, except in its kernels for a vector.
  const double latency = fmin(s.k, 360) * (s.m == 1 || s.n == 1 ? 0.005 : 0.034);
  const double matrix = s.m * s.n * (1.9e-4 + 5.35e-6 * s.k) + (s.m + s.n) * s.k * 1.1e-4;
  return 4.9 + latency + s.batch * matrix / s.processors;
}

double tn_estimate_halves(const tenon_call *call, const tn_product &p) {
  if (!tn_suits_halves(call, p)) return INFINITY;
  const sizes s(call, p);
  const double waves = ceil(s.batch * ceil(s.m / TN_TILE) * ceil(s.n / TN_TILE) / s.processors);
  return 7.2 + s.k * (time_to_split(p.a, s.batch) + time_to_split(p.b, s.batch)) +
         waves * ((p.b.count % 2 ? 13.3 : 10.2) + s.k / TN_TILE_K * 0.84);
}

tn_doubles_plan tn_quickest_doubles_plan(const tenon_call *call, const tn_product &p) {
  tn_doubles_plan quickest = {0, 1, INFINITY};
  if (!tn_can_multiply_doubles(call, p)) return quickest;
  const sizes s(call, p);
  const int most_parts = tn_min(TN_MOST_PARTS, tn_largest_cluster(call));
  for (int tiling = 0; tiling < TN_TILING_COUNT; tiling++) {
    for (int parts = 1; parts <= most_parts; parts *= 2) {
      const double time = time_in_doubles(p, s, TN_TILINGS[tiling], parts);
      if (time < quickest.microseconds) quickest = {tiling, parts, time};
    }
  }
  const double moving = s.batch * ((s.m + s.n) * s.k * 1.65e-4 + s.m * s.n * 2.05e-4);
  quickest.microseconds = fmax(quickest.microseconds, 4.75 + moving / s.processors);
  return quickest;
}
