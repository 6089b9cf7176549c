// Runs the example as a user does.
#include <png.h>
#include <sys/stat.h>

#include <fstream>
#include <regex>
#include <sstream>
#include <thread>

#include "tests/support/harness.h"

namespace {

constexpr char kPicture[] = "examples/digits/data/line.png";
constexpr char kPictureReads[] = "reading: 686745150315 ";

struct Outcome {
  int exit_code;
  std::string text;
  bool says(const std::string &words) const { return text.find(words) != std::string::npos; }
};

Outcome RunDigits(const std::string &arguments) {
  const std::string command = "env -u BUILD_WORKING_DIRECTORY TMPDIR=" + testing::TempDir() +
                              " examples/digits/digits " + arguments + " 2>&1";
  FILE *pipe = popen(command.c_str(), "r");
  if (!pipe) return {-1, "cannot start a shell"};
  std::string text;
  for (int c; (c = fgetc(pipe)) != EOF;) text += static_cast<char>(c);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, text};
}

std::vector<std::string> Matches(const std::string &text, const char *pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

class Digits : public DeviceTest {
 protected:
  Outcome Read(const std::string &arguments) const {
    return RunDigits((on_gpu() ? "" : "--cpu ") + arguments);
  }
};

TEST_P(Digits, ReadsTheSampleLinesAsTheCpuDoes) {
  const Outcome outcome = Read("--all"), on_cpu = on_gpu() ? RunDigits("--cpu --all") : outcome;
  ASSERT_EQ(outcome.exit_code, 0) << outcome.text;
  EXPECT_TRUE(outcome.says(on_gpu() ? "on the GPU" : "on the CPU"));
  EXPECT_GE(std::stod(Matches(outcome.text, R"(accuracy: (\d+\.\d)%)").at(0)), 97);
  EXPECT_EQ(Matches(outcome.text, R"(reading: (\d*))"), Matches(on_cpu.text, R"(reading: (\d*))"));
  const auto confidences = Matches(outcome.text, R"(confidence ([\d.]+))");
  const auto cpu_confidences = Matches(on_cpu.text, R"(confidence ([\d.]+))");
  ASSERT_EQ(confidences.size(), 200U);
  for (size_t i = 0; i < confidences.size(); i++) {
    EXPECT_NEAR(std::stod(confidences[i]), std::stod(cpu_confidences.at(i)), 0.0015);
  }
}

TEST_P(Digits, ProfilesOneReplayAndSaysWhereTheTraceWent) {
  const Outcome outcome = Read("");
  EXPECT_EQ(Matches(outcome.text, R"(\n(replay|decode|  conv) )"),
            (std::vector<std::string>{"replay", "  conv", "  conv", "  conv", "  conv", "decode"}));
  EXPECT_TRUE(outcome.says(on_gpu() ? "at level cupti" : "at level ops")) << outcome.text;
  EXPECT_EQ(outcome.says("CUPTI is attached for one request"), on_gpu());
  EXPECT_EQ(outcome.says("CUPTI is torn down after it"), on_gpu());
  EXPECT_TRUE(outcome.says(" 0 lost"));
  std::string first_line;
  std::getline(std::ifstream(Matches(outcome.text, R"(trace: (\S+))").at(0)), first_line);
  EXPECT_NE(first_line.find("traceEvents"), std::string::npos);
}

TEST_P(Digits, ReadsAPng) { EXPECT_TRUE(Read(kPicture).says(kPictureReads)); }

ON_EVERY_DEVICE(Digits);

// Redraws the sample picture at 5/3 of its size. `paint` makes an RGBA pixel from an amount of ink.
std::string Repaint(uint32_t (*paint)(uint32_t ink), bool bottom_first = false) {
  png_image image = {};
  image.version = PNG_IMAGE_VERSION;
  EXPECT_TRUE(png_image_begin_read_from_file(&image, kPicture));
  image.format = PNG_FORMAT_GRAY;
  const size_t width = image.width;
  std::vector<uint8_t> grey(width * image.height);
  EXPECT_TRUE(png_image_finish_read(&image, nullptr, grey.data(), 0, nullptr));
  image.format = PNG_FORMAT_RGBA;
  image.width = image.width * 5 / 3;
  image.height = image.height * 5 / 3;
  std::vector<uint32_t> pixels(size_t{image.width} * image.height);
  for (size_t i = 0; i < pixels.size(); i++) {
    pixels[i] = paint(255 - grey[i / image.width * 3 / 5 * width + i % image.width * 3 / 5]);
  }
  std::string path = testing::TempDir() + "/repainted.png";
  const int stride = (bottom_first ? -4 : 4) * static_cast<int>(image.width);
  EXPECT_TRUE(png_image_write_to_file(&image, path.c_str(), 0, pixels.data(), stride, nullptr));
  return path;
}

TEST(DigitsPictures, MayBeLightOnDarkColouredOrTransparent) {
  const auto chalk = [](uint32_t ink) { return 0xFF000000 | ink * 0x010101; };
  const auto blue_pen = [](uint32_t ink) { return 0xFFFF0000 | (255 - ink) * 0x0101; };
  const auto black_on_clear = [](uint32_t ink) { return ink << 24; };
  const auto white_on_clear = [](uint32_t ink) { return ink << 24 | 0xFFFFFF; };
  for (const auto paint : {+chalk, +blue_pen, +black_on_clear, +white_on_clear}) {
    const Outcome outcome = RunDigits("--cpu " + Repaint(paint));
    EXPECT_TRUE(outcome.says(kPictureReads)) << outcome.text;
  }
}

TEST(DigitsPictures, AreTurnedUpright) {
  const std::string path = Repaint([](uint32_t ink) { return ink << 24; }, true);
  EXPECT_FALSE(RunDigits("--cpu " + path).says(kPictureReads));
  // A chunk with orientation 4, which is upside down. It goes after the header.
  constexpr char kChunk[] =
      "\0\0\0\x1A"
      "eXIfMM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x04\0\0\0\0\0\0\x41\xF8\x5A\x40";
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  std::ofstream(path) << bytes.str().insert(33, kChunk, sizeof kChunk - 1);
  EXPECT_TRUE(RunDigits("--cpu " + path).says(kPictureReads));
}

TEST(DigitsPictures, MayComeThroughAPipe) {
  const std::string path = testing::TempDir() + "/pipe";
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  std::thread writer([&] { std::ofstream(path) << std::ifstream(kPicture).rdbuf(); });
  const Outcome outcome = RunDigits("--cpu " + path);
  writer.join();
  EXPECT_TRUE(outcome.says(kPictureReads)) << outcome.text;
}

TEST(DigitsPictures, BadInputIsNamed) {
  const std::pair<std::string, const char *> cases[] = {
      {Repaint([](uint32_t) { return 0xFFFFFFFF; }), "the picture is blank"},
      {"missing.png", "missing.png: cannot open"},
      {"examples/digits/data/lines.safetensors", "neither a JPEG nor a PNG"},
      {"--data nowhere", "nowhere/model.onnx"},
      {"--fast", "usage:"}};
  for (const auto &[arguments, words] : cases) {
    const Outcome outcome = RunDigits("--cpu " + arguments);
    EXPECT_GT(outcome.exit_code, 0);
    EXPECT_TRUE(outcome.says(words)) << outcome.text;
  }
}

}  // namespace
