#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>

extern "C" {
#include "runtime/base/cgroup.h"
}

namespace {

size_t LimitWith(const std::map<std::string, std::string> &files,
                 size_t (*limit)(const char *) = tn_cgroup_memory_limit) {
  const std::string root = testing::TempDir() + "/root";
  std::filesystem::remove_all(root);
  for (const auto &[path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }
  return limit(root.c_str());
}

TEST(Cgroup, Version2TakesTheLeastOfAGroupAndItsAncestors) {
  EXPECT_EQ(LimitWith({{"/proc/self/cgroup", "0::/pods/a:b/app\n"},
                       {"/sys/fs/cgroup/pods/a:b/app/memory.max", "max\n"},
                       {"/sys/fs/cgroup/pods/a:b/memory.max", "3000\n"},
                       {"/sys/fs/cgroup/pods/memory.max", "5000\n"},
                       {"/sys/fs/cgroup/pods/other/memory.max", "10\n"}}),
            3000U);
  EXPECT_EQ(LimitWith({{"/proc/self/cgroup", "0::/\n"}, {"/sys/fs/cgroup/memory.max", "70\n"}}),
            70U);
}

TEST(Cgroup, Version1InAContainerSeesOnlyTheTopOfItsPath) {
  EXPECT_EQ(LimitWith({{"/proc/self/cgroup", "5:pids:/x\n4:cpu,memory:/docker/abc\n0::/\n"},
                       {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "8589934592\n"},
                       {"/sys/fs/cgroup/memory/x/memory.limit_in_bytes", "10\n"}}),
            size_t{8} << 30);
}

TEST(Cgroup, ACpuQuotaIsRoundedUpToCores) {
  EXPECT_EQ(LimitWith({{"/proc/self/cgroup", "0::/app\n"},
                       {"/sys/fs/cgroup/app/cpu.max", "max 100000\n"},
                       {"/sys/fs/cgroup/cpu.max", "250000 100000\n"}},
                      tn_cgroup_cpu_limit),
            3U);
  EXPECT_EQ(LimitWith({{"/proc/self/cgroup", "4:cpu,cpuacct:/app\n"},
                       {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                       {"/sys/fs/cgroup/cpu/app/cpu.cfs_quota_us", "100000\n"},
                       {"/sys/fs/cgroup/cpu/app/cpu.cfs_period_us", "50000\n"}},
                      tn_cgroup_cpu_limit),
            2U);
}

TEST(Cgroup, ThereMayBeNoLimit) {
  EXPECT_EQ(LimitWith({}), SIZE_MAX);
  EXPECT_EQ(LimitWith({{"/proc/self/cgroup", "nonsense\n\n0::/\n"},
                       {"/sys/fs/cgroup/memory.max", "max\n"}}),
            SIZE_MAX);
}

}  // namespace
