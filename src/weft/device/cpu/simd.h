// The single-threaded inner loops, compiled once for each instruction set. Blocking and threading are ordinary code
// on top of this table, so Highway and its macros stay inside simd/.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "weft/device/draws.h"

namespace weft {

enum class Activation : uint8_t;

/// A matrix that is read. Element (i, j) is at data[i * row_stride + j * column_stride], and one stride is 1.
struct Matrix {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  bool row_major() const { return column_stride == 1; }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

/// C = addend + A·B, where A is m × k and B is k × n.
struct Product {
  int64_t m = 0, n = 0, k = 0;
  Matrix a, b;
  const float* addend = nullptr;  // Null, C itself, or another matrix with C's stride.
  float* c = nullptr;
  int64_t c_stride = 0;
};

/// Rows of memory to fetch into the L2 cache during some arithmetic.
struct Region {
  const float* data = nullptr;
  int64_t stride = 0, rows = 0, columns = 0;
};

/// The row length of attention's scratch matrices, which have one column for each query of a tile.
inline constexpr int64_t query_tile = 64;

/// A block of attention scores, with a row for each key and a column for each query.
struct ScoreBlock {
  int64_t keys = 0, queries = 0;
  /// All queries see the keys before this one. Each sees a later key if its ordinal lies in [lowest, highest].
  int64_t first_masked = 0;
  const int32_t* key_ordinals = nullptr;
  const int32_t *lowest = nullptr, *highest = nullptr;
  DropoutRule dropout;
  const uint32_t* dropout_keys = nullptr;  // One for each query, or null.
};

/// A norm maps x to (x − mean) · rstd before applying its weight. RMSNorm's mean is 0.
struct RowStatistics {
  float mean = 0, rstd = 0;
};

struct AdamWFactors {
  float gradient_scale, beta1, one_minus_beta1, beta2, one_minus_beta2;
  float decay, step_size, second_scale, epsilon;
};

struct AdamWArrays {
  const float *weight, *first, *second, *gradient;
  float *new_weight, *new_first, *new_second;
};

/// `n` counts floats. An output may be the memory of an input with the same shape, except in products and `copy`.
struct Simd {
  std::string_view name;

  // Matrices.
  int64_t panel_width;
  /// To a row-major matrix.
  void (*copy)(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t to_stride);
  /// Copies B into the order in which it is multiplied, which takes k · round_up(n, panel_width) floats.
  void (*pack_panels)(const Product& product, float* panels);
  /// `b.data` holds panels. The regions are fetched in order, as far as time allows.
  void (*multiply_panels)(const Product& product, std::span<const Region> ahead);
  /// B's rows are `query_tile` apart, and are read in whole vectors. What lies past column n does not reach C.
  void (*multiply_query_tile)(const Product& product);
  /// Reads B where it lies, once. A and B are not both transposed.
  void (*multiply_few_rows)(const Product& product);
  /// Does nothing but multiply-adds for about a millisecond, and returns the count of operations.
  double (*exercise)();

  // Softmax.
  float (*maximum)(const float* x, int64_t n);
  /// Writes factor · exp(x − shift) unless `out` is null, and returns its sum. No x exceeds the shift.
  double (*exponentiate)(const float* x, float shift, float factor, float* out, int64_t n);
  /// One step of the running softmax: scores become exp(score − new maximum), masked and dropped out. `rescale` gets
  /// the factor by which each query's earlier results shrink.
  void (*softmax_step)(const ScoreBlock& block, float* scores, float* maxima, float* sums, float* rescale);
  /// Turns scores into probabilities after dropout, and the gradient of those into the gradient of the scores.
  /// `deltas` holds each query's out · dout.
  void (*softmax_grad)(const ScoreBlock& block, const float* log_sums, const float* deltas, float* scores,
                       float* gradients);
  /// Multiplies each column of a matrix with `query_tile` stride by its factor.
  void (*scale_columns)(float* matrix, int64_t rows, int64_t columns, const float* factors);

  // Element by element.
  void (*add)(const float* a, const float* b, float* out, int64_t n);
  void (*multiply)(const float* a, const float* b, float* out, int64_t n);
  void (*scale)(const float* x, float factor, float* out, int64_t n);
  /// f(x), times `up` unless that is null.
  void (*activate)(Activation f, const float* x, const float* up, float* out, int64_t n);
  void (*activate_grad)(Activation f, const float* x, const float* up, const float* dy, float* dx, float* dup,
                        int64_t n);
  void (*dropout)(DropoutRule rule, uint32_t row_key, int64_t first_column, const float* x, float* out, int64_t n);
  /// Rotates adjacent heads of n floats each by the same angles. `sign` is −1 to rotate back.
  void (*rotate)(const float* x, const float* angles, float sign, float* out, int64_t heads, int64_t n);
  void (*adamw)(const AdamWFactors& factors, const AdamWArrays& arrays, int64_t begin, int64_t end);

  // Sums and norms of one row.
  double (*dot)(const float* a, const float* b, int64_t n);
  /// LayerNorm if there is a bias, else RMSNorm.
  RowStatistics (*normalize)(const float* x, const float* weight, const float* bias, float epsilon, float* y,
                             int64_t n);
  void (*norm_input_grad)(const float* dy, const float* x, const float* weight, RowStatistics row, bool centered,
                          const float* addend, float* dx, int64_t n);
  void (*add_norm_weight_grad)(const float* dy, const float* x, RowStatistics row, float* sums, int64_t n);
};

/// The tables that this CPU can run, fastest first.
std::vector<const Simd*> supported_simd();

}  // namespace weft
