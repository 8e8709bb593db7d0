#include "weft/ops/loss.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <typeinfo>

#include "weft/device/cpu/kernels/kernel.h"
#include "weft/device/cpu/matmul.h"
#include "weft/ops/divergence.h"

namespace weft {
namespace {

/// Each chunk streams the head and its gradient through the caches, which this many rows of arithmetic hide.
constexpr int64_t max_chunk_rows = 512;

/// The rows' targets, and the range of the vocabulary that this rank holds.
struct Targets {
  const int32_t* ids;
  int64_t first_id, vocabulary;

  /// Where the row's target lies among its logits, if it does.
  std::optional<int64_t> column(int64_t row) const {
    const int64_t column = ids[row] - first_id;
    return column >= 0 && column < vocabulary ? std::optional(column) : std::nullopt;
  }
};

/// For the ops that take (logits, targets, ...).
Targets targets_of_logits(Operands io) { return {io.ints(1), io.call.inputs[0].origin.back(), io.shape(0).back()}; }

/// What a part of the vocabulary adds to a score that it has nothing of.
constexpr float absent_score = -std::numeric_limits<float>::infinity();

/// An op's last three results.
struct RowScores {
  float *lse = nullptr, *logit = nullptr, *peak = nullptr;

  static RowScores of(Operands io) {
    const size_t end = io.call.outputs.size();
    return {io.out(end - 3), io.out(end - 2), io.out(end - 1)};
  }
  void write(int64_t row, float largest, double exp_sum, float at_target) const {
    lse[row] = static_cast<float>(largest + std::log(exp_sum));
    logit[row] = at_target;
    peak[row] = largest * peak_scale;
  }
};

/// An op's last three inputs.
struct ScoreGradients {
  const float *lse = nullptr, *dlse = nullptr, *dlogit = nullptr;

  static ScoreGradients of(Operands io) {
    const size_t end = io.call.inputs.size();
    return {io.in(end - 3), io.in(end - 2), io.in(end - 1)};
  }
};

/// What to subtract from logits so that none overflows. It is finite even if all are −inf.
float softmax_shift(const Simd& simd, FloatsIn logits, int64_t n) {
  return std::max(simd.maximum(logits, n), std::numeric_limits<float>::lowest());
}

/// What a DivergenceOp has beyond another HeadOp.
struct TeacherHead {
  FloatsIn x, head;
  int64_t width;
  /// How many of this rank's ids it knows.
  int64_t ids;
  float inverse_temperature;
  /// The student's and the teacher's, if the op takes or makes them.
  std::array<const float*, 2> given_lses{};
  std::array<float*, 2> made_lses{};
};

/// Any HeadOp, a chunk of rows at a time.
struct ChunkedHead {
  Processor& cpu;
  HeadOp::Settings settings;
  int64_t rows, width;
  FloatsIn x, head;
  Targets targets;
  // What the op does not have is null.
  const float *weights = nullptr, *dloss = nullptr;
  ScoreGradients given;
  RowScores scores;
  const float *loss_accum_input = nullptr, *dhead_accum_input = nullptr;
  float *loss = nullptr, *dhead = nullptr;
  FloatsOut dx;
  std::optional<TeacherHead> teacher;

  bool makes_dx() const { return settings.makes != HeadOp::Makes::no_gradient; }
  bool is_needed(int64_t row) const {
    return weights ? weights[row] != 0 : given.dlse[row] != 0 || given.dlogit[row] != 0;
  }
  int64_t longest_chunk() const { return std::min(rows, max_chunk_rows); }
  /// Whole cache lines, in an odd number, so that a column of logits spreads over all cache sets.
  int64_t stride() const { return (ceil_div(targets.vocabulary, 16) | 1) * 16; }
  /// A teacher's logits follow the student's.
  int64_t logits_floats() const { return (teacher ? 2 : 1) * longest_chunk() * stride(); }
  int64_t row_floats() const { return round_up(longest_chunk() * std::max(width, teacher ? teacher->width : 0), 16); }
  /// A dot unit would round the logits' gradient anyway.
  bool narrows() const { return head.is_bf16() && cpu.bf16_unit != nullptr; }

  /// Replaces a row of exponentials by `share` times them, plus `dlogit` at the target.
  void write_gradient(float* terms, float share, std::optional<int64_t> target, float dlogit) const {
    const float at_target = target ? terms[*target] * share + dlogit : 0;
    const FloatsOut gradient(terms, narrows() ? DType::bf16 : DType::f32);
    cpu.simd.scale(terms, share, gradient, targets.vocabulary);
    if (target) convert(cpu.simd, &at_target, gradient + *target, 1);
  }

