#include "weft/ops/loss.h"

#include <fmt/core.h>

#include "weft/graph/autodiff.h"
#include "weft/ops/fill.h"
#include "weft/ops/linear.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"

namespace weft {
namespace {

HeadOp::Settings gradient_settings(HeadOp::Settings settings, const Backward& backward) {
  settings.makes = backward.needs(1) ? HeadOp::Makes::dx_and_dhead : HeadOp::Makes::dx;
  return settings;
}

void give_head_gradients(Backward& backward, const std::vector<Tensor>& results) {
  backward.give(0, results[0]);
  if (backward.needs(1)) backward.give(1, results[1]);
}

/// The first `kept` inputs, the LSE, and the gradients of the LSE and of the target's logit.
std::vector<Tensor> with_score_gradients(Backward& backward, size_t kept) {
  std::vector<Tensor> inputs = backward.inputs();
  inputs.resize(kept);
  const Tensor lse = inputs.emplace_back(backward.result(0));
  for (const size_t score : {0, 1})
    inputs.push_back(backward.has_gradient(score) ? backward.gradient(score) : fill(*lse.graph, lse.shape(), 0));
  return inputs;
}

TokenLogProbs log_probs_from(std::span<const Tensor> scores, Tensor weights) {
  const Tensor lse = scores[0], logit = scores[1], none = weights * 0;
  const Tensor is_beaten = map(Function::greater, {scores[2], logit * peak_scale});
  return {select(weights, logit - lse, none), select(weights, lse, none), select(weights, is_beaten * -1 + 1, none)};
}

/// LinearCrossEntropy's results, from stored logits.
std::vector<Tensor> loss_and_scores(Tensor logits, Tensor targets, Tensor weights, double z_weight) {
  std::vector<Tensor> results = apply_op(Scores{}, {logits, targets});
  Tensor losses = results[0] - results[1];
  if (z_weight != 0) losses = losses + results[0] * results[0] * z_weight;
  results.insert(results.begin(), sum(losses * weights, 0, weights.rank()));
  return results;
}

ScoredLoss scored_loss_from(std::span<const Tensor> results, Tensor weights) {
  return {results[0], log_probs_from(results.subspan(1), weights)};
}

}  // namespace

std::string HeadOp::attributes() const {
  std::string text = settings.quantization == Quantization::int8 ? "int8" : "";
  if (settings.z_weight != 0) text += fmt::format("{}z {}", text.empty() ? "" : ", ", settings.z_weight);
  return text;
}

void LinearCrossEntropy::differentiate(Backward& backward) const {
  const LinearCrossEntropyGrad op(gradient_settings(settings, backward));
  const std::vector<Tensor> results = apply_op(op, backward.inputs_and_gradient());
  give_head_gradients(backward, results);
  for (size_t i = op.gradients(); i < results.size(); ++i) backward.offer_result(results[i], i - op.gradients());
}

std::vector<Tensor> LinearCrossEntropy::expand(std::span<const Tensor> inputs) const {
  const Graph& graph = *inputs[0].graph;
  DimNames dims = graph.value(inputs[2].id).dim_names;
  const DimNames head_dims = graph.value(inputs[1].id).dim_names;
  const Tensor logits = linear(inputs[0], inputs[1]);
  if (!dims.empty() && !head_dims.empty()) {
    dims.push_back(head_dims[0]);
    label(logits, "logits", dims);
  }
  return loss_and_scores(logits, inputs[2], inputs[3], settings.z_weight);
}

void LinearScores::differentiate(Backward& backward) const {
  backward.give_none(3);
  const LinearScoresGrad op(gradient_settings(settings, backward));
  give_head_gradients(backward, apply_op(op, with_score_gradients(backward, 3)));
}

void Scores::differentiate(Backward& backward) const {
  backward.give(0, apply_op(ScoresGrad{}, with_score_gradients(backward, 2))[0]);
}

TokenLogProbs token_log_probs(Tensor x, Tensor head, Tensor targets, Tensor weights) {
  return log_probs_from(apply_op(LinearScores(), {x, head, targets, weights}), weights);
}

TokenLogProbs token_log_probs(Tensor logits, Tensor targets, Tensor weights) {
  return log_probs_from(apply_op(Scores{}, {logits, targets}), weights);
}

ScoredLoss scored_cross_entropy(Tensor x, Tensor head, Tensor targets, Tensor weights, double z_weight) {
  const LinearCrossEntropy op(static_cast<float>(z_weight));
  return scored_loss_from(apply_op(op, {x, head, targets, weights}), weights);
}

ScoredLoss scored_cross_entropy(Tensor logits, Tensor targets, Tensor weights, double z_weight) {
  return scored_loss_from(loss_and_scores(logits, targets, weights, z_weight), weights);
}

Tensor linear_cross_entropy(Tensor x, Tensor head, Tensor targets, Tensor weights) {
  return apply_op(LinearCrossEntropy(), {x, head, targets, weights})[0];
}

Tensor cross_entropy(Tensor logits, Tensor targets, Tensor weights) {
  return loss_and_scores(logits, targets, weights, 0)[0];
}

}  // namespace weft
