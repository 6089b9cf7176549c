#include <algorithm>
#include <numeric>

#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32, I64 = TENON_INT64;
using Item = std::vector<double>;

Outputs Reference(const Array &x, std::optional<int> dim, bool consecutive) {
  const int64_t count = dim ? x.shape[*dim] : x.size();
  const int64_t inner =
      dim ? std::accumulate(x.shape.begin() + *dim + 1, x.shape.end(), 1L, std::multiplies<>()) : 1;
  std::vector<Item> items(count);
  for (int64_t i = 0; i < x.size(); i++) items[i / inner % count].push_back(x[i]);
  Shape order(count), firsts;
  std::iota(order.begin(), order.end(), 0);
  const auto nan_last = [](double a, double b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  };
  const auto less = [&](int64_t a, int64_t b) {
    return std::lexicographical_compare(items[a].begin(), items[a].end(), items[b].begin(),
                                        items[b].end(), nan_last);
  };
  if (!consecutive) std::stable_sort(order.begin(), order.end(), less);

  Array inverse(I64, dim ? Shape{count} : x.shape);
  std::vector<double> counts;
  for (const int64_t item : order) {
    if (firsts.empty() || items[item] != items[firsts.back()])
      firsts.push_back(item), counts.push_back(0);
    counts.back()++;
    inverse[item] = static_cast<double>(firsts.size() - 1);
  }
  const auto runs = static_cast<int64_t>(firsts.size());
  Shape shape = dim ? x.shape : Shape{0};
  shape[dim.value_or(0)] = runs;
  Array values(x.dtype, shape);
  for (int64_t i = 0; i < values.size(); i++) {
    values[i] = items[firsts[i / inner % runs]][i / inner / runs * inner + i % inner];
  }
  return {values, inverse, Array(I64, {runs}, counts)};
}

class Unique : public DeviceTest {
 protected:
  static Call Ask(const Array &x, std::optional<int> dim, bool consecutive, bool inverse,
                  bool counts) {
    Call call = {
        "unique",
        {x},
        {{"consecutive", consecutive}, {"return_inverse", inverse}, {"return_counts", counts}}};
    if (dim) call.attributes.emplace_back("dim", *dim);
    return call;
  }

  void Check(const Array &x, std::optional<int> dim = std::nullopt, bool every_layout = false) {
    SCOPED_TRACE(tenon_dtype_name(x.dtype) + testing::PrintToString(x.shape));
    for (const bool consecutive : {false, true}) {
      const Outputs expected = Reference(x, dim, consecutive);
      const Call call = Ask(x, dim, consecutive, true, true);
      if (every_layout) Conforms(call, expected);
      const std::vector<Array> all = Results(call);
      for (int i = 0; i < 3; i++) EXPECT_TRUE(Close(all.at(i), *expected[i])) << "output " << i;
      EXPECT_TRUE(Close(Results(Ask(x, dim, consecutive, false, false)).at(0), *expected[0]));
    }
  }

  Array Few(tenon_dtype dtype, const Shape &shape, int64_t spread) {
    return Integers(dtype, shape, dtype >= TENON_INT8 ? -spread : 0, spread);
  }

  // A third of the elements repeat others.
  Array Spanning(int bits, int64_t count) {
    Array x = Integers(I64, {count}, -7, (int64_t{1} << bits) - 8);
    for (int64_t i = 0; i < x.size(); i += 3) x[i] = x[i / 100];
    return x;
  }
};

TEST_P(Unique, EveryType) {
  for (const tenon_dtype dtype : AllTypes()) {
    Check(Few(dtype, {5, 13}, 4), std::nullopt, dtype == F32);
    Check(Few(dtype, {16385}, 120));
    Check(Few(dtype, {40, 3}, 1), 0);
  }
}

TEST_P(Unique, TheEndsOfEachRange) {
  Check(Array(TENON_INT8, {4}, {127, -128, 0, -128}));
  Check(Array(TENON_UINT32, {3}, {4294967295, 0, 4294967295}));
  Check(Array(I64, {4}, {0x1p62, -0x1p63, -1, 0x1p62}));
  Check(Array(TENON_UINT64, {3}, {0x1p63, 1, 0x1.8p63}));
  Check(Array(TENON_FLOAT64, {5}, {5e-324, -5e-324, 1.7e308, 0, -1.7e308}));
}

