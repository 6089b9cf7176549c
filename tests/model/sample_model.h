// A small ONNX file, written field by field, that has work for every pass and every kind of step.
#ifndef TESTS_MODEL_SAMPLE_MODEL_H_
#define TESTS_MODEL_SAMPLE_MODEL_H_

#include <cmath>
#include <string>
#include <vector>

#include "tenon/model.h"

namespace onnx {

using Bytes = std::string;

inline Bytes Varint(uint64_t value) {
  Bytes bytes;
  for (; value > 127; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

inline Bytes Number(int field, int64_t value) { return Varint(field << 3) + Varint(value); }
inline Bytes Field(int field, const Bytes &bytes) {
  return Varint(field << 3 | 2) + Varint(bytes.size()) + bytes;
}

// Each of these is a field of a graph. A node is named after its first output.
inline Bytes Node(const Bytes &op, const std::vector<Bytes> &inputs,
                  const std::vector<Bytes> &outputs, const Bytes &more = "") {
  Bytes node = Field(3, "/" + outputs[0]) + Field(4, op) + more;
  for (const Bytes &name : inputs) node += Field(1, name);
  for (const Bytes &name : outputs) node += Field(2, name);
  return Field(1, node);
}

// An attribute of a node.
inline Bytes Subgraph(const Bytes &name, const Bytes &graph) {
  return Field(5, Field(1, name) + Field(6, graph) + Number(20, 5));
}

template <typename T>
Bytes Constant(const Bytes &name, const std::vector<int64_t> &shape, const std::vector<T> &values) {
  Bytes tensor =
      Number(2, sizeof(T) == 4 ? 1 : 7) + Field(8, name) +
      Field(9, Bytes(reinterpret_cast<const char *>(values.data()), values.size() * sizeof(T)));
  for (const int64_t size : shape) tensor += Number(1, size);
  return Field(5, tensor);
}

// Float32 [rows, width].
inline Bytes Input(const Bytes &name, int64_t width) {
  const Bytes shape = Field(1, Field(2, "rows")) + Field(1, Number(1, width));
  return Field(11, Field(1, name) + Field(2, Field(1, Number(1, 1) + Field(2, shape))));
}

inline Bytes Output(const Bytes &name) { return Field(12, Field(1, name)); }

inline Bytes Model(const Bytes &graph) {
  return Number(1, 10) + Field(7, graph) + Field(8, Number(2, 20));
}

constexpr int64_t kWidth = 20;

// y = relu(x + 1) / rows, the long way round, and `flat` is x's columns one after another. With
// `depends_on_data`, `distinct` has x's values in order, after a branch and a loop that keep them.
inline Bytes SampleModel(bool depends_on_data) {
  std::vector<float> half_identity(kWidth * kWidth);
  for (int i = 0; i < kWidth; i++) half_identity[i * kWidth + i] = 0.5;
  const Bytes to_float = Field(5, Field(1, "to") + Number(3, 1) + Number(20, 2));
  const Bytes branch = Node("Max", {"flat", "flat"}, {"kept"}) + Output("kept");
  const Bytes body = Field(11, Field(1, "i")) + Field(11, Field(1, "go")) +
                     Field(11, Field(1, "state")) + Node("Min", {"state", "chosen"}, {"next"}) +
                     Output("go") + Output("next") + Output("next");
  const Bytes late =
      Constant<int64_t>("two", {}, {2}) + Node("Less", {"zero", "rows"}, {"has_rows"}) +
      Node("If", {"has_rows"}, {"chosen"},
           Subgraph("then_branch", branch) + Subgraph("else_branch", branch)) +
      Node("Loop", {"two", "has_rows", "chosen"}, {"last", "stack"}, Subgraph("body", body)) +
      Node("Unique", {"stack"}, {"sorted"}) + Node("Shape", {"sorted"}, {"count"}) +
      Node("Reshape", {"sorted", "count"}, {"distinct"}) + Output("distinct");
  return Model(
      Input("x", kWidth) + Constant("half", {kWidth, kWidth}, half_identity) +
      Constant("ones", {kWidth}, std::vector<float>(kWidth, 1)) +
      Constant<int64_t>("zero", {}, {0}) + Constant<int64_t>("all", {1}, {-1}) +
      Node("Add", {"half", "half"}, {"identity"}) + Node("MatMul", {"x", "identity"}, {"product"}) +
      Node("Add", {"product", "ones"}, {"shifted"}) + Node("Relu", {"shifted"}, {"positive"}) +
      Node("Relu", {"shifted"}, {"again"}) + Node("Max", {"positive", "again"}, {"either"}) +
      Node("MatMul", {"either", "identity"}, {"same"}) + Node("Tanh", {"x"}, {"unused"}) +
      Node("Shape", {"x"}, {"shape"}) + Node("Gather", {"shape", "zero"}, {"rows"}) +
      Node("Cast", {"rows"}, {"divisor"}, to_float) + Node("Div", {"same", "divisor"}, {"y"}) +
      Node("Transpose", {"x"}, {"columns"}) + Node("Reshape", {"columns", "all"}, {"flat"}) +
      Output("y") + Output("flat") + (depends_on_data ? late : ""));
}

}  // namespace onnx

#endif  // TESTS_MODEL_SAMPLE_MODEL_H_
