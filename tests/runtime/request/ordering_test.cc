// A tensor is used only after the work that writes it, on whichever stream that was queued.
#include <dlpack/dlpack.h>

#include "tenon/dlpack.h"
#include "tests/support/fake_harness.h"

namespace {

class Ordering : public FakeGpuTest {
 protected:
  // The result is 42 in every byte, once the request's stream has run.
  static Tensor Written(const Request &request, int64_t bytes = 8) {
    const std::vector<uint8_t> values(bytes, 42);
    Tensor x;
    EXPECT_OK(tenon_tensor_from_values(request.get(), values.data(), TENON_UINT8, 1, &bytes, &x));
    return x;
  }

  static tenon_status Copy(tenon_request *request, const tenon_tensor *from, tenon_tensor *to) {
    return tenon_op_call(request, &fake_copy_op, &from, 1, nullptr, &to, 1);
  }

  static int FirstByte(const Request &request, const tenon_tensor &x) {
    Tensor on_host = AllocatePinned(request, x.shape[0]);
    EXPECT_OK(Copy(request.get(), &x, &on_host));
    EXPECT_OK(tenon_request_wait(request.get()));
    return *static_cast<uint8_t *>(on_host.data);
  }

  static bool WouldRace(const tenon_tensor &x, void *stream) {
    return fake_may_race(x.data, 1, stream);
  }

  DLManagedTensorVersioned *Foreign(DLDeviceType type = kDLCUDA) {
    managed_ = {{DLPACK_MAJOR_VERSION, 0},
                nullptr,
                nullptr,
                0,
                {foreign_, {type, 0}, 1, {kDLUInt, 8, 1}, &size_, nullptr, 0}};
    return &managed_;
  }

