// The alpha and beta recursions. A block takes one sample in one direction, and a thread keeps one
// pair of states in registers. In each frame it needs one value from its neighbour, which costs one
// barrier; the frames' log-probabilities are fetched a chunk ahead. Each frame needs the last, so
// the latency of one step bounds the speed.
//
// A target longer than the block goes in equal label tiles, each of which leaves its last label
// state, frame by frame, for the next.
#include "ops/ctc_loss/ctc_loss.cuh"

namespace {

// Double needs twice the registers.
template <typename T>
constexpr int MOST_THREADS = sizeof(T) == 4 ? 1024 : 512;
// Label tiles and tables spill from the registers of a larger block.
template <typename T>
constexpr int ROOMY_THREADS = sizeof(T) == 4 ? 640 : MOST_THREADS<T>;
// Also how often mantissas are renormalised. They change by less than 5 times in a frame.
template <typename T>
constexpr int CHUNK = sizeof(T) == 4 ? 8 : 4;

struct reporters {
  tenon_fault_reporter input_length, target_length, label;
};

template <typename T>
__device__ tn_wide<T> zero() {
  return {1, -INFINITY};
}

template <typename T>
__device__ tn_wide<T> add(tn_wide<T> a, tn_wide<T> b) {
  // Two zeros are NaN apart, which fmax turns into a gap like any other too wide to matter.
  const T scale = tn_exp2(fmax(-fabs(a.exponent - b.exponent), static_cast<T>(-2000)));
  const bool a_leads = a.exponent > b.exponent;
  return {(a_leads ? b.mantissa : a.mantissa) * scale + (a_leads ? a.mantissa : b.mantissa),
          fmax(a.exponent, b.exponent)};
}

template <typename T>
__device__ tn_wide<T> renormalize(tn_wide<T> a) {
  int shift;
  const T mantissa = frexp(a.mantissa, &shift);
  return {mantissa, a.exponent + shift};
}

// 2^x for |x| <= 1/2. The hardware's approximation is biased, and over many frames that adds up.
__device__ float exp2_fraction(float x) {
  constexpr float FITTED[] = {0.00133912708F, 0.00961843133F, 0.0555035546F,
                              0.240226492F,   0.693147182F,   1};
  float sum = 0.000153412329F;
#pragma unroll
  for (const float coefficient : FITTED) sum = fmaf(sum, x, coefficient);
  return sum;
}

__device__ double exp2_fraction(double x) { return exp2(x); }

// a * e^logarithm.
template <typename T>
__device__ tn_wide<T> emit(tn_wide<T> a, T logarithm) {
  constexpr T LOG2E = static_cast<T>(M_LOG2E);
  constexpr T LOG2E_REST = sizeof(T) == 4 ? static_cast<T>(1.925963033500011e-8)
                                          : static_cast<T>(2.0355273740931033e-17);
  constexpr T NO_FRACTION = sizeof(T) == 4 ? static_cast<T>(0x1p22) : static_cast<T>(0x1p51);
  const T whole = fma(logarithm, LOG2E, 3 * NO_FRACTION) - 3 * NO_FRACTION;  // Rounds.
  const T fraction = fma(logarithm, LOG2E_REST, fma(logarithm, LOG2E, -whole));
  return {a.mantissa * exp2_fraction(fabs(whole) >= NO_FRACTION ? 0 : fraction),
          a.exponent + whole};
}

// Every thread gets the answer.
__device__ bool check_sample(const tn_ctc &ctc, const tn_ctc_sample &at, int64_t sample,
                             const reporters &report) {
  const tn_ctc_plan &plan = ctc.plan;
  if (at.first_label < 0) return false;
  if (at.frames < 0 || at.frames > plan.frames) {
    if (threadIdx.x == 0) tenon_report_fault(report.input_length, at.frames, sample, plan.frames);
    return false;
  }
  if (at.count < 0 || at.count > plan.target_room) {
    if (threadIdx.x == 0)
      tenon_report_fault(report.target_length, at.count, sample, plan.target_room);
    return false;
  }
  bool bad = false;
  for (int64_t i = threadIdx.x; i < at.count && !bad; i += blockDim.x) {
    const long long label = tn_integer_at(ctc.targets, at.first_label + i);
    bad = label < 0 || label >= plan.classes;
    if (bad) tenon_report_fault(report.label, label, sample, plan.classes - 1);
  }
  return !__syncthreads_or(bad);
}

// One thread's part in one tile. The pointers advance a frame at a time.
template <typename T>
struct pair_recursion {
  const T *blank_log_prob, *label_log_prob;
  int64_t frame_step;
  bool may_skip, reversed;
  tn_wide<T> *cell;  // In the table, or NULL.
  int64_t cell_step;
  const tn_wide<T> *incoming;  // For the first thread, what the tile before left. Or NULL.
  tn_wide<T> *outgoing;        // For the last thread, where to leave it. Or NULL.
  unsigned threads;            // That take part.
};

// Returns the probability of having reached the pair's blank after all the frames.
template <typename T, bool TILED, bool TABLES>
__device__ tn_wide<T> advance_pair(pair_recursion<T> s, int64_t frames, bool is_first_pair) {
  // Two, so that one barrier a frame is enough. Slot 0 stands for the pair before the tile.
  __shared__ tn_wide<T> passed[2][MOST_THREADS<T> + 1];
  if (threadIdx.x == 0) passed[0][0] = passed[1][0] = zero<T>();
  tn_wide<T> blank = is_first_pair ? tn_wide<T>{1, 0} : zero<T>(), label = zero<T>();
  tn_wide<T> from_tile = TILED && s.incoming ? *s.incoming++ : zero<T>();

  const auto enter = [&](int parity) {
    passed[parity][threadIdx.x + 1] = label;
    if (TILED && s.incoming) passed[parity][0] = from_tile, from_tile = *s.incoming++;
    if (TILED && s.outgoing) *s.outgoing++ = label;
    asm volatile("bar.sync 1, %0;" ::"r"(s.threads) : "memory");
    return add(blank, passed[parity][threadIdx.x]);
  };
  const auto step = [&](int parity, T blank_log_prob, T label_log_prob) {
    const tn_wide<T> entering = enter(parity);
    const tn_wide<T> arriving = add(label, s.may_skip ? entering : blank);
    blank = emit(entering, blank_log_prob);
    label = emit(arriving, label_log_prob);
    if (TABLES && s.cell) *s.cell = s.reversed ? arriving : label, s.cell += s.cell_step;
  };
  T blanks[CHUNK<T>] = {}, labels[CHUNK<T>] = {};
  const auto fetch = [&](int64_t frames_left) {
    const int count = static_cast<int>(tn_min(frames_left, CHUNK<T>));
#pragma unroll
    for (int i = 0; i < CHUNK<T>; i++) {
      if (i < count) blanks[i] = __ldg(s.blank_log_prob), labels[i] = __ldg(s.label_log_prob);
      s.blank_log_prob += s.frame_step, s.label_log_prob += s.frame_step;
    }
  };

  fetch(frames);
  int64_t left = frames;
  for (; left >= CHUNK<T>; left -= CHUNK<T>) {
    T now_blanks[CHUNK<T>], now_labels[CHUNK<T>];
#pragma unroll
    for (int i = 0; i < CHUNK<T>; i++) now_blanks[i] = blanks[i], now_labels[i] = labels[i];
    fetch(left - CHUNK<T>);
#pragma unroll
    for (int i = 0; i < CHUNK<T>; i++) step(i % 2, now_blanks[i], now_labels[i]);
    blank = renormalize(blank), label = renormalize(label);
  }
#pragma unroll
  for (int i = 0; i < CHUNK<T> - 1; i++) {
    if (i < left) step(i % 2, blanks[i], labels[i]);
  }
  return enter(static_cast<int>(left % 2));
}

template <typename T>
__device__ void publish(const tn_ctc &ctc, const tn_ctc_scratch<T> &scratch, int64_t sample,
                        tn_wide<T> likelihood) {
  if (blockIdx.y == 1) return;
  if (scratch.likelihoods) scratch.likelihoods[sample] = likelihood;
  if (ctc.options.reduction != TENON_REDUCTION_NONE) return;
  static_cast<T *>(ctc.loss)[sample] = static_cast<T>(tn_ctc_loss_of(ctc, likelihood));
}

template <typename T, bool TILED, bool TABLES>
__device__ void advance_sample(const tn_ctc &ctc, const tn_ctc_scratch<T> &scratch, int64_t sample,
                               const tn_ctc_sample &at, tn_wide<T> *edges) {
  const bool reversed = TABLES && blockIdx.y == 1;
  const int64_t first_frame = reversed ? at.frames - 1 : 0, direction = reversed ? -1 : 1;
  const T *log_probs = static_cast<const T *>(ctc.log_probs) + sample * ctc.sample_stride +
                       first_frame * ctc.frame_stride;
  for (int64_t first = 0, tile = 0; first <= at.count; first += blockDim.x, tile++) {
    const int64_t pair = first + threadIdx.x, index = reversed ? at.count - 1 - pair : pair;
    const auto label_at = [&](int64_t i) { return tn_integer_at(ctc.targets, at.first_label + i); };
    const long long label = pair < at.count ? label_at(index) : ctc.options.blank;
    pair_recursion<T> s = {log_probs + ctc.options.blank * ctc.class_stride,
                           log_probs + label * ctc.class_stride, direction * ctc.frame_stride,
                           pair > 0 && pair < at.count && label != label_at(index - direction),
                           reversed};
    s.threads = static_cast<unsigned>(
        tn_min(blockDim.x, tn_ceil_div(at.count + 1 - first, TN_WARP) * TN_WARP));
    if (TABLES && pair < at.count) {
      s.cell = (reversed ? scratch.backward : scratch.forward) + at.first_cell +
               first_frame * at.count + index;
      s.cell_step = direction * at.count;
    }
    const int64_t edge_length = ctc.plan.frames + 2;
    if (TILED && threadIdx.x == 0 && tile > 0) s.incoming = edges + (tile - 1) % 2 * edge_length;
    if (TILED && threadIdx.x == blockDim.x - 1 && pair < at.count) {
      s.outgoing = edges + tile % 2 * edge_length;
      s.outgoing[at.frames + 1] = zero<T>();  // The reader fetches one ahead.
    }
    if (threadIdx.x < s.threads) {
      const tn_wide<T> reached = advance_pair<T, TILED, TABLES>(s, at.frames, pair == 0);
      if (pair == at.count) publish(ctc, scratch, sample, reached);
    }
    __syncthreads();
  }
}

// Row 1 of the grid, if there is one, runs the beta recursion.
template <typename T, bool TILED, bool TABLES, int THREADS>
__global__ void __launch_bounds__(THREADS, 1)
    recursion(const tn_ctc ctc, const tn_ctc_scratch<T> scratch, tn_wide<T> *edges,
              const reporters report) {
  if (TILED) edges += (blockIdx.x * int64_t{gridDim.y} + blockIdx.y) * 2 * (ctc.plan.frames + 2);
  for (int64_t sample = blockIdx.x; sample < ctc.plan.samples; sample += gridDim.x) {
    const tn_ctc_sample at = tn_ctc_locate(ctc, scratch.first_labels, sample);
    const bool valid = check_sample(ctc, at, sample, report);
    if (valid && at.count <= at.frames) {
      advance_sample<T, TILED, TABLES>(ctc, scratch, sample, at, edges);
    } else if (threadIdx.x == 0) {
      publish(ctc, scratch, sample, valid ? zero<T>() : tn_wide<T>{NAN, NAN});
    }
  }
}

template <typename T>
auto kernel_for(bool tiled, bool tables, int threads) {
  constexpr int ROOMY = ROOMY_THREADS<T>, MOST = MOST_THREADS<T>;
  if (tiled) return tables ? recursion<T, true, true, ROOMY> : recursion<T, true, false, ROOMY>;
  if (!tables) return recursion<T, false, false, MOST>;
  return threads <= ROOMY ? recursion<T, false, true, ROOMY> : recursion<T, false, true, MOST>;
}

}  // namespace

