// Walking one channel through its planes. A plane that is no whole number of vectors is read as the
// aligned vectors within it, and then the single elements at its edges.
#ifndef TENON_OPS_BATCH_NORM_BATCH_NORM_PLANES_CUH_
#define TENON_OPS_BATCH_NORM_BATCH_NORM_PLANES_CUH_

#include <numeric>

#include "ops/batch_norm/batch_norm.cuh"

// Every plane has as many slots as the one that needs most, so a slot may be vacant.
struct tn_slots {
  int64_t count;  // Of the whole channel.
  tn_divisor per_plane;
};

struct tn_channel_walk {
  tn_slots vectors, edges;
};

inline tn_channel_walk tn_make_channel_walk(const tn_norm_plan &plan, int width) {
  const int64_t vectors = plan.inner / width, left_over = plan.inner % width;
  const bool may_lose_a_vector = width - std::gcd(left_over, width) > left_over;
  const int64_t edges = left_over + (may_lose_a_vector ? width : 0);
  return {{plan.outer * vectors, tn_make_divisor(vectors)},
          {plan.outer * edges, tn_make_divisor(edges)}};
}

// A plane of 16-bit elements whose sides are even is a whole number of these.
template <typename T>
constexpr int tn_short_vector_width = sizeof(T) == 2 ? 4 : tn_vector_width<T>;

// The elements in an access. Walking the edges of ragged planes pays where two bytes at a time
// would bound the speed, and wherever the method says so.
template <typename T>
int tn_plane_width(const tn_norm &norm, bool edges_pay) {
  constexpr int WIDEST = tn_vector_width<T>, SHORT = tn_short_vector_width<T>;
  constexpr int64_t LONG_PLANE = 64, MANY_ELEMENTS = 1 << 19;
  const tn_norm_plan &plan = norm.plan;
  if (!tn_norm_is_aligned(norm)) return 1;
  if (plan.inner % WIDEST == 0) return WIDEST;
  if (plan.inner % SHORT == 0) return SHORT;
  edges_pay |= sizeof(T) == 2 && plan.inner >= LONG_PLANE &&
               plan.outer * plan.channels * plan.inner >= MANY_ELEMENTS;
  return edges_pay && plan.inner >= TN_WARP ? WIDEST : 1;
}

constexpr int TN_VACANT = -1;

// What a slot holds: a vector of a plane that is all vectors, one of a ragged plane, or an element
// at the edge of that.
enum class tn_slot_kind { WHOLE, INNER, EDGE };

template <int WIDTH, bool BACKWARD, tn_slot_kind KIND>
struct tn_plane_access {};

// Returns launch(access), with the tn_plane_access for a width that tn_plane_width gave.
template <typename T, typename Launch>
tenon_status tn_dispatch_planes(const tn_norm_plan &plan, int width, Launch launch) {
  constexpr auto WHOLE = tn_slot_kind::WHOLE, INNER = tn_slot_kind::INNER;
  constexpr int WIDEST = tn_vector_width<T>, SHORT = tn_short_vector_width<T>;
  const auto in_direction = [&](auto backward) {
    constexpr bool BACKWARD = decltype(backward)::value;
    if (plan.inner % width) return launch(tn_plane_access<WIDEST, BACKWARD, INNER>());
    if (width == WIDEST) return launch(tn_plane_access<WIDEST, BACKWARD, WHOLE>());
    if (width == SHORT) return launch(tn_plane_access<SHORT, BACKWARD, WHOLE>());
    return launch(tn_plane_access<1, BACKWARD, WHOLE>());
  };
  return plan.backward ? in_direction(std::true_type()) : in_direction(std::false_type());
}

// The offset of what is in a slot, or TN_VACANT.
template <int WIDTH, tn_slot_kind KIND, typename Index>
__device__ Index tn_locate(const tn_norm_plan &plan, const tn_slots &slots, Index channel,
                           Index slot) {
  const Index in_plane = tn_peel(slot, slots.per_plane), inner = static_cast<Index>(plan.inner);
  const Index start = (slot * static_cast<Index>(plan.channels) + channel) * inner;
  const Index head = -start & (WIDTH - 1);
  if (KIND == tn_slot_kind::WHOLE) return start + in_plane * WIDTH;
  if (KIND == tn_slot_kind::INNER)
    return head + (in_plane + 1) * WIDTH <= inner ? start + head + in_plane * WIDTH : TN_VACANT;
  const Index within = in_plane + (in_plane < head ? 0 : (inner - head) & -WIDTH);
  return within < inner ? start + within : TN_VACANT;
}

// Calls visit(operands, offset) for this thread's share of the slots from `first` up to `end`.
template <typename T, int WIDTH, bool BACKWARD, tn_slot_kind KIND, typename Index, typename Visit>
__device__ void tn_walk_slots(const tn_norm &norm, const tn_slots &slots, Index channel,
                              Index first, Index end, Visit visit) {
  constexpr int IN_FLIGHT = 4;
  const Index threads = blockDim.x;
  for (Index base = first + threadIdx.x; base < end; base += IN_FLIGHT * threads) {
    tn_norm_operands<T, KIND == tn_slot_kind::EDGE ? 1 : WIDTH, BACKWARD> operands[IN_FLIGHT];
    Index offsets[IN_FLIGHT];
    const auto is_filled = [](Index at) { return KIND == tn_slot_kind::WHOLE || at != TN_VACANT; };
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (base + i * threads >= end) continue;
      offsets[i] = tn_locate<WIDTH, KIND>(norm.plan, slots, channel, base + i * threads);
      if (is_filled(offsets[i])) operands[i].load(norm, offsets[i]);
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (base + i * threads < end && is_filled(offsets[i])) visit(operands[i], offsets[i]);
    }
  }
}

#endif  // TENON_OPS_BATCH_NORM_BATCH_NORM_PLANES_CUH_