  /// Returns the row's loss, and replaces its logits by their gradient if that is wanted.
  double finish_row(int64_t row, float* logits) const {
    const int64_t n = targets.vocabulary;
    const std::optional<int64_t> target = targets.column(row);
    if (!weights) {
      cpu.simd.exponentiate(logits, given.lse[row], 1, logits, n);
      write_gradient(logits, given.dlse[row], target, given.dlogit[row]);
      return 0;
    }
    const float shift = softmax_shift(cpu.simd, logits, n), logit = target ? logits[*target] : absent_score;
    const double sum = cpu.simd.exponentiate(logits, shift, 1, dloss ? logits : nullptr, n);
    scores.write(row, shift, sum, logit);
    const double lse = shift + std::log(sum), z_weight = settings.z_weight;
    if (dloss) {
      const float factor = *dloss * weights[row];
      write_gradient(logits, static_cast<float>(factor * (1 + 2 * z_weight * lse) / sum), target, -factor);
    }
    return target ? weights[row] * (double{shift} - logit + std::log(sum) + z_weight * lse * lse) : 0;
  }

  /// The same for a DivergenceOp.
  double finish_taught_row(int64_t row, float* logits, float* taught) const {
    const Simd& simd = cpu.simd;
    const auto lse_of = [&](size_t model, float* own, int64_t n) {
      if (teacher->inverse_temperature != 1) simd.scale(own, teacher->inverse_temperature, own, n);
      if (teacher->given_lses[model]) return teacher->given_lses[model][row];
      const float shift = softmax_shift(simd, own, n);
      const auto lse = static_cast<float>(shift + std::log(simd.exponentiate(own, shift, 1, nullptr, n)));
      if (teacher->made_lses[model]) teacher->made_lses[model][row] = lse;
      return lse;
    };
    const float lse = lse_of(0, logits, targets.vocabulary), taught_lse = lse_of(1, taught, teacher->ids);
    if (!loss) return 0;
    const FloatsOut gradient(logits, narrows() ? DType::bf16 : DType::f32);
    double divergence = 0;
    for_pieces(targets.vocabulary, [&](int64_t at, int64_t count) {
      alignas(64) FloatPiece wanted, excess;
      const int64_t known = std::clamp<int64_t>(teacher->ids - at, 0, count);
      const double mass = simd.exponentiate(taught + at, taught_lse, 1, wanted.data(), known);
      divergence += simd.dot(wanted.data(), taught + at, known) - simd.dot(wanted.data(), logits + at, known) +
                    mass * (double{lse} - taught_lse);
      if (!dloss) return;
      const float factor = *dloss * weights[row] * teacher->inverse_temperature;
      simd.exponentiate(logits + at, lse, factor, excess.data(), count);
      simd.scale(wanted.data(), -factor, wanted.data(), known);
      simd.add(excess.data(), wanted.data(), excess.data(), known);
      convert(simd, excess.data(), gradient + at, count);
    });
    return weights[row] * divergence;
  }

  void skip_row(int64_t row) const {
    if (makes_dx()) convert(cpu.simd, nullptr, dx + row * width, width);
    if (teacher && !loss)
      teacher->made_lses[0][row] = teacher->made_lses[1][row] =
          targets.first_id == 0 && targets.vocabulary > 0 ? 0 : absent_score;
    if (scores.lse) scores.lse[row] = scores.logit[row] = scores.peak[row] = targets.column(row) ? 0 : absent_score;
  }

  void run_chunk(std::span<const int64_t> chosen, bool is_first, float* logits, double* row_losses) const {
    const int64_t vocabulary = targets.vocabulary, count = std::ssize(chosen);
    const FloatsOut gathered(logits + logits_floats(), x.is_bf16() ? DType::bf16 : DType::f32);
    float* const dx_rows = logits + logits_floats() + row_floats();
    float* const taught = logits + longest_chunk() * stride();
    const auto make_logits = [&](FloatsIn states, FloatsIn table, int64_t size, float* out) {
      cpu.for_rows(count, size,
                   [&](int64_t row) { convert(cpu.simd, states + chosen[row] * size, gathered + row * size, size); });
      matmul(cpu,
             {count, vocabulary, size, AnyMatrix{gathered, size}, AnyMatrix{table, size}.transposed(), nullptr, out,
              stride()},
             settings.quantization);
    };
    if (teacher) make_logits(teacher->x, teacher->head, teacher->width, taught);
    make_logits(x, head, width, logits);
    const AnyMatrix inputs{gathered, width}, table{head, width};
    const AnyMatrix dlogits = narrows() ? AnyMatrix{{logits, DType::bf16}, 2 * stride()} : AnyMatrix{logits, stride()};

    cpu.for_rows(count, vocabulary, [&](int64_t row) {
      float* const own = logits + row * stride();
      row_losses[row] =
          teacher ? finish_taught_row(chosen[row], own, taught + row * stride()) : finish_row(chosen[row], own);
    });
    if (!makes_dx()) return;
    matmul(cpu, {count, width, vocabulary, dlogits, table, nullptr, dx_rows, width}, settings.quantization);
    cpu.for_rows(count, width,
                 [&](int64_t row) { convert(cpu.simd, dx_rows + row * width, dx + chosen[row] * width, width); });
    if (!dhead) return;
    matmul(cpu, {vocabulary, width, count, dlogits.transposed(), inputs, is_first ? dhead_accum_input : dhead, dhead,
                 width});
  }

