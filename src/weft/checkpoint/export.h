#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "weft/base/dtype.h"
#include "weft/base/stored_tensor.h"
#include "weft/checkpoint/checkpoint.h"
#include "weft/checkpoint/safetensors.h"
#include "weft/hub/shard_index.h"

namespace weft {

/// An export leaves one that the user wrote or changed in place of its own.
inline constexpr const char* model_card_file = "README.md";

/// Makes the folders that their names need.
void write_files(const NamedFiles& files, const fs::path& folder);

/// Refuses a folder that has content but is not an earlier export. Call it before long work that ends in an export.
void check_export_folder(const fs::path& folder);

bool is_export(const fs::path& folder);

/// Reads a box of a tensor, in the parameter's own coordinates.
using ReadTensor = std::function<void(const StoredTensor&, const Box&, std::span<float>)>;

/// Reads the tensors that the checkpoint holds under their `name`.
ReadTensor tensors_of(const Checkpoint& checkpoint);

struct WeightFiles {
  /// Weights above this size are split over several files, with an index.
  uint64_t shard_bytes = 5'000'000'000;
  std::string single_name = single_weights_file;
  /// Tensors of other files, which join the weights unchanged.
  CopiedTensors copied;
};

/// Writes a Hugging Face folder, in a few MiB of memory: `files`, and `tensors` as f32, bf16 or f16.
/// An earlier export is replaced in one step, and files that were added to it are kept. Exports to one folder take
/// turns.
void export_model(const ReadTensor& read, std::span<const StoredTensor> tensors, DType dtype, const NamedFiles& files,
                  const fs::path& folder, const WeightFiles& weight_files = {});

}  // namespace weft
