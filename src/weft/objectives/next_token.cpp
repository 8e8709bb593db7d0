#include "weft/objectives/expert_balance.h"
#include "weft/objectives/head.h"
#include "weft/objectives/objective.h"
#include "weft/ops/map.h"

namespace weft {

void next_token(Batch& batch, const Model& model) {
  const Tensor targets = batch.input("targets", DType::i32), weights = batch.input("weights", DType::f32);
  balance_experts(batch, model, weights);
  const ModelOutput output = model.forward(batch.builder());
  batch.loss(loss_name, scored_cross_entropy(output, targets, weights).loss);
  for (int64_t depth = 1; batch.is_training() && depth <= std::ssize(output.further); ++depth) {
    const Tensor later = batch.input(input_at_depth("targets", depth), DType::i32);
    const Tensor shares = batch.input(input_at_depth("weights", depth), DType::f32) *
                          (model.mtp_weight / static_cast<double>(output.further.size()));
    batch.loss(mtp_loss_name, linear_cross_entropy(output.further[depth - 1], output.head, later, shares));
  }
}

}  // namespace weft
