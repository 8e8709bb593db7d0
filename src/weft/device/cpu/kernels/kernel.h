// What the files of this folder share. Each defines cpu_kernel, or span_kernel if the op can be fused, for the ops of
// the ops/ header with its name.
#pragma once

#include <array>
#include <numeric>

#include "weft/device/cpu/span_kernel.h"

namespace weft {

/// A call's tensors as the pointers and sizes that kernels want.
struct Operands {
  const KernelCall& call;

  const float* in(size_t index) const { return call.inputs[index].as<float>(); }
  const int32_t* ints(size_t index) const { return call.inputs[index].as<int32_t>(); }
  float* out(size_t index = 0) const { return call.outputs[index].as<float>(); }
  /// Null if nothing is added to that output.
  const float* accum_input(size_t index = 0) const {
    return index < call.accum_inputs.size() ? reinterpret_cast<const float*>(call.accum_inputs[index]) : nullptr;
  }
  /// The same, for tensors that may be bf16. See TypeRule.
  FloatsIn any_in(size_t index) const { return {call.inputs[index].data, call.inputs[index].dtype}; }
  FloatsOut any_out(size_t index = 0) const { return {call.outputs[index].data, call.outputs[index].dtype}; }
  FloatsIn any_accum_input(size_t index = 0) const {
    return {index < call.accum_inputs.size() ? call.accum_inputs[index] : nullptr, call.outputs[index].dtype};
  }
  const Shape& shape(size_t input) const { return call.inputs[input].shape; }
  int64_t size(size_t input) const { return call.inputs[input].size(); }
  int64_t out_size() const { return call.outputs[0].size(); }
};

/// A tensor seen as a matrix.
struct Extent {
  int64_t rows, columns;
};

/// The first `row_rank` dimensions make the rows.
inline Extent as_matrix(const Shape& shape, size_t row_rank) {
  return {element_count(std::span(shape).first(row_rank)), element_count(std::span(shape).subspan(row_rank))};
}
/// The last dimension makes the columns.
inline Extent as_matrix(const Shape& shape) { return as_matrix(shape, shape.size() - 1); }

/// A kernel without a workspace.
template <typename Launch>
Kernel plain_kernel(Launch launch) {
  return {0, [launch](std::byte*) { launch(); }};
}

/// A kernel whose `launch` takes a workspace of `count` elements of T.
template <typename T, typename Launch>
Kernel workspace_kernel(int64_t count, Launch launch) {
  return {count * sizeof(T), [launch](std::byte* workspace) { launch(reinterpret_cast<T*>(workspace)); }};
}

/// A kernel that calls `body(simd, start, count)` on runs that cover `size` elements.
template <typename Body>
Kernel flat_kernel(Processor& cpu, int64_t size, Body body) {
  return plain_kernel([&cpu, size, body] {
    cpu.for_ranges(size, 1, [&](int64_t begin, int64_t end) { body(cpu.simd, begin, end - begin); });
  });
}

/// A kernel that calls `body(simd, row)` for each row.
template <typename Body>
Kernel row_kernel(Processor& cpu, Extent extent, Body body) {
  return plain_kernel(
      [&cpu, extent, body] { cpu.for_rows(extent.rows, extent.columns, [&](int64_t row) { body(cpu.simd, row); }); });
}

/// Null stays null.
template <typename Pointer>
Pointer advance_optional(Pointer pointer, int64_t count) {
  return pointer ? pointer + count : pointer;
}

/// Room on the stack for values that must not be rounded yet. Longer rows are done in pieces.
using FloatPiece = std::array<float, 1024>;

/// Calls `body(start, count)` on pieces that cover n floats.
template <typename Body>
void for_pieces(int64_t n, const Body& body) {
  constexpr int64_t length = std::tuple_size_v<FloatPiece>;
  for (int64_t start = 0; start < n; start += length) body(start, std::min(length, n - start));
}

/// out = accumulation input + the rows that `term(index)` gives, in order and rounded once. Null stands for zeros.
template <typename Term>
void add_rows(const Simd& simd, FloatsIn accum_input, int64_t terms, const Term& term, FloatsOut out, int64_t n) {
  for_pieces(n, [&](int64_t at, int64_t count) {
    alignas(64) FloatPiece piece;
    float* const sums = out.is_bf16() ? piece.data() : out.f32() + at;
    convert(simd, advance_optional(accum_input, at), sums, count);
    for (int64_t index = 0; index < terms; ++index) {
      if (const FloatsIn row = term(index)) simd.add(sums, row + at, sums, count);
    }
    convert(simd, sums, out + at, count);
  });
}

/// Writes the scalar accumulation input + Σ terms, summed in order.
inline void write_total(std::span<const double> terms, const float* accum_input, float* out) {
  *out = static_cast<float>(std::accumulate(terms.begin(), terms.end(), accum_input ? double{*accum_input} : 0.0));
}

SpanKernel span_kernel(const Simd& simd, const struct Activate& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct ActivateGrad& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct Gated& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct GatedGrad& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct Dropout& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct Add& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct AddBias& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct RmsNorm& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct LayerNorm& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct NormInputGrad& op, Operands io);
SpanKernel span_kernel(const Simd& simd, const struct Rope& op, Operands io);
/// Empty for any other op.
std::optional<SpanKernel> find_span_kernel(const Simd& simd, const KernelCall& call);

/// The first of the batch.
AnyGemm gemm_of(const struct DenseMatmul& op, Operands io);

/// Takes the sums of long runs of unneeded tokens to be 0.
void multiply_needed_rows(Processor& cpu, const AnyGemm& gemm, Quantization quantization,
                          const UnneededTokens& unneeded, const struct Epilogue* epilogue = nullptr);

Kernel cpu_kernel(Processor& cpu, const struct Fused& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct AdamW& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Attention& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct AttentionResumed& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct AttentionGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct CachedAttention& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Copy& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Map& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Embedding& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct EmbeddingGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Fill& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct RandomNormal& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct DenseMatmul& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct HeadOp& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Scores& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct ScoresGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct NormWeightGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Sum& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Broadcast& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct SumSquares& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Slice& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Draw& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct RopeAngles& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct ChooseExperts& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct ChooseExpertsGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct CountRoutes& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct ExpertLoad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct BalanceLoss& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct BalanceLossGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Dispatch& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Combine& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct GroupedLinear& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct GroupedWeightGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct RoutedGated& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct RoutedGatedGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Transpose& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct ChooseByScore& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct ChooseByScoreGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Convolution& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct ConvolutionInputGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct ConvolutionWeightGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct PickTokens& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct Recurrence& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct RecurrenceGrad& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct CountTokens& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct PackTokens& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct SelectRound& op, Operands io);
Kernel cpu_kernel(Processor& cpu, const struct UnpackTokens& op, Operands io);

}  // namespace weft
