// The ops of tenon/index_ops.h.
#include <map>

#include "tests/support/coordinates.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32, I32 = TENON_INT32, I64 = TENON_INT64;
constexpr tenon_dtype kEverySize[] = {TENON_INT8, TENON_FLOAT16, F32, I64};

class IndexOps : public DeviceTest {
 protected:
  // The CPU refuses the call, and a GPU reports at the next wait.
  void Reports(const Call &call, const char *words) {
    std::vector<Tensor> outputs;
    const tenon_status status = Invoke(call, UploadInputs(call), &outputs);
    EXPECT_INVALID(on_gpu() ? tenon_request_wait(request_) : status, call.op, words);
  }
};

TEST_P(IndexOps, WhereBroadcastsAllThree) {
  for (const tenon_dtype dtype : kEverySize) {
    const Array condition = Integers(TENON_BOOL, {4, 1, 9}, 0, 1),
                a = Integers(dtype, {5, 9}, -99, 99), b = Integers(dtype, {4, 1, 1}, -99, 99);
    Array out(dtype, {4, 5, 9});
    for (int64_t i = 0; i < out.size(); i++)
      out[i] = condition[Project(i, out.shape, condition.shape)] != 0 ? a[i % 45] : b[i / 45];
    Conforms({"where", {condition, a, b}}, {out});
    Refuses({"where", {a, a, a}}, {"condition has dtype", "bool"});
  }
}

TEST_P(IndexOps, Concat) {
  const Array a(I32, {2, 1}, {1, 2}), b(I32, {2, 2}, {3, 4, 5, 6}), none(I32, {2, 0});
  Conforms({"concat", {a, none, b}, {{"dim", -1}}}, {Array(I32, {2, 3}, {1, 3, 4, 2, 5, 6})});
  Conforms({"concat", {a, a}, {{"dim", 0}}}, {Array(I32, {4, 1}, {1, 2, 1, 2})});
  Refuses({"concat", {a, b}, {{"dim", 0}}}, {"parts[1] has shape [2, 2]", "[2, 1]"});
}

TEST_P(IndexOps, GatherAlongEveryDim) {
  for (const tenon_dtype dtype : kEverySize) {
    const Array x = Integers(dtype, {3, 5, 16}, -99, 99);
    for (int dim = 0; dim < 3; dim++) {
      const Array indices = Integers(dim ? I64 : I32, {7}, -x.shape[dim], x.shape[dim] - 1);
      Shape shape = x.shape;
      shape[dim] = 7;
      Array out(dtype, shape);
      for (int64_t i = 0; i < out.size(); i++) {
        Shape at = CoordinatesOf(i, shape);
        at[dim] = (static_cast<int64_t>(indices[at[dim]]) + x.shape[dim]) % x.shape[dim];
        out[i] = x[IndexOf(at, x.shape)];
      }
      Conforms({"gather", {x, indices}, {{"dim", dim}}}, {out});
    }
  }
}

TEST_P(IndexOps, GatherNdWithAndWithoutBatches) {
  const Array x(F32, {2, 2, 2}, {0, 1, 2, 3, 4, 5, 6, 7}), pairs(I64, {2, 2}, {0, 1, -1, 0});
  Conforms({"gather_nd", {x, pairs}, {{"batch_dims", 0}}}, {Array(F32, {2, 2}, {2, 3, 4, 5})});
  Conforms({"gather_nd", {x, pairs}, {{"batch_dims", 1}}}, {Array(F32, {2}, {1, 6})});
  Refuses({"gather_nd", {x, pairs}, {{"batch_dims", 2}}}, {"does not hold coordinates"});
}

TEST_P(IndexOps, AnIndexOutOfRangeIsReported) {
  const Array x(F32, {3, 4});
  Reports({"gather", {x, Array(I64, {2}, {0, 1e15})}, {{"dim", 0}}},
          "has 1000000000000000, but must be -3 to 2");
  Reports({"gather_nd", {x, Array(I32, {2}, {0, -5})}, {{"batch_dims", 0}}},
          "has -5, but must be -4 to 3");
  Reports({"first_occurrence", {Array(I64, {2}, {0, 3})}, {{"count", 3}}},
          "has 3, but must be 0 to 2");
}

