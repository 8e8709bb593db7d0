#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/base/file.h"
#include "weft/load/model_source.h"
#include "weft/plan/memory_use.h"

namespace weft {

/// What this process could take without swapping or meeting a control group's limit. `root` is "/".
uint64_t available_memory(const fs::path& root = "/");

/// What this process holds now, and the most that it has held.
uint64_t resident_bytes();
uint64_t peak_resident_bytes();

/// What each call of a step's sequence adds to a process.
inline constexpr uint64_t call_bytes = 512;

struct ProcessOptions {
  int64_t threads = 1;
  bool is_joined = false;
  bool is_traced = false;
  /// Then it is the GPU's memory that counts.
  bool on_gpu = false;
  bool uses_network = false;

  static ProcessOptions of(const TrainConfig& config, int64_t threads) {
    return {threads, config.joins_a_job(), config.trace, config.on_gpu(),
            config.joins_a_job() || config.transfer.transport == "net"};
  }
};

/// What the process of each of first_programs takes. It follows from the options alone, so that every process and every
/// run plans alike. `program` is an estimate on the safe side.
std::vector<MemoryUse> process_memories(const Pipeline& pipeline, std::span<const Program> programs,
                                        const ProcessOptions& options, const ModelSource& source);

/// By kind, without the total.
Json memory_json(const MemoryUse& use);

/// Gives the memory that has been freed back to the system, so that ranks do not inherit it.
void release_free_memory();
/// That cannot reach the ends of other threads' heaps, where glibc would keep more the larger the blocks it has seen.
/// From this call on, it keeps little there.
void keep_little_free_memory();

/// Refuses a job that needs more than is available.
[[noreturn]] void refuse_size(const std::string& model, uint64_t needed, uint64_t available, std::string_view cure);
[[noreturn]] void refuse_gpu_size(const std::string& model, uint64_t needed, uint64_t available, std::string_view cure);
/// For a job without training, of which so many ranks share a host. Returns its first_programs.
std::vector<Program> compile_to_fit(const InputConfig& config, const ModelSource& source, const Pipeline& pipeline,
                                    std::string_view cure, int64_t neighbours = 1);

}  // namespace weft
