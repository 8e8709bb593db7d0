#include "weft/train/tensor_io.h"

#include <algorithm>
#include <cstring>

#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/train/peft.h"

namespace weft {
namespace {

using ReadBox = std::function<void(const Box&, std::span<float>)>;

void fill_buffer(Executor& executor, const std::string& name, const ReadBox& read) {
  if (!executor.program().buffers.contains(name)) return;
  const Operand& buffer = executor.buffer(name);
  if (buffer.box.size() == 0) return;
  constexpr int64_t slab_elements = 1 << 18;
  const int64_t rows = buffer.box.shape[0];
  const int64_t row_size = buffer.box.size() / rows;
  const int64_t slab_rows = std::max<int64_t>(1, slab_elements / row_size);
  std::vector<float> values;
  for (int64_t row = 0; row < rows; row += slab_rows) {
    Box slab = buffer.box;
    slab.origin[0] += row;
    slab.shape[0] = std::min(slab_rows, rows - row);
    values.resize(slab.size());
    read(slab, values);
    executor.write(buffer, std::as_bytes(std::span(values)), row * row_size * sizeof(float));
  }
}

/// Adding one to an exponent of all ones carries into the sign. Two values at a time, with no branch, keep up with
/// memory.
void check_finite(const std::string& name, std::span<const std::byte> bytes) {
  constexpr uint64_t exponents = 0x7f8000007f800000, ones = 0x0080000000800000, signs = 0x8000000080000000;
  uint64_t pair = 0;
  const size_t odd_bytes = bytes.size() % sizeof pair;
  std::memcpy(&pair, bytes.data(), odd_bytes);
  uint64_t carries = (pair & exponents) + ones;
  for (const std::byte *at = bytes.data() + odd_bytes, *end = bytes.data() + bytes.size(); at < end;
       at += sizeof pair) {
    std::memcpy(&pair, at, sizeof pair);
    carries |= (pair & exponents) + ones;
  }
  if ((carries & signs) == 0) return;
  fail("{} is not finite after the update, so nothing is saved; try a lower --lr", name);
}

}  // namespace

void load_pretrained(Executor& executor, const ModelSource& source) {
  const auto load = [&](const PretrainedWeights& weights, const std::vector<StoredTensor>& tensors) {
    for (const StoredTensor& tensor : tensors) {
      fill_buffer(executor, tensor.name,
                  [&](const Box& box, std::span<float> values) { weights.read(tensor, box, values); });
    }
  };
  if (source.weights) load(*source.weights, stored_tensors(source.model));
  if (source.adapter) load(*source.adapter, adapter_tensors(source.model));
}

void load_buffers(Executor& executor, const Checkpoint& checkpoint, std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (const Shape& shape = executor.buffer(name).global.shape; checkpoint.shape(name) != shape) {
      refuse("{}: tensor {} is {}, but the model's is {}; resume with a model of the same sizes",
             checkpoint.folder().string(), name, to_string(checkpoint.shape(name)), to_string(shape));
    }
    fill_buffer(executor, name, [&](const Box& box, std::span<float> values) { checkpoint.read(name, box, values); });
  }
  checkpoint.close_files();
}

HeldPieces held_pieces(Executor& executor, const Module& module, std::span<const std::string> names) {
  HeldPieces pieces;
  for (const std::string& name : names) {
    if (!module.buffers().contains(name)) continue;
    const Operand& buffer = executor.buffer(name);
    if (buffer.box.size() == 0) continue;
    const Buffer& declared = module.buffers().at(name);
    const Axes replicas = replicated_axes(module.mesh(), declared.sharding);
    const auto saving_replica = static_cast<int64_t>(hash_bytes(name) % part_count(replicas));
    const bool saves = !declared.is_copy && module.mesh().part_of(executor.program().rank, replicas) == saving_replica;
    const bool checks = saves && declared.kind == BufferKind::weight;
    const auto fetch = [&executor, &buffer, name, checks](uint64_t offset, std::span<std::byte> into) {
      executor.read(buffer, into, offset);
      if (checks) check_finite(name, into);
    };
    (saves ? pieces.saved : pieces.replicas).push_back({name, buffer.global.shape, buffer.box, fetch});
  }
  return pieces;
}

}  // namespace weft
