#pragma once

#include <optional>

#include "weft/compile/program.h"
#include "weft/transfer/exchange.h"

namespace weft {

/// What the members of a collective hold and want. Nothing for other instructions.
std::optional<ExchangeSpec> exchange_of(const Instruction& instruction, const Program& program);

}  // namespace weft
