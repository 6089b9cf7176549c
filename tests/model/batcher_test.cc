// tenon/batcher.h. A job that blocks holds the only worker, so that the others gather in the queue.
#include <atomic>
#include <deque>
#include <future>
#include <random>
#include <thread>

#include "tests/model/sample_model.h"
#include "tests/support/harness.h"

namespace {

using Model = std::unique_ptr<tenon_model, Destroyer<tenon_model, tenon_model_destroy>>;
using Batcher = std::unique_ptr<tenon_batcher, Destroyer<tenon_batcher, tenon_batcher_destroy>>;
using Job = std::unique_ptr<tenon_job, Destroyer<tenon_job, tenon_job_destroy>>;
using Floats = std::vector<float>;

constexpr int kTableSize = 100;

// For x of [rows, any width], `y` is 10 * x, by a lookup, and `twice` is 2 * x. If it `mixes`, y is
// then divided by its number of rows.
std::string Lookup(bool mixes) {
  using namespace onnx;
  Floats table(kTableSize);
  for (int i = 0; i < kTableSize; i++) table[i] = 10.0F * static_cast<float>(i);
  const auto to = [](int type) {
    return Field(5, Field(1, "to") + Number(3, type) + Number(20, 2));
  };
  const Bytes sizes = Field(1, Field(2, "rows")) + Field(1, Field(2, "width"));
  return onnx::Model(
      Field(11, Field(1, "x") + Field(2, Field(1, Number(1, 1) + Field(2, sizes)))) +
      Constant("table", {kTableSize}, table) + Constant<int64_t>("zero", {}, {0}) +
      Node("Cast", {"x"}, {"ids"}, to(7)) + Node("Gather", {"table", "ids"}, {"found"}) +
      Node("Shape", {"x"}, {"shape"}) + Node("Gather", {"shape", "zero"}, {"rows"}) +
      Node("Cast", {"rows"}, {"divisor"}, to(1)) +
      (mixes ? Node("Div", {"found", "divisor"}, {"y"}) : Node("Relu", {"found"}, {"y"})) +
      Node("Add", {"x", "x"}, {"twice"}) + Output("y") + Output("twice"));
}

Floats ValuesOf(const tenon_tensor &y) {
  return {static_cast<float *>(y.data), static_cast<float *>(y.data) + tenon_tensor_count(&y)};
}

class Batchers : public DeviceTest {
 protected:
  void TearDown() override {
    Release();
    batcher_.reset();
    model_.reset();
    DeviceTest::TearDown();
  }

  void Create(bool mixes = false) {
    const std::string file = Lookup(mixes);
    auto options = Sized<tenon_model_options>();
    options.device = options_.device = device();
    tenon_model *model;
    tenon_batcher *batcher;
    ASSERT_OK(tenon_model_parse(runtime(), file.data(), file.size(), &options, &model));
    model_.reset(model);
    ASSERT_OK(tenon_batcher_create(runtime(), model, &options_, &batcher));
    batcher_.reset(batcher);
  }

  void CreateAndHold(bool mixes = false) {
    options_.workers = 1;
    Create(mixes);
    holder_ = MakeCall([this](tenon_request *) {
      is_held_.set_value();
      is_released_.get_future().wait();
      return TENON_OK;
    });
    tenon_job_submit(holder_.get(), nullptr, nullptr);
    is_held_.get_future().wait();
  }

  void Release() {
    if (holder_) is_released_.set_value();
    holder_.reset();
  }

  Job MakeCall(std::function<tenon_status(tenon_request *)> function,
               tenon_job_options options = Sized<tenon_job_options>()) {
    using Function = decltype(function);
    options.function = [](void *context, tenon_request *request) {
      return (*static_cast<Function *>(context))(request);
    };
    options.function_context = &functions_.emplace_back(std::move(function));
    tenon_job *job = nullptr;
    EXPECT_OK(tenon_job_create(batcher_.get(), nullptr, 0, &options, &job));
    return Job(job);
  }

