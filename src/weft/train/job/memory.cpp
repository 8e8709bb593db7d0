#include "weft/train/job/memory.h"

#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/compile/program/program.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/runtime/executor.h"
#include "weft/runtime/tracer.h"
#include "weft/train/job/gpus.h"
#include "weft/transfer/footprint.h"

namespace weft {
namespace {

/// The number after the word `key` in one of the kernel's files, or the first number if `key` is empty.
std::optional<uint64_t> read_number(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

/// What a group's limit leaves. File caches give way, so only anonymous memory counts as taken.
uint64_t cgroup_headroom(const fs::path& group, bool version_2) {
  const std::optional<uint64_t> limit = read_number(group / (version_2 ? "memory.max" : "memory.limit_in_bytes"));
  if (!limit) return std::numeric_limits<uint64_t>::max();
  return *limit - std::min(*limit, read_number(group / "memory.stat", version_2 ? "anon" : "total_rss").value_or(0));
}

/// The sizes are measured ones, rounded up.
uint64_t program_bytes(const Pipeline& pipeline, const Program& program, int64_t threads, const ModelSource& source) {
  constexpr uint64_t code = 17 << 20, thread = 640 << 10, value = 1024, action = 768;
  constexpr uint64_t for_each_tokenizer_byte = 5;
  constexpr uint64_t bf16_scratch = 1 << 20;
  const auto is_bf16 = [](const auto& buffer) { return buffer.second.global.dtype == DType::bf16; };
  uint64_t bytes = code + threads * (thread + (std::ranges::any_of(program.buffers, is_bf16) ? bf16_scratch : 0));
  for (const Module& module : pipeline.modules) {
    for (const auto& [name, graph] : module.graphs()) bytes += graph.graph.values().size() * value;
    for (const auto& [name, calls] : module.sequences()) bytes += calls.size() * call_bytes;
  }
  // The executor prepares a graph once for each place that its stashes take.
  std::set<std::pair<std::string_view, Stashes>> bound;
  for (const auto& [name, calls] : program.sequences) {
    for (const ProgramCall& one : calls) {
      if (!bound.emplace(one.graph, one.stashes).second) continue;
      for (const Instruction& instruction : program.graphs.at(one.graph))
        bytes += (1 + instruction.body.size()) * action;
    }
  }
  if (!source.tokenizer) return bytes;
  for (const auto& [name, content] : source.tokenizer->files()) bytes += content.size() * for_each_tokenizer_byte;
  return bytes;
}

}  // namespace

uint64_t available_memory(const fs::path& root) {
  const std::optional<uint64_t> kibibytes = read_number(root / "proc/meminfo", "MemAvailable:");
  uint64_t available = kibibytes ? *kibibytes * 1024 : std::numeric_limits<uint64_t>::max();
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool version_2 = line.starts_with("0::");
    if (!version_2 && line.find(":memory:") == std::string::npos) continue;
    fs::path group = root / (version_2 ? "sys/fs/cgroup" : "sys/fs/cgroup/memory");
    available = std::min(available, cgroup_headroom(group, version_2));
    for (const fs::path& part : fs::path(line.substr(line.find('/') + 1))) {
      available = std::min(available, cgroup_headroom(group /= part, version_2));
    }
  }
  return available;
}

uint64_t resident_bytes() { return read_number("/proc/self/status", "VmRSS:").value_or(0) * 1024; }
uint64_t peak_resident_bytes() { return read_number("/proc/self/status", "VmHWM:").value_or(0) * 1024; }

std::vector<MemoryUse> process_memories(const Pipeline& pipeline, std::span<const Program> programs,
                                        const ProcessOptions& options, const ModelSource& source) {
  std::vector<MemoryUse> memories;
  if (options.on_gpu) {
    for (const Program& program : programs) memories.push_back(gpu_memory_use(pipeline, program));
    return memories;
  }
  // A rank that a launcher has started may hold an MPI library.
  const uint64_t libraries = options.is_joined ? 14 << 20 : 0;
  const std::unique_ptr<Device> device = make_cpu_device({static_cast<int>(options.threads)});
  // A larger job spans hosts, and its ranks have no rings to each other.
  constexpr int most_on_a_host = 256;
  const int ranks = std::min(most_on_a_host, pipeline.mesh_size() * static_cast<int>(pipeline.modules.size()));
  for (const Program& program : programs) {
    MemoryUse& use = memories.emplace_back(arena_use(pipeline.modules[program.pipeline_rank], program));
    const uint64_t workspace = workspace_bytes(program, *device);
    const uint64_t shared = program.arena_bytes + workspace;
    const uint64_t routes = transfer_footprint(ranks, shared) + (options.uses_network ? staging_footprint(shared) : 0);
    use.buffers += workspace + routes + used_p2p_buffer_bytes(pipeline, program);
    use.program = libraries + (options.is_traced ? tracer_bytes(program) : 0) +
                  program_bytes(pipeline, program, options.threads, source);
  }
  return memories;
}

Json memory_json(const MemoryUse& use) {
  return {{"weights", use.weights},         {"gradients", use.gradients}, {"optimizer", use.optimizer},
          {"activations", use.activations}, {"buffers", use.buffers},     {"program", use.program}};
}

void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void keep_little_free_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 512 << 10);
#endif
}

void refuse_size(const std::string& model, uint64_t needed, uint64_t available, std::string_view cure) {
  refuse("--model {}: needs {} of memory, but this machine has {} free; {}", model, format_bytes(needed),
         format_bytes(available), cure);
}

void refuse_gpu_size(const std::string& model, uint64_t needed, uint64_t available, std::string_view cure) {
  refuse("--model {}: too little device memory: a rank needs {}, but its GPU has {} after the headroom; {}", model,
         format_bytes(needed), format_bytes(available), cure);
}

std::vector<Program> compile_to_fit(const InputConfig& config, const ModelSource& source, const Pipeline& pipeline,
                                    std::string_view cure, int64_t neighbours) {
  std::vector<Program> programs = first_programs(pipeline);
  const ProcessOptions options{.threads = config.threads.value_or(default_cpu_threads(static_cast<int>(neighbours))),
                               .on_gpu = config.on_gpu()};
  const uint64_t fullest =
      std::ranges::max(process_memories(pipeline, programs, options, source), {}, &MemoryUse::total).total();
  const uint64_t needed = config.on_gpu() ? fullest : fullest * neighbours;
  const uint64_t available = config.on_gpu() ? usable_gpu_bytes(local_gpu_bytes(1)) : available_memory();
  if (needed > available)
    (config.on_gpu() ? refuse_gpu_size : refuse_size)(config.model_name(), needed, available, cure);
  return programs;
}

}  // namespace weft
