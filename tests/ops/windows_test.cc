// unfold and fold.
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

struct Geometry {
  Shape image;  // [N, C, H, W] or [C, H, W]
  Shape kernel, stride = {1, 1}, padding = {0, 0}, dilation = {1, 1};

  int64_t pixels(int axis) const { return image.end()[axis - 2]; }
  int64_t room(int axis) const {
    return pixels(axis) + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1;
  }
  int64_t windows(int axis) const { return room(axis) / stride[axis] + 1; }

  Shape columns() const {
    Shape shape(image.begin(), image.end() - 2);
    shape.back() *= kernel[0] * kernel[1];
    shape.push_back(windows(0) * windows(1));
    return shape;
  }

  // The pixel that an element of the columns stands for, or -1 for padding.
  int64_t PixelOf(int64_t index) const {
    const int64_t window = index % columns().back(), row = index / columns().back();
    const int64_t tap = row % (kernel[0] * kernel[1]), plane = row / (kernel[0] * kernel[1]);
    const int64_t y = window / windows(1) * stride[0] + tap / kernel[1] * dilation[0] - padding[0];
    const int64_t x = window % windows(1) * stride[1] + tap % kernel[1] * dilation[1] - padding[1];
    const bool inside = y >= 0 && y < pixels(0) && x >= 0 && x < pixels(1);
    return inside ? (plane * pixels(0) + y) * pixels(1) + x : -1;
  }

  std::vector<Attribute> attributes() const {
    return {{"kernel", kernel[0], kernel[1]},
            {"stride", stride[0], stride[1]},
            {"padding", padding[0], padding[1]},
            {"dilation", dilation[0], dilation[1]}};
  }
};

class Windows : public DeviceTest {
 protected:
  void Check(tenon_dtype dtype, const Geometry &g) {
    SCOPED_TRACE(
        testing::PrintToString(std::vector{g.image, g.kernel, g.stride, g.padding, g.dilation}));
    const Array image = Normal(dtype, g.image), columns = Normal(dtype, g.columns());
    Array unfolded(dtype, g.columns()), folded(dtype, g.image);
    for (int64_t i = 0; i < columns.size(); i++) {
      const int64_t pixel = g.PixelOf(i);
      if (pixel < 0) continue;
      unfolded[i] = image[pixel];
      folded[pixel] += columns[i];
    }
    Conforms({"unfold", {image}, g.attributes()}, {unfolded});
    Call fold = {"fold", {columns}, g.attributes()};
    fold.attributes.emplace_back("output_size", g.pixels(0), g.pixels(1));
    Conforms(fold, {folded}, 8, std::sqrt(g.kernel[0] * g.kernel[1]));
  }
};

TEST_P(Windows, CommonConvolutionsInEveryType) {
  for (const tenon_dtype dtype : kFloatTypes) {
    Check(dtype, {{2, 3, 8, 8}, {3, 3}, {1, 1}, {1, 1}});
    Check(dtype, {{1, 5, 15, 13}, {7, 7}, {2, 2}, {3, 3}});
    Check(dtype, {{3, 8, 12}, {4, 4}, {4, 4}});
  }
}

TEST_P(Windows, RandomGeometries) {
  for (int done = 0; done < 30;) {
    const auto pair = [&](int64_t low, int64_t high) {
      return Shape{Integer(low, high), Integer(low, high)};
    };
    const Geometry g = {{Integer(1, 3), Integer(1, 3), Integer(1, 12), Integer(1, 12)},
                        pair(1, 5),
                        pair(1, 4),
                        pair(0, 4),
                        pair(1, 4)};
    if (g.room(0) < 0 || g.room(1) < 0) continue;
    Check(F32, g);
    done++;
  }
}

TEST_P(Windows, RowsOfColumnsThatStartOffAVector) {
  for (const tenon_dtype dtype : kFloatTypes) Check(dtype, {{2, 33, 35}, {3, 3}, {1, 1}, {1, 1}});
  Check(F32, {{19, 46, 49}, {7, 7}, {2, 2}, {3, 3}});
  Check(F32, {{3, 1027, 1}, {2, 1}});
}

