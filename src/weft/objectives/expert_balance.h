// What training adds to a model with experts: a count of their load, and the losses that even it out.
#pragma once

#include "weft/objectives/objective.h"

namespace weft {

/// A sum over a step: [layers with experts, experts], in tokens.
inline constexpr std::string_view expert_load_name = "expert_load";

/// Has each router of the model add to the load in training, and to the two losses that the model gives a weight.
///
/// The balance loss of a sequence in a layer is experts · Σ share · probability, where an expert's share is the part of
/// the sequence's tokens that chose it, and its probability is the router's mean. Layers are averaged. Sequences are
/// too, through `token_weights`, the input that weighs each target. The z-loss is the mean square of the log-sum-exp of
/// a router's logits, over those targets and over the layers.
void balance_experts(Batch& batch, const Model& model, Tensor token_weights);

/// A router's selection bias after a step: up by `rate` for each expert whose load was below the mean, and down for the
/// others.
Tensor rebalanced(Tensor bias, Tensor load, int64_t router, double rate);

}  // namespace weft