  Job Make(const Floats &values, int64_t rows = 1,
           tenon_job_options options = Sized<tenon_job_options>()) {
    const Request host = BeginRequest(runtime(), TENON_PROFILE_OFF, tenon_cpu());
    Tensor x;
    tenon_job *job = nullptr;
    EXPECT_OK(tenon_tensor_from_values(
        host.get(), values.data(), TENON_FLOAT32, 2,
        Shape{rows, rows ? static_cast<int64_t>(values.size()) / rows : 2}.data(), &x));
    EXPECT_OK(tenon_job_create(batcher_.get(), &x, 1, &options, &job));
    return Job(job);
  }

  Job Submit(const Floats &values, int64_t rows = 1,
             tenon_job_options options = Sized<tenon_job_options>()) {
    Job job = Make(values, rows, options);
    tenon_job_submit(job.get(), nullptr, nullptr);
    return job;
  }

  static void ExpectAnswer(const Job &job, const Floats &expected, int64_t batch_rows) {
    ASSERT_OK(tenon_job_wait(job.get()));
    EXPECT_EQ(ValuesOf(tenon_job_get_result(job.get())->outputs[0]), expected);
    if (batch_rows) EXPECT_EQ(tenon_job_get_result(job.get())->batch_rows, batch_rows);
  }

