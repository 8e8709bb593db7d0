// The single-threaded inner loops, compiled once for each instruction set. Blocking and threading are ordinary code
// on top of this table, so Highway and its macros stay inside simd/.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "weft/device/cpu/float_pointer.h"
#include "weft/device/rng.h"
#include "weft/ops/function.h"

namespace weft {

enum class Activation : uint8_t;
struct Binned;
struct RecurrenceHead;

/// A matrix that is read. Element (i, j) is at data[i * row_stride + j * column_stride], and one stride is 1.
template <typename In>
struct MatrixOf {
  In data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  bool row_major() const { return column_stride == 1; }
  MatrixOf transposed() const { return {data, column_stride, row_stride}; }
  MatrixOf from(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride), row_stride, column_stride};
  }
  operator MatrixOf<FloatsIn>() const requires std::is_pointer_v<In> { return {data, row_stride, column_stride}; }
};
using Matrix = MatrixOf<const float*>;
using AnyMatrix = MatrixOf<FloatsIn>;

/// C = accumulation input + A·B, where A is m × k and B is k × n.
template <typename In, typename Out>
struct GemmOf {
  int64_t m = 0, n = 0, k = 0;
  MatrixOf<In> a, b;
  In accum_input = nullptr;  // Null, C itself, or another matrix with C's stride.
  Out c = nullptr;
  int64_t c_stride = 0;

  /// The part that gives rows × columns elements of C, starting at (row, column).
  [[gnu::always_inline]] GemmOf part(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    const int64_t offset = row * c_stride + column;
    return {rows,       columns, k, a.from(row, 0), b.from(0, column), accum_input ? accum_input + offset : accum_input,
            c + offset, c_stride};
  }
  operator GemmOf<FloatsIn, FloatsOut>() const requires std::is_pointer_v<In> {
    return {m, n, k, a, b, accum_input, c, c_stride};
  }
};
using Gemm = GemmOf<const float*, float*>;
using Bf16Gemm = GemmOf<const Bf16*, float*>;
using AnyGemm = GemmOf<FloatsIn, FloatsOut>;

/// For those that hold no bf16.
inline Matrix as_f32(const AnyMatrix& matrix) { return {matrix.data.f32(), matrix.row_stride, matrix.column_stride}; }
inline Gemm as_f32(const AnyGemm& p) {
  return {p.m, p.n, p.k, as_f32(p.a), as_f32(p.b), p.accum_input.f32(), p.c.f32(), p.c_stride};
}

/// Which side of a matmul a matrix is packed for. See dot/dot_unit.h.
enum class Side : uint8_t { left, right };

/// Rows of memory to fetch into the L2 cache during some arithmetic.
struct Region {
  const float* data = nullptr;
  int64_t stride = 0, rows = 0, columns = 0;
};

/// The row length of attention's scratch matrices, which have one column for each query of a tile.
inline constexpr int64_t query_tile = 64;

/// Whole vectors on any instruction set.
inline constexpr int64_t drawn_pairs = 32;

/// A block of attention scores, with a row for each key and a column for each query.
struct ScoreBlock {
  int64_t keys = 0, queries = 0;
  /// All queries see the keys before this one. Each sees a later key if its ordinal lies in [lowest, highest].
  int64_t first_masked = 0;
  const int32_t* key_ordinals = nullptr;
  const int32_t *lowest = nullptr, *highest = nullptr;
  DropoutRule dropout;
  const uint32_t* dropout_keys = nullptr;  // One for each query, or null.
  /// Multiplies the scores, and the gradients of the probabilities.
  float scale = 1;
  /// Unless 0, the soft cap on the scaled scores.
  float cap = 0;
};

/// A norm maps x to (x − mean) · rstd before applying its weight. RMSNorm's mean is 0.
struct RowStatistics {
  float mean = 0, rstd = 0;
};

struct MapOperands {
  Function function;
  float constant;
  FloatsOut out;
  std::array<FloatsIn, 3> inputs;
  /// Whether an input is one value for all elements.
  std::array<bool, 3> repeats;
};

struct FactorPair {
  FloatsIn a, b;
};

struct AdamWFactors {
  float gradient_scale, beta1, one_minus_beta1, beta2, one_minus_beta2;
  float decay, step_size, second_scale, epsilon;
};

struct AdamWArrays {
  const float *weight, *first, *second, *gradient;
  float *new_weight, *new_first, *new_second;
};

/// Whether the CPU has vcvtneps2bf16, which Highway does not know. Only x86 defines it.
extern const bool has_bf16_conversion;

/// `n` counts floats. An output may be the memory of an input with the same shape, except in matmuls and `copy`.
struct Simd {
  std::string_view name;

  /// Writes 2 · drawn_pairs numbers with deviation 1, each of which depends on the key and on its own index alone.
  void (*normal_pairs)(uint64_t key, int64_t first_pair, float* out);

