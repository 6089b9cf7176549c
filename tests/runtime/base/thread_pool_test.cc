// tenon_call_parallel_for, on the runtime's threads and on a host's.
#include <atomic>
#include <filesystem>
#include <functional>
#include <thread>

#include "tests/support/harness.h"

namespace {

using Body = std::function<void(int64_t, int64_t)>;

int CountThreads() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return static_cast<int>(std::distance(begin(tasks), end(tasks)));
}

class ThreadPool : public testing::Test {
 protected:
  void Start(uint32_t threads) {
    options_.cpu_only = true;
    options_.cpu_threads = threads;
    ASSERT_OK(tenon_runtime_create(&options_, &runtime_));
  }

  void TearDown() override { tenon_runtime_destroy(runtime_); }

  void ParallelFor(int64_t count, int64_t grain, Body body) {
    std::function<void(tenon_call *)> kernel = [&](tenon_call *call) {
      const auto range = [](void *to, int64_t begin, int64_t end) {
        (*static_cast<Body *>(to))(begin, end);
      };
      tenon_call_parallel_for(call, count, grain, range, &body);
    };
    tenon_op op = {sizeof op, "loop"};
    op.user_data = &kernel;
    op.shape = [](tenon_call *) { return TENON_OK; };
    op.cpu = [](tenon_call *call) {
      (*static_cast<decltype(kernel) *>(call->op->user_data))(call);
      return TENON_OK;
    };
    EXPECT_OK(tenon_op_call(BeginRequest(runtime_).get(), &op, nullptr, 0, nullptr, nullptr, 0));
  }

  void ExpectEachIndexOnce(int64_t count, int64_t grain) {
    std::vector<int> visits(count);
    ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
      EXPECT_EQ(begin % std::max<int64_t>(grain, 1), 0);
      for (int64_t i = begin; i < end; i++) visits.at(i)++;
    });
    EXPECT_EQ(visits, std::vector<int>(count, 1));
  }

  // Ends only if that many threads are in the loop at once.
  void Meet(int threads) {
    std::atomic<int> arrived = 0;
    ParallelFor(threads, 1, [&](int64_t, int64_t) {
      for (arrived++; arrived < threads;) std::this_thread::yield();
    });
  }

  tenon_runtime_options options_ = Sized<tenon_runtime_options>();
  tenon_runtime *runtime_ = nullptr;
};

TEST_F(ThreadPool, CoversEachIndexOnceForManyCallersAtOnce) {
  Start(3);
  std::vector<std::thread> callers(4);
  for (std::thread &caller : callers) {
    caller = std::thread([&] {
      for (int64_t count = 0; count < 200; count++) ExpectEachIndexOnce(count, count % 9);
    });
  }
  for (std::thread &caller : callers) caller.join();
  std::atomic<int64_t> covered = 0;
  ParallelFor(INT64_MAX, INT64_MAX / 3,
              [&](int64_t begin, int64_t end) { covered += end - begin; });
  EXPECT_EQ(covered, INT64_MAX);
}

TEST_F(ThreadPool, StartsThreadsOnFirstNeedAndNoMoreThanAsked) {
  Start(4);
  Meet(2);
  const int with_one_helper = CountThreads();
  Meet(4);
  ExpectEachIndexOnce(1000, 1);
  EXPECT_LE(CountThreads(), with_one_helper + 2);
  options_.cpu_threads = 1025;
  tenon_runtime *refused;
  EXPECT_INVALID(tenon_runtime_create(&options_, &refused), "cpu_threads is 1025");
}

TEST_F(ThreadPool, GivesNoHelperToACallerOnceEveryCoreHasOne) {
  Start(2);
  std::atomic<int> stage = 0;
  std::thread first([&] {
    ParallelFor(2, 1, [&](int64_t begin, int64_t) {
      for (stage += begin == 0; begin == 0 && stage < 2;) std::this_thread::yield();
    });
  });
  while (stage == 0) std::this_thread::yield();
  std::vector<int64_t> ends;
  ParallelFor(100, 1, [&](int64_t, int64_t end) { ends.push_back(end); });
  stage = 2;
  first.join();
  EXPECT_EQ(ends, std::vector<int64_t>{100});
}

TEST_F(ThreadPool, UsesTheHostsThreads) {
  std::vector<std::thread> threads;
  options_.submit_context = &threads;
  options_.submit_work = [](void *list, void (*work)(void *), void *argument) {
    static_cast<std::vector<std::thread> *>(list)->emplace_back(work, argument);
    return true;
  };
  Start(3);
  Meet(3);
  EXPECT_EQ(threads.size(), 2U);
  for (std::thread &thread : threads) thread.join();
}

TEST_F(ThreadPool, AHostMayRefuseWorkOrRunItAfterTheRuntimeHasGone) {
  using Queue = std::vector<std::function<void()>>;
  Queue late;
  options_.submit_context = &late;
  options_.submit_work = [](void *context, void (*work)(void *), void *argument) {
    Queue &queue = *static_cast<Queue *>(context);
    if (queue.size() == 2) return false;
    queue.emplace_back([=] { work(argument); });
    return true;
  };
  Start(8);
  ExpectEachIndexOnce(100, 1);
  tenon_runtime_destroy(std::exchange(runtime_, nullptr));
  ASSERT_EQ(late.size(), 2U);
  for (const auto &work : late) work();
}

}  // namespace
