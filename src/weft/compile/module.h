#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/sharding/sharded_graph.h"

namespace weft {

/// A `gradient` buffer is spent once it is read: a block that only reads it may overwrite it.
enum class BufferKind : uint8_t { weight, gradient, optimizer, other };

/// A tensor that lasts from one run of a block to the next.
struct Buffer {
  TensorType type;
  Sharding sharding;
  BufferKind kind = BufferKind::other;
};

/// What all ranks run: named graphs ("blocks") that share named buffers. Shapes are global, and collectives explicit.
class Module {
 public:
  explicit Module(Mesh mesh = {}) : mesh_(std::move(mesh)) {}

  void declare(const std::string& name, Buffer buffer);
  /// Takes a graph whose reshards are explicit. An input or output that is not yet declared gets a buffer that is
  /// split as the value is. That of an output is partial only if it accumulates.
  void add_block(const std::string& name, const ShardedGraph& block);

  const Mesh& mesh() const { return mesh_; }
  const std::map<std::string, Buffer>& buffers() const { return buffers_; }
  const std::map<std::string, ShardedGraph>& blocks() const { return blocks_; }

 private:
  Mesh mesh_;
  std::map<std::string, Buffer> buffers_;
  std::map<std::string, ShardedGraph> blocks_;
};

}  // namespace weft
