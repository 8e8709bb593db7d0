#include "weft/objectives/expert_balance.h"
#include "weft/ops/loss.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/ops/slice.h"

namespace weft {

void balance_experts(Batch& batch, const Model& model, Tensor token_weights) {
  if (!batch.is_training() || model.experts == 0) return;
  Graph trial;
  ModelBuilder counter(trial, "", 1, 1, false);
  model.forward(counter);
  const int64_t layers = counter.routers();
  const double weight = model.balance_weight, z_weight = model.router_z_weight;
  // 0 for padding, with the mean 1.
  const Tensor shares = weight > 0 ? batch.input("shares", DType::f32) : Tensor();
  batch.builder().on_routing = [=, &batch, layer = int64_t{0}](Tensor logits, Tensor log_scores,
                                                               const Routing& chosen) mutable {
    const int64_t seq = logits.shape()[1], experts = logits.shape()[2];
    batch.metric(expert_load_name, apply_op(ExpertLoad({layers, experts}, layer++), {chosen.ids})[0]);
    if (z_weight > 0) {
      const Tensor lse = token_log_probs(logits, batch.input("targets", DType::i32), token_weights).lse;
      const Tensor terms = lse * lse * token_weights * (z_weight / static_cast<double>(layers));
      batch.loss("router_z_loss", sum(terms, 0, 2), z_weight);
    }
    if (weight == 0) return;
    const Tensor counts = label(apply_op(CountRoutes(experts), {chosen.ids, shares})[0], "route_counts", {"batch", ""});
    const BalanceLoss loss(
        static_cast<float>(weight * static_cast<double>(experts) / static_cast<double>(seq * layers)));
    batch.loss("aux_loss", apply_op(loss, {log_scores, counts, token_weights})[0], weight);
  };
}

Tensor rebalanced(Tensor bias, Tensor load, int64_t router, double rate) {
  const Tensor tokens = sum(narrow(load, 0, router, 1), 0, 1);
  // Against the total and not the mean, which would be rounded.
  const Tensor scaled = tokens * static_cast<double>(bias.shape()[0]), total = sum(tokens, 0, 1);
  return bias + (map(Function::greater, {total, scaled}) - map(Function::greater, {scaled, total})) * rate;
}

}  // namespace weft
