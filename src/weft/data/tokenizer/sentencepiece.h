#pragma once

#include <cstdint>

#include "weft/base/file.h"

namespace weft {

/// The size of the vocabulary in a SentencePiece tokenizer.model. Weft reads no more of that format.
int64_t count_sentencepieces(const fs::path& model);

}  // namespace weft