  tenon_batcher_options options_ = Sized<tenon_batcher_options>();
  Model model_;
  Batcher batcher_;
  Job holder_;
  std::promise<void> is_held_, is_released_;
  std::deque<std::function<tenon_status(tenon_request *)>> functions_;
};

TEST_P(Batchers, JoinThoseWhoseOtherSizesAgreeUpToTheLimit) {
  options_.max_batch = 4;
  CreateAndHold();
  auto only_twice = Sized<tenon_job_options>();
  const bool wanted[] = {false, true};
  only_twice.wanted_outputs = wanted;
  const Job a = Submit({1, 2}), wide = Submit({3, 4, 5}), pair = Submit({6, 7, 8, 9}, 2),
            empty = Submit({}, 0), b = Submit({10, 11}, 1, only_twice), late = Submit({12, 13}),
            large = Submit(Floats(10, 1), 5);
  EXPECT_FALSE(tenon_job_is_done(a.get()));
  Release();
  ExpectAnswer(a, {10, 20}, 4);
  ExpectAnswer(wide, {30, 40, 50}, 1);
  ExpectAnswer(pair, {60, 70, 80, 90}, 4);
  ExpectAnswer(empty, {}, 0);
  ExpectAnswer(late, {120, 130}, 1);
  ExpectAnswer(large, Floats(10, 10), 5);
  ASSERT_OK(tenon_job_wait(b.get()));
  EXPECT_EQ(tenon_job_get_result(b.get())->outputs[0].storage, nullptr);
  EXPECT_EQ(ValuesOf(tenon_job_get_result(b.get())->outputs[1]), (Floats{20, 22}));
  EXPECT_TRUE(tenon_job_get_result(a.get())->leads_batch &&
              !tenon_job_get_result(b.get())->leads_batch);
}

TEST_P(Batchers, KeepApartTheJobsOfAModelThatMixesRows) {
  CreateAndHold(true);
  const Job a = Submit({1}), b = Submit({2, 4}, 2), c = Submit({3});
  Release();
  ExpectAnswer(a, {10}, 1);
  ExpectAnswer(b, {10, 20}, 2);
  ExpectAnswer(c, {30}, 1);
  auto state = Sized<tenon_batcher_state>();
  ASSERT_OK(tenon_batcher_get_state(batcher_.get(), &state));
  EXPECT_STREQ(state.why_not_joined, "the rows may not stay apart at '/y'");
}

TEST_P(Batchers, TakeTheHostsWordThatRowsStayApart) {
  options_.assume_rows_apart = true;
  CreateAndHold(true);
  const Job a = Submit({1}), b = Submit({2});
  Release();
  ExpectAnswer(a, {5}, 2);
}

TEST_P(Batchers, FailOnlyTheJobWithABadValue) {
  CreateAndHold();
  std::vector<Job> jobs;
  for (const float value : {0, 1, 2, kTableSize, 4, 5, 6}) jobs.push_back(Submit({value}));
  Release();
  EXPECT_FAILS(tenon_job_wait(jobs[3].get()), TENON_INVALID_ARGUMENT, "100");
  for (const int i : {0, 1, 2, 4, 5, 6}) ExpectAnswer(jobs[i], {10.0F * static_cast<float>(i)}, 0);
}

TEST_P(Batchers, RunABatchInHalvesWhenItExceedsTheBudget) {
  options_.memory_budget = 3 << 20;
  CreateAndHold();
  const Floats ones(1 << 16, 1);
  std::vector<Job> jobs(16);
  for (Job &job : jobs) job = Submit(ones);
  Release();
  for (const Job &job : jobs) ExpectAnswer(job, Floats(ones.size(), 10), 0);
  EXPECT_LT(tenon_job_get_result(jobs[0].get())->batch_rows, 16);
}

TEST_P(Batchers, GoByPriorityAndRefuseTheLowestWhenFull) {
  options_.max_queue = 3;
  CreateAndHold();
  std::vector<int> order;
  std::vector<Job> jobs;
  for (const int priority : {0, 0, 1, 0, 2}) {
    auto options = Sized<tenon_job_options>();
    options.priority = priority;
    jobs.push_back(MakeCall([&order, index = static_cast<int>(jobs.size())](
                                tenon_request *) { return order.push_back(index), TENON_OK; },
                            options));
    tenon_job_submit(jobs.back().get(), nullptr, nullptr);
  }
  for (const int refused : {1, 3})
    EXPECT_FAILS(tenon_job_wait(jobs[refused].get()), TENON_BUSY, "queue is full");
  Release();
  EXPECT_OK(tenon_job_wait(jobs[0].get()));
  EXPECT_EQ(order, (std::vector<int>{4, 2, 0}));
}

TEST_P(Batchers, EndAWaitingJobAtItsDeadlineOrWhenCancelled) {
  CreateAndHold();
  auto hurried = Sized<tenon_job_options>();
  hurried.timeout_us = 1000;
  const Job early = Make({1}), late = Submit({2}, 1, hurried), cancelled = Submit({3}),
            kept = Submit({4});
  tenon_job_cancel(early.get());
  tenon_job_submit(early.get(), nullptr, nullptr);
  tenon_job_cancel(cancelled.get());
  EXPECT_FAILS(tenon_job_wait(early.get()), TENON_CANCELLED);
  EXPECT_FAILS(tenon_job_wait(cancelled.get()), TENON_CANCELLED);
  EXPECT_FAILS(tenon_job_wait(late.get()), TENON_TIMED_OUT);
  Release();
  ExpectAnswer(kept, {40}, 1);
}

TEST_P(Batchers, StopARunningJobAtItsDeadline) {
  Create();
  const Tensor x = Upload(Array(TENON_FLOAT32, {8}, 1));
  auto hurried = Sized<tenon_job_options>();
  hurried.timeout_us = 20000;
  const Job endless = MakeCall(
      [&](tenon_request *request) {
        for (Tensor y;;) TENON_TRY(tenon_relu(request, &x, &y));
      },
      hurried);
  tenon_job *job = endless.get();
  tenon_jobs_run(&job, 1);
  EXPECT_FAILS(tenon_job_wait(job), TENON_TIMED_OUT);
}

TEST_P(Batchers, GiveAProfiledJobItsOwnRunAndItsTimeInTheQueue) {
  CreateAndHold();
  auto profiled = Sized<tenon_job_options>();
  profiled.profile = TENON_PROFILE_KERNELS;
  const Job plain = Submit({1}), traced = Submit({2}, 1, profiled);
  Release();
  ExpectAnswer(traced, {20}, 1);
  const Trace trace(tenon_job_take_trace(traced.get()));
  const std::vector<tenon_trace_event> events = EventsOf(trace);
  ASSERT_GT(events.size(), 1U);
  EXPECT_STREQ(events[0].name, "queue");
  EXPECT_NEAR(events[0].host.duration, tenon_job_get_result(traced.get())->queue_ns, 1000);
  EXPECT_GE(events[1].host.start, events[0].host.duration);
  EXPECT_EQ(tenon_job_take_trace(plain.get()), nullptr);
}

TEST_P(Batchers, CallBackOnceAndFinishTheirJobsWhenDestroyed) {
  Create();
  std::atomic<int> total = 0;
  for (int i = 0; i < 50; i++) {
    tenon_job_submit(
        Make({static_cast<float>(i)}).release(),
        [](void *sum, tenon_job *job) {
          if (tenon_job_wait(job) == TENON_OK)
            *static_cast<std::atomic<int> *>(sum) +=
                static_cast<int>(ValuesOf(tenon_job_get_result(job)->outputs[0])[0]);
          tenon_job_destroy(job);
        },
        &total);
  }
  batcher_.reset();
  EXPECT_EQ(total, 10 * 49 * 50 / 2);
}

TEST_P(Batchers, RunInOneCallAndRefuseMisuse) {
  Create();
  const Request host = BeginRequest(runtime(), TENON_PROFILE_OFF, tenon_cpu());
  Tensor x, transposed, y;
  ASSERT_OK(tenon_tensor_from_values(host.get(), Floats{1, 2, 3, 4}.data(), TENON_FLOAT32, 2,
                                     Shape{2, 2}.data(), &x));
  ASSERT_OK(tenon_tensor_permute(&x, 2, Shape{1, 0}.data(), &transposed));
  EXPECT_FAILS(tenon_batcher_run(batcher_.get(), &x, 2, &y, 1), TENON_INVALID_ARGUMENT, "2 inputs");
  EXPECT_FAILS(tenon_batcher_run(batcher_.get(), &x, 1, &y, 3), TENON_INVALID_ARGUMENT,
               "3 outputs");
  EXPECT_FAILS(tenon_batcher_run(batcher_.get(), nullptr, 0, &y, 1), TENON_INVALID_ARGUMENT,
               "'x' is missing");
  EXPECT_FAILS(tenon_job_wait(Make({1}).get()), TENON_INVALID_ARGUMENT, "not been started");
  ASSERT_OK(tenon_batcher_run(batcher_.get(), &transposed, 1, &y, 1));
  EXPECT_EQ(ValuesOf(y), (Floats{10, 30, 20, 40}));
}

TEST_P(Batchers, GiveEachOfManyThreadsItsOwnAnswerAmongFailuresAndStops) {
  Create();
  std::vector<std::thread> threads(12);
  for (std::thread &thread : threads) {
    thread = std::thread([&, seed = &thread - threads.data()] {
      std::mt19937 random(seed);
      for (int i = 0; i < 300; i++) {
        const unsigned kind = random() % 8, rows = 1 + random() % 3;
        const auto value = static_cast<float>(kind == 0 ? kTableSize : random() % kTableSize);
        auto options = Sized<tenon_job_options>();
        options.timeout_us = kind == 1 ? 1 + random() % 200 : 0;
        const Job owned = Make(Floats(rows * 300, value), rows, options);
        tenon_job *job = owned.get();
        kind == 3 ? tenon_jobs_run(&job, 1) : tenon_job_submit(job, nullptr, nullptr);
        if (kind == 2) std::this_thread::yield(), tenon_job_cancel(job);
        const tenon_status status = tenon_job_wait(job),
                           failures[] = {TENON_INVALID_ARGUMENT, TENON_TIMED_OUT, TENON_CANCELLED};
        if (kind > 2 || (kind > 0 && status == TENON_OK)) {
          ExpectAnswer(owned, Floats(rows * 300, 10 * value), 0);
        } else {
          EXPECT_EQ(status, failures[kind]);
        }
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
}

ON_EVERY_DEVICE(Batchers);

}  // namespace