TEST_P(Unique, CountsRoundATileAndTheRankSort) {
  for (const int64_t count : {1, 2, 31, 32, 33, 1025, 8191, 8192, 8193, 12288, 20001}) {
    Check(Few(I64, {count}, count / 3));
  }
  Check(Normal(F32, {9000}));
  Check(Array(TENON_INT32, {9000}, 5));
}

// Ranges on both sides of what a bitmap holds.
TEST_P(Unique, EveryWidthOfRange) {
  for (const int bits : {0, 5, 13, 19, 20, 24, 25, 33, 41, 52}) {
    Array x = Spanning(bits, 20001);
    Check(x);
    for (double &value : x.values) value *= 1024;
    Check(x);
  }
  Check(Integers(TENON_UINT32, {30000}, 0, UINT32_MAX));
  Check(Integers(TENON_INT16, {30000}, INT16_MIN, INT16_MAX));
  Check(Integers(F32, {30000}, -3000, 3000));
  for (const tenon_dtype dtype : kFloatTypes) Check(Normal(dtype, {13000}));
  Check(Array(F32, {9000}, NAN));
}

// Counts round a whole number of runs, for merges of two and of four.
TEST_P(Unique, MergesRunsWithTheLeastAndGreatestKeys) {
  for (const int64_t count : {8193, 12288, 16384, 16385, 32769}) {
    Array x = Integers(TENON_UINT32, {count}, 0, UINT32_MAX);
    for (int64_t i = 0; i < count; i += 3) x[i] = i % 2 ? 0 : UINT32_MAX;
    Check(x);
    std::sort(x.values.rbegin(), x.values.rend());
    Check(x);
  }
}

TEST_P(Unique, RunsThatSpanTiles) {
  Array x(I64, {300000});
  for (int64_t i = 0; i < x.size(); i++)
    x[i] = i < 8192 ? 0x1p60 : i < 290000 ? 3 : i < 299999 ? -1 : 0x1p60 + 0x1p8;
  Check(x);
}

TEST_P(Unique, SlicesThatTheirLeadingColumnsDoNotSettle) {
  for (const Shape &shape : {Shape{65, 5}, {700, 40}, {17000, 5}, {9000, 20}}) {
    Array x = Normal(F32, shape);
    Check(x, 0);
    for (int64_t i = 0; i < x.size(); i++) x[i] = i % shape[1] < 3 ? std::round(x[i]) : x[i % 1000];
    Check(x, 0);
  }
}

// Each tie is a group of slices that agree in all but their last column.
TEST_P(Unique, TiesOfEveryLengthAmongSlices) {
  for (const Shape &shape : {Shape{900, 3}, {9000, 4}, {9000, 7}, {300, 300}}) {
    for (const int64_t longest : {2, 32, 34, 200}) {
      Array x = Normal(F32, shape);
      const int64_t width = shape[1];
      for (int64_t row = 1, left = 0; row < shape[0]; row++) {
        left = left ? left - 1 : Integer(0, longest - 1);
        // Rows are taken in a scattered order.
        const int64_t to = row * 7 % shape[0] * width, from = (row - 1) * 7 % shape[0] * width;
        if (left) std::copy_n(&x[from], width - 1, &x[to]);
        x[to + width - 1] = static_cast<double>(Integer(0, 9));
      }
      Check(x, 0);
    }
  }
}

TEST_P(Unique, SlicesOfOneElement) {
  for (const int64_t count : {2, 65, 9000}) {
    Check(Integers(TENON_BOOL, {count}, 0, 1), 0);
    Check(Spanning(52, count), 0);
    for (const tenon_dtype dtype : kFloatTypes) {
      Array x = Normal(dtype, {1, count});
      for (int64_t i = 0; i < count; i += 10) x[i] = i % 3 ? NAN : -0.0;
      Check(x, 1);
    }
  }
}

TEST_P(Unique, SlicesThatFitTheirPrefix) {
  for (const int bits : {4, 8, 12, 16, 20, 24, 28, 32})
    Check(Integers(I64, {8200, 2}, 0, (int64_t{1} << bits) - 1), 0);
}

