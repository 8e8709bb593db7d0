// Any HeadOp, a chunk of rows at a time. Logits are f32, and their gradient has the head's type.
#include <algorithm>
#include <typeinfo>

#include "cuda/kernels/loss.h"
#include "cuda/kernels/operands.h"
#include "cuda/kernels/pointwise.h"
#include "cuda/kernels/sums.h"
#include "cuda/matmuls/matmul.h"
#include "cuda/matmuls/matmuls.h"
#include "cuda/workspace.h"
#include "weft/ops/divergence.h"

namespace weft::cuda {
namespace {

/// cuBLASLt's fast kernels need sizes as well as strides that are multiples of 16 bytes. So the logits' rows are padded
/// to a multiple of this, and the last few ids of a vocabulary such as 50257 get small matmuls of their own.
constexpr int64_t id_unit = 64;
/// Each chunk reads and writes the head's gradient, which a few thousand rows of arithmetic hide.
constexpr int64_t most_chunk_bytes = 896 << 20, most_chunk_rows = 8192, chunk_row_unit = 128;

class ChunkedLoss {
 public:
  ChunkedLoss(Context& context, const HeadOp& op, const KernelCall& call)
      : context_(context),
        op_(op),
        divergence_(dynamic_cast<const DivergenceOp*>(&op)),
        call_(call),
        rows_(call.inputs[divergence_ ? 4 : 2].size()),
        vocabulary_(call.inputs[1].shape[0]),
        width_(call.inputs[1].shape[1]),
        teacher_width_(divergence_ ? call.inputs[3].shape[1] : 0),
        stride_(round_up(vocabulary_, id_unit)),
        type_(call.inputs[1].dtype) {
    const int64_t logit_bytes = stride_ * 4, gradient_bytes = makes_dx() && type_ == DType::bf16 ? stride_ * 2 : 0;
    const int64_t dx_bytes = sums_dx_apart() ? width_ * 4 : 0;
    const int64_t teacher_bytes = divergence_ ? logit_bytes : 0;
    const int64_t fitting =
        most_chunk_bytes / std::max<int64_t>(1, logit_bytes + teacher_bytes + gradient_bytes + dx_bytes);
    const int64_t longest = std::clamp(fitting / chunk_row_unit * chunk_row_unit, chunk_row_unit, most_chunk_rows);
    // Without rows there is still one chunk, which writes dhead.
    const int64_t chunks = std::max<int64_t>(1, ceil_div(rows_, longest));
    const int64_t length = std::min(rows_, round_up(ceil_div(rows_, chunks), chunk_row_unit));
    logits_ = layout_.add(length * logit_bytes);
    teacher_logits_ = layout_.add(length * teacher_bytes);
    gradient_ = gradient_bytes > 0 ? layout_.add(length * gradient_bytes) : logits_;
    dx_sum_ = layout_.add(length * dx_bytes);
    losses_ = layout_.add(rows_ * sizeof(float));
    for (int64_t first = 0; first < rows_ || chunks_.empty(); first += length)
      chunks_.push_back(plan_chunk(first, std::min(length, rows_ - first)));
    matmuls_workspace_ = layout_.add(matmuls_bytes_);
  }

  size_t workspace_bytes() const { return layout_.bytes(); }

  void operator()(std::byte* workspace) const {
    for (const Chunk& chunk : chunks_) run_chunk(chunk, workspace);
    if (!makes_loss()) return;
    const size_t result = op_.gradients();
    const Floats loss = floats_of(call_.outputs[result]);
    run(Total{reinterpret_cast<float*>(workspace + losses_),
              rows_,
              {accum_input_address(call_, result), loss.is_bf16},
              loss},
        context_.stream);
  }

 private:
  /// A chunk's matmuls with one range of the vocabulary. Those that are not wanted are empty.
  struct IdRange {
    int64_t first;
    Matmul logits, dx, dhead, teacher_logits;
  };
  struct Chunk {
    int64_t first, rows;
    std::vector<IdRange> ranges;
  };

  bool makes_dx() const { return op_.gradients() > 0; }
  bool makes_dhead() const { return op_.gradients() > 1; }
  bool is_given_lse() const { return typeid(op_) == typeid(LinearScoresGrad); }
  bool makes_loss() const {
    return !is_given_lse() && typeid(op_) != typeid(LinearScores) && typeid(op_) != typeid(LinearLses);
  }
  int64_t aligned_ids() const { return vocabulary_ / id_unit * id_unit; }
  /// Two ranges add up in f32, so that dx is rounded only once.
  bool sums_dx_apart() const {
    return makes_dx() && call_.outputs[0].dtype != DType::f32 &&
           (type_ == DType::f32 || (aligned_ids() > 0 && aligned_ids() < vocabulary_));
  }

  Matmul plan(bool is_wanted, const MatmulShape& shape) {
    const Matmul gemm(context_, is_wanted ? shape : MatmulShape{});
    matmuls_bytes_ = std::max(matmuls_bytes_, gemm.workspace_bytes());
    return gemm;
  }

  Chunk plan_chunk(int64_t first, int64_t rows) {
    const DType dx_type = makes_dx() && !sums_dx_apart() ? call_.outputs[0].dtype : DType::f32;
    Chunk chunk{first, rows};
    for (const auto& [begin, end] : {std::pair{int64_t{0}, aligned_ids()}, {aligned_ids(), vocabulary_}}) {
      const int64_t ids = end - begin;
      if (ids == 0) continue;
      chunk.ranges.push_back(
          {begin, plan(true, {rows, ids, width_, {width_}, {width_, true}, stride_, type_}),
           plan(makes_dx(), {rows, width_, ids, {stride_}, {width_}, width_, type_, dx_type}),
           plan(makes_dhead(), {ids, width_, rows, {stride_, true}, {width_}, width_, type_}),
           plan(divergence_ != nullptr,
                {rows, ids, teacher_width_, {teacher_width_}, {teacher_width_, true}, stride_, type_})});
    }
    return chunk;
  }

