#include "weft/train/memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/compile/program.h"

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

uint64_t job_bytes(const Pipeline& pipeline) {
  // The kernels' workspace, the transfers' rings and the program itself.
  constexpr double beside_arena = 96 << 20;
  double bytes = 0;
  for (const size_t mailbox : pipeline.mailbox_bytes) bytes += static_cast<double>(mailbox);
  for (const Module& module : pipeline.modules) {
    bytes += static_cast<double>(compile_program(module, 0).arena_bytes) + beside_arena;
  }
  return static_cast<uint64_t>(std::min(bytes * pipeline.mesh_size(), 0x1p63));
}

void check_fit(const std::string& model, uint64_t needed_bytes, std::string_view cure) {
  const uint64_t available = available_memory();
  if (needed_bytes <= available) return;
  refuse("--model {}: needs {} of memory, but this machine has {} free; {}", model, format_bytes(needed_bytes),
         format_bytes(available), cure);
}

}  // namespace weft
