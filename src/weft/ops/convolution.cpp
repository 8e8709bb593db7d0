#include "weft/ops/convolution.h"

#include <algorithm>
#include <array>

#include "weft/graph/autodiff.h"
#include "weft/ops/slice.h"

namespace weft {

void Convolution::differentiate(Backward& backward) const {
  const Tensor dy = backward.gradient();
  const int64_t taps = backward.input(1).shape()[0];
  backward.give(1, [&] {
    std::vector<Tensor> inputs = backward.inputs();
    inputs[1] = dy;
    return apply_op(ConvolutionWeightGrad(runs, taps), inputs)[0];
  });
  const std::vector<Tensor> gradients =
      apply_op(ConvolutionInputGrad(runs, taps), {dy, backward.input(1), backward.input(2)});
  backward.give(0, gradients[0]);
  if (!runs.empty()) backward.give(3, gradients[1]);
}

// Only the histories travel.
std::vector<Tensor> Convolution::over_context(std::vector<Tensor> inputs, const ContextSplit& split) const {
  if (split.ranks == 1) return {};
  const int64_t seq = inputs[0].shape()[1], reach = inputs[1].shape()[0] - 1;
  const TokenRuns parts = token_runs(split, seq);
  std::vector<int64_t> earlier(reach, -1), places;
  for (const auto [place, count] : parts) {
    places.insert(places.end(), earlier.end() - reach, earlier.end());
    for (int64_t at = place + std::max<int64_t>(0, count - reach); at < place + count; ++at) earlier.push_back(at);
  }
  inputs.push_back(apply_op(PickTokens(places, seq), {inputs[0]})[0]);
  return apply_op(Convolution(parts), inputs);
}

std::vector<Tensor> Convolution::with_cache(std::vector<Tensor> inputs, const MixerCache& cache) const {
  Shape shape = inputs[0].shape();
  const int64_t reach = inputs[1].shape()[0] - 1, tokens = std::exchange(shape[1], std::ssize(cache.runs) * reach);
  const Tensor history = inputs.emplace_back(cache.open_state(shape));
  std::vector<Tensor> results = apply_op(Convolution(cache.runs), inputs);
  std::vector<int64_t> latest;
  for (int64_t start = 0; const auto [place, count] : cache.runs) {
    for (int64_t at = count - reach; at < count; ++at)
      latest.push_back(at < 0 ? start + reach + at : shape[1] + place + at);
    start += reach;
  }
  const Tensor all = concatenate(std::array{history, inputs[0]}, 1);
  MixerCache::store(history, apply_op(PickTokens(latest, shape[1] + tokens), {all})[0]);
  return results;
}

void PickTokens::differentiate(Backward& backward) const {
  backward.give(0, apply_op(PickTokens(places, seq, !inverse), {backward.gradient()})[0]);
}

Tensor convolve(Tensor x, Tensor weight, Tensor positions) {
  return apply_op(Convolution(), {x, transpose(weight, 0, weight.rank() - 1), positions})[0];
}

}  // namespace weft
