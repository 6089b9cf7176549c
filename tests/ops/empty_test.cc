// Every op on empty tensors whose other sizes are huge. A loop over those would never end.
#include <set>

#include "tests/support/harness.h"

namespace {

constexpr int64_t kHuge = int64_t{1} << 40;

// Each input's shape is spelt in letters, and a letter takes every size in turn.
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
      {"ctc_loss", {"abc", "bd", "b", "b"}},
      {"ctc_loss_backward", {"abc", "bd", "b", "b"}},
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
  };
  for (const char *op : kUnaryOps) all.push_back({op, {"abc"}});
  for (const char *op : kBinaryOps) all.push_back({op, {"abc", "de"}});
  for (const char *op : kReductionOps) {
    for (const Shape &dims : {Shape{}, {0}, {1}, {0, 2}})
      all.push_back({op, {"abc"}, {{"dims", dims}}});
  }
  for (const char *op : {"max_pool2d", "avg_pool2d"}) {
    all.push_back({op, {"abcd"}, padded});
    all.push_back({op, {"abc"}, tall});
  }
  for (const int dim : {0, 1, 2}) {
    for (const char *op : {"log_softmax", "argmax", "unique"})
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
      for (const char letter : letters)
        shape.push_back(
            Shape{0, 1, kHuge}[choices / static_cast<int>(std::pow(3, letter - 'a')) % 3]);
      const bool is_empty = std::count(shape.begin(), shape.end(), 0) > 0;
      if (std::count(shape.begin(), shape.end(), kHuge) > is_empty) return false;
      has_empty |= is_empty;
      const bool is_index = strstr(family.op, "ctc") && !inputs->empty();
      const tenon_dtype dtype = is_index ? TENON_INT64 : TENON_FLOAT32;
      EXPECT_OK(tenon_tensor_from_values(request_, &kZero, dtype, static_cast<int>(shape.size()),
                                         shape.data(), &inputs->emplace_back()));
    }
    return has_empty;
  }

  static constexpr int64_t kZero = 0;
};

TEST_P(Empty, EveryOpAnswersAtOnce) {
  std::set<std::string> answered;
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
      ASSERT_OK(tenon_request_wait(request_)) << family.op << " " << choices;
    }
  }
  for (int i = 0; const tenon_op *op = tenon_op_at(runtime(), i); i++)
    EXPECT_TRUE(answered.count(op->name)) << op->name;
}

ON_EVERY_DEVICE(Empty);

}  // namespace
