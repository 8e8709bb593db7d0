#pragma once

#include <span>

#include "weft/data/corpus.h"
#include "weft/data/readers/sources.h"

namespace weft {

/// The narrowest type that Megatron's writers would choose.
TokenType token_type(const Tokenizer& tokenizer);

/// Appends the documents of text and JSONL files to `tokens`, each with an end-of-text token, and their lengths as
/// int32 to `lengths` unless it is null. Neither the ids nor the memory needed for each thread depend on the number
/// of threads or on the size of the data.
DataCounts tokenize(std::span<const Source> sources, const DataOptions& options, const Tokenizer& tokenizer,
                    File& tokens, File* lengths);

}  // namespace weft
