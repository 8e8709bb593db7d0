#include "weft/data/pair_row.h"

#include <algorithm>

namespace weft {

bool MarkedTokens::cut_to(int64_t inputs) {
  int64_t length = std::min(inputs + 1, std::ssize(ids));
  while (length > 0 && trained[length - 1] == 0) --length;
  ids.resize(length);
  trained.resize(length);
  return length > 1;
}

int64_t shared_inputs(const MarkedTokens& first, const MarkedTokens& second) {
  const int64_t most = std::min(std::ssize(first.ids), std::ssize(second.ids)) - 1;
  int64_t count = 0;
  while (count < most && first.ids[count] == second.ids[count] &&
         first.trained[count + 1] + second.trained[count + 1] == 0)
    ++count;
  return count;
}

void lay_out_pair(const MarkedTokens& first, const MarkedTokens& second, int64_t shared, Sample& into) {
  into.clear();
  int64_t at = 0;
  const auto append = [&](const MarkedTokens& tokens, int64_t position) {
    for (; position + 1 < std::ssize(tokens.ids); ++position, ++at) {
      into.inputs[at] = tokens.ids[position];
      into.targets[at] = tokens.ids[position + 1];
      into.positions[at] = static_cast<int32_t>(position);
      into.counts[at] = tokens.trained[position + 1];
    }
  };
  append(first, 0);
  into.shared = shared;
  into.second = at;
  append(second, shared);
  into.length = at;
  std::fill(into.positions.begin() + at, into.positions.end(), 0);
}

}  // namespace weft
