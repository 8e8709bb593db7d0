// Softmax: along a row for the loss, and down the columns of a block of scores for attention.
#if defined(WEFT_SIMD_SOFTMAX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_SOFTMAX_INL
#undef WEFT_SIMD_SOFTMAX_INL
#else
#define WEFT_SIMD_SOFTMAX_INL
#endif

#include <cmath>

#include "weft/device/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

/// May overlook a NaN, which the exponential then carries on.
inline float maximum(const float* x, int64_t n) {
  Vec most = splat(-INFINITY);
  for_chunks(0, n, [&](Chunk at) WEFT_LAMBDA { most = hn::Max(most, at.pad(at(x), most)); });
  return hn::GetLane(hn::MaxOfLanes(Floats(), most));
}

inline double exponentiate(const float* x, float shift, float factor, float* out, int64_t n) {
  return sum_chunks(n, [&](Chunk at) WEFT_LAMBDA {
    const Vec value = splat(factor) * exp_nonpositive(at(x) - splat(shift));
    if (out) at.put(out, value);
    return value;
  });
}

/// One vector of queries in a ScoreBlock. Each lane is a query, so nothing is ever summed across lanes.
class QueryLanes {
 public:
  HWY_INLINE QueryLanes(const ScoreBlock& block, int64_t column)
      : column_(column),
        first_key_(block.first_key),
        diagonal_(block.first_query + column - block.first_key),
        rule_(block.dropout),
        dropout_keys_(block.dropout_keys),
        keys_seen_(std::clamp<int64_t>(diagonal_ + lanes, 0, block.keys)) {}

  /// No lane sees the rows from this one on.
  HWY_INLINE int64_t keys_seen() const { return keys_seen_; }
  HWY_INLINE float* at(float* matrix, int64_t key) const { return matrix + key * query_tile + column_; }

  /// Sets the scores of keys that come after their query to −inf.
  HWY_INLINE void mask(float* scores) const {
    for (int64_t key = std::max<int64_t>(0, diagonal_ + 1); key < keys_seen_; ++key) {
      const auto hidden = hn::FirstN(Floats(), key - diagonal_);
      store(hn::IfThenElse(hidden, splat(-INFINITY), load(at(scores, key))), at(scores, key));
    }
  }

  HWY_INLINE void clear_unseen(float* matrix, int64_t keys) const {
    for (int64_t key = keys_seen_; key < keys; ++key) store(zero(), at(matrix, key));
  }

  HWY_INLINE bool drops() const { return dropout_keys_ != nullptr; }
  HWY_INLINE Vec kept(int64_t key) const {
    const auto position = static_cast<uint32_t>(first_key_ + key);
    return dropout_factor(rule_, hn::LoadU(Words(), dropout_keys_ + column_), hn::Set(Words(), position));
  }

 private:
  int64_t column_, first_key_;
  int64_t diagonal_;  // The row whose key has the first lane's position.
  DropoutRule rule_;
  const uint32_t* dropout_keys_;
  int64_t keys_seen_;
};

inline void softmax_step(const ScoreBlock& block, float* scores, float* maxima, float* sums, float* rescale) {
  for (int64_t column = 0; column < block.queries; column += lanes) {
    const QueryLanes queries(block, column);
    queries.mask(scores);
    const Vec earlier = load(maxima + column);
    Vec most = earlier;
    for (int64_t key = 0; key < queries.keys_seen(); ++key) most = hn::Max(most, load(queries.at(scores, key)));
    Vec sum = zero();
    for (int64_t key = 0; key < queries.keys_seen(); ++key) {
      const Vec weight = exp_nonpositive(load(queries.at(scores, key)) - most);
      sum += weight;
      store(queries.drops() ? weight * queries.kept(key) : weight, queries.at(scores, key));
    }
    queries.clear_unseen(scores, block.keys);
    const Vec shrink = exp_nonpositive(earlier - most);
    store(most, maxima + column);
    store(hn::MulAdd(load(sums + column), shrink, sum), sums + column);
    store(shrink, rescale + column);
  }
}

inline void softmax_grad(const ScoreBlock& block, const float* log_sums, const float* deltas, float* scores,
                         float* gradients) {
  for (int64_t column = 0; column < block.queries; column += lanes) {
    const QueryLanes queries(block, column);
    queries.mask(scores);
    const Vec log_sum = load(log_sums + column), delta = load(deltas + column);
    for (int64_t key = 0; key < queries.keys_seen(); ++key) {
      const Vec probability = exp_nonpositive(load(queries.at(scores, key)) - log_sum);
      const Vec used = queries.drops() ? probability * queries.kept(key) : probability;
      const Vec gradient = hn::MulSub(used, load(queries.at(gradients, key)), probability * delta);
      store(used, queries.at(scores, key));
      store(gradient, queries.at(gradients, key));
    }
    queries.clear_unseen(scores, block.keys);
    queries.clear_unseen(gradients, block.keys);
  }
}

inline void scale_columns(float* matrix, int64_t rows, int64_t columns, const float* factors) {
  for (int64_t column = 0; column < columns; column += lanes) {
    const Vec factor = load(factors + column);
    float* at = matrix + column;
    for (int64_t row = 0; row < rows; ++row, at += query_tile) store(load(at) * factor, at);
  }
}

}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
