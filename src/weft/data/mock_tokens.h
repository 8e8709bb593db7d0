#pragma once

#include <string_view>

#include "weft/data/samples.h"

namespace weft {

/// As --data, it stands for mock_tokens.
inline constexpr std::string_view mock_data = "@mock";

/// Made-up documents, for timing and for trying a layout. Each counts upwards from 1, so a model can learn them.
inline Tokens mock_tokens(int64_t vocab, bool with_documents) {
  // A prime, so that samples start at all places in a document.
  constexpr int64_t length = 4093;
  const auto read = [vocab](int64_t at, std::span<int32_t> into) {
    for (int32_t& id : into) id = static_cast<int32_t>((at++ % length + 1) % vocab);
  };
  Tokens tokens{read, int64_t{1} << 40};
  if (with_documents) tokens.next_document = [](int64_t at) { return (at / length + 1) * length; };
  return tokens;
}

}  // namespace weft
