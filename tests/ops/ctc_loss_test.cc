#include <algorithm>

#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32, F64 = TENON_FLOAT64, I64 = TENON_INT64;
using Table = std::vector<std::vector<long double>>;

long double LogAdd(long double a, long double b) {
  return a == -INFINITY   ? b
         : b == -INFINITY ? a
                          : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

struct Problem {
  Array log_probs;
  std::vector<Shape> targets;
  Shape frames;
  int64_t blank = 0;
  std::string reduction = "none";
  bool zero_infinity = false, concatenated = false;
  tenon_dtype index_type = I64;
  std::optional<Array> grad_loss = std::nullopt;

  int64_t samples() const { return log_probs.shape[1]; }
  int64_t Index(int64_t t, int64_t n, int64_t c) const {
    return (t * samples() + n) * log_probs.shape[2] + c;
  }

  // The textbook recursion in logarithms. Entry [t][s] leaves out frame t's own probability.
  Table Sweep(int64_t n, Shape states, bool reversed) const {
    if (reversed) std::reverse(states.begin(), states.end());
    Table table(frames[n], std::vector<long double>(states.size(), -INFINITY));
    std::vector<long double> last(states.size(), -INFINITY);
    last[0] = 0;
    for (int64_t step = 0; step < frames[n]; step++) {
      const int64_t t = reversed ? frames[n] - 1 - step : step;
      for (size_t s = states.size(); s-- > 0;) {
        long double sum = s > 0 ? LogAdd(last[s], last[s - 1]) : last[s];
        if (s > 1 && states[s] != states[s - 2]) sum = LogAdd(sum, last[s - 2]);
        table[t][reversed ? states.size() - 1 - s : s] = sum;
        last[s] = sum + log_probs[Index(t, n, states[s])];
      }
    }
    return table;
  }

  double Sample(int64_t n, double scale, Array *grad) const {
    Shape states = {blank};
    for (const int64_t label : targets[n]) states.insert(states.end(), {label, blank});
    const Table alpha = Sweep(n, states, false), beta = Sweep(n, states, true);
    const auto through = [&](int64_t t, size_t s) {
      return alpha[t][s] + beta[t][s] + log_probs[Index(t, n, states[s])];
    };
    long double total = frames[n] == 0 && targets[n].empty() ? 0 : -INFINITY;
    for (size_t s = 0; frames[n] > 0 && s < states.size(); s++)
      total = LogAdd(total, through(0, s));
    if (total == -INFINITY && zero_infinity) return 0;
    for (int64_t t = 0; t < frames[n]; t++) {
      for (int64_t c = 0; c < log_probs.shape[2]; c++) {
        (*grad)[Index(t, n, c)] =
            total == -INFINITY ? NAN : std::exp(log_probs[Index(t, n, c)]) * scale;
      }
      for (size_t s = 0; s < states.size(); s++) {
        (*grad)[Index(t, n, states[s])] -=
            static_cast<double>(std::exp(through(t, s) - total)) * scale;
      }
    }
    return static_cast<double>(-total);
  }

  Outputs Reference() const {
    const bool each = reduction == "none";
    Array loss(log_probs.dtype, each ? Shape{samples()} : Shape{}),
        grad(log_probs.dtype, log_probs.shape);
    for (int64_t n = 0; n < samples(); n++) {
      const auto labels = std::max<int64_t>(static_cast<int64_t>(targets[n].size()), 1);
      const double share = reduction == "mean" ? 1.0 / static_cast<double>(labels * samples()) : 1;
      loss[each ? n : 0] +=
          share * Sample(n, share * (grad_loss ? (*grad_loss)[each ? n : 0] : 1), &grad);
    }
    return {loss, grad};
  }

  Call call(bool backward) const {
    std::vector<double> labels, counts;
    size_t longest = 0;
    for (const Shape &target : targets) longest = std::max(longest, target.size());
    for (const Shape &target : targets) {
      labels.insert(labels.end(), target.begin(), target.end());
      if (!concatenated)
        labels.insert(labels.end(), longest + 1 - target.size(), -7);  // Never read.
      counts.push_back(static_cast<double>(target.size()));
    }
    const Shape shape = concatenated ? Shape{static_cast<int64_t>(labels.size())}
                                     : Shape{samples(), static_cast<int64_t>(longest + 1)};
    Call result = {
        backward ? "ctc_loss_backward" : "ctc_loss",
        {log_probs, Array(index_type, shape, labels),
         Array(index_type, {samples()}, std::vector<double>(frames.begin(), frames.end())),
         Array(index_type, {samples()}, counts)},
        {{"blank", blank}, {"reduction", reduction.c_str()}, {"zero_infinity", zero_infinity}}};
    if (backward) result.inputs.push_back(grad_loss);
    return result;
  }
};

class CtcLoss : public DeviceTest {
 protected:
  Array LogProbs(tenon_dtype dtype, const Shape &shape, double spread = 2) {
    Array x = Normal(F64, shape, 0, spread);
    for (auto row = x.values.begin(); row != x.values.end(); row += shape[2]) {
      long double total = -INFINITY;
      std::for_each(row, row + shape[2], [&](double value) { total = LogAdd(total, value); });
      std::for_each(row, row + shape[2],
                    [&](double &value) { value -= static_cast<double>(total); });
    }
    return {dtype, shape, x.values};
  }

  // The first sample has all the frames and labels, and the others fewer.
  Problem Random(tenon_dtype dtype, int64_t frames, int64_t samples, int64_t classes,
                 int64_t labels, int64_t blank = 0) {
    Problem p = {LogProbs(dtype, {frames, samples, classes}), {}, {}, blank};
    for (int64_t n = 0; n < samples; n++) {
      p.frames.push_back(n ? Integer(frames * 2 / 3, frames) : frames);
      Shape &target = p.targets.emplace_back(n ? Integer(0, labels) : labels);
      for (int64_t &label : target) label = (blank + Integer(1, classes - 1)) % classes;
    }
    return p;
  }

  void Check(const Problem &p) {
    const Outputs expected = p.Reference();
    Conforms(p.call(false), {expected[0]}, 8);
    Conforms(p.call(true), expected, 64);
  }

  // In one layout only, for problems that are long.
  void CheckOnce(const Problem &p, double roundings) {
    const Outputs expected = p.Reference();
    EXPECT_TRUE(Close(Results(p.call(false)).at(0), *expected[0], 8));
    EXPECT_TRUE(Close(Results(p.call(true)).at(1), *expected[1], roundings));
  }

  static Problem Uniform(int64_t frames, int64_t classes, const Shape &target) {
    return {Array(F32, {frames, 1, classes}, -std::log(classes)), {target}, {frames}};
  }

  // Host values are refused at once. On the GPU the loss is NaN, and the wait reports it once.
  void Rejects(const Call &call, int64_t bad_sample, const std::vector<std::string> &words) {
    std::vector<Tensor> outputs;
    const tenon_status status = Invoke(call, UploadInputs(call), &outputs);
    EXPECT_TRUE(Fails(status == TENON_OK ? tenon_request_wait(request_) : status,
                      TENON_INVALID_ARGUMENT, words));
    ASSERT_EQ(status == TENON_OK, on_gpu());
    if (!on_gpu()) return;
    const Array loss = Download(outputs[0]);
    for (int64_t n = 0; n < loss.size(); n++)
      EXPECT_EQ(std::isnan(loss[n]), bad_sample < 0 || n == bad_sample);
  }
};

TEST_P(CtcLoss, EveryTypeReductionAndTargetForm) {
  int variant = 0;
  for (const tenon_dtype dtype : {F32, F64}) {
    for (const char *reduction : {"none", "mean", "sum"}) {
      for (const bool concatenated : {false, true}) {
        Problem p = Random(dtype, 21, 4, 6, 5, variant % 6);
        p.reduction = reduction;
        p.concatenated = concatenated;
        p.index_type = variant++ % 3 ? I64 : TENON_INT32;
        if (concatenated) p.grad_loss = Normal(dtype, p.reduction == "none" ? Shape{4} : Shape{});
        Check(p);
      }
    }
  }
}

TEST_P(CtcLoss, LengthsRoundAChunkOfFramesAndAWarpOfLabels) {
  for (const int64_t frames : {1, 2, 7, 8, 9, 16, 17})
    CheckOnce(Random(F32, frames, 3, 4, frames / 3), 64);
  for (const int64_t labels : {31, 32, 33, 64}) CheckOnce(Random(F32, 150, 2, 9, labels), 64);
}

TEST_P(CtcLoss, TargetsLongerThanABlockInFloat32) {
  for (const int64_t labels : {639, 640, 1023, 1024, 1279, 2100})
    CheckOnce(Random(F32, labels + 150, 1, 30, labels), 256);
}

TEST_P(CtcLoss, TargetsLongerThanABlockInFloat64) { CheckOnce(Random(F64, 560, 2, 200, 530), 256); }

TEST_P(CtcLoss, ManyClassesAndManySamples) {
  CheckOnce(Random(F32, 6, 2, 2500, 3, 2499), 64);
  Problem p = Random(F32, 3, 600, 3, 1);
  p.concatenated = true;
  p.reduction = "mean";
  CheckOnce(p, 64);
}

TEST_P(CtcLoss, ConfidentWrongInputsDoNotUnderflow) {
  Problem p = Random(F32, 120, 3, 8, 30);
  p.log_probs = LogProbs(F32, p.log_probs.shape, 500);
  CheckOnce(p, 64);
}

TEST_P(CtcLoss, ImpossibleClassesHaveNoGradient) {
  Problem p = Random(F32, 10, 1, 4, 2);
  p.log_probs[p.Index(4, 0, p.targets[0][0])] = p.log_probs[p.Index(6, 0, 0)] = -INFINITY;
  Check(p);
}

TEST_P(CtcLoss, NanStaysInItsSample) {
  Problem p = Random(F32, 20, 2, 4, 2);
  const double second = (*p.Reference()[0])[1];
  p.log_probs[p.Index(3, 0, 0)] = NAN;
  p.zero_infinity = true;
  EXPECT_TRUE(Close(Results(p.call(true)).at(0), Array(F32, {2}, {NAN, second}), 8));
}

TEST_P(CtcLoss, DegenerateSizes) {
  Conforms(Uniform(3, 2, {}).call(false), {Array(F32, {1}, 2.079442)}, 4);
  Problem repeated = Uniform(2, 3, {2, 2});
  Conforms(repeated.call(true), {Array(F32, {1}, INFINITY), Array(F32, {2, 1, 3}, NAN)});
  repeated.zero_infinity = true;
  Conforms(repeated.call(true), {Array(F32, {1}), Array(F32, {2, 1, 3})});
  Check(Uniform(2, 3, {1, 2, 1}));
  Check(Uniform(3, 3, {1, 0}));  // PyTorch lets a label be the blank.
  Check({LogProbs(F32, {4, 2, 3}), {{}, {1}}, {0, 0}});
  Check({Array(F32, {0, 2, 3}), {{}, {1}}, {0, 0}});
  Check({Array(F32, {4, 0, 3}), {}, {}});
  Check({Array(F32, {4, 0, 3}), {}, {}, 0, "sum"});
  Conforms(Problem{Array(F32, {4, 0, 3}), {}, {}, 0, "mean"}.call(false), {Array(F32, {}, NAN)});
}

TEST_P(CtcLoss, TakesOneSampleWithoutABatchDimension) {
  Conforms(
      {"ctc_loss",
       {Array(F32, {2, 2}, -std::log(2)), Array(I64, {1}, 1), Array(I64, {}, 2), Array(I64, {}, 1)},
       {{"reduction", "none"}}},
      {Array(F32, {}, -std::log(0.75))}, 4);
}

TEST_P(CtcLoss, TakesTargetsAndLengthsOnTheHost) {
  const Problem p = Random(F32, 12, 3, 5, 4);
  const Call call = p.call(true);
  for (int on_host = 1; on_host < 8; on_host++) {
    std::vector<Tensor> inputs = UploadInputs(call), outputs;
    for (int i = 1; i <= 3; i++) {
      if (on_host >> (i - 1) & 1) EXPECT_OK(tenon_to_host(request_, &inputs[i], &inputs[i]));
    }
    ASSERT_OK(tenon_request_wait(request_));
    ASSERT_OK(Invoke(call, inputs, &outputs));
    EXPECT_TRUE(Close(Download(outputs[1]), *p.Reference()[1], 64));
  }
}

TEST_P(CtcLoss, ReportsBadValuesAndGoesOn) {
  for (const bool concatenated : {false, true}) {
    Problem p = {LogProbs(F32, {4, 2, 3}), {{1}, {2}}, {4, 4}};
    p.concatenated = concatenated;
    for (const int64_t label : {3L, -1L, 1L << 40}) {
      Problem bad = p;
      bad.targets[1] = {label};
      Rejects(bad.call(true), 1,
              {"ctc_loss_backward: ", "label " + std::to_string(label), "sample 1"});
    }
    for (const double length : {5, -1}) {
      Call call = p.call(false);
      (*call.inputs[2])[0] = length;
      Rejects(call, 0, {"ctc_loss: ", "input_lengths", "sample 0", "0 to 4"});
      call = p.call(true);
      (*call.inputs[3])[1] = length;
      Rejects(call, concatenated ? -1 : 1, {"target_lengths", "sample 1", "0 to 2"});
    }
    Call call = p.call(true);
    (*call.inputs[3])[1] = 0;
    if (concatenated) Rejects(call, -1, {"target_lengths add up to 1", "hold 2"});
    CheckOnce(p, 64);
  }
}

TEST_P(CtcLoss, RefusesBadInput) {
  const Array x(F32, {4, 2, 3}), targets(I64, {2, 1}, 1), lengths(I64, {2}, 1);
  Refuses({"ctc_loss", {Array(TENON_FLOAT16, {4, 2, 3}), targets, lengths, lengths}},
          {"log_probs has dtype float16"});
  Refuses({"ctc_loss", {Array(F32, {4}), targets, lengths, lengths}},
          {"log_probs has shape [4]", "rank"});
  Refuses({"ctc_loss", {x, Array(F32, {2, 1}), lengths, lengths}}, {"targets has dtype float32"});
  Refuses({"ctc_loss", {x, Array(I64, {3, 1}), lengths, lengths}}, {"targets has shape [3, 1]"});
  Refuses({"ctc_loss", {x, targets, Array(I64, {3}), lengths}},
          {"input_lengths has shape [3]", "[2]"});
  Refuses({"ctc_loss", {x, targets, lengths, lengths}, {{"blank", 3}}},
          {"blank is 3", "3 classes"});
  Refuses({"ctc_loss", {x, targets, lengths, lengths}, {{"reduction", "max"}}},
          {"reduction is 'max'"});
  Refuses({"ctc_loss_backward", {x, targets, lengths, lengths, Array(F32, {2})}},
          {"grad_loss has shape [2]"});
}

ON_EVERY_DEVICE(CtcLoss);

}  // namespace
