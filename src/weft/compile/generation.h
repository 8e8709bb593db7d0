#pragma once

#include <string_view>

#include "weft/compile/module.h"
#include "weft/models/model.h"

namespace weft {

namespace blocks {
/// Feeds several tokens into the KV caches.
inline constexpr std::string_view prefill = "prefill";
/// Feeds one token, and gives the logits of the next.
inline constexpr std::string_view decode = "decode";
}  // namespace blocks

inline constexpr std::string_view logits_name = "logits";

/// For one rank and one sequence. Each block reads NAME.tokens and NAME.positions.
Module compile_generation(const Model& model, int64_t prefill_tokens, int64_t cache_tokens);

}  // namespace weft
