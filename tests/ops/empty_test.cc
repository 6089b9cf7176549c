// Every op on empty tensors whose other sizes are huge. A loop over those would never end.
#include <set>

#include "tests/support/harness.h"

namespace {

constexpr int64_t kHuge = int64_t{1} << 40;

// Each input's shape is spelt in letters, and a letter takes every size in turn. A leading # makes
// it int64, and a leading ? bool.
struct Family {
  const char *op;
  std::vector<std::string> inputs;
  std::vector<Attribute> attributes = {};
};

std::vector<Family> Families() {
  const std::vector<Attribute> padded = {{"kernel", 2}, {"padding", 1}};
  const std::vector<Attribute> tall = {{"kernel", kHuge, 2}, {"padding", int64_t{0}, 1}};
  std::vector<Family> all = {
      {"sgemm", {"abc", "acd"}},
      {"sgemm", {"abcd", "dc", "c"}},
      {"ctc_loss", {"abc", "#bd", "#b", "#b"}},
      {"ctc_loss_backward", {"abc", "#bd", "#b", "#b"}},
      {"unique", {"abc"}, {{"return_inverse", true}, {"return_counts", true}}},
      {"batch_norm", {"abcd", "b", "b", "b", "b"}},
      {"batch_norm", {"abc"}, {{"training", true}}},
      {"batch_norm_backward", {"abc", "abc", "b", "b", "b"}},
      {"unfold", {"abcd"}, padded},
      {"unfold", {"abc"}, tall},
      {"fold", {"abc"}, {{"kernel", 1}, {"output_size", kHuge, 1}}},
      {"fold", {"abc"}, {{"kernel", 2}, {"padding", 1}, {"output_size", kHuge - 1, 0}}},
      {"fold", {"abc"}, {{"kernel", kHuge, 1}, {"output_size", kHuge, 1}}},
      {"copy", {"abc"}, {{"dtype", "int8"}}},
      {"conv2d", {"abcd", "ebfg"}, {{"padding", 1}}},
      {"conv", {"abcd", "ebfg"}, {{"padding", Shape{1, 0, 0, 1}}}},
      {"max_pool", {"abcd"}, {{"kernel", kHuge, 1}, {"padding", int64_t{0}, 1}}},
      {"col2im", {"abc"}, {{"kernel", 1}, {"output_size", kHuge}}},
      {"matmul", {"abc", "cd", "d"}},
      {"layer_norm", {"abc", "c", "d"}, {{"return_statistics", true}}},
      {"pointwise", {"abc", "bc"}, {{"program", "a b add"}}},
      {"attention", {"abc", "adc", "ade", "f"}},
      {"where", {"?ab", "cb", "d"}},
      {"concat", {"ab", "cb"}},
      {"gather", {"abc", "#de"}, {{"dim", 1}}},
      {"gather_nd", {"abc", "#de"}},
      {"pad", {"abc"}, {{"pads", 1, 1}, {"dims", 1}}},
      {"tile", {"abc"}, {{"repeats", Shape{1, 2, 0}}}},
      {"first_occurrence", {"#ab"}},
      {"scatter_nd", {"ab", "#cd", "cb"}},
      {"avg_pool", {"abcd"}, {{"kernel", kHuge, 1}, {"padding", int64_t{0}, 1}}},
      {"resize", {"abc"}, {{"sizes", 2}, {"dims", 1}}},
      {"rand_like", {"abc"}},
      {"sum", {"#abc"}, {{"dims", 1}}},
  };
  for (const char *op : kUnaryOps) all.push_back({op, {"abc"}});
  for (const char *op : kBinaryOps) all.push_back({op, {"abc", "de"}});
  for (const char *op : kBitwiseOps) all.push_back({op, {"#abc", "#de"}});
  for (const char *op : kComparisonOps) all.push_back({op, {"abc", "de"}});
  for (const char *op : kReductionOps) {
    for (const Shape &dims : {Shape{}, {0}, {1}, {0, 2}})
      all.push_back({op, {"abc"}, {{"dims", dims}}});
  }
  for (const char *op : {"max_pool2d", "avg_pool2d"}) {
    all.push_back({op, {"abcd"}, padded});
    all.push_back({op, {"abc"}, tall});
  }
  for (const int dim : {0, 1, 2}) {
    for (const char *op :
         {"softmax", "log_softmax", "argmax", "unique", "topk", "cumsum", "cumprod"})
      all.push_back({op, {"abc"}, {{"dim", dim}}});
    all.push_back(
        {"unique", {"abc"}, {{"dim", dim}, {"consecutive", true}, {"return_counts", true}}});
  }
  return all;
}

class Empty : public DeviceTest {
 protected:
  // Returns false unless an input is empty, and each of the others is small.
  bool MakeInputs(const Family &family, int choices, std::vector<Tensor> *inputs) {
    bool has_empty = false;
    for (const std::string &letters : family.inputs) {
      Shape shape;
      for (const char letter : letters.substr(letters[0] < 'a'))
        shape.push_back(
            Shape{0, 1, kHuge}[choices / static_cast<int>(std::pow(3, letter - 'a')) % 3]);
      const bool is_empty = std::count(shape.begin(), shape.end(), 0) > 0;
      if (std::count(shape.begin(), shape.end(), kHuge) > is_empty) return false;
      has_empty |= is_empty;
      const bool is_index = letters[0] == '#';
      const tenon_dtype dtype = is_index            ? TENON_INT64
                                : letters[0] == '?' ? TENON_BOOL
                                                    : TENON_FLOAT32;
      EXPECT_OK(tenon_tensor_from_values(request_, &kZero, dtype, static_cast<int>(shape.size()),
                                         shape.data(), &inputs->emplace_back()));
    }
    return has_empty;
  }

  static constexpr int64_t kZero = 0;
};

TEST_P(Empty, EveryOpAnswersAtOnce) {
  std::set<std::string> answered = {"arange", "nms"};  // These need sizes that are not tried here.
  for (const Family &family : Families()) {
    char last = 'a';
    for (const std::string &letters : family.inputs)
      last = std::max(last, *std::max_element(letters.begin(), letters.end()));
    for (int choices = 0; choices < std::pow(3, last - 'a' + 1); choices++) {
      std::vector<Tensor> inputs, outputs;
      if (!MakeInputs(family, choices, &inputs)) continue;
      const tenon_status status =
          Invoke({family.op, {}, family.attributes}, inputs, &outputs, true);
      // The result of an empty input can be huge.
      if (status != TENON_OK && status != TENON_OUT_OF_MEMORY) EXPECT_INVALID(status, family.op);
      if (status == TENON_OK) answered.insert(family.op);
      // An index into an empty dimension is out of range.
      const tenon_status waited = tenon_request_wait(request_);
      if (waited != TENON_OK)
        ASSERT_TRUE(Fails(waited, TENON_INVALID_ARGUMENT, {family.op, "s has 0"})) << choices;
    }
  }
  for (int i = 0; const tenon_op *op = tenon_op_at(runtime(), i); i++)
    EXPECT_TRUE(answered.count(op->name)) << op->name;
}

ON_EVERY_DEVICE(Empty);

}  // namespace
