#include "profiler/policy.h"

// Versions here are CUDA's own: 1000 times the major and 10 times the minor.
enum { FIRST_SAFE_VERSION = 12060 };

static tn_decision decide(bool on, const char *setting) {
  tn_decision decision = {.teardown = on ? TENON_TEARDOWN_ON : TENON_TEARDOWN_OFF};
  snprintf(decision.reason, sizeof decision.reason, "%s turns it %s", setting, on ? "on" : "off");
  return decision;
}

tn_decision tn_decide_by_settings(const tenon_runtime_options *options) {
  const tn_switch variable = tn_environment_switch(options, "TEARDOWN_CUPTI");
  if (variable != TN_SWITCH_UNSET) return decide(variable == TN_SWITCH_ON, "TEARDOWN_CUPTI");
  if (options->cupti_teardown != TENON_TEARDOWN_BY_VERSION) {
    return decide(options->cupti_teardown == TENON_TEARDOWN_ON, "the option cupti_teardown");
  }
  return (tn_decision){TENON_TEARDOWN_BY_VERSION,
                       "CUPTI has not been loaded, so its version is not known"};
}

// CUPTI counted its interface's versions until 13.0, and has used xxyyzz since.
static int toolkit_of_cupti(int version) {
  static const int from_18[] = {11080, 12000, 12020, 12030, 12040, 12050, 12060, 12070, 12080};
  enum { FIRST = 18, LAST = FIRST + sizeof from_18 / sizeof *from_18 - 1 };
  if (version >= 130000) return version / 10000 * 1000 + version / 100 % 100 * 10;
  return version < FIRST ? 11000 : version > LAST ? 12090 : from_18[version - FIRST];
}

tn_decision tn_decide_by_version(const tn_cuda_versions *versions) {
  const struct {
    const char *name;
    int version;
  } libraries[] = {{"CUPTI", toolkit_of_cupti(versions->cupti)},
                   {"the runtime", versions->runtime},
                   {"the driver", versions->driver}};
  size_t oldest = 0;
  for (size_t i = 1; i < sizeof libraries / sizeof *libraries; i++) {
    if (libraries[i].version < libraries[oldest].version) oldest = i;
  }
  const int version = libraries[oldest].version;
  const bool on = version >= FIRST_SAFE_VERSION;
  tn_decision decision = {.teardown = on ? TENON_TEARDOWN_ON : TENON_TEARDOWN_OFF};
  snprintf(decision.reason, sizeof decision.reason,
           "%s is from CUDA %d.%d, and the default is %s 12.6", libraries[oldest].name,
           version / 1000, version % 1000 / 10, on ? "on since" : "off before");
  return decision;
}
