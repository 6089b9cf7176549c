// resize, nms, avg_pool and rand_like. tests/model/lowerings_test.py tries their many attributes.
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

class VisionOps : public DeviceTest {};

TEST_P(VisionOps, LinearResizingKeepsAPlaneInEveryTypeAndLayout) {
  const auto plane = [](tenon_dtype dtype, int64_t height, int64_t width) {
    Array x(dtype, {2, 3, height, width});
    for (int64_t i = 0; i < x.size(); i++) {
      const int64_t image = i / width / height, row = i / width % height, column = i % width;
      x[i] = static_cast<double>(image) +
             8.0 * static_cast<double>(row) / static_cast<double>(height - 1) +
             16.0 * static_cast<double>(column) / static_cast<double>(width - 1);
    }
    return x;
  };
  for (const tenon_dtype dtype : kFloatTypes) {
    Conforms(
        {"resize",
         {plane(dtype, 3, 9)},
         {{"sizes", 9, 5}, {"dims", 2, 3}, {"mode", "linear"}, {"coordinates", "align_corners"}}},
        {plane(dtype, 9, 5)});
  }
}

TEST_P(VisionOps, NearestResizingTakesEveryType) {
  for (const tenon_dtype dtype : AllTypes()) {
    const Array x(dtype, {1, 2}, {1, 0});
    Conforms({"resize", {x}, {{"sizes", 2, 4}}}, {Array(dtype, {2, 4}, {1, 1, 0, 0, 1, 1, 0, 0})});
    Conforms({"resize", {x}, {{"sizes", 1, 2}}}, {x});
  }
  Refuses({"resize", {Array(F32, {2, 2})}, {{"sizes", 3}}}, {"an item for each"});
  Refuses({"resize", {Array(F32, {0})}, {{"sizes", 3}}}, {"is empty"});
  Refuses({"resize", {Array(F32, {2})}, {{"sizes", -3}}}, {"cannot be resized to -3"});
  Refuses({"resize", {Array(TENON_INT8, {2})}, {{"sizes", 3}, {"mode", "cubic"}}}, {"int8"});
}

// Each box overlaps only its neighbours, so every other one is kept.
TEST_P(VisionOps, ABoxThatIsSuppressedSuppressesNoOther) {
  const int64_t count = 600;
  Array boxes(F32, {2, count, 4}), candidates(TENON_BOOL, {2, count}, 1), kept = candidates;
  candidates[count] = 0;
  for (int64_t i = 0; i < 2 * count; i++) {
    boxes[4 * i] = static_cast<double>(i + 4), boxes[4 * i + 2] = static_cast<double>(i),
              boxes[4 * i + 3] = 1;
    kept[i] = i % 2 == i / count && i % count < 400;
  }
  Conforms({"nms", {boxes, candidates}, {{"limit", 200}}}, {kept});
  const Array none(TENON_BOOL, {2, 0});
  Conforms({"nms", {Array(F32, {2, 0, 4}), none}}, {none});
  Refuses({"nms", {boxes, none}}, {"candidates has shape [2, 0]"});
}

TEST_P(VisionOps, AnAverageCountsThePaddingButNotWhatCeilModeAdds) {
  for (const tenon_dtype dtype : kFloatTypes) {
    const auto check = [&](const Attribute &attribute, const std::vector<double> &means) {
      Conforms({"avg_pool",
                {Array(dtype, {1, 1, 4}, {6, 12, 18, 24})},
                {{"kernel", 3}, {"stride", 2}, {"padding", 1}, {"ceil_mode", true}, attribute}},
               {Array(dtype, {1, 1, 3}, means)});
    };
    check({"count_include_pad", true}, {6, 18, 12});
    check({"count_include_pad", false}, {9, 18, 24});
    check({"divisor_override", 1}, {18, 54, 24});
  }
}

TEST_P(VisionOps, ASeedGivesTheSameNumbersBelowOne) {
  for (const tenon_dtype dtype : kFloatTypes) {
    const Array x(dtype, {9, 999}), y = Results({"rand_like", {x}, {{"seed", 7}}}).at(0);
    Conforms({"rand_like", {x}, {{"seed", 7}}}, {y});
    const auto [least, most] = std::minmax_element(y.values.begin(), y.values.end());
    EXPECT_TRUE(*least >= 0 && *least < 0.01 && *most > 0.99 && *most < 1);
    EXPECT_NE(Results({"rand_like", {x}}).at(0).values, Results({"rand_like", {x}}).at(0).values);
  }
}

ON_EVERY_DEVICE(VisionOps);

}  // namespace