// Each list gives the bits that the columns span. A prefix has room for 64, or 32 if slices are
// few.
TEST_P(Unique, SlicesWhoseColumnsHaveRangesOfTheirOwn) {
  std::vector<int> late(70, 0);
  late[3] = late[63] = late[64] = late[69] = 2;
  const std::vector<std::vector<int>> layouts = {{0, 0},         {0, 0, 40, 3},   {2, 0, 30, 0},
                                                 {2, 40, 22, 0}, {2, 0, 1, 0, 3}, late};
  for (const int64_t count : {700, 8300}) {
    for (const std::vector<int> &bits : layouts) {
      const auto width = static_cast<int64_t>(bits.size());
      Array x(I64, {count, width});
      for (int64_t i = 0; i < x.size(); i++) {
        const int64_t column = i % width, value = Integer(0, (int64_t{1} << bits[column]) - 1);
        x[i] = static_cast<double>((value << column % 3) - 1000 * column);
      }
      Check(x, 0);
    }
  }
}

TEST_P(Unique, SlicesThatDifferJustPastTheirPrefix) {
  for (const auto &[count, full_columns] : {std::pair{700, 1}, {8300, 2}}) {
    Array x = Integers(TENON_INT32, {count, full_columns + 2}, 0, 1);
    for (int64_t i = 0; i < x.size(); i++) {
      const int64_t column = i % x.shape[1];
      if (column < full_columns) x[i] = x[i] ? INT32_MAX : INT32_MIN;
      if (column == full_columns) x[i] = 5;
    }
    Check(x, 0);
  }
}

TEST_P(Unique, EachNanIsItsOwnValueAndSortsLast) {
  Conforms(Ask(Array(F32, {6}, {7, NAN, 3, 7, NAN, 3}), std::nullopt, false, false, true),
           {Array(F32, {4}, {3, 7, NAN, NAN}), std::nullopt, Array(I64, {4}, {2, 2, 1, 1})});
  const std::vector<double> odd = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1};
  for (const tenon_dtype dtype : kFloatTypes) {
    for (const Shape &shape : {Shape{30, 2}, {4500, 2}, {6, 40}}) {
      Array x(dtype, shape);
      for (double &value : x.values) value = odd[Integer(0, 6)];
      Check(x);
      Check(x, 0);
    }
  }
}

TEST_P(Unique, AlongEveryDim) {
  for (int dim = 0; dim < 3; dim++) Check(Integers(F32, {4, 6, 2}, 0, 1), dim, true);
  Check(Few(I64, {1, 30, 1}, 3), 1, true);
  Check(Few(TENON_INT32, {5000, 2}, 20), 0);
  const Array x = Integers(F32, {2, 9}, 0, 1);
  Conforms(Ask(x, -1, false, true, true), Reference(x, 1, false));
}

TEST_P(Unique, WideSlicesThatDifferLate) {
  for (const int64_t width : {16, 17, 129, 2048, 2049, 50000}) {
    Array x(F32, {4, width}, 1);
    for (int64_t row = 0; row < 4; row++)
      x[row * width + width - 1] = row % 3 ? static_cast<double>(-row) : 5;
    Check(x, 0);
  }
  Check(Few(TENON_INT16, {9, 3000}, 1), 0);
}

TEST_P(Unique, EmptyAndScalarInput) {
  Check(Array(F32, {0}), std::nullopt, true);
  Check(Array(F32, {}, 3), std::nullopt, true);
  Check(Array(F32, {0, 3}), 0, true);
  Check(Array(F32, {0, 3}), 1, true);
  const Call countless = Ask(Array(F32, {1L << 40, 0}), 0, true, false, true);
  Conforms(countless, {Array(F32, {1, 0}), std::nullopt, Array(I64, {1}, 0x1p40)});
}

