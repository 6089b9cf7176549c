#include <thread>

#include "tests/support/harness.h"

namespace {

class Graphs : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (request_) weights_ = Upload(Normal(TENON_FLOAT32, {96, 96}, 0, 0.2));
  }

  void TearDown() override {
    weights_.Release();
    DeviceTest::TearDown();
  }

  // Frees as it goes, so the capture reuses its own memory.
  static tenon_status Layers(tenon_request *request, const tenon_tensor *weights,
                             const tenon_tensor *x, tenon_tensor *y) {
    Tensor hidden;
    TENON_TRY(tenon_copy(request, x, &hidden));
    for (int layer = 0; layer < 3; layer++) {
      Tensor next;
      const tenon_sgemm_options *options = layer == 1 ? &kThroughBlas : nullptr;
      TENON_TRY(tenon_sgemm(request, &hidden, weights, nullptr, options, &next));
      TENON_TRY(tenon_relu(request, &next, &next));
      hidden = std::move(next);
    }
    return tenon_log_softmax(request, &hidden, -1, y);
  }

  GraphBody Network() {
    return [this](tenon_request *request, const tenon_tensor *x, tenon_tensor *y) {
      return Layers(request, &weights_, x, y);
    };
  }

  Array Input() { return Normal(TENON_FLOAT32, {40, 96}); }

  Array Plainly(const Array &input) {
    Tensor x = Upload(input), y;
    EXPECT_OK(Network()(request_, &x, &y));
    return Download(y);
  }

  Graph CaptureNetwork() {
    Tensor x = Upload(Input()), y;
    return Capture(request_, &x, &y, Network());
  }

  Array Replayed(const Graph &graph, const Array &input) {
    Tensor x = Upload(input), y;
    EXPECT_OK(Replay(request_, graph, &x, &y));
    return Download(y);
  }

  Tensor weights_;
};

TEST_P(Graphs, GiveTheBitsOfThePlainCallsInEveryLayout) {
  const Array first = Input();
  Tensor x = Upload(first), y;
  const Graph graph = Capture(request_, &x, &y, Network());
  EXPECT_TRUE(Close(Download(y), Plainly(first)));
  for (int layout = 0; layout < SHIM_LAYOUT_COUNT; layout++) {
    const Array input = Input();
    x = Upload(input, shim_layout(layout));
    y = Poisoned(TENON_FLOAT32, input.shape, shim_layout(layout));
    ASSERT_OK(Replay(request_, graph, &x, &y));
    EXPECT_TRUE(Close(Download(y), Plainly(input))) << layout;
    EXPECT_TRUE(GuardsIntact(y));
  }
}

TEST_P(Graphs, HoldAProductThatAClusterOfBlocksShares) {
  const Tensor ones = Upload({TENON_FLOAT32, {2000, 12}, 1});
  Tensor x = Upload({TENON_FLOAT32, {12, 2000}, 0}), y;
  const Graph graph = Capture(
      request_, &x, &y, [&](tenon_request *request, const tenon_tensor *in, tenon_tensor *out) {
        return tenon_sgemm(request, in, &ones, nullptr, nullptr, out);
      });
  EXPECT_TRUE(
      Close(Replayed(graph, {TENON_FLOAT32, {12, 2000}, 3}), {TENON_FLOAT32, {12, 12}, 6000}));
}

TEST_P(Graphs, TakeAndGiveHostMemory) {
  const Graph graph = CaptureNetwork();
  const Array input = Input();
  std::vector<float> values(input.values.begin(), input.values.end());
  auto memory = Sized<tenon_external_memory>();
  memory.data = values.data();
  Tensor both;
  ASSERT_OK(tenon_tensor_wrap(&memory, TENON_FLOAT32, 2, input.shape.data(), &both));
  ASSERT_OK(Replay(request_, graph, &both, &both));
  EXPECT_TRUE(Close({TENON_FLOAT32, input.shape, {values.begin(), values.end()}}, Plainly(input)));
}

TEST_P(Graphs, OwnTheirMemoryAndTheirWeights) {
  const Array input = Input(), expected = Plainly(input);
  const Graph graph = CaptureNetwork();
  weights_.Release();
  ASSERT_OK(tenon_request_wait(request_));
  ASSERT_OK(tenon_runtime_trim_memory(runtime()));
  std::vector<Tensor> bystanders(20);
  const Array sevens(TENON_FLOAT32, {40, 96}, 7);
  for (Tensor &bystander : bystanders) bystander = Upload(sevens);
  EXPECT_TRUE(Close(Replayed(graph, input), expected));
  for (const Tensor &bystander : bystanders) EXPECT_TRUE(Close(Download(bystander), sevens));
}

