// Attributes that are lists, strings and types.
#include "tests/support/harness.h"

namespace {

struct Options {
  size_t struct_size;
  tenon_int_list axes;
  tenon_float_list scales;
  const char *mode;
  tenon_dtype to;
  int64_t window[2];
};

constexpr int64_t kAxes[] = {1, -2};
constexpr double kScales[] = {0.5};
constexpr Options kDefaults = {sizeof(Options), {kAxes, 2}, {kScales, 1}, "edge", {}, {1, 1}};

tenon_status Nothing(tenon_call *) { return TENON_OK; }

const tenon_op kOp = {sizeof(tenon_op),
                      "resize",
                      "",
                      {},
                      {},
                      {TENON_ATTRIBUTE(Options, axes, TENON_ATTR_INTS),
                       TENON_ATTRIBUTE(Options, scales, TENON_ATTR_FLOATS),
                       TENON_ATTRIBUTE(Options, mode, TENON_ATTR_STRING),
                       TENON_ATTRIBUTE(Options, to, TENON_ATTR_DTYPE),
                       TENON_ATTRIBUTE(Options, window, TENON_ATTR_PAIR)},
                      &kDefaults,
                      Nothing,
                      Nothing};

// The schema, as it would be if the parsed options were the defaults.
std::string Parsed(const std::vector<Attribute> &attributes) {
  const std::vector<tenon_named_value> values(attributes.begin(), attributes.end());
  tenon_any_options options;
  if (tenon_op_parse_options(&kOp, values.data(), static_cast<int>(values.size()), &options))
    return tenon_error_message();
  tenon_op op = kOp;
  op.default_options = &options;
  char text[256];
  tenon_op_describe(&op, text, sizeof text);
  return text;
}

TEST(Attributes, AreParsedFromTheirOwnTypesAndThoseThatStandForThem) {
  EXPECT_EQ(Parsed({}),
            "resize(; axes=[1, -2], scales=[0.5], mode=\"edge\", to=none, window=[1, 1]) -> ");
  EXPECT_EQ(Parsed({{"axes", Shape{4, 5, 6}},
                    {"scales", 2.5},
                    {"mode", ""},
                    {"to", "bfloat16"},
                    {"window", Shape{7, 8}}}),
            "resize(; axes=[4, 5, 6], scales=[2.5], mode=\"\", to=bfloat16, window=[7, 8]) -> ");
  EXPECT_NE(Parsed({{"axes", 3}}).find("axes=[3]"), std::string::npos);
  EXPECT_NE(Parsed({{"axes", 3, 4}}).find("axes=[3, 4]"), std::string::npos);
  EXPECT_NE(Parsed({{"axes", Shape{}}}).find("axes=[]"), std::string::npos);
}

TEST(Attributes, BadNamedValuesAreRefused) {
  EXPECT_EQ(Parsed({{"axes", 0.5}}), "resize: axes must be a list of integers, but is a number");
  EXPECT_EQ(Parsed({{"to", "float8"}}), "resize: to is 'float8', which names no dtype");
  EXPECT_EQ(Parsed({{"mode", static_cast<const char *>(nullptr)}}), "resize: mode is NULL");
  EXPECT_EQ(Parsed({{"window", Shape{1, 2, 3}}}),
            "resize: window must be a pair of integers, but is a list of integers");
}

TEST(Attributes, BadOptionsNeverReachTheOp) {
  tenon_runtime *runtime = nullptr;
  ASSERT_OK(tenon_runtime_create(nullptr, &runtime));
  const Request request = BeginRequest(runtime, TENON_PROFILE_OFF, tenon_cpu());
  tenon_runtime_destroy(runtime);
  const auto call = [&](void (*spoil)(Options &)) {
    Options options = kDefaults;
    spoil(options);
    return tenon_op_call(request.get(), &kOp, nullptr, 0, &options, nullptr, 0);
  };
  EXPECT_OK(call([](Options &o) { o.axes = {}; }));
  EXPECT_INVALID(call([](Options &o) { o.axes.count = -1; }), "axes has -1 items");
  EXPECT_INVALID(call([](Options &o) { o.scales.items = nullptr; }), "scales", "NULL");
  EXPECT_INVALID(call([](Options &o) { o.mode = nullptr; }), "mode is NULL");
  EXPECT_INVALID(call([](Options &o) { o.to = static_cast<tenon_dtype>(15); }), "to is 15");
}

}  // namespace
