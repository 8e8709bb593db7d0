#pragma once

#include <cstdint>
#include <span>

#include "weft/base/dtype.h"
#include "weft/base/stored_tensor.h"
#include "weft/checkpoint/checkpoint.h"

namespace weft {

/// Refuses a folder that has content but is not an earlier export. Call it before long work that ends in an export.
void check_export_folder(const fs::path& folder);

/// Writes a Hugging Face folder, in a few MiB of memory: `files`, and `tensors`, which the checkpoint holds under their
/// `name`, as f32, bf16 or f16. Weights above `shard_bytes` are split over several files, with an index.
/// An earlier export is replaced in one step, and files that were added to it are kept.
void export_model(const Checkpoint& checkpoint, std::span<const StoredTensor> tensors, DType dtype,
                  const NamedFiles& files, const fs::path& folder, uint64_t shard_bytes = 5'000'000'000);

}  // namespace weft