TEST_P(Graphs, StartFromTheirConstantsAndRepeatTheirSideEffectsOnce) {
  const Shape one = {1, 1};
  Tensor total = Upload({TENON_FLOAT32, one, 0}), x = Upload({TENON_FLOAT32, one, 3}), y;
  const Graph graph = Capture(
      request_, &x, &y, [&](tenon_request *request, const tenon_tensor *in, tenon_tensor *out) {
        const float ten = 10, two = 2;
        Tensor factor;
        TENON_TRY(tenon_tensor_from_values(request, &ten, TENON_FLOAT32, 2, one.data(), out));
        TENON_TRY(tenon_tensor_from_values(request, &two, TENON_FLOAT32, 2, one.data(), &factor));
        TENON_TRY(tenon_sgemm(request, in, &factor, &total, nullptr, &total));
        return tenon_sgemm(request, in, &factor, out, nullptr, out);
      });
  EXPECT_EQ(Download(y)[0], 16);
  EXPECT_EQ(Download(total)[0], 6);
  EXPECT_EQ(Replayed(graph, {TENON_FLOAT32, one, 5})[0], 20);
  EXPECT_EQ(Download(total)[0], 16);
}

TEST_P(Graphs, RefuseByNameWhatCannotBeCapturedAndGoOn) {
  const Graph other = CaptureNetwork();
  const Array input = Input();
  Tensor x = Upload(input), y;
  const Graph graph = Capture(
      request_, &x, &y, [&](tenon_request *request, const tenon_tensor *in, tenon_tensor *out) {
        Tensor refused;
        EXPECT_FAILS(tenon_unique(request, in, nullptr, &refused, nullptr, nullptr),
                     TENON_INVALID_STATE, "unique", "wait", "cannot be captured");
        EXPECT_FAILS(tenon_request_wait(request), TENON_INVALID_STATE, "tenon_request_wait",
                     "captured");
        EXPECT_FAILS(tenon_request_follow(request_, request), TENON_INVALID_STATE, "captured");
        EXPECT_FAILS(Replay(request, other, in, &refused), TENON_INVALID_STATE, "another graph");
        {
          TENON_UNCACHED_SCOPE();
          EXPECT_FAILS(tenon_relu(request, in, &refused), TENON_INVALID_STATE, "relu", "uncached");
        }
        float value = 0;
        auto memory = Sized<tenon_external_memory>();
        memory.data = &value;
        Tensor pageable;
        EXPECT_OK(tenon_tensor_wrap(&memory, TENON_FLOAT32, 0, nullptr, &pageable));
        if (on_gpu())
          EXPECT_FAILS(tenon_copy(request, &pageable, &refused), TENON_INVALID_STATE,
                       "x is in host memory");
        EXPECT_EQ(refused.storage, nullptr);
        tenon_request_end(request);  // Not the function's to end.
        return Network()(request, in, out);
      });
  EXPECT_TRUE(Close(Replayed(graph, input), Plainly(input)));
}

TEST_P(Graphs, AFailedCaptureLeavesTheRequestUsable) {
  const Array input = Input(), expected = Plainly(input);
  Tensor x = Upload(input), y;
  Graph graph;
  const auto ends_in_unique = [&](tenon_request *request, const tenon_tensor *in,
                                  tenon_tensor *out) {
    Tensor values;
    TENON_TRY(Network()(request, in, out));
    return tenon_unique(request, out, nullptr, &values, nullptr, nullptr);
  };
  EXPECT_FAILS(TryCapture(request_, &x, &y, ends_in_unique, &graph), TENON_INVALID_STATE, "unique");
  EXPECT_INVALID(TryCapture(
                     request_, &x, &y, [](auto...) { return TENON_OK; }, &graph),
                 "did not set output 0");
  tenon_request_options options = request_options();
  options.memory_budget = 20000;
  tenon_request *poor;
  ASSERT_OK(tenon_request_begin(runtime(), &options, &poor));
  EXPECT_FAILS(TryCapture(poor, &x, &y, Network(), &graph), TENON_OUT_OF_MEMORY, "budget");
  tenon_request_end(poor);
  EXPECT_EQ(graph, nullptr);
  EXPECT_EQ(y.storage, nullptr);
  EXPECT_TRUE(Close(Replayed(CaptureNetwork(), input), expected));
}

// Such calls would run once, and every replay would then give their first result.
TEST_P(Graphs, RefuseCallsOnTheRequestThatCapturesThem) {
  const Array input = Input();
  Tensor x = Upload(input), y;
  Graph graph;
  const auto mistaken = [&](tenon_request *, const tenon_tensor *in, tenon_tensor *out) {
    tenon_request_end(request_);
    return Network()(request_, in, out);
  };
  EXPECT_FAILS(TryCapture(request_, &x, &y, mistaken, &graph), TENON_INVALID_STATE,
               "the request that the graph's function was given");
  EXPECT_TRUE(Close(Replayed(CaptureNetwork(), input), Plainly(input)));
}