TEST_P(Windows, LongStridesAndPatchesThatLeaveAMargin) {
  for (const tenon_dtype dtype : kFloatTypes) Check(dtype, {{2, 2, 67, 70}, {16, 16}, {16, 16}});
  Check(F32, {{2, 100, 131}, {5, 7}, {5, 7}, {6, 2}});
  Check(F32, {{1, 2, 60, 63}, {11, 11}, {4, 4}, {2, 2}, {2, 1}});
  Check(F32, {{1, 3, 9001}, {1, 10}, {1, 10}, {0, 3}});
}

TEST_P(Windows, OneDimensionalSignals) {
  Check(F32, {{1, 1, 1, 3000}, {1, 400}, {1, 160}, {0, 200}});
  Check(F32, {{2, 1, 1025}, {1, 5}, {1, 1}, {0, 2}, {1, 3}});
  Check(F32, {{1, 1, 4000}, {1, 700}, {1, 600}, {0, 50}, {1, 2}});
  Check(F32, {{2, 700, 1}, {3, 1}, {2, 1}});
  Check(F32, {{2, 1, 6001}, {1, 200}, {1, 70}, {0, 100}});
  Check(TENON_FLOAT16, {{1, 1, 7000}, {1, 65}, {1, 100}});
  Check(F32, {{1, 3, 500}, {2, 70}, {2, 3}, {1, 9}, {1, 2}});
}

TEST_P(Windows, EmptyAndExtremeShapes) {
  Check(F32, {{0, 3, 4, 4}, {2, 2}});
  Check(F32, {{2, 0, 4, 4}, {2, 2}});
  Check(F32, {{1, 2, 0, 4}, {2, 2}, {1, 1}, {1, 0}});
  Check(F32, {{1, 2, 3, 3}, {2, 1}, {INT64_MAX, 1}, {0, 0}, {1, INT64_MAX}});
  Check(F32, {{1, 2, 3, 3}, {2, 2}, {1L << 33, 1}, {1L << 33, 0}});  // Needs 64-bit coordinates.
  Check(F32, {{70000, 1, 1, 2}, {1, 2}});
}

TEST_P(Windows, OneIntegerServesAsAPair) {
  Conforms({"unfold", {Array(F32, {1, 2, 2}, {1, 2, 3, 4})}, {{"kernel", 2}}},
           {Array(F32, {4, 1}, {1, 2, 3, 4})});
}

TEST_P(Windows, RefuseBadInput) {
  const Array x(F32, {1, 2, 4, 4}), columns(F32, {1, 8, 9});
  Refuses({"unfold", {x}}, {"kernel is [0, 0]", "at least 1"});
  Refuses({"unfold", {Array(F32, {4, 4})}, {{"kernel", 2}}}, {"x has shape [4, 4]", "rank"});
  Refuses({"unfold", {Array(TENON_INT32, {1, 4, 4})}, {{"kernel", 2}}}, {"x has dtype int32"});
  Refuses({"unfold", {x}, {{"kernel", 2, 5}}}, {"kernel 5", "width of 4"});
  Refuses({"unfold", {x}, {{"kernel", 2}, {"stride", 0}}}, {"stride is [0, 0]"});
  Refuses({"unfold", {x}, {{"kernel", 2}, {"padding", -1}}}, {"padding is [-1, -1]"});
  Refuses({"unfold", {x}, {{"kernel", 2}, {"dilation", INT64_MAX}}}, {"dilation", "does not fit"});
  Refuses({"unfold", {x}, {{"kernel", 2}, {"padding", INT64_MAX}}}, {"padding", "overflow"});
  Refuses({"unfold", {x}, {{"kernel", 2}, {"padding", 1L << 40}}}, {"padding", "overflow"});
  Refuses({"unfold", {x}, {{"kernel", 1.5}}}, {"kernel must be a pair"});
  Refuses({"fold", {columns}, {{"kernel", 2}}}, {"output_size", "must be given"});
  Refuses({"fold", {columns}, {{"kernel", 3}, {"output_size", 5}}}, {"columns", "multiple", "9"});
  Refuses({"fold", {columns}, {{"kernel", 2}, {"output_size", 5}}}, {"columns", "16 windows"});
  Refuses({"fold", {x}, {{"kernel", 2}, {"output_size", 4}}}, {"columns has shape", "rank"});
  Refuses({"fold",
           {Array(F32, {1, 1})},
           {{"kernel", 1}, {"output_size", 1L << 40}, {"stride", 1L << 40}}},
          {"image", "overflows"});
}

ON_EVERY_DEVICE(Windows);

}  // namespace
