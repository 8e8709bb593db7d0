#pragma once

#include <vector>

#include "weft/checkpoint/export.h"
#include "weft/models/model.h"

namespace weft {

/// Reads the weights of a model with LoRA with its adapters merged in. It holds one adapter at a time.
ReadTensor merged_weights(const Model& model, ReadTensor read_frozen, ReadTensor read_adapter);

/// For each of a projection's outputs, the length of its weights.
std::vector<float> output_lengths(const ReadTensor& read, const StoredTensor& weight, WeightOrder order,
                                  int64_t outputs);

}  // namespace weft
