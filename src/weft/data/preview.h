#pragma once

#include <string>
#include <vector>

#include "weft/data/token_stream.h"
#include "weft/data/tokenizer.h"

namespace weft {

/// A document or a chat example, as the model sees it.
struct Preview {
  std::vector<int32_t> ids;
  /// 1 for each token that is trained on.
  std::vector<uint8_t> trained;
  /// The tokens, decoded, with ⟦ and ⟧ around those that are trained on, and with control characters escaped.
  std::string text;
};

/// Of the first `count`. Of text, which may be a whole book, only the first 1000 tokens of each.
std::vector<Preview> preview_documents(const TokenStream& stream, const Tokenizer& tokenizer, int64_t count);

}  // namespace weft