  char foreign_[8] = {};
  int64_t size_ = 8;
  DLManagedTensorVersioned managed_ = {};
};

TEST_F(Ordering, AReaderFollowsTheWriterWhetherOrNotThatHasEnded) {
  for (const bool has_ended : {false, true}) {
    Request writer = Begin();
    const Request reader = Begin();
    Tensor y;
    const Tensor x = Written(writer);
    EXPECT_OK(Copy(writer.get(), &x, &y));
    memset(y.data, 0, 8);
    if (has_ended) writer.reset();
    const int64_t waits = fake_count().waits;
    Touch(reader, y);
    EXPECT_EQ(fake_count().waits, waits);
    EXPECT_EQ(FirstByte(reader, y), 42);
  }
}

TEST_F(Ordering, AFinishedTensorCostsItsReadersNothing) {
  const Request writer = Begin(), reader = Begin();
  const Tensor x = Written(writer);
  EXPECT_OK(tenon_request_wait(writer.get()));
  const Tensor later = Written(writer);
  const int64_t calls = fake_count().calls;
  Touch(reader, x);
  EXPECT_EQ(fake_count().calls, calls + 1);
  EXPECT_TRUE(WouldRace(later, StreamOf(reader)));
}

TEST_F(Ordering, AReaderFollowsEveryRequestThatWroteAPart) {
  const Request first = Begin(), second = Begin(), reader = Begin();
  Tensor whole = Allocate(first, 16), parts[2];
  for (int64_t i = 0; i < 2; i++) {
    const Request &writer = i ? second : first;
    const Tensor x = Written(writer);
    ASSERT_OK(tenon_tensor_slice(&whole, 0, 8 * i, 8 * i + 8, 1, &parts[i]));
    EXPECT_OK(tenon_tensor_transfer(writer.get(), &x, &parts[i]));
  }
  Touch(reader, whole);
  EXPECT_FALSE(fake_may_race(whole.data, 16, StreamOf(reader)));
}

TEST_F(Ordering, TheCpuWaitsForPinnedMemory) {
  fake_set_polls_to_finish(3);
  const Request writer = Begin(), on_cpu = BeginRequest(runtime_, {}, tenon_cpu());
  Tensor pinned = AllocatePinned(writer, 8), copied;
  const Tensor x = Written(writer);
  memset(pinned.data, 0, 8);
  EXPECT_OK(Copy(writer.get(), &x, &pinned));
  EXPECT_OK(Copy(on_cpu.get(), &pinned, &copied));
  EXPECT_EQ(*static_cast<uint8_t *>(copied.data), 42);
}

TEST_F(Ordering, AShapeFunctionFindsPinnedMemoryWritten) {
  fake_set_polls_to_finish(3);
  tenon_op op = fake_touch_op;
  op.inputs[0].flags |= TENON_ARG_MAY_BE_HOST;
  op.shape = [](tenon_call *call) {
    EXPECT_EQ(*static_cast<uint8_t *>(call->inputs[0]->data), 42);
    return TENON_OK;
  };
  const Request request = Begin();
  Tensor pinned = AllocatePinned(request, 8);
  const Tensor x = Written(request);
  const tenon_tensor *input = &pinned;
  memset(pinned.data, 0, 8);
  EXPECT_OK(Copy(request.get(), &x, &pinned));
  EXPECT_OK(tenon_op_call(request.get(), &op, &input, 1, nullptr, nullptr, 0));
}

TEST_F(Ordering, AReplayFollowsWritesToWhatItReadsAndIsFollowedInTurn) {
  const Request request = Begin(), writer = Begin(), reader = Begin();
  Tensor weight = Allocate(request, 8), state = Allocate(request, 8);
  const Graph graph =
      Capture(request.get(), nullptr, nullptr,
              [&](tenon_request *captured, auto...) { return Copy(captured, &weight, &state); });
  EXPECT_OK(tenon_request_wait(request.get()));
  const Tensor update = Written(writer);
  EXPECT_OK(Copy(writer.get(), &update, &weight));
  EXPECT_OK(Replay(request.get(), graph, nullptr, nullptr));
  EXPECT_EQ(FirstByte(reader, state), 42);
}

TEST_F(Ordering, AnImportFollowsItsProducersStream) {
  void *own = fake_create_stream();
  for (void *stream : {static_cast<void *>(nullptr), own, TENON_NO_STREAM}) {
    const Request request = Begin();
    Tensor x;
    fake_launch_on(stream == own ? own : FAKE_LEGACY_STREAM, foreign_, 8);
    ASSERT_OK(stream ? tenon_tensor_from_dlpack_with_stream(Foreign(), stream, &x)
                     : tenon_tensor_from_dlpack(Foreign(), &x));
    Touch(request, x);
    EXPECT_EQ(WouldRace(x, StreamOf(request)), stream == TENON_NO_STREAM);
    EXPECT_TRUE(WouldRace(x, nullptr)) << "nothing waited";
    fake_finish_all();
  }
}

TEST_F(Ordering, AnImportOfPinnedMemoryWaitsForItsProducer) {
  fake_set_polls_to_finish(3);
  Tensor x;
  fake_launch_on(FAKE_LEGACY_STREAM, foreign_, 8);
  ASSERT_OK(tenon_tensor_from_dlpack(Foreign(kDLCUDAHost), &x));
  EXPECT_FALSE(WouldRace(x, nullptr));
}

TEST_F(Ordering, AnExportIsWrittenBeforeItsConsumerReadsAndIsKeptUntilThen) {
  for (void *stream : {FAKE_LEGACY_STREAM, fake_create_stream()}) {
    const Request request = Begin();
    Tensor x = Written(request, kMiB);
    void *block = x.data;
    DLManagedTensorVersioned *managed;
    ASSERT_OK(stream == FAKE_LEGACY_STREAM
                  ? tenon_tensor_to_dlpack(&x, &managed)
                  : tenon_tensor_to_dlpack_with_stream(&x, stream, &managed));
    EXPECT_FALSE(WouldRace(x, stream));
    x.Release();
    fake_launch_on(stream, block, kMiB);
    managed->deleter(managed);
    EXPECT_OK(tenon_request_wait(request.get()));
    EXPECT_NE(Allocate(request, kMiB).data, block);
    fake_finish_all();
    EXPECT_OK(tenon_runtime_trim_memory(runtime_));
    EXPECT_EQ(Stats().reserved.current, 0U);
  }
}

TEST_F(Ordering, ManyExchangesBehindABusyStreamShareFewEvents) {
  for (int i = 0; i < 100; i++) {
    Tensor x;
    fake_launch_on(FAKE_LEGACY_STREAM, foreign_, 8);
    ASSERT_OK(tenon_tensor_from_dlpack(Foreign(), &x));
  }
  EXPECT_EQ(fake_count().events, 16);
}

TEST_F(Ordering, AnExchangeLeavesTheHostsCaptureAlone) {
  const Request request = Begin();
  Tensor x = Allocate(request, kMiB), imported;
  void *block = x.data;
  DLManagedTensorVersioned *managed;
  ASSERT_OK(tenon_tensor_to_dlpack(&x, &managed));
  x.Release();
  fake_launch_on(FAKE_LEGACY_STREAM, block, kMiB);
  fake_capture_blocking_stream(true);
  EXPECT_FAILS(tenon_tensor_from_dlpack(Foreign(), &imported), TENON_INVALID_STATE,
               "being captured");
  managed->deleter(managed);
  const Tensor meanwhile = Allocate(request, kMiB);
  fake_capture_blocking_stream(false);
  EXPECT_NE(meanwhile.data, block);
  fake_finish_all();
  EXPECT_EQ(Allocate(request, kMiB).data, block);
}

TEST_F(Ordering, CallsAreRefusedWhileTheHostCapturesTheRequestsStream) {
  void *stream = fake_create_stream();
  auto options = Sized<tenon_request_options>();
  options.stream = stream;
  options.profile = TENON_PROFILE_OPS;
  const Request request = Begin(options), other = Begin();
  tenon_request *r = request.get();
  Tensor x = Written(request), y, z = Allocate(request, 8);
  Graph graph = Capture(r, &x, &y, Copy), refused;
  tenon_trace *trace;
  fake_begin_host_capture(stream);
  tenon_span_begin(r, "unseen");
  for (const tenon_status status :
       {TryTouch(request, x), tenon_tensor_transfer(r, &x, &z), Replay(r, graph, &x, &y),
        tenon_tensor_from_values(r, "", TENON_UINT8, 0, nullptr, &z),
        TryCapture(r, &x, &y, Copy, &refused), tenon_request_wait(r),
        tenon_request_follow(r, other.get()), tenon_request_follow(other.get(), r),
        tenon_request_take_trace(r, &trace), TryTouch(other, y)}) {
    EXPECT_FAILS(status, TENON_INVALID_STATE, "the stream is being captured");
  }
  EXPECT_EQ(fake_end_host_capture(stream), 0);
  EXPECT_EQ(FirstByte(request, y), 42);
}

TEST_F(Ordering, ARequestThatEndsInTheHostsCaptureKeepsItsMemoryUntilTheStreamIsNextUsed) {
  void *stream = fake_create_stream();
  Request request = Begin(stream);
  void *block = Touch(request, Allocate(request, kMiB));
  fake_begin_host_capture(stream);
  request.reset();
  const Request other = Begin();
  const Tensor meanwhile = Allocate(other, kMiB);
  EXPECT_NE(meanwhile.data, block);
  EXPECT_EQ(fake_end_host_capture(stream), 0);
  EXPECT_OK(tenon_request_wait(Begin(stream).get()));
  EXPECT_EQ(Allocate(other, kMiB).data, block);
}

}  // namespace
