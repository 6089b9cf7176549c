#include <yyjson.h>

#include <map>

#include "tests/support/harness.h"

namespace {

using Json = std::unique_ptr<yyjson_doc, Destroyer<yyjson_doc, yyjson_doc_free>>;

std::string StringAt(yyjson_val *object, const char *key) {
  const char *text = yyjson_get_str(yyjson_obj_get(object, key));
  return text ? text : "";
}

class Export : public DeviceTest {
 protected:
  Trace Profile(const std::vector<std::string> &spans) {
    const Tensor x = Upload({TENON_FLOAT32, {1000}, 1});
    EXPECT_OK(tenon_request_wait(request_));
    const Request request = BeginRequest(runtime(), TENON_PROFILE_KERNELS, device());
    for (const std::string &name : spans) tenon_span_begin(request.get(), name.c_str());
    Tensor y;
    EXPECT_OK(tenon_relu(request.get(), &x, &y));
    return TakeTrace(request.get());
  }
};

TEST_P(Export, ChromeJsonHasTracksArrowsMemoryAndEscapedNames) {
  const std::string nasty = "\"quoted\" \\ \n\t\x01 </script> größe";
  std::string long_name = "x";
  while (long_name.size() < 2000) long_name += "é";
  const Trace trace = Profile({nasty, "latin\xE9", long_name});
  const std::string text = TextOf(trace, TENON_TRACE_CHROME);
  const Json json(yyjson_read(text.data(), text.size(), 0));
  ASSERT_TRUE(json) << text;
  std::map<std::string, int> phases;
  std::vector<std::string> host_slices;
  yyjson_val *events = yyjson_obj_get(yyjson_doc_get_root(json.get()), "traceEvents");
  for (size_t i = 0; i < yyjson_arr_size(events); i++) {
    yyjson_val *event = yyjson_arr_get(events, i);
    const std::string phase = StringAt(event, "ph");
    phases[phase]++;
    if (phase == "X" && yyjson_get_int(yyjson_obj_get(event, "tid")) == 1)
      host_slices.push_back(StringAt(event, "name"));
    if (phase == "C")
      EXPECT_GE(yyjson_get_int(yyjson_obj_get(yyjson_obj_get(event, "args"), "live bytes")), 4000);
  }
  EXPECT_EQ(host_slices,
            (std::vector<std::string>{nasty, "latin?", long_name.substr(0, 1023), "relu"}));
  EXPECT_EQ(phases["M"], on_gpu() ? 4 : 2);
  EXPECT_EQ(phases["C"], 4);
  EXPECT_EQ(phases["s"], on_gpu());
  EXPECT_EQ(phases["f"], phases["s"]);
  EXPECT_EQ(StringAt(yyjson_obj_get(yyjson_doc_get_root(json.get()), "otherData"), "level"),
            on_gpu() ? "kernels" : "ops");
}

TEST_P(Export, TheTableShowsNoControlCharacters) {
  const std::string table =
      TextOf(Profile({"a\x1B[2J\n\xC2\x9Bzé\x9B\xE9\x9B\xE2\x80\xAE"}), TENON_TRACE_TABLE);
  for (const char *words :
       {"\na?[2J??zé????  ", "\n  relu  ", "float32[1000] -> float32[1000]", " 0 lost"}) {
    EXPECT_NE(table.find(words), std::string::npos) << words << table;
  }
}

TEST_P(Export, AFullDiskIsReported) {
  const Trace trace = Profile({});
  FILE *full = fopen("/dev/full", "w");
  if (!full) FAIL() << "cannot open /dev/full";
  EXPECT_FAILS(tenon_trace_write(trace.get(), TENON_TRACE_CHROME, full), TENON_BAD_FILE,
               "No space");
  EXPECT_INVALID(tenon_trace_write(nullptr, TENON_TRACE_TABLE, full), "trace is NULL");
  fclose(full);
}

ON_EVERY_DEVICE(Export);

}  // namespace
