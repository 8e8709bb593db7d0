// The reward `exact`.
#pragma once

#include <string_view>

namespace weft {

/// Whether the two have the same final answer: what follows the last `####`, or is in the last `\boxed{}`, or else the
/// whole text. If the wanted one is a number, the last number there counts. Otherwise case, a full stop and space
/// around it do not.
bool has_exact_answer(std::string_view completion, std::string_view wanted);

}  // namespace weft
