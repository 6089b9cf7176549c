// Seeded random interleavings of all that an embedder can do. The fake GPU knows what unfinished
// work touches, and so proves at each allocation that the block is safe to hand out.
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "tests/alloc/shims.h"
#include "tests/support/fake_harness.h"

namespace {

class AllocatorModel : public FakeGpuTest {
 protected:
  struct Slot {
    Request request;
    void *own_stream = nullptr;
  };

  // One thread's requests. Tensors are shared by all threads.
  struct Actor {
    std::mt19937_64 random;
    std::vector<Slot> slots;
    uint64_t Below(uint64_t bound) { return random() % bound; }
  };

  void Restart(Actor &actor, Slot &slot, bool reopen = true) {
    slot.request.reset();
    if (slot.own_stream) fake_destroy_stream(std::exchange(slot.own_stream, nullptr));
    if (!reopen) return;
    auto options = Sized<tenon_request_options>();
    const uint64_t kind = actor.Below(8);
    if (kind < 2) options.stream = slot.own_stream = fake_create_stream();
    if (kind == 2) options.stream = FAKE_PER_THREAD_STREAM;
    options.no_memory_caching = kind == 3;
    options.memory_budget = kind == 4 ? 512 * kKiB : 0;
    slot.request = Begin(options);
  }

  // Reserves `most` bytes for an op's output, touches them all, and then keeps only `bytes`.
  static tenon_status TryShrink(const Request &request, int64_t most, int64_t bytes,
                                tenon_tensor *out) {
    int64_t sizes[] = {most, bytes};
    auto op = Sized<tenon_op>();
    op.name = op.outputs[0].name = "shrink";
    op.user_data = sizes;
    op.shape = [](tenon_call *call) {
      return tenon_call_declare_output(call, 0, TENON_UINT8, 1, Shape{TENON_DATA_DEPENDENT}.data());
    };
    op.cuda = [](tenon_call *call) {
      const auto *lengths = static_cast<int64_t *>(call->op->user_data);
      void *data;
      TENON_TRY(tenon_call_reserve_output(call, 0, lengths[0], &data));
      TENON_TRY(tenon_call_fill(call, data, 1, lengths[0]));
      return tenon_call_resolve_length(call, lengths[1]);
    };
    return tenon_op_call(request.get(), &op, nullptr, 0, nullptr, &out, 1);
  }

  void Make(Actor &actor, const Request &request) {
    const auto bytes = static_cast<int64_t>(actor.Below(uint64_t{1} << (6 + actor.Below(14))) + 1);
    const bool pinned = actor.Below(5) == 0;
    Tensor tensor;
    const tenon_status status =
        pinned ? tenon_tensor_empty_host(request.get(), TENON_UINT8, 1, &bytes, &tensor)
        : shrinks_ && actor.Below(2)
            ? TryShrink(request, bytes + static_cast<int64_t>(actor.Below(3 * bytes)), bytes,
                        &tensor)
            : TryAllocate(request, bytes, &tensor);
    if (status == TENON_OUT_OF_MEMORY) return;
    ASSERT_OK(status);
    ASSERT_FALSE(fake_may_race(tensor.data, bytes, pinned ? nullptr : StreamOf(request)));
    auto *start = static_cast<char *>(tensor.data);
    start[0] = start[bytes - 1] = 1;  // Faults if it is not mapped.
    Touch(request, tensor);

    const std::lock_guard lock(mutex_);
    const auto after = live_.lower_bound(start);
    ASSERT_TRUE(after == live_.end() || after->first >= start + bytes);
    ASSERT_TRUE(after == live_.begin() ||
                std::prev(after)->first + std::prev(after)->second.shape[0] <= start);
    live_[start] = std::move(tensor);
    if (!pinned) peak_requested_ = std::max(peak_requested_, requested_ += bytes);
  }

  // Gives a view of the tail of some tensor, or takes the whole of one.
  Tensor Pick(Actor &actor, bool take) {
    const std::lock_guard lock(mutex_);
    Tensor tensor;
    if (live_.empty()) return tensor;
    const auto picked = std::next(live_.begin(), static_cast<int64_t>(actor.Below(live_.size())));
    const int64_t bytes = picked->second.shape[0];
    EXPECT_OK(tenon_tensor_slice(&picked->second, 0, bytes / 2, bytes, 1, &tensor));
    if (take && !tenon_tensor_is_pinned(&tensor)) requested_ -= bytes;
    if (take) live_.erase(picked);
    return tensor;
  }

