#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/base/file.h"
#include "weft/compile/module.h"
#include "weft/train/model_source.h"

namespace weft {

/// What this process could take without swapping or meeting a control group's limit. `root` is "/".
uint64_t available_memory(const fs::path& root = "/");

/// What this process holds now, and the most that it has held.
uint64_t resident_bytes();
uint64_t peak_resident_bytes();

/// What one rank's process takes. It follows from the options alone, so that every process and every run plans alike.
struct ProcessMemory {
  uint64_t arena = 0;
  uint64_t workspace = 0;
  /// Shared with other ranks.
  uint64_t transfers = 0;
  /// Code, threads, graphs and the tokenizer: an estimate on the safe side.
  uint64_t program = 0;

  uint64_t total() const { return arena + workspace + transfers + program; }
};

/// For each rank of the pipeline, that of the first in its mesh, which has a largest part of everything.
std::vector<ProcessMemory> process_memories(const Pipeline& pipeline, int64_t threads, const ModelSource& source,
                                            bool joined = false, bool traced = false);

/// Gives the memory that has been freed back to the system, so that ranks do not inherit it.
void release_free_memory();

/// Refuses a job that needs more than is available.
[[noreturn]] void refuse_size(const std::string& model, uint64_t needed, uint64_t available, std::string_view cure);
/// For a job of one rank.
void check_fit(const InputConfig& config, const ModelSource& source, const Pipeline& pipeline, std::string_view cure);

}  // namespace weft
