// GGUF, for llama.cpp and Ollama. The model is exported as a folder first, which python/weft/_gguf.py converts.
#pragma once

#include <optional>
#include <string>

#include "weft/checkpoint/checkpoint.h"
#include "weft/data/tokenizer.h"

namespace weft {

bool names_gguf(const fs::path& path);

/// Takes what export_checkpoint does, and also the type "q8_0". Returns the Modelfile that it writes beside the file.
fs::path export_gguf(const Checkpoint& checkpoint, const std::string& dtype, const fs::path& file,
                     const std::optional<Tokenizer>& tokenizer);

}  // namespace weft