  void Step(Actor &actor) {
    Slot &slot = actor.slots[actor.Below(actor.slots.size())];
    const Request &other = actor.slots[actor.Below(actor.slots.size())].request;
    const uint64_t action = actor.Below(100);
    if (!slot.request || action < 5) {
      Restart(actor, slot);
    } else if (action < 35) {
      Make(actor, slot.request);
    } else if (action < 66) {
      Pick(actor, true);
    } else if (action < 80) {
      if (const Tensor view = Pick(actor, false); view.storage) Touch(slot.request, view);
    } else if (action < 94) {
      fake_advance_any(actor.random(), static_cast<int>(actor.Below(6)));
    } else if (action < 97) {
      EXPECT_OK(tenon_request_wait(slot.request.get()));
    } else if (action < 99) {
      if (other) EXPECT_OK(tenon_request_follow(slot.request.get(), other.get()));
    } else {
      EXPECT_OK(tenon_runtime_trim_memory(runtime_));
    }
  }

  void Act(uint64_t seed, size_t requests, int steps, bool alone) {
    Actor actor = {std::mt19937_64(seed), std::vector<Slot>(requests)};
    for (int step = 0; step < steps && !HasFailure(); step++) {
      Step(actor);
      if (!alone) continue;
      EXPECT_STREQ(validate_heaps(runtime_), "") << "seed " << seed << ", step " << step;
      const tenon_byte_count requested = Stats().requested;
      EXPECT_EQ(requested.current, requested_) << "seed " << seed << ", step " << step;
      if (!shrinks_)
        EXPECT_EQ(requested.peak, peak_requested_) << "seed " << seed << ", step " << step;
    }
    for (Slot &slot : actor.slots) Restart(actor, slot, false);
  }

  void Configure(uint64_t seed) {
    config_.has_pages = seed % 4 != 0;
    config_.polls_to_finish = 6;
    options_.memory_limit = seed % 3 == 0 ? 2 * kMiB : 0;
    Start();
    requested_ = peak_requested_ = 0;
  }

  // Half of the time, the tensors outlive the runtime.
  void Finish(uint64_t seed) {
    EXPECT_STREQ(validate_heaps(runtime_), "");
    if (seed % 2) tenon_runtime_destroy(std::exchange(runtime_, nullptr));
    live_.clear();
    Stop();
  }

  std::mutex mutex_;
  std::map<char *, Tensor> live_;
  uint64_t requested_ = 0, peak_requested_ = 0;
  bool shrinks_ = false;  // The model does not follow the peaks that reserving makes.
};

TEST_F(AllocatorModel, NoBlockIsHandedOutWhileEarlierWorkMayTouchIt) {
  for (uint64_t seed = 0; seed < 24 && !HasFailure(); seed++) {
    Configure(seed);
    Act(seed, 1 + seed % 7, 1500, true);
    Finish(seed);
  }
}

TEST_F(AllocatorModel, HoldsForOutputsThatAreReservedAndThenCutDown) {
  shrinks_ = true;
  for (uint64_t seed = 0; seed < 8 && !HasFailure(); seed++) {
    Configure(seed);
    Act(seed, 1 + seed % 4, 1000, true);
    Finish(seed);
  }
}

TEST_F(AllocatorModel, HoldsForMoreStreamsThanAStorageHasBits) {
  Configure(1);
  Act(1, 100, 3000, true);
  Finish(1);
}

TEST_F(AllocatorModel, HoldsOnManyThreads) {
  for (uint64_t seed = 0; seed < 6 && !HasFailure(); seed++) {
    Configure(seed);
    std::vector<std::thread> threads;
    threads.reserve(6);
    for (uint64_t i = 0; i < 6; i++)
      threads.emplace_back([=] { Act(100 * seed + i, 2, 1500, false); });
    for (std::thread &thread : threads) thread.join();
    Finish(seed);
  }
}

}  // namespace
