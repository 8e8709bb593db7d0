// The objectives that compare answers to one prompt.
#pragma once

#include <array>

#include "weft/objectives/objective.h"

namespace weft {

/// Each row has two answers to one prompt, and a number for each of them.
struct PairSettings {
  /// Whether a row has the prompt only once.
  bool shares_prompts = false;
  /// The most tokens of a prompt and one answer.
  int64_t context = 0;
  double beta = 0;
};

/// Whether all its sequence mixers allow that.
bool can_share_prompts(const Model& model, int64_t context);

/// The inputs that say which answer a token is part of, and the answers' numbers.
struct Answers {
  /// Also readies the batch for such rows, so it comes before the model.
  Answers(Batch& batch, const PairSettings& settings);

  /// Each is [batch, seq]: 1 at the answer's targets, and else 0.
  std::array<Tensor, 2> masks;
  /// Each is [batch].
  std::array<Tensor, 2> values;
};

/// The first answer is the chosen one. Each one's number is its log-probability under the reference model.
Objective dpo(const PairSettings& settings);
/// The sums that evaluation gives for each row, from which those numbers come.
inline constexpr std::array<std::string_view, 2> answer_log_prob_names = {"first_log_prob", "second_log_prob"};

/// Each answer's number is its advantage. `reference` runs the model of the KL term, if beta is above 0.
Objective grpo(const PairSettings& settings, std::function<ModelOutput(Batch&, const Model&)> reference);

}  // namespace weft
