#pragma once

#include <optional>
#include <string>

#include "weft/checkpoint/checkpoint.h"
#include "weft/data/tokenizer.h"

namespace weft {

/// A checkpoint's folder, or a run's, which stands for its last whole checkpoint.
Checkpoint open_checkpoint(const fs::path& path);

/// Writes a Hugging Face folder. `dtype` is a choice of --export-dtype. `tokenizer` serves if the checkpoint has none,
/// as after training on token files. Adapters are merged into the weights.
void export_checkpoint(const Checkpoint& checkpoint, const std::string& dtype, const fs::path& folder,
                       const std::optional<Tokenizer>& tokenizer);

/// Writes the adapters of a run with LoRA as a PEFT folder. Like PEFT, `auto` keeps them in fp32.
void export_adapter(const Checkpoint& checkpoint, const std::string& dtype, const fs::path& folder);

/// Refuses a folder with the model or the adapter that the checkpoint's run started from.
void check_is_no_base(const Checkpoint& checkpoint, const fs::path& folder);

}  // namespace weft