  // Matrices.
  int64_t panel_width;
  /// Whether the micro-kernel fetches C by itself.
  bool fetches_sums;
  /// To a row-major matrix. At most one of the two is bf16.
  void (*copy)(const AnyMatrix& from, int64_t rows, int64_t columns, FloatsOut to, int64_t to_stride);
  /// Copies B into the order in which it is multiplied, which takes k · round_up(n, panel_width) floats.
  void (*pack_panels)(const AnyGemm& gemm, float* panels);
  /// Packs the rows of A, or those of a transposed B, as words of two bf16. A row takes `stride` words.
  void (*pack_pairs)(const AnyMatrix& from, int64_t rows, int64_t depth, Side side, float* to, int64_t stride);
  /// The same as words of four int8, and their scales. A gets `a_offset` added.
  void (*pack_int8)(const AnyMatrix& from, int64_t rows, int64_t depth, Side side, int32_t a_offset, float* to,
                    int64_t stride);
  /// Writes a dense matrix of what FP8 E4M3 keeps of each row. The scales are powers of two, so bf16 holds that
  /// exactly.
  void (*round_to_fp8)(const AnyMatrix& from, int64_t rows, int64_t depth, Bf16* to);
  /// Between floats and a type with blocks, from a block's start on.
  void (*decode_blocks)(DType dtype, const std::byte* from, FloatsOut to, int64_t n);
  void (*encode_blocks)(DType dtype, FloatsIn from, std::byte* to, int64_t n);
  /// C = accumulation input + sums, of which the matmul gives the sizes.
  void (*write_sums)(const float* sums, int64_t sums_stride, const AnyGemm& gemm);
  /// `b.data` holds panels. The regions are fetched in order, as far as time allows.
  void (*multiply_panels)(const Gemm& gemm, std::span<const Region> ahead);
  /// The same for a transposed A, which may be bf16. It is first copied to `scratch`, of m · (k + 16) floats and a
  /// tile's more.
  void (*multiply_gathered)(const AnyGemm& gemm, float* scratch, std::span<const Region> ahead);
  /// B's rows are `query_tile` apart, and are read in whole vectors. What lies past column n does not reach C.
  void (*multiply_query_tile)(const Gemm& gemm);
  /// Reads B where it lies, once. A and B are not both transposed.
  void (*multiply_few_rows)(const Gemm& gemm);
  void (*multiply_few_bf16_rows)(const Bf16Gemm& gemm);
  /// Does nothing but multiply-adds for about a millisecond, and returns the count of operations.
  double (*exercise)();

  // Softmax.
  float (*maximum)(FloatsIn x, int64_t n);
  /// Writes factor · exp(x − shift) unless `out` is null, and returns its sum. No x exceeds the shift.
  double (*exponentiate)(FloatsIn x, float shift, float factor, FloatsOut out, int64_t n);
  /// One step of the running softmax: scores become exp(score − new maximum), masked and dropped out. `rescale` gets
  /// the factor by which each query's earlier results shrink.
  void (*softmax_step)(const ScoreBlock& block, float* scores, float* maxima, float* sums, float* rescale);
  /// Turns scores into probabilities after dropout, and the gradient of those into the gradient of the scores.
  /// `deltas` holds each query's out · dout.
  void (*softmax_grad)(const ScoreBlock& block, const float* lse, const float* deltas, float* scores, float* gradients);
  /// Multiplies each column of a matrix with `query_tile` stride by its factor.
  void (*scale_columns)(float* matrix, int64_t rows, int64_t columns, const float* factors);

  // Element by element.
  void (*add)(FloatsIn a, FloatsIn b, FloatsOut out, int64_t n);
  void (*map)(const MapOperands& operands, int64_t n);
  void (*scale)(FloatsIn x, float factor, FloatsOut out, int64_t n);
  /// f(x), times `up` unless that is null.
  void (*activate)(Activation f, FloatsIn x, FloatsIn up, FloatsOut out, int64_t n);
  void (*activate_grad)(Activation f, FloatsIn x, FloatsIn up, FloatsIn dy, FloatsOut dx, FloatsOut dup, int64_t n);
  void (*dropout)(DropoutRule rule, uint32_t row_key, int64_t first_column, FloatsIn x, FloatsOut out, int64_t n);
  /// Rotates n floats of each head by the same angles. `sign` is −1 to rotate back.
  void (*rotate)(FloatsIn x, const float* angles, float sign, FloatsOut out, int64_t heads, int64_t stride, int64_t n);
  /// out = accumulation input + Σ a · b
  void (*sum_products)(std::span<const FactorPair> terms, FloatsIn accum_input, FloatsOut out, int64_t n);
  void (*adamw)(const AdamWFactors& factors, const AdamWArrays& arrays, int64_t begin, int64_t end);

  // Sums and norms of one row.
  double (*total)(FloatsIn x, int64_t n);
  double (*dot)(FloatsIn a, FloatsIn b, int64_t n);
  /// LayerNorm if there is a bias, else RMSNorm.
  RowStatistics (*normalize)(FloatsIn x, FloatsIn weight, FloatsIn bias, float epsilon, FloatsOut y, int64_t n);
  void (*norm_input_grad)(FloatsIn dy, FloatsIn x, FloatsIn weight, RowStatistics row, bool centered,
                          FloatsIn accum_input, FloatsOut dx, int64_t n);
  void (*add_norm_weight_grad)(FloatsIn dy, FloatsIn x, RowStatistics row, float* sums, int64_t n);

  // Sums that are the same in any order.
  /// The sums are not read if these are their first terms.
  void (*add_binned)(FloatsIn terms, int digit_bits, bool is_first, Binned* sums, int64_t n);
  void (*round_binned)(const Binned* sums, int digit_bits, FloatsOut out, int64_t n);

  // The gated linear recurrence.
  void (*recur)(const RecurrenceHead& head, float* scratch);
  void (*recur_grad)(const RecurrenceHead& head, float* scratch);
};

/// Copies n floats from any type to any, or writes zeros if `from` is null. The two may be the same.
inline void convert(const Simd& simd, FloatsIn from, FloatsOut to, int64_t n) {
  if (n == 0 || from == to) return;
  const size_t bytes = n * (to.is_bf16() ? sizeof(Bf16) : sizeof(float));
  if (!from) {
    std::memset(to.address(), 0, bytes);
  } else if (from.is_bf16() == to.is_bf16()) {
    std::memcpy(to.address(), from.address(), bytes);
  } else {
    simd.copy({from}, 1, n, to, n);
  }
}

/// The tables that this CPU can run, fastest first.
std::vector<const Simd*> supported_simd();

}  // namespace weft
