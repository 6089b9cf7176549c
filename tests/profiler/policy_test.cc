// When CUPTI is finalized: every version against every setting.
#include <cstdlib>
#include <optional>

#include "tests/support/fake_harness.h"

namespace {

struct Version {
  const char *name;
  int cupti, cuda;
  bool tears_down;
};

constexpr Version kVersions[] = {{"11.8", 18, 11080, false},
                                 {"12.5", 23, 12050, false},
                                 {"12.6", 24, 12060, true},
                                 {"12.9", 28, 12090, true},
                                 {"13.0", 130001, 13000, true}};

class Policy : public FakeGpuTest {
 protected:
  void SetUp() override {
    options_.log_context = &warnings_;
    options_.log = [](void *warnings, tenon_log_level, const char *message) {
      *static_cast<std::string *>(warnings) += message;
    };
  }

  void TearDown() override {
    unsetenv("TEARDOWN_CUPTI");
    Stop();
  }

  void StartWith(const char *variable, int cupti, int cuda_runtime, int driver) {
    variable ? setenv("TEARDOWN_CUPTI", variable, 1) : unsetenv("TEARDOWN_CUPTI");
    warnings_.clear();
    Start();
    fake_cupti_state()->cupti_version = cupti;
    fake_cupti_state()->runtime_version = cuda_runtime;
    fake_cupti_state()->driver_version = driver;
  }

  void ExpectTeardown(bool expected, const std::string &reason) {
    BeginRequest(runtime_, TENON_PROFILE_CUPTI);
    const tenon_profiler_state state = ProfilerStateOf(runtime_);
    EXPECT_EQ(fake_cupti_state()->finalizations, expected);
    EXPECT_FALSE(fake_cupti_state()->enabled);
    EXPECT_EQ(state.cupti_attached, !expected);
    EXPECT_EQ(state.teardown, expected ? TENON_TEARDOWN_ON : TENON_TEARDOWN_OFF);
    EXPECT_NE(std::string(state.teardown_reason).find(reason), std::string::npos)
        << state.teardown_reason;
  }

  std::string warnings_;
};

TEST_F(Policy, TheVariableBeatsTheOptionWhichBeatsTheVersion) {
  const struct {
    const char *text;
    std::optional<bool> means;
    bool warns = false;
  } variables[] = {{nullptr, {}},      {"", {}},      {"1", true},     {"true", true},
                   {"ON", true},       {"Yes", true}, {"0", false},    {"FALSE", false},
                   {"off", false},     {"nO", false}, {"2", {}, true}, {" 1", {}, true},
                   {"maybe", {}, true}};
  for (const Version &version : kVersions) {
    for (const auto &variable : variables) {
      for (const tenon_teardown option :
           {TENON_TEARDOWN_BY_VERSION, TENON_TEARDOWN_ON, TENON_TEARDOWN_OFF}) {
        SCOPED_TRACE(testing::Message() << version.name << " '" << variable.text << "' " << option);
        options_.cupti_teardown = option;
        StartWith(variable.text, version.cupti, version.cuda, version.cuda);
        ExpectTeardown(
            variable.means.value_or(option ? option == TENON_TEARDOWN_ON : version.tears_down),
            variable.means ? "TEARDOWN_CUPTI"
            : option       ? "cupti_teardown"
                           : std::string("CUDA ") + version.name);
        EXPECT_EQ(warnings_.find("ignoring TEARDOWN_CUPTI") != std::string::npos, variable.warns);
      }
    }
  }
}

TEST_F(Policy, TheOldestLoadedLibraryDecides) {
  StartWith(nullptr, 23, 12080, 13000);
  ExpectTeardown(false, "CUPTI is from CUDA 12.5");
  StartWith(nullptr, 26, 12040, 13000);
  ExpectTeardown(false, "the runtime is from CUDA 12.4");
  StartWith(nullptr, 26, 12080, 12020);
  ExpectTeardown(false, "the driver is from CUDA 12.2");
}

TEST_F(Policy, NothingIsLoadedUntilARequestNeedsIt) {
  StartWith(nullptr, 24, 12060, 12060);
  BeginRequest(runtime_, TENON_PROFILE_OPS);
  EXPECT_EQ(ProfilerStateOf(runtime_).teardown, TENON_TEARDOWN_BY_VERSION);
  EXPECT_OK(tenon_runtime_teardown_cupti(runtime_));
  EXPECT_EQ(fake_cupti_state()->loads, 0);
}

TEST_F(Policy, OneRuntimeThatForbidsTeardownHoldsBackAnother) {
  StartWith(nullptr, 24, 12060, 12060);
  options_.cupti_teardown = TENON_TEARDOWN_OFF;
  tenon_runtime *cautious;
  ASSERT_OK(fake_runtime_create(&options_, &cautious));
  BeginRequest(cautious, TENON_PROFILE_CUPTI);
  BeginRequest(runtime_, TENON_PROFILE_CUPTI);
  tenon_runtime_destroy(cautious);
  EXPECT_TRUE(fake_cupti_is_attached());
  ExpectTeardown(true, "12.6");
}

TEST_F(Policy, AnUnknownOptionIsRefused) {
  StartWith(nullptr, 24, 12060, 12060);
  options_.cupti_teardown = tenon_teardown(3);
  tenon_runtime *refused;
  EXPECT_INVALID(fake_runtime_create(&options_, &refused), "cupti_teardown is 3");
}

}  // namespace