  void run_rows(const Chunk& chunk, Floats logits, Floats gradient, float* losses) const {
    const int32_t* const targets = call_.inputs[2].as<int32_t>() + chunk.first;
    const LogitRows in{logits, gradient, chunk.rows, vocabulary_, stride_, call_.inputs[1].origin[0], targets};
    const auto input = [&](size_t index) { return call_.inputs[index].as<float>() + chunk.first; };
    if (is_given_lse()) return run(ScoreRowsGrad{in, input(3), input(4), input(5)}, context_.stream);
    const auto score = [&](size_t index) {
      return call_.outputs[call_.outputs.size() - 3 + index].as<float>() + chunk.first;
    };
    run(ScoreRows{in, score(0), score(1), score(2), peak_scale, op_.settings.z_weight, input(3), losses + chunk.first,
                  makes_dx() ? call_.inputs[4].as<float>() : nullptr},
        context_.stream);
  }

  void run_taught_rows(const Chunk& chunk, Floats logits, Floats gradient, float* losses, std::byte* workspace) const {
    const Floats taught{workspace + teacher_logits_}, head = floats_of(call_.inputs[3]);
    const std::byte* const x = floats_of(call_.inputs[2]).address(chunk.first * teacher_width_);
    for (const IdRange& ids : chunk.ranges)
      ids.teacher_logits.run({x, head.address(ids.first * teacher_width_), taught.address(ids.first)},
                             workspace + matmuls_workspace_);
    const int64_t first_id = call_.inputs[1].origin[0];
    DivergenceRows work{{logits, gradient, chunk.rows, vocabulary_, stride_, first_id, nullptr},
                        taught,
                        std::clamp<int64_t>(divergence_->teaching.ids - first_id, 0, vocabulary_),
                        1 / divergence_->teaching.temperature,
                        call_.inputs[4].as<float>() + chunk.first};
    if (divergence_->is_given_lses || !makes_loss()) {
      work.lse = (makes_loss() ? call_.inputs[5] : call_.outputs[0]).as<float>() + chunk.first;
      work.teacher_lse = (makes_loss() ? call_.inputs[6] : call_.outputs[1]).as<float>() + chunk.first;
    }
    if (makes_loss()) work.losses = losses + chunk.first;
    if (makes_dx()) work.dloss = call_.inputs.back().as<float>();
    run(work, context_.stream);
  }

  void run_chunk(const Chunk& chunk, std::byte* workspace) const {
    const Floats head = floats_of(call_.inputs[1]);
    const Floats logits{workspace + logits_}, gradient{workspace + gradient_, head.is_bf16};
    const std::byte* const x = floats_of(call_.inputs[0]).address(chunk.first * width_);
    std::byte* const scratch = workspace + matmuls_workspace_;
    for (const IdRange& ids : chunk.ranges)
      ids.logits.run({x, head.address(ids.first * width_), logits.address(ids.first)}, scratch);
    auto* const losses = reinterpret_cast<float*>(workspace + losses_);
    divergence_ ? run_taught_rows(chunk, logits, gradient, losses, workspace)
                : run_rows(chunk, logits, gradient, losses);
    if (!makes_dx()) return;

    Floats dx = floats_of(call_.outputs[0]);
    dx.data = dx.address(chunk.first * width_);
    std::byte* const sum = sums_dx_apart() ? workspace + dx_sum_ : dx.data;
    // A rank may hold none of the vocabulary.
    if (chunk.ranges.empty())
      run(Filling{{sum, dx.is_bf16 && !sums_dx_apart()}, chunk.rows * width_, 0}, context_.stream);
    for (const IdRange& ids : chunk.ranges) {
      ids.dx.run({gradient.address(ids.first), head.address(ids.first * width_), sum, ids.first > 0 ? sum : nullptr},
                 scratch);
    }
    if (sums_dx_apart()) run(Addition{.a = {sum}, .out = dx, .size = chunk.rows * width_}, context_.stream);
    if (!makes_dhead()) return;

    const Floats dhead{call_.outputs[1].data}, before = chunk.first > 0 ? dhead : Floats{accum_input_address(call_, 1)};
    for (const IdRange& ids : chunk.ranges) {
      const int64_t at = ids.first * width_;
      ids.dhead.run({gradient.address(ids.first), x, dhead.address(at), before ? before.address(at) : nullptr},
                    scratch);
    }
  }

  Context& context_;
  const HeadOp& op_;
  /// The op, if it is one.
  const DivergenceOp* divergence_;
  KernelCall call_;
  int64_t rows_, vocabulary_, width_, teacher_width_, stride_;
  /// Of x and the head.
  DType type_;
  std::vector<Chunk> chunks_;
  WorkspaceLayout layout_;
  size_t logits_ = 0, teacher_logits_ = 0, gradient_ = 0, dx_sum_ = 0, losses_ = 0, matmuls_workspace_ = 0,
         matmuls_bytes_ = 0;
};

}  // namespace

Kernel bind_fused_loss(Context& context, const HeadOp& op, const KernelCall& call) {
  const ChunkedLoss loss(context, op, call);
  return {loss.workspace_bytes(), loss};
}

}  // namespace weft::cuda