  void operator()(std::byte* workspace) const {
    auto* const logits = reinterpret_cast<float*>(workspace);
    auto* const row_losses = reinterpret_cast<double*>(logits + logits_floats() + 2 * row_floats());
    auto* const chosen = reinterpret_cast<int64_t*>(row_losses + rows);
    int64_t count = 0;
    for (int64_t row = 0; row < rows; ++row) {
      if (is_needed(row))
        chosen[count++] = row;
      else
        skip_row(row);
    }
    // Without rows there is still one chunk, which writes dhead.
    const int64_t chunks = std::max<int64_t>(1, ceil_div(count, max_chunk_rows));
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const int64_t first = split_point(count, chunks, chunk);
      run_chunk({chosen + first, chosen + split_point(count, chunks, chunk + 1)}, chunk == 0, logits,
                row_losses + first);
    }
    if (loss) write_total({row_losses, row_losses + count}, loss_accum_input, loss);
  }

  Kernel kernel() const {
    return {(logits_floats() + 2 * row_floats()) * sizeof(float) + 2 * rows * sizeof(double), *this};
  }
};

Kernel divergence_kernel(ChunkedHead head, const DivergenceOp& op, Operands io) {
  const int64_t ids = std::clamp<int64_t>(op.teaching.ids - head.targets.first_id, 0, head.targets.vocabulary);
  TeacherHead teacher{io.any_in(2), io.any_in(3), io.shape(3)[1], ids, 1 / op.teaching.temperature};
  if (op.is_given_lses) teacher.given_lses = {io.in(5), io.in(6)};
  if (typeid(op) == typeid(LinearLses)) {
    teacher.made_lses = {io.out(0), io.out(1)};
  } else {
    head.loss = io.out(op.gradients());
    head.loss_accum_input = io.accum_input(op.gradients());
  }
  head.teacher = teacher;
  head.weights = io.in(4);
  if (op.gradients() > 0) head.dloss = io.in(io.call.inputs.size() - 1);
  return head.kernel();
}

}  // namespace

Kernel cpu_kernel(Processor& cpu, const HeadOp& op, Operands io) {
  const auto* const divergence = dynamic_cast<const DivergenceOp*>(&op);
  const Targets targets{divergence ? nullptr : io.ints(2), io.call.inputs[1].origin[0], io.shape(1)[0]};
  ChunkedHead head{cpu, op.settings, as_matrix(io.shape(0)).rows, io.shape(1)[1], io.any_in(0), io.any_in(1), targets};
  if (op.gradients() > 0) head.dx = io.any_out(0);
  if (op.gradients() > 1) {
    head.dhead = io.out(1);
    head.dhead_accum_input = io.accum_input(1);
  }
  if (divergence) return divergence_kernel(head, *divergence, io);
  if (typeid(op) == typeid(LinearScoresGrad)) {
    head.given = ScoreGradients::of(io);
    return head.kernel();
  }
  head.weights = io.in(3);
  head.scores = RowScores::of(io);
  if (op.gradients() > 0) head.dloss = io.in(4);
  if (typeid(op) != typeid(LinearScores)) {
    head.loss = io.out(op.gradients());
    head.loss_accum_input = io.accum_input(op.gradients());
  }
  return head.kernel();
}

Kernel cpu_kernel(Processor& cpu, const Scores& /*op*/, Operands io) {
  const Targets targets = targets_of_logits(io);
  const int64_t n = targets.vocabulary;
  return row_kernel(cpu, {io.size(1), n},
                    [=, logits = io.any_in(0), scores = RowScores::of(io)](const Simd& simd, int64_t row) {
                      const std::optional<int64_t> target = targets.column(row);
                      const float shift = softmax_shift(simd, logits + row * n, n);
                      scores.write(row, shift, simd.exponentiate(logits + row * n, shift, 1, nullptr, n),
                                   target ? logits[row * n + *target] : absent_score);
                    });
}

Kernel cpu_kernel(Processor& cpu, const ScoresGrad& /*op*/, Operands io) {
  const Targets targets = targets_of_logits(io);
  const int64_t n = targets.vocabulary;
  return row_kernel(
      cpu, {io.size(1), n},
      [=, logits = io.any_in(0), given = ScoreGradients::of(io), out = io.any_out()](const Simd& simd, int64_t row) {
        // The target's two terms may cancel, so they meet before they are rounded, and before its logit
        // is replaced.
        const std::optional<int64_t> target = targets.column(row);
        float at_target = 0;
        if (target) simd.exponentiate(logits + row * n + *target, given.lse[row], given.dlse[row], &at_target, 1);
        at_target += given.dlogit[row];
        simd.exponentiate(logits + row * n, given.lse[row], given.dlse[row], out + row * n, n);
        if (target) convert(simd, &at_target, out + row * n + *target, 1);
      });
}

}  // namespace weft
