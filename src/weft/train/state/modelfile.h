#pragma once

#include <string>

#include "weft/data/tokenizer.h"

namespace weft {

/// Ollama's Modelfile for a GGUF file beside it. Ollama's templates are Go's, so this one is pieced together from how
/// the tokenizer's own writes a plain conversation. `bos` is what Ollama puts before a prompt by itself.
std::string ollama_modelfile(const std::string& gguf_name, const Tokenizer& tokenizer, const std::string& bos);

}  // namespace weft
