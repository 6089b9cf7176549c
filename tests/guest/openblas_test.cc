// OpenBLAS prints and ends the process when it lacks a thread or a buffer, so it must never be left
// to find that out. Each case has a process of its own, in which OpenBLAS has yet to load.
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "tenon/tenon.h"
#include "tests/support/handles.h"

namespace {

constexpr size_t kMiB = 1 << 20;

class OpenBlasDeathTest : public testing::Test {
 protected:
  // Runs `body` in a new process, which must come through without a word.
  void InNewProcess(const std::function<void()> &body) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto run = [&] {
      auto options = Sized<tenon_runtime_options>();
      options.cpu_only = true;
      EXPECT_OK(tenon_runtime_create(&options, &runtime_));
      EXPECT_OK(tenon_tensor_from_values(Begin().get(), ones_.data(), TENON_FLOAT32, 2,
                                         Shape{kSide, kSide}.data(), &x_));
      body();
      _exit(HasFailure());
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "^$");
  }

  Request Begin() { return BeginRequest(runtime_); }

  tenon_status Multiply() {
    Tensor y;
    TENON_TRY(tenon_sgemm(Begin().get(), &x_, &x_, nullptr, nullptr, &y));
    const auto *values = static_cast<const float *>(y.data);
    EXPECT_EQ(std::count(values, values + kSide * kSide, kSide), kSide * kSide);
    return TENON_OK;
  }

  static void LeaveAddresses(size_t spare_bytes) {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = pages * getpagesize() + spare_bytes;
    EXPECT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
  }

 private:
  static constexpr int64_t kSide = 512;  // Small products need no buffer.
  const std::vector<float> ones_ = std::vector<float>(kSide * kSide, 1);
  tenon_runtime *runtime_ = nullptr;
  Tensor x_;
};

// As a container at its limit of processes does.
void RefuseNewThreads() {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 1, 0),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAGAIN),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program = {std::size(steps), steps};
  EXPECT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  EXPECT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

TEST_F(OpenBlasDeathTest, StartsNoThreadAndLeavesTheCallersProcessorsAsTheyWere) {
  InNewProcess([&] {
    cpu_set_t before, after;
    sched_getaffinity(0, sizeof before, &before);
    RefuseNewThreads();
    EXPECT_OK(Multiply());
    sched_getaffinity(0, sizeof after, &after);
    EXPECT_TRUE(CPU_EQUAL(&before, &after));
  });
}

std::string ContentsOf(const std::string &path) {
  std::stringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

// Two copies would bind to each other's symbols.
TEST_F(OpenBlasDeathTest, TheHostsOwnCopyIsUsedAndKeepsItsThreads) {
  const std::filesystem::path pinned = std::filesystem::canonical(TN_PINNED_OPENBLAS);
  const std::string usual = "libopenblas.so.0", other = "libhostblas.so.0";
  for (const auto &[name, scope] :
       {std::pair(usual, RTLD_GLOBAL), {usual, RTLD_LOCAL}, {other, RTLD_GLOBAL}}) {
    InNewProcess([&, name = name, scope = scope] {
      const std::string copy = testing::TempDir() + "/" + name;
      std::string bytes = ContentsOf(pinned);
      std::ofstream(copy, std::ios::binary) << bytes.replace(bytes.find(usual), name.size(), name);
      ASSERT_TRUE(dlopen((pinned.parent_path() / "libgfortran.so.5").c_str(), RTLD_NOW));
      void *hosts = dlopen(copy.c_str(), RTLD_NOW | scope);
      ASSERT_TRUE(hosts) << dlerror();
      reinterpret_cast<void (*)(int)>(dlsym(hosts, "openblas_set_num_threads"))(3);
      EXPECT_OK(Multiply());
      EXPECT_EQ(reinterpret_cast<int (*)()>(dlsym(hosts, "openblas_get_num_threads"))(), 3);
      EXPECT_EQ(ContentsOf("/proc/self/maps").find(pinned.filename()), std::string::npos);
    });
  }
}

TEST_F(OpenBlasDeathTest, TooFewAddressesGiveAStatusUntilThereAreMore) {
  InNewProcess([&] {
    int refusals = 0;
    for (size_t spare = 64 * kMiB; spare <= 512 * kMiB; spare += 32 * kMiB) {
      LeaveAddresses(spare);
      const tenon_status status = Multiply();
      if (status == TENON_OK) continue;
      EXPECT_FAILS(status, TENON_OUT_OF_MEMORY, "sgemm", "OpenBLAS");
      refusals++;
    }
    EXPECT_GT(refusals, 0);
    EXPECT_OK(Multiply());
  });
}

TEST_F(OpenBlasDeathTest, ProductsTakeTurnsWhereThereIsRoomForOneBuffer) {
  InNewProcess([&] {
    constexpr int kThreads = 8;
    EXPECT_OK(Multiply());
    std::atomic<int> waiting = 0;
    std::vector<std::thread> threads;
    threads.reserve(kThreads);
    for (int i = 0; i < kThreads; i++) {
      threads.emplace_back([&] {
        // A thread's first allocations take addresses too.
        Tensor first;
        EXPECT_OK(
            tenon_tensor_empty(Begin().get(), TENON_FLOAT32, 1, Shape{1 << 20}.data(), &first));
        first.Release();
        for (waiting++; waiting > 0;) std::this_thread::yield();
        for (int round = 0; round < 4; round++) EXPECT_OK(Multiply());
      });
    }
    while (waiting < kThreads) std::this_thread::yield();
    LeaveAddresses(240 * kMiB);
    waiting = 0;
    for (std::thread &thread : threads) thread.join();
  });
}

}  // namespace
