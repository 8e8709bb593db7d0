// A row with two answers to one prompt: DPO's pair, or two of GRPO's completions.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/data/samples.h"

namespace weft {

/// A prompt and an answer.
struct MarkedTokens {
  std::vector<int32_t> ids;
  /// Whether each is a target.
  std::vector<uint8_t> trained;

  /// Drops what follows the last target among the first `inputs` + 1 tokens. Says whether one is left.
  bool cut_to(int64_t inputs);
};

/// How many inputs the two start with alike, none of which has a target.
int64_t shared_inputs(const MarkedTokens& first, const MarkedTokens& second);

/// Fills a row with the first, and then with the second from input `shared` on. `second` may be empty.
void lay_out_pair(const MarkedTokens& first, const MarkedTokens& second, int64_t shared, Sample& into);

/// A query sees the keys whose ordinals lie from its position below its own ordinal up to that. So that both answers
/// can see one prompt but not each other, the first one's keys count backwards from the prompt's start, and its queries
/// have the ordinal of the prompt's end.
inline int32_t key_ordinal(const Sample& row, int64_t at) {
  if (row.shared == 0 || at >= row.second) return static_cast<int32_t>(at + 1);
  return static_cast<int32_t>(at < row.shared ? row.second - row.shared + at + 1 : row.second - at);
}
inline int32_t query_ordinal(const Sample& row, int64_t at) {
  return row.shared > 0 && at >= row.shared && at < row.second ? static_cast<int32_t>(row.second)
                                                               : key_ordinal(row, at);
}

}  // namespace weft
