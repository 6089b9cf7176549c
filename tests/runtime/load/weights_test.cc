#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "tests/support/harness.h"

namespace {

std::string File(const std::string &header, const std::string &data = "") {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char *>(&length), sizeof length) + header + data;
}

std::string Entry(const std::string &dtype, const std::string &shape, const std::string &offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

std::string OneTensor(const std::string &entry, size_t bytes) {
  return File(R"({"w":)" + entry + "}", std::string(bytes, 0));
}

class Weights : public DeviceTest {
 protected:
  tenon_status Parse(const std::string &file) {
    tenon_weights *weights = nullptr;
    const tenon_status status = tenon_weights_parse(request_, file.data(), file.size(), &weights);
    EXPECT_EQ(weights != nullptr, status == TENON_OK);
    tenon_weights_destroy(weights);
    return status;
  }

  // Out of order, unaligned and padded, with a scalar and an empty tensor.
  const std::string sound_ =
      File(R"({"größe":)" + Entry("I16", "[2]", "[1,5]") + R"(,"a":)" + Entry("U8", "[]", "[0,1]") +
               R"(,"none":)" + Entry("F32", "[0,3]", "[1,1]") + R"(,"__metadata__":{"by":"me"}}  )",
           std::string("\x09\x01\x00\xFE\xFF", 5));
};

TEST_P(Weights, LoadFromAFileOntoTheDevice) {
  const std::string path = testing::TempDir() + "/sound.safetensors";
  std::ofstream(path, std::ios::binary) << sound_;
  tenon_weights *weights = nullptr;
  const tenon_tensor *found = nullptr;
  ASSERT_OK(tenon_weights_load(request_, path.c_str(), &weights));
  EXPECT_STREQ(tenon_weights_name_at(weights, 0), "a");
  EXPECT_STREQ(tenon_weights_name_at(weights, 2), "none");
  EXPECT_EQ(tenon_weights_name_at(weights, 3), nullptr);
  EXPECT_STREQ(tenon_weights_metadata(weights, "by"), "me");
  EXPECT_EQ(tenon_weights_metadata(weights, "for"), nullptr);
  EXPECT_FAILS(tenon_weights_find(weights, "b", &found), TENON_NOT_FOUND, "'b'");
  ASSERT_OK(tenon_weights_find(weights, "größe", &found));
  tenon_tensor kept = tenon_tensor_retain(found);
  tenon_weights_destroy(weights);
  EXPECT_EQ(kept.device.type, GetParam());
  EXPECT_TRUE(Close(Download(kept), Array(TENON_INT16, {2}, {1, -2})));
  tenon_tensor_release(&kept);
}

TEST_P(Weights, NamesReachMessagesWithoutControlCharacters) {
  EXPECT_FAILS(
      Parse(File(R"({"a\u001b[2J\n\u009b\u202e\u007fgröße":)" + Entry("U8", "[2]", "[0,1]") + "}",
                 "x")),
      TENON_BAD_FILE, "a?[2J????größe");
}

// Writes through a mapping leave the file's times alone, as does a long write that is under way.
TEST_P(Weights, AFileThatIsWrittenMeanwhileIsRefused) {
  constexpr size_t kBytes = 8 << 20;
  const std::string path = testing::TempDir() + "/busy.safetensors", size = std::to_string(kBytes);
  const std::string file = OneTensor(Entry("U8", "[" + size + "]", "[0," + size + "]"), kBytes);
  std::ofstream(path, std::ios::binary) << file;
  const int descriptor = open(path.c_str(), O_RDWR);
  auto *mapped =
      static_cast<char *>(mmap(nullptr, file.size(), PROT_WRITE, MAP_SHARED, descriptor, 0));
  const size_t start = file.size() - kBytes;
  for (const bool through_mapping : {false, true}) {
    std::atomic<bool> done = false;
    std::atomic<int> rounds = 0;
    std::thread writer([&] {
      for (std::vector<int32_t> words; !done; rounds++) {
        words.assign(kBytes / 4, rounds);
        if (through_mapping) {
          memcpy(mapped + start, words.data(), kBytes);
        } else {
          EXPECT_EQ(pwrite(descriptor, words.data(), kBytes, static_cast<off_t>(start)),
                    ssize_t{kBytes});
        }
      }
    });
    while (rounds == 0) std::this_thread::yield();
    int refusals = 0;
    for (int i = 0; i < 200 && refusals < 3; i++) {
      tenon_weights *weights = nullptr;
      const tenon_status status = tenon_weights_load(request_, path.c_str(), &weights);
      if (status != TENON_OK)
        EXPECT_FAILS(status, TENON_BAD_FILE, "changed while it was being read");
      refusals += status != TENON_OK;
      tenon_weights_destroy(weights);
    }
    done = true;
    writer.join();
    EXPECT_EQ(refusals, 3) << through_mapping;
  }
  munmap(mapped, file.size());
  close(descriptor);
}

TEST_P(Weights, APathThatIsNoFileIsNamed) {
  tenon_weights *weights = nullptr;
  EXPECT_FAILS(tenon_weights_load(request_, "no/such.file", &weights), TENON_NOT_FOUND,
               "no/such.file: ");
  EXPECT_FAILS(tenon_weights_load(request_, ".", &weights), TENON_BAD_FILE, "not a regular file");
}

TEST_P(Weights, EachKindOfDamageIsNamed) {
  const std::string first = R"({"a":)" + Entry("U8", "[2]", "[0,2]");
  const std::pair<std::string, const char *> damaged[] = {
      {"", "too few"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {File("{}").substr(0, 9), "only 1 bytes follow"},
      {File("{]"), "not valid JSON"},
      {File("{\"\xFF\":1}"), "not valid JSON"},
      {File("[]"), "not a JSON object"},
      {File(first + R"(,"a":)" + Entry("U8", "[0]", "[2,2]") + "}", "xx"), "duplicate"},
      {File(R"({"__metadata__":{"n":1}})"), "'n' is not a string"},
      {OneTensor("3", 0), "tensor 'w': its entry"},
      {OneTensor("{}", 0), "dtype is missing"},
      {OneTensor(Entry("F32", "[-1]", "[0,0]"), 0), "shape[0]"},
      {OneTensor(Entry("F32", "[1.5]", "[0,4]"), 4), "shape[0]"},
      {OneTensor(Entry("F32", "[4294967296,4294967296]", "[0,0]"), 0), "overflows"},
      {OneTensor(Entry("F32", "[1]", "[4,0]"), 4), "not a start and an end"},
      {OneTensor(Entry("F32", "[2]", "[0,4]"), 4), "do not span the 8 bytes"},
      {OneTensor(Entry("F32", "[2]", "[0,8]"), 7), "truncated"},
      {OneTensor(Entry("F32", "[1]", "[1,5]"), 5), "gap"},
      {OneTensor(Entry("F32", "[1]", "[0,4]"), 6), "2 trailing bytes"},
      {File(first + R"(,"b":)" + Entry("U8", "[2]", "[1,3]") + "}", "xxx"), "'a' and 'b' overlap"},
  };
  for (const auto &[file, words] : damaged) EXPECT_FAILS(Parse(file), TENON_BAD_FILE, words);
  for (size_t length = 0; length < sound_.size(); length++)
    EXPECT_FAILS(Parse(sound_.substr(0, length)), TENON_BAD_FILE);
  EXPECT_OK(Parse(File("{}")));
}

TEST_P(Weights, ATensorThatIsBeyondTenonIsNamedAndTheOthersLoad) {
  const std::string file = File(R"({"small":)" + Entry("F8_E4M3", "[1]", "[0,1]") + R"(,"deep":)" +
                                    Entry("U8", "[1,1,1,1,1,1,1,1,1]", "[1,2]") + R"(,"w":)" +
                                    Entry("U8", "[]", "[2,3]") + "}",
                                "abc");
  tenon_weights *weights = nullptr;
  const tenon_tensor *found = nullptr;
  ASSERT_OK(tenon_weights_parse(request_, file.data(), file.size(), &weights));
  EXPECT_FAILS(tenon_weights_find(weights, "small", &found), TENON_UNSUPPORTED, "'small'",
               "F8_E4M3");
  EXPECT_FAILS(tenon_weights_find(weights, "deep", &found), TENON_UNSUPPORTED, "limit of 8");
  ASSERT_OK(tenon_weights_find(weights, "w", &found));
  EXPECT_EQ(Download(*found)[0], 'c');
  tenon_weights_destroy(weights);
}

TEST_P(Weights, AHeaderMayBeLongAndHoldZerosUpToTheFormatsLimit) {
  EXPECT_OK(
      Parse(File(R"({"__metadata__":{"a\u0000":"\u0000)" + std::string(5 << 20, 'x') + "\"}}")));
  EXPECT_FAILS(Parse(File(std::string(TENON_MAX_WEIGHTS_HEADER_BYTES + 1, ' '))), TENON_UNSUPPORTED,
               "limit");
  std::string crowded = "{";
  while (crowded.size() < 10000) crowded += R"("":0,)";
  EXPECT_FAILS(Parse(File(crowded + R"("":0})")), TENON_BAD_FILE, "too short to be tensors");
}

TEST_P(Weights, ShardsLoadFromTheirIndexOrFromTheNameOfTheWhole) {
  const std::string folder = testing::TempDir() + "/",
                    index = folder + "all.safetensors.index.json";
  std::ofstream(folder + "1.safetensors", std::ios::binary) << sound_;
  std::ofstream(folder + "2.safetensors", std::ios::binary)
      << OneTensor(Entry("U8", "[]", "[0,1]"), 1);
  tenon_weights *weights = nullptr;
  const auto load = [&](const std::string &path, const std::string &last) {
    std::ofstream(index) << "\xEF\xBB\xBF{\"weight_map\": {\r\n"
                         << R"("a": "1.safetensors", "w": "2.safetensors", "none": )" << last
                         << "}}";
    return tenon_weights_load(request_, path.c_str(), &weights);
  };
  for (const std::string &path : {index, folder + "all.safetensors"}) {
    ASSERT_OK(load(path, R"("1.safetensors")"));
    EXPECT_STREQ(tenon_weights_name_at(weights, 3), "w");
    EXPECT_STREQ(tenon_weights_metadata(weights, "by"), "me");
    tenon_weights_destroy(weights);
  }
  EXPECT_FAILS(load(index, R"("3.safetensors")"), TENON_NOT_FOUND, "index.json: 3.safetensors: ");
  EXPECT_FAILS(load(index, R"("../1.safetensors")"), TENON_BAD_FILE, "beside the index");
  EXPECT_FAILS(load(index, R"("1.safetensors",)"), TENON_BAD_FILE, "trailing comma", "line 2");
}

TEST_P(Weights, RunningOutOfBudgetHalfwayLeaksNothing) {
  tenon_request_options options = request_options();
  options.memory_budget = 1024;
  tenon_request_end(request_);
  ASSERT_OK(tenon_request_begin(runtime(), &options, &request_));
  EXPECT_FAILS(Parse(File(R"({"a":)" + Entry("U8", "[1000]", "[0,1000]") + R"(,"b":)" +
                              Entry("U8", "[1000]", "[1000,2000]") + "}",
                          std::string(2000, 0))),
               TENON_OUT_OF_MEMORY, "budget");
}

ON_EVERY_DEVICE(Weights);

}  // namespace
