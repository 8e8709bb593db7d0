#include "weft/ops/recurrence.h"

#include "weft/graph/autodiff.h"
#include "weft/ops/fill.h"
#include "weft/ops/linear.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/ops/slice.h"

namespace weft {
namespace {

/// A run takes the state S before it to decay · S + local. Starting from [0 | I], with zeros beside the values, gives
/// [local | decay] for all runs at once. Without the delta rule that decay is a number, and one column of ones finds
/// it.
Tensor summarize_runs(WriteRule rule, const TokenRuns& runs, std::vector<Tensor> inputs) {
  const Shape values = inputs[recurrence_input::v].shape();
  const int64_t keys = inputs[recurrence_input::k].shape().back(),
                width = values.back() + (rule == WriteRule::delta ? keys : 1);
  Graph& graph = *inputs[0].graph;
  const Tensor start = narrow(rule == WriteRule::delta ? identity_matrix(graph, keys) : fill(graph, {keys, 1}, 1), 1,
                              -values.back(), width);
  inputs[recurrence_input::v] = narrow(inputs[recurrence_input::v], 4, 0, width);
  inputs.back() = broadcast(start, 0, {values[0], std::ssize(runs), values[2], values[3]});
  return apply_op(Recurrence(rule, RecurrenceForm::states, runs), inputs)[0];
}

}  // namespace

std::string RecurrenceOp::attributes() const {
  constexpr std::string_view forms[] = {"", " resumed", " states"};
  return std::string(writes == WriteRule::delta ? "delta" : "add").append(forms[static_cast<size_t>(form)]);
}

double RecurrenceOp::forward_flops(Types inputs) const {
  if (form == RecurrenceForm::states) return 0;
  const int64_t products = element_count(inputs[recurrence_input::v].shape) * inputs[recurrence_input::k].shape.back();
  return (writes == WriteRule::delta ? 6 : 4) * static_cast<double>(products);
}

Signature Recurrence::signature() const {
  if (form == RecurrenceForm::whole) return {"bshd,bshge,bshg,bshg,#bs,bshd->bshge", "sde"};
  if (form == RecurrenceForm::resumed) return {"bshd,bshge,bshg,bshg,#bs,bshd,bnhgde->bshge", "nde"};
  return {"bshd,bshge,bshg,bshg,#bs,bnhgde->bnhgde", "nde"};
}

Signature RecurrenceGrad::signature() const {
  if (form == RecurrenceForm::whole) return {"bshd,bshge,bshg,bshg,#bs,bshd,bshge->bshd,bshge,bshg,bshg,bshd", "sde"};
  if (form == RecurrenceForm::states) return {"bshd,bshge,bshg,bshg,#bs,bnhgde,bnhgde->bshd,bshge,bshg,bshg", "nde"};
  return {"bshd,bshge,bshg,bshg,#bs,bshd,bnhgde,bshge->bshd,bshge,bshg,bshg,bshd,bnhgde", "nde"};
}

void Recurrence::differentiate(Backward& backward) const {
  const std::vector<Tensor> gradients = apply_op(RecurrenceGrad(writes, form, runs), backward.inputs_and_gradient());
  for (size_t i = 0; i < gradients.size(); ++i)
    backward.give(i < recurrence_input::positions ? i : i + 1, gradients[i]);
}

// Each rank sums up its own runs. The state then passes through those summaries, so no rank waits for another's tokens.
std::vector<Tensor> Recurrence::over_context(std::vector<Tensor> inputs, const ContextSplit& split) const {
  if (split.ranks == 1) return {};
  const TokenRuns parts = token_runs(split, inputs[0].shape()[1]);
  const Tensor summaries = summarize_runs(writes, parts, inputs);
  const int64_t values = inputs[recurrence_input::v].shape().back(), rest = summaries.shape().back() - values;
  std::vector<Tensor> states;
  for (int64_t run = 0; run + 1 < std::ssize(parts); ++run) {
    const Tensor summary = narrow(summaries, 1, run, 1), local = narrow(summary, 5, 0, values);
    if (run == 0) {
      states.push_back(local);
      continue;
    }
    const Tensor decay = narrow(summary, 5, values, rest);
    states.push_back(local + (writes == WriteRule::delta ? batched_matmul(decay, states.back(), 4, 1)
                                                         : states.back() * sum(decay, 5, 1)));
  }
  inputs.push_back(narrow(concatenate(states, 1), 1, -1, std::ssize(parts)));
  return apply_op(Recurrence(writes, RecurrenceForm::resumed, parts), inputs);
}

std::vector<Tensor> Recurrence::with_cache(std::vector<Tensor> inputs, const MixerCache& cache) const {
  const Shape v = inputs[recurrence_input::v].shape();
  const Tensor state = inputs.emplace_back(
      cache.open_state({v[0], std::ssize(cache.runs), v[2], v[3], inputs[recurrence_input::k].shape().back(), v[4]}));
  std::vector<Tensor> results = apply_op(Recurrence(writes, RecurrenceForm::resumed, cache.runs), inputs);
  inputs.erase(inputs.begin() + recurrence_input::q);
  MixerCache::store(state, apply_op(Recurrence(writes, RecurrenceForm::states, cache.runs), inputs)[0]);
  return results;
}

Tensor recur(WriteRule rule, Tensor q, Tensor k, Tensor v, Tensor log_decays, Tensor rates, Tensor positions) {
  return apply_op(Recurrence(rule), {k, v, log_decays, rates, positions, q})[0];
}

}  // namespace weft
