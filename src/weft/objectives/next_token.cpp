#include <array>

#include "weft/objectives/expert_balance.h"
#include "weft/objectives/head.h"
#include "weft/objectives/objective.h"
#include "weft/ops/embedding.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/ops/slice.h"

namespace weft {

void NextToken::operator()(Batch& batch, const Model& model) const {
  const Tensor targets = batch.input("targets", DType::i32), weights = batch.input("weights", DType::f32);
  balance_experts(batch, model, weights);
  const ModelOutput output = model.forward(batch.builder());
  const auto [loss, tokens] = scored_cross_entropy(output, targets, weights, batch.is_training() ? z_weight : 0);
  batch.loss(loss_name, loss);
  if (!batch.is_training()) {
    batch.metric(accuracy_name, sum(tokens.is_likeliest, 0, 2));
    batch.metric(log_probs_name, tokens.log_probs);
    batch.metric(is_likeliest_name, tokens.is_likeliest);
    return;
  }
  if (z_weight > 0) {
    const Tensor squares = tokens.lse * tokens.lse * weights;
    batch.metric("z_loss", sum(squares, 0, 2));
    // The head adds the z-loss in its single pass. What is logged stays the cross-entropy alone.
    batch.metric(loss_name, sum(squares * -z_weight, 0, 2));
  }
  if (sources > 1) {
    const std::array terms = {broadcast(tokens.log_probs * weights * -1, 2, {1}), broadcast(weights, 2, {1})};
    const Tensor source_of_token = batch.input(std::string(sources_name), DType::i32);
    batch.metric(source_sums_name, apply_op(EmbeddingGrad(sources), {source_of_token, concatenate(terms, 2)})[0]);
  }
  for (int64_t depth = 1; depth <= std::ssize(output.further); ++depth) {
    const Tensor later = batch.input(input_at_depth("targets", depth), DType::i32);
    const Tensor shares = batch.input(input_at_depth("weights", depth), DType::f32) *
                          (model.mtp_weight / static_cast<double>(output.further.size()));
    batch.loss("mtp_loss", linear_cross_entropy(output.further[depth - 1], output.head, later, shares),
               model.mtp_weight);
  }
}

}  // namespace weft
