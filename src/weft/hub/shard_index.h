// How a Hugging Face folder names its weights: one file, or several and an index.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "weft/base/file.h"

namespace weft {

constexpr const char* single_weights_file = "model.safetensors";
constexpr const char* shard_index_file = "model.safetensors.index.json";
/// The same of older folders, which only PyTorch reads.
constexpr const char* single_pickle_file = "pytorch_model.bin";
constexpr const char* pickle_index_file = "pytorch_model.bin.index.json";

/// The file that holds each tensor.
using ShardIndex = std::map<std::string, std::string>;

/// Refuses file names that lead out of the index's folder.
ShardIndex read_shard_index(const fs::path& path);
std::string format_shard_index(const ShardIndex& index, uint64_t total_bytes);

}  // namespace weft
