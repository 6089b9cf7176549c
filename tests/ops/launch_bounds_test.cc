// Reads the compiler's reports, and checks that every kernel can launch on every architecture
// built.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "tests/support/kernel_cases.h"

namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

// The same on every architecture from sm_80 to sm_120. A warp's registers come in units of 256,
// from one of four equal files. A kernel must opt in to shared memory beyond 48 KiB.
constexpr int kMostThreads = 1024, kRegistersPerFile = 16384, kMostSharedBytes = 48 << 10;
const std::map<int, int> kMostOptedKib = {{80, 163}, {89, 99}, {90, 227}, {100, 227}, {120, 99}};

struct Kernel {
  int bound = 0, registers = 0, shared_bytes = 0;
  int dynamic_bytes = 0;  // Known only from a launch.
  bool opts_in = false;
};

// By name, and then by architecture.
using Kernels = std::map<std::string, std::map<int, Kernel>>;

std::string Between(const std::string &line, const std::string &before, char after) {
  const size_t start = line.find(before) + before.size();
  return line.substr(start, line.find(after, start) - start);
}

void Parse(std::istream &report, Kernels *kernels) {
  Kernel *current = nullptr;
  int target = 0;
  for (std::string line; std::getline(report, line);) {
    const auto has = [&](const char *words) { return line.find(words) != std::string::npos; };
    if (has("Compiling entry function")) {
      current =
          &(*kernels)[Between(line, "function '", '\'')][std::stoi(Between(line, "'sm_", '\''))];
    } else if (has(".target")) {
      target = std::stoi(Between(line, "sm_", ','));
    } else if (has(".entry")) {
      current = &(*kernels)[Between(line, ".entry ", '(')][target];
    } else if (current && has("Used")) {
      current->registers = std::stoi(Between(line, "Used ", ' '));
      if (has("smem"))
        current->shared_bytes = std::stoi(line.substr(line.rfind(',', line.find("smem")) + 1));
    } else if (current && has(".maxntid")) {
      std::istringstream sizes(Between(line, ".maxntid ", '\n'));
      current->bound = 1;
      for (std::string size; std::getline(sizes, size, ',');) current->bound *= std::stoi(size);
    }
  }
}

Kernels ReadReports(const char *folder) {
  Kernels kernels;
  if (!std::filesystem::exists(folder)) return kernels;
  for (const auto &file : std::filesystem::recursive_directory_iterator(folder)) {
    std::ifstream report(file.path());
    if (file.path().extension() == ".resources") Parse(report, &kernels);
  }
  return kernels;
}

std::vector<std::string> Problems(const Kernels &kernels) {
  std::vector<std::string> problems;
  for (const auto &[name, builds] : kernels) {
    for (const auto &[arch, kernel] : builds) {
      const auto complain = [&, name = name, arch = arch](const char *what) {
        problems.push_back(testing::PrintToString(arch).append(" ").append(name).append(what));
      };
      // CUB leaves two tiny kernels unbounded. They must fit the largest block instead.
      if (kernel.bound == 0 && name.rfind("_ZN3cub", 0) != 0) complain(" has no launch bound");
      if (kernel.registers == 0) complain(" has no report");
      const int warps = ((kernel.bound ? kernel.bound : kMostThreads) + 31) / 32;
      const int per_warp = (kernel.registers * 32 + 255) / 256 * 256;
      if (kernel.bound > kMostThreads) complain(" needs too many threads");
      if ((warps + 3) / 4 * per_warp > kRegistersPerFile) complain(" needs too many registers");
      const int room = kernel.opts_in ? kMostOptedKib.at(arch) << 10 : kMostSharedBytes;
      if (kernel.shared_bytes + kernel.dynamic_bytes > room)
        complain(" needs too much shared memory");
    }
  }
  return problems;
}

// Its tests skip only in a build without the toolkit.
class LaunchBounds : public KernelCasesTest {
 protected:
  // Runs the ops' host code as if on `arch`, to learn its launches' dynamic shared memory.
  void AddLaunches(int arch, Kernels *kernels) {
    config_.compute_capability = arch;
    StartWithOps();
    fake_forget_launches();
    for (const Case &c : Cases()) {
      const Request request = Begin();
      fake_set_read_ones(c.read_ones);
      EXPECT_OK(Run(request, c, MakeInputs(request, c)));
    }
    for (int i = 0; const fake_kernel *seen = fake_kernel_at(i); i++) {
      if (!seen->launched) continue;
      Kernel &kernel = (*kernels)[seen->mangled_name][arch];
      kernel.dynamic_bytes =
          static_cast<int>(std::max(seen->dynamic_shared_bytes, seen->opted_shared_bytes));
      kernel.opts_in = seen->opted_shared_bytes > 0;
    }
  }
};

TEST_F(LaunchBounds, EveryKernelFitsEveryArchitecture) {
  Kernels kernels = ReadReports("ops");
  ASSERT_FALSE(kernels.empty()) << "the compiler's reports are missing";
  for (const auto &[arch, unused] : std::map(kernels.begin()->second)) AddLaunches(arch, &kernels);
  EXPECT_THAT(Problems(kernels), testing::IsEmpty());
  // CTC's backward pass in float64.
  EXPECT_THAT(kernels, Contains(testing::Key(HasSubstr("recursionIdLb1ELb1E"))));
  EXPECT_THAT(kernels, Contains(testing::Key(HasSubstr("gradientId"))));

  const char *expected = std::getenv("TENON_EXPECTED_ARCHS");
  std::istringstream archs(expected ? expected : "");
  for (std::string arch; std::getline(archs, arch, ',');) {
    for (const auto &[name, builds] : kernels)
      EXPECT_TRUE(builds.count(std::stoi(arch))) << name << " lacks sm_" << arch;
  }
}

TEST_F(LaunchBounds, TheCheckFailsOnHoppersDynamicSharedMemoryOnAnAmpere) {
  Kernels kernels = ReadReports("ops"), moved;
  AddLaunches(90, &kernels);
  for (auto &[name, builds] : kernels) moved[name][80] = builds[90];
  EXPECT_THAT(Problems(moved),
              Contains(AllOf(HasSubstr("normalize_splits"), HasSubstr("shared memory"))));
}

TEST_F(LaunchBounds, TheCheckFailsOnACompiledKernelThatDoesNotFit) {
  const Kernels kernels = ReadReports("tests");
  EXPECT_THAT(Problems(kernels), AllOf(Contains(HasSubstr("no launch bound")),
                                       Contains(HasSubstr("too many registers"))));
}

TEST(LaunchBoundsParser, TheCheckFailsOnOneArchitectureAlone) {
  std::istringstream report(R"(
ptxas info    : Compiling entry function 'ctc' for 'sm_90'
ptxas info    : Used 80 registers, used 1 barriers, 49152 bytes smem
ptxas info    : Compiling entry function 'ctc' for 'sm_120'
ptxas info    : Used 81 registers, used 1 barriers, 49153 bytes smem, 400 bytes cmem[0]
.target sm_90
.visible .entry ctc(
.maxntid 384, 2, 1
.target sm_120
.visible .entry ctc(
.maxntid 768
)");
  Kernels kernels;
  Parse(report, &kernels);
  EXPECT_THAT(Problems(kernels), testing::ElementsAre("120 ctc needs too many registers",
                                                      "120 ctc needs too much shared memory"));
}

}  // namespace
