// The model that a checkpoint holds.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "weft/checkpoint/export.h"
#include "weft/load/model_source.h"

namespace weft {

/// With its adapters, if it has any.
Model model_of(const Checkpoint& checkpoint);

/// The model's config, with at least the context that it was trained at.
Config with_trained_context(const Model& model, const Checkpoint& checkpoint);

/// The model that the run began with, if its checkpoints lack some of that. Else null.
std::unique_ptr<ModelSource> open_base(const Checkpoint& checkpoint, const Model& model);

/// Reads the weights, with any adapters merged into them. The arguments must outlive it.
ReadTensor trained_weights(const Checkpoint& checkpoint, const Model& model, const ModelSource* base);

/// What the checkpoint's export would be, without a tokenizer. `changes` are those of --set.
ModelSource open_saved_model(const fs::path& folder, std::span<const std::string> changes);

}  // namespace weft