TEST_P(IndexOps, PadInEveryMode) {
  for (const tenon_dtype dtype : kEverySize) {
    const Array x(dtype, {3}, {1, 2, 3}), square(dtype, {2, 2}, {1, 2, 3, 4});
    const auto check = [&](const char *mode, const Shape &pads, const std::vector<double> &out) {
      Conforms({"pad", {x}, {{"pads", pads}, {"mode", mode}}},
               {Array(dtype, {static_cast<int64_t>(out.size())}, out)});
    };
    check("constant", {1, -1}, {0, 1, 2});
    check("constant", {-4, 2}, {0});
    check("reflect", {5, 1}, {2, 1, 2, 3, 2, 1, 2, 3, 2});
    check("edge", {2, 1}, {1, 1, 1, 2, 3, 3});
    check("wrap", {-1, 3}, {2, 3, 2, 3, 2});
    Conforms({"pad", {square, Array(dtype, {}, 9)}, {{"pads", int64_t{1}, 0}, {"dims", -2}}},
             {Array(dtype, {3, 2}, {9, 9, 1, 2, 3, 4})});
    Conforms({"tile", {square}, {{"repeats", Shape{1, 2}}}},
             {Array(dtype, {2, 4}, {1, 2, 1, 2, 3, 4, 3, 4})});
    Refuses({"pad", {x}, {{"pads", -3, 1}, {"mode", "edge"}}}, {"no element to pad with"});
    Refuses({"tile", {x}, {{"repeats", -1}}}, {"repeats [-1]"});
  }
}

TEST_P(IndexOps, ArangeAndFirstOccurrence) {
  for (const tenon_dtype dtype : kEverySize)
    Conforms({"arange", {Array(dtype, {}, 4), Array(dtype, {1}, -3)}, {{"count", 3}}},
             {Array(dtype, {3}, {4, 1, -2})});
  Conforms({"first_occurrence", {Array(I64, {5}, {2, 2, 0, 2, 0})}, {{"count", 3}}},
           {Array(I64, {3}, {2, -1, 0})});
}

TEST_P(IndexOps, ScatterJoinsRepeatedIndicesInOrder) {
  for (const tenon_dtype dtype : {I32, F32, TENON_FLOAT16}) {
    const Array x = Integers(dtype, {5, 3}, -9, 9), indices = Integers(I64, {300, 1}, -5, 3),
                updates = Integers(dtype, {300, 3}, -5, 5);
    Array replaced = x, added = x, least = x;
    for (int64_t i = 0; i < updates.size(); i++) {
      const int64_t at = (static_cast<int64_t>(indices[i / 3]) + 5) % 5 * 3 + i % 3;
      replaced[at] = updates[i], added[at] += updates[i],
      least[at] = std::min(least[at], updates[i]);
    }
    Conforms({"scatter_nd", {x, indices, updates}}, {replaced});
    Conforms({"scatter_nd", {x, indices, updates}, {{"join", "add"}}}, {added});
    Conforms({"scatter_nd", {x, indices, updates}, {{"join", "min"}}}, {least});
    Reports({"scatter_nd", {x, Array(I64, {300, 1}, 5), updates}},
            "indices has 5, but must be -5 to 4");
    Refuses({"scatter_nd", {x, indices, x}}, {"updates has shape [5, 3]", "[300, 3]"});
  }
}

TEST_P(IndexOps, TopkIsAStableSort) {
  for (const auto &[length, k] :
       {std::pair{1, 1}, {64, 64}, {65, 3}, {1000, 130}, {700, 700}, {9, 0}}) {
    for (const tenon_dtype dtype : kEverySize) {
      const bool largest = Integer(0, 1);
      const Array x = Integers(dtype, {length, 2}, -50, 50);
      Array values(dtype, {k, 2}), indices(I64, {k, 2});
      for (int64_t column = 0; column < 2; column++) {
        std::multimap<double, int64_t> sorted;
        for (int64_t i = 0; i < length; i++)
          sorted.emplace(x[2 * i + column] * (largest ? -1 : 1), i);
        auto entry = sorted.begin();
        for (int64_t i = column; i < values.size(); i += 2, ++entry)
          values[i] = x[2 * entry->second + column],
          indices[i] = static_cast<double>(entry->second);
      }
      Conforms({"topk", {x}, {{"k", k}, {"dim", 0}, {"largest", largest}}}, {values, indices});
    }
  }
  Conforms({"topk", {Array(F32, {4}, {-0.0, INFINITY, 0, NAN})}, {{"k", 3}}},
           {Array(F32, {3}, {NAN, INFINITY, 0}), Array(I64, {3}, {3, 1, 0})});
  Refuses({"topk", {Array(F32, {4})}, {{"k", 5}}}, {"k is 5", "[4]"});
}

TEST_P(IndexOps, RunningTotalsCrossTheirChunks) {
  for (const int64_t length : {1, 256, 257, 70000}) {
    for (const tenon_dtype dtype : {I32, F32}) {
      const Array x = Integers(dtype, {length, 2}, -3, 3);
      Array sums = x, signs = x;
      for (double &value : signs.values) value = value < 0 ? -1 : 1;
      Array products = signs;
      for (int64_t i = 2; i < x.size(); i++) sums[i] += sums[i - 2], products[i] *= products[i - 2];
      Conforms({"cumsum", {x}, {{"dim", 0}}}, {sums});
      Conforms({"cumprod", {signs}, {{"dim", -2}}}, {products});
    }
  }
}

ON_EVERY_DEVICE(IndexOps);

}  // namespace
