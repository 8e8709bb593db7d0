// Direct preference optimisation (Rafailov et al., 2023).
#include "weft/objectives/expert_balance.h"
#include "weft/objectives/head.h"
#include "weft/objectives/pairs.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"

namespace weft {

Objective dpo(const PairSettings& settings) {
  return [settings](Batch& batch, const Model& model) {
    // A row's weights add up to that of its pair.
    const Tensor targets = batch.input("targets", DType::i32), weights = batch.input("weights", DType::f32);
    const Answers answers(batch, settings);
    balance_experts(batch, model, weights);
    const Tensor log_probs = token_log_probs(model.forward(batch.builder()), targets, weights).log_probs;
    const auto mean = [pair_weights = sum(weights, 1, 1)](Tensor of_pairs) {
      return sum(of_pairs * pair_weights, 0, 1);
    };

    std::array<Tensor, 2> totals, rewards;
    for (size_t answer = 0; const std::string side : {"chosen", "rejected"}) {
      totals[answer] = sum(log_probs * answers.masks[answer], 1, 1);
      rewards[answer] = (totals[answer] - answers.values[answer]) * settings.beta;
      batch.metric("rewards/" + side, mean(rewards[answer]));
      batch.metric("logps/" + side, mean(totals[answer]));
      if (!batch.is_training())
        batch.metric(answer_log_prob_names[answer], label(separate_use(totals[answer]), side, {""}));
      ++answer;
    }
    const Tensor margins = rewards[0] - rewards[1];
    batch.loss(loss_name, mean(map(Function::softplus, {margins * -1})));
    batch.metric("rewards/margins", mean(margins));
    batch.metric("rewards/accuracies", mean(map(Function::greater, {rewards[0], rewards[1]})));
    batch.metric("logps/accuracies", mean(map(Function::greater, {totals[0], totals[1]})));
  };
}

}  // namespace weft
