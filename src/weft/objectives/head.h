// ops/loss.h for a model's output, whatever the model does to its logits. If it does anything, they are stored.
#pragma once

#include "weft/models/model.h"
#include "weft/ops/loss.h"

namespace weft {

/// For any loss of the tokens' log-probabilities.
inline TokenLogProbs token_log_probs(const ModelOutput& output, Tensor targets, Tensor weights) {
  return output.finish_logits ? token_log_probs(output.logits_of(output.hidden), targets, weights)
                              : token_log_probs(output.hidden, output.head, targets, weights);
}

/// Faster, where the weights are known before the forward pass.
inline ScoredLoss scored_cross_entropy(const ModelOutput& output, Tensor targets, Tensor weights, double z_weight = 0) {
  return output.finish_logits ? scored_cross_entropy(output.logits_of(output.hidden), targets, weights, z_weight)
                              : scored_cross_entropy(output.hidden, output.head, targets, weights, z_weight);
}

}  // namespace weft