TEST_P(Graphs, RefuseOtherShapesAndCounts) {
  const Graph graph = CaptureNetwork();
  Tensor x = Upload(Input()), narrow = Upload({TENON_FLOAT32, {40, 95}}), y;
  EXPECT_INVALID(Replay(request_, graph, &narrow, &y), "input 0 is float32 [40, 95]", "[40, 96]");
  EXPECT_INVALID(Replay(request_, graph, &x, &narrow), "output 0");
  EXPECT_INVALID(Replay(request_, graph, &y, &y), "input 0", "unset");
  EXPECT_INVALID(Replay(request_, graph, nullptr, &y), "0 inputs");
  EXPECT_INVALID(tenon_graph_replay(request_, graph.get(), &x, -1, &y, 1), "-1 inputs");
  EXPECT_INVALID(tenon_graph_replay(request_, nullptr, &x, 1, &y, 1), "graph is NULL");
  if (on_gpu())
    EXPECT_INVALID(Replay(BeginRequest(runtime(), {}, tenon_cpu()).get(), graph, &x, &y),
                   "another device");
  EXPECT_EQ(y.storage, nullptr);
}

TEST_P(Graphs, MayBeEmpty) {
  const Graph graph = Capture(request_, nullptr, nullptr, [](auto...) { return TENON_OK; });
  EXPECT_OK(Replay(request_, graph, nullptr, nullptr));
}

TEST_P(Graphs, ReportABadLabelToTheRequestThatReplayedIt) {
  const Tensor log_probs = Upload({TENON_FLOAT32, {3, 1, 3}, -std::log(3)});
  const Tensor frames = Upload({TENON_INT64, {1}, 3}), length = Upload({TENON_INT64, {1}, 1});
  Tensor good = Upload({TENON_INT64, {1, 1}, 2}), bad = Upload({TENON_INT64, {1, 1}, 3}), loss;
  const Graph graph =
      Capture(request_, &good, &loss,
              [&](tenon_request *request, const tenon_tensor *labels, tenon_tensor *out) {
                return tenon_ctc_loss(request, &log_probs, labels, &frames, &length, nullptr, out);
              });
  const Array expected = Download(loss);
  for (const bool waits : {true, false}) {
    const Request request = BeginRequest(runtime(), {}, device());
    const tenon_status status = Replay(request.get(), graph, &bad, &loss);
    if (!on_gpu()) EXPECT_INVALID(status, "ctc_loss", "label 3");
    EXPECT_OK(Replay(request.get(), graph, &good, &loss));
    if (on_gpu() && waits) EXPECT_INVALID(tenon_request_wait(request.get()), "ctc_loss", "label 3");
  }
  const Request next = BeginRequest(runtime(), {}, device());
  EXPECT_OK(Replay(next.get(), graph, &good, &loss));
  EXPECT_OK(tenon_request_wait(next.get()));
  EXPECT_TRUE(Close(Download(loss), expected));
}

// Each thread also does what could break another's capture: uncached frees, trims, and a runtime's
// whole life with its cuBLAS handle.
TEST_P(Graphs, ServeManyThreadsThatAlsoCaptureAllocateAndFree) {
  const Graph shared = CaptureNetwork();
  std::vector<std::thread> threads;
  for (int t = 0; t < 4; t++) {
    const Array input = Input();
    threads.emplace_back([&, t, x = Upload(input), expected = Plainly(input)] {
      for (int round = 0; round < 12; round++) {
        tenon_runtime *own = nullptr;
        const int kind = (round + t) % 4;
        if (kind == 3) EXPECT_OK(tenon_runtime_create(nullptr, &own));
        const Request request = BeginRequest(own ? own : runtime(), {}, device());
        tenon_runtime_destroy(own);
        Tensor y;
        if (kind == 0) EXPECT_OK(Replay(request.get(), shared, &x, &y));
        if (kind == 1) Capture(request.get(), &x, &y, Network());
        TENON_UNCACHED_SCOPE();
        if (kind >= 2) EXPECT_OK(Network()(request.get(), &x, &y));
        Array got(TENON_FLOAT32, expected.shape);
        EXPECT_OK(shim_read(request.get(), &y, got.values.data()));
        EXPECT_TRUE(Close(got, expected)) << kind;
        EXPECT_OK(tenon_runtime_trim_memory(runtime()));
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
}

TEST_P(Graphs, OfOnePoolTakeTurnsAndOutliveIt) {
  tenon_graph_pool *pool = nullptr;
  ASSERT_OK(tenon_graph_pool_create(request_, 1 << 20, &pool));
  const auto network = [](void *weights, tenon_request *request, const tenon_tensor *x,
                          tenon_tensor *y) {
    return Layers(request, static_cast<const Tensor *>(weights), x, y);
  };
  std::vector<Graph> graphs;
  for (const int64_t rows : {40, 7}) {
    Tensor x = Upload(Normal(TENON_FLOAT32, {rows, 96})), y;
    tenon_graph *graph = nullptr;
    EXPECT_OK(tenon_graph_pool_capture(request_, pool, network, &weights_, &x, 1, &y, 1, &graph));
    graphs.emplace_back(graph);
  }
  tenon_graph_pool_destroy(pool);
  for (int i = 0; i < 4; i++) {
    const Array input = Normal(TENON_FLOAT32, {i % 2 ? 7 : 40, 96});
    Tensor x = Upload(input), y;
    ASSERT_OK(Replay(request_, graphs[i % 2], &x, &y));
    EXPECT_TRUE(Close(Download(y), Plainly(input)));
  }
}

ON_EVERY_DEVICE(Graphs);

}  // namespace
