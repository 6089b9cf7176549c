// Before CUDA 12.9, CUPTI crashes if it is refused a buffer.
#include <future>
#include <set>

#include "tests/support/fake_harness.h"

extern "C" {
#include "profiler/cupti_buffers.h"
}

namespace {

using CuptiBuffers = FakeGpuTest;

TEST_F(CuptiBuffers, AreNotRationed) {
  std::set<void *> lent;
  for (int i = 0; i < 1100; i++) lent.insert(tn_lend_cupti_buffer(true));
  EXPECT_EQ(lent.size(), 1100U);
  tn_reclaim_cupti_buffers();
}

TEST_F(CuptiBuffers, ComeFromTheReserveAndThenAreWaitedForWhenMemoryRunsOut) {
  fake_fail(0, TENON_OUT_OF_MEMORY, true);
  std::set<void *> lent;
  while (void *buffer = tn_lend_cupti_buffer(true)) ASSERT_TRUE(lent.insert(buffer).second);
  EXPECT_EQ(lent.size(), size_t{TN_RESERVE_CUPTI_BUFFERS});
  auto waiting = std::async(std::launch::async, tn_lend_cupti_buffer, false);
  tn_return_cupti_buffer(*lent.begin());
  EXPECT_EQ(waiting.get(), *lent.begin());
  tn_reclaim_cupti_buffers();
  fake_fail(0, TENON_OK, false);
}

}  // namespace
