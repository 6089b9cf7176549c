// Where the blocks that share a strip of channels tell each other their sums. A lane has each
// channel, and the grid is strips by splits.
//
// The notices borrow the strip's first rows of the output. These can be written only once every
// block has read them, so the blocks answer a roll call, which borrows the strip's first statistic.
#ifndef TENON_OPS_BATCH_NORM_BATCH_NORM_BOARD_CUH_
#define TENON_OPS_BATCH_NORM_BATCH_NORM_BOARD_CUH_

#include "ops/batch_norm/batch_norm.cuh"

constexpr int TN_STRIP = TN_WARP;

// Each word says for itself whether it has come. Rows are aligned for WIDTH elements.
template <typename T, int WIDTH, bool BACKWARD>
class tn_notices {
  using word = std::conditional_t<sizeof(T) * WIDTH >= sizeof(double), uint64_t, uint32_t>;
  static constexpr int WORDS = (BACKWARD ? 3 : 2) * sizeof(double) / sizeof(word);
  // So many lanes share the columns of a word, and each has a row of its own.
  static constexpr int SHARERS = sizeof(word) / sizeof(T);
  static constexpr word UNPUBLISHED = ~word{0};

 public:
  static constexpr int ROWS_OF_A_SPLIT = WORDS * SHARERS;

  // One channel's sums over one split.
  struct notice {
    word words[WORDS];

    __device__ bool has_come() const {
      bool all = true;
      for (const word part : words) all &= part != UNPUBLISHED;
      return all;
    }

    __device__ tn_norm_sums sums() const {
      tn_norm_sums result = {};
      memcpy(&result, words, sizeof words);
      return result;
    }
  };

  __device__ tn_notices(const tn_norm &norm, int channel)
      : channels_(static_cast<int>(norm.plan.channels)),
        first_(reinterpret_cast<word *>(static_cast<T *>(norm.out) + channel % SHARERS * channels_ +
                                        channel / SHARERS * SHARERS)) {}

  __device__ void unpublish(int split) const {
    for (int i = 0; i < WORDS; i++) at(split, i) = UNPUBLISHED;
  }

  // Keeping clear of the mark changes a NaN, or a last bit that only float64 data would miss.
  __device__ void publish(int split, const tn_norm_sums &sums) const {
    notice own;
    memcpy(own.words, &sums, sizeof own);
#pragma unroll
    for (int i = 0; i < WORDS; i++) at(split, i) = min(own.words[i], UNPUBLISHED - 1);
  }

  __device__ notice read(int split) const {
    notice seen;
#pragma unroll
    for (int i = 0; i < WORDS; i++) seen.words[i] = at(split, i);
    return seen;
  }

 private:
  __device__ volatile word &at(int split, int index) const {
    return first_[(split * WORDS + index) * channels_];
  }

  int channels_;
  word *first_;
};

// The count is in the payload of a signalling NaN, which no arithmetic yields. So the statistic,
// which the last block to answer writes over it, also says that all have answered.
template <typename T, bool BACKWARD>
class tn_roll_call {
  using statistic = tn_sum_t<T>;
  static constexpr unsigned OPEN = sizeof(statistic) == 8 ? 0x7FF10000 : 0x7F810000,
                            SOME_LEFT = 0x8000;

 public:
  struct duties {
    bool is_last, stands_in;  // For the blocks that left their borrowed rows unwritten.
  };

  __device__ explicit tn_roll_call(const tn_norm &norm)
      : statistics_(static_cast<statistic *>(BACKWARD ? norm.grad_bias : norm.mean)),
        high_word_(reinterpret_cast<unsigned *>(statistics_ + blockIdx.x * TN_STRIP + 1) - 1) {}

  __device__ static tn_norm without_its_statistic(tn_norm norm) {
    (BACKWARD ? norm.grad_bias : norm.mean) = nullptr;
    return norm;
  }

  __device__ void open() const { *high_word_ = OPEN; }

  // For the last block to answer.
  __device__ void close(int channel, const tn_norm_sums &sums,
                        const tn_norm_line<statistic> &line) const {
    statistics_[channel] = BACKWARD ? static_cast<statistic>(sums.grad) : line.center;
  }

  // Once for each block, when it has done with the notices. Returns the block's place, which unlike
  // atomicAdd's result is not waited for until it is used.
  __device__ unsigned answer() const { return atomicInc(high_word_, UINT32_MAX); }

  __device__ static duties duties_at(unsigned place) {
    const bool is_last = !is_open(place + 1);
    return {is_last, is_last && (place & SOME_LEFT)};
  }

  // Returns false at the deadline, having left this block's borrowed rows to the last to answer.
  __device__ bool await_all(int64_t deadline) const {
    for (;;) {
      const unsigned seen = *static_cast<volatile unsigned *>(high_word_);
      if (!is_open(seen)) return true;
      if (clock64() > deadline && atomicCAS(high_word_, seen, seen | SOME_LEFT) == seen)
        return false;
    }
  }

 private:
  __device__ static bool is_open(unsigned word) { return (word & ~SOME_LEFT) - OPEN < gridDim.y; }

  statistic *statistics_;
  unsigned *high_word_;
};

#endif  // TENON_OPS_BATCH_NORM_BATCH_NORM_BOARD_CUH_
