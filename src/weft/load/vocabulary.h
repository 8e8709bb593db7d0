// A model whose embedding and head differ from those of its files: they have other rows, or are no longer tied.
#pragma once

#include "weft/load/model_source.h"

namespace weft {

/// Carries out --add-tokens.
void add_tokens(const TrainConfig& config, ModelSource& source);

/// Makes the model anew, and its weights fit it. Rows past the files' and those of `source.new_tokens` start as the
/// mean of the rows before them.
void change_tables(ModelSource& source, int64_t vocab, bool tied);

}  // namespace weft
