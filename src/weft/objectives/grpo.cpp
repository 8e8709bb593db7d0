// Group relative policy optimisation (Shao et al., 2024), averaged over all the step's tokens.
#include <utility>

#include "weft/objectives/expert_balance.h"
#include "weft/objectives/head.h"
#include "weft/objectives/pairs.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"

namespace weft {

Objective grpo(const PairSettings& settings, std::function<ModelOutput(Batch&, const Model&)> reference) {
  return [settings, reference = std::move(reference)](Batch& batch, const Model& model) {
    const Tensor targets = batch.input("targets", DType::i32), weights = batch.input("weights", DType::f32);
    const Answers answers(batch, settings);
    balance_experts(batch, model, weights);
    const ModelOutput output = model.forward(batch.builder());
    const Tensor advantages = answers.masks[0] * answers.values[0] + answers.masks[1] * answers.values[1];
    // The weights are the sampler's, so the importance ratio is 1 and nothing is clipped.
    if (settings.beta == 0)
      return batch.loss(loss_name, scored_cross_entropy(output, targets, weights * advantages).loss);

    const Tensor log_probs = token_log_probs(output, targets, weights).log_probs;
    const Tensor gap = token_log_probs(reference(batch, model), targets, weights).log_probs - log_probs;
    // Schulman's estimator, which is never negative.
    const Tensor divergences = map(Function::exp, {gap}) - gap + -1;
    batch.loss(loss_name, sum((divergences * settings.beta - log_probs * advantages) * weights, 0, 2));
    batch.metric("kl", sum(divergences * weights, 0, 2));
  };
}

}  // namespace weft
