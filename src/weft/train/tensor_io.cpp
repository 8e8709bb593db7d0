#include "weft/train/tensor_io.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"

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

void check_finite(const std::string& name, std::span<const std::byte> bytes) {
  const std::span values(reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float));
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
  fail("{} is not finite after the update, so nothing is saved; try a lower --lr", name);
}

}  // namespace

void load_pretrained(Executor& executor, const PretrainedWeights& weights, std::span<const StoredTensor> tensors) {
  for (const StoredTensor& tensor : tensors) {
    fill_buffer(executor, tensor.name,
                [&](const Box& box, std::span<float> values) { weights.read(tensor, box, values); });
  }
}

void load_buffers(Executor& executor, const Checkpoint& checkpoint, std::span<const std::string> names) {
  for (const std::string& name : names) {
    fill_buffer(executor, name, [&](const Box& box, std::span<float> values) { checkpoint.read(name, box, values); });
  }
}

std::vector<Piece> own_pieces(Executor& executor, const Module& module, std::span<const std::string> names) {
  std::vector<Piece> pieces;
  for (const std::string& name : names) {
    if (!module.buffers().contains(name) || module.buffers().at(name).is_copy) continue;
    const Operand& buffer = executor.buffer(name);
    const Axes replicas = replicated_axes(module.mesh(), module.buffers().at(name).sharding);
    if (buffer.box.size() == 0 || module.mesh().part_of(executor.program().rank, replicas) != 0) continue;
    const bool is_weight = module.buffers().at(name).kind == BufferKind::weight;
    const auto fetch = [&executor, &buffer, name, is_weight](uint64_t offset, std::span<std::byte> into) {
      executor.read(buffer, into, offset);
      if (is_weight) check_finite(name, into);
    };
    pieces.push_back({name, buffer.global.shape, buffer.box, fetch});
  }
  return pieces;
}

}  // namespace weft
