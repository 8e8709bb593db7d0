#include <algorithm>
#include <cmath>
#include <tuple>

#include "weft/device/cpu/kernels/kernel.h"
#include "weft/ops/draw.h"

namespace weft {
namespace {

/// The least weight that the limits keep. `sorted` is scratch.
float least_kept(const Sampling& sampling, std::span<const float> weights, double total, float* sorted) {
  const bool has_count = sampling.top_k > 0 && sampling.top_k < std::ssize(weights);
  if (!has_count && sampling.top_p >= 1) return 0;
  float* end = sorted + sampling.top_k;
  if (has_count) {
    std::partial_sort_copy(weights.begin(), weights.end(), sorted, end, std::greater());
    if (sampling.top_p >= 1) return end[-1];
    total = 0;
    for (const float weight : weights) total += weight >= end[-1] ? weight : 0;
  } else {
    // Tokens this light need no sorting: even all together, they weigh less than what lies outside the nucleus.
    const double lightest = (1 - sampling.top_p) / static_cast<double>(weights.size());
    end = std::ranges::copy_if(weights, sorted, [&](float weight) { return weight >= lightest; }).out;
    std::sort(sorted, end, std::greater());
  }
  for (double mass = *sorted; sorted + 1 < end && mass < sampling.top_p * total; mass += *sorted) ++sorted;
  return *sorted;
}

int64_t race(std::span<const float> weights, float least, uint32_t key) {
  int64_t winner = 0;
  float best = 0;
  for (uint32_t id = 0; id < weights.size(); ++id) {
    const float uniform = draw_uniform(key, id);
    // The noise is at least that, which spares nearly all logarithms.
    if (weights[id] <= best * uniform || weights[id] < least) continue;
    if (const float score = weights[id] / -std::log1p(-uniform); score > best)
      std::tie(best, winner) = std::pair(score, id);
  }
  return winner;
}

/// `scratch` has room for two rows.
std::pair<float, int64_t> draw_token(const Simd& simd, const Sampling& sampling, std::span<const float> logits,
                                     uint32_t key, std::span<const int32_t> seen, float* scratch) {
  const int64_t size = std::ssize(logits);
  if (!std::isfinite(simd.total(logits.data(), size))) return {NAN, 0};
  const std::span weights(scratch, size), scores(scratch + size, size);
  std::ranges::copy(logits, scores.begin());
  for (const int32_t id : seen) {
    if (id >= 0)
      scores[id] = logits[id] > 0 ? logits[id] / sampling.repetition_penalty : logits[id] * sampling.repetition_penalty;
  }
  const float most = simd.maximum(scores.data(), size);
  if (sampling.temperature == 0) {
    const double total = simd.exponentiate(scores.data(), most, 1, nullptr, size);
    return {-std::log(total), std::ranges::find(scores, most) - scores.begin()};
  }
  // Shifted first, so that a tiny temperature cannot overflow.
  simd.map({Function::shift, -most, scores.data(), {scores.data(), scores.data(), scores.data()}}, size);
  simd.scale(scores.data(), 1 / std::max(sampling.temperature, 1e-30F), scores.data(), size);
  const double total = simd.exponentiate(scores.data(), 0, 1, weights.data(), size);
  const int64_t id = race(weights, least_kept(sampling, weights, total, scores.data()), key);
  return {std::log(weights[id] / total), id};
}

}  // namespace

Kernel cpu_kernel(Processor& cpu, const Draw& op, Operands io) {
  const int64_t rows = io.size(1), size = io.shape(0).back(), seen = io.shape(2).back();
  return workspace_kernel<float>(
      cpu.pool.size() * 2 * size, [=, &cpu, &op, logits = io.in(0), keys = io.ints(1), history = io.ints(2),
                                   log_probs = io.out(), tokens = io.call.outputs[1].as<int32_t>()](float* scratch) {
        cpu.pool.for_each(rows, [&](int64_t row, int thread) {
          std::tie(log_probs[row], tokens[row]) =
              draw_token(cpu.simd, op.sampling, std::span(logits + row * size, size), keys[row],
                         std::span(history + row * seen, seen), scratch + int64_t{thread} * 2 * size);
        });
      });
}

}  // namespace weft