template <typename T>
tenon_status tn_ctc_recursion(tenon_call *call, const tn_ctc &ctc,
                              const tn_ctc_scratch<T> &scratch) {
  const tn_ctc_plan &plan = ctc.plan;
  const int64_t pairs = plan.longest_target + 1;
  const bool tiled = pairs > MOST_THREADS<T>, tables = scratch.forward != nullptr;
  const int64_t tile_count = tiled ? tn_ceil_div(pairs, ROOMY_THREADS<T>) : 1;
  const auto threads = static_cast<unsigned>(tn_ceil_div(pairs, tile_count * TN_WARP) * TN_WARP);
  const dim3 grid(tenon_grid_size(plan.samples, 1), tables ? 2 : 1);
  tn_wide<T> *edges = nullptr;
  if (tiled) {
    TENON_TRY(tenon_call_scratch(call, int64_t{grid.x} * grid.y,
                                 2 * (plan.frames + 2) * sizeof *edges,
                                 reinterpret_cast<void **>(&edges)));
  }
  const reporters report = {tenon_call_fault_reporter(call, TN_CTC_BAD_INPUT_LENGTH),
                            tenon_call_fault_reporter(call, TN_CTC_BAD_TARGET_LENGTH),
                            tenon_call_fault_reporter(call, TN_CTC_BAD_LABEL)};
  return tenon_launch(call, kernel_for<T>(tiled, tables, threads), {grid, threads}, ctc, scratch,
                      edges, report);
}

template tenon_status tn_ctc_recursion(tenon_call *, const tn_ctc &, const tn_ctc_scratch<float> &);
template tenon_status tn_ctc_recursion(tenon_call *, const tn_ctc &,
                                       const tn_ctc_scratch<double> &);