TEST_P(Unique, NarrowsASuppliedOutputOrRefusesAShortOne) {
  const Call call = Ask(Array(F32, {4}, {3, 1, 3, 2}), std::nullopt, false, true, false);
  std::vector<Tensor> roomy = {Poisoned(F32, {4})}, tight = {Upload(Array(F32, {2}, 9))};
  ASSERT_OK(Invoke(call, UploadInputs(call), &roomy));
  EXPECT_TRUE(Close(Download(roomy[0]), Array(F32, {3}, {1, 2, 3})));
  EXPECT_TRUE(GuardsIntact(roomy[0]));
  EXPECT_INVALID(Invoke(call, UploadInputs(call), &tight), "unique: output values has shape [2]",
                 "[3]");
  EXPECT_TRUE(Close(Download(tight[0]), Array(F32, {2}, 9)));
  EXPECT_EQ(tight[1].storage, nullptr);

  std::vector<Tensor> inputs = UploadInputs(call), in_place = inputs;
  ASSERT_OK(Invoke(call, inputs, &in_place));
  EXPECT_TRUE(Close(Download(in_place[0]), Array(F32, {3}, {1, 2, 3})));
}

TEST_P(Unique, RefusesBadInput) {
  Refuses({"unique", {Array(F32, {2, 3})}, {{"dim", 2}}}, {"dim is 2", "-2 to 1"});
  Refuses({"unique", {Array(F32, {})}, {{"dim", 0}}}, {"dim is 0", "rank 0"});
  Refuses({"unique", {Array(F32, {2})}, {{"sorted", true}}}, {"unknown attribute 'sorted'"});
  Refuses({"unique", {Array(F32, {2})}, {{"consecutive", 2}}}, {"consecutive must be a bool"});
}

ON_EVERY_DEVICE(Unique);

using UniqueOfMany = Unique;

TEST_P(UniqueOfMany, TheLongestMergeAndTheShortestRadixSort) {
  for (const tenon_dtype dtype : kFloatTypes) {
    const int64_t longest = dtype == TENON_FLOAT64 ? 1 << 18 : 1 << 17;
    for (const int64_t count : {longest, longest + 1}) {
      Array x = Normal(dtype, {count});
      for (int64_t i = 0; i < count; i += 1000) x[i] = i % 3 ? NAN : -0.0;
      Check(x);
    }
  }
}

TEST_P(UniqueOfMany, ElementsInEveryNumberOfRadixPasses) {
  for (const int bits : {23, 24, 25, 33, 41, 52}) {
    Array x = Spanning(bits, (1 << 18) + 1);
    for (double &value : x.values) value *= bits % 2 ? 1024 : 1;
    Check(x);
  }
}

// The numbers of distinct ids are for each of their sorts, and for a hash table that gets crowded.
TEST_P(UniqueOfMany, WideIdsThatRepeat) {
  for (const int64_t distinct : {3000, 100'000, 400'000, 1 << 30}) {
    Array x = Integers(I64, {(1 << 21) + 5}, -distinct / 2, distinct / 2);
    for (int64_t i = 0; i < x.size(); i++) x[i] = i % 10 < 3 ? x[i] * 1'000'003 : i % 101 - 50;
    const Outputs expected = Reference(x, std::nullopt, false);
    const std::vector<Array> all = Results(Ask(x, std::nullopt, false, true, true));
    for (int i = 0; i < 3; i++)
      EXPECT_TRUE(Close(all.at(i), *expected[i])) << distinct << ", output " << i;
    EXPECT_TRUE(Close(Results(Ask(x, std::nullopt, false, false, false)).at(0), *expected[0]));
  }
}

// For each quarter of the prefix.
TEST_P(UniqueOfMany, SlicesInEveryNumberOfRadixPasses) {
  for (const int bits : {4, 8, 12, 16, 20, 24, 28, 32})
    Check(Integers(I64, {(1 << 17) + 1, 2}, 0, (int64_t{1} << bits) - 1), 0);
}

TEST_P(UniqueOfMany, ElementsAndSlicesInLargeTiles) {
  constexpr int64_t kCount = (1 << 20) + 77;
  Check(Normal(F32, {kCount}));
  Check(Integers(I64, {kCount}, 0, int64_t{1} << 39));
  Array slices = Integers(F32, {kCount, 3}, -99, 99);
  for (int64_t i = 0; i < slices.size(); i++)
    slices[i] = i % 3 == 2 ? slices[i] : static_cast<float>(i % 7 - 3) / 3;
  Check(slices, 0);
}

ON_THE_GPU(UniqueOfMany);

}  // namespace
