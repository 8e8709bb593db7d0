#include "weft/plan/memory_use.h"

#include <set>

namespace weft {

MemoryUse arena_use(const Module& module, const Program& program) {
  MemoryUse use{.host = program.host_bytes};
  for (const auto& [name, buffer] : module.buffers()) {
    if (buffer.on_host || buffer.kind == BufferKind::generation) continue;
    (buffer.kind == BufferKind::weight      ? use.weights
     : buffer.kind == BufferKind::gradient  ? use.gradients
     : buffer.kind == BufferKind::optimizer ? use.optimizer
                                            : use.buffers) += aligned_size(program.buffers.at(name).bytes());
  }
  use.activations = program.arena_bytes - use.total();
  return use;
}

uint64_t used_p2p_buffer_bytes(const Pipeline& pipeline, const Program& program) {
  std::set<int> used;
  for (const auto& [name, calls] : program.sequences) {
    for (const Call& call : calls) {
      for (const auto& [message, endpoint] : call.endpoints) used.insert(endpoint.p2p_buffer);
    }
  }
  uint64_t bytes = 0;
  for (const int p2p_buffer : used) bytes += pipeline.p2p_buffer_bytes[p2p_buffer];
  return bytes;
}

}  // namespace weft
