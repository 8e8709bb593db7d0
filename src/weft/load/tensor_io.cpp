#include "weft/load/tensor_io.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "weft/base/error.h"
#include "weft/base/floats.h"
#include "weft/base/hash.h"
#include "weft/checkpoint/stretches.h"
#include "weft/compile/passes/precision.h"
#include "weft/load/lora_merge.h"
#include "weft/load/peft.h"
#include "weft/models/teacher.h"

namespace weft {
namespace {

using ReadBox = std::function<void(const Box&, std::span<float>)>;

/// Files hold a weight's master, if it has one, under the weight's own name.
std::string buffer_behind(const Executor& executor, const std::string& tensor) {
  return executor.program().buffers.contains(master_name(tensor)) ? master_name(tensor) : tensor;
}

void fill_buffer(Executor& executor, const std::string& name, const ReadBox& read) {
  if (!executor.program().buffers.contains(name)) return;
  const Operand& buffer = executor.buffer(buffer_behind(executor, name));
  if (buffer.box.size() == 0) return;
  constexpr int64_t slab_elements = 1 << 18;
  const int64_t rows = buffer.box.shape[0];
  const int64_t row_size = buffer.box.size() / rows;
  // A slab starts with a whole block.
  const int64_t slab_rows =
      round_up(std::max<int64_t>(1, slab_elements / row_size), block_elements / std::gcd(block_elements, row_size));
  const DType dtype = buffer.global.dtype;
  std::vector<float> values;
  std::vector<std::byte> rounded;
  for (int64_t row = 0; row < rows; row += slab_rows) {
    Box slab = buffer.box;
    slab.origin[0] += row;
    slab.shape[0] = std::min(slab_rows, rows - row);
    values.resize(slab.size());
    read(slab, values);
    if (dtype != DType::f32) {
      rounded.resize(storage_bytes(dtype, std::ssize(values)));
      encode_floats(dtype, values, rounded.data());
    }
    executor.write(buffer, dtype == DType::f32 ? std::as_bytes(std::span(values)) : rounded,
                   storage_bytes(dtype, row * row_size));
  }
}

/// Counts `offset` as if the buffer were f32.
void read_as_f32(Executor& executor, const Operand& buffer, uint64_t offset, std::span<std::byte> into) {
  const DType dtype = buffer.global.dtype;
  if (dtype == DType::f32) return executor.read(buffer, into, offset);
  const auto first = static_cast<int64_t>(offset / sizeof(float)), skipped = first % block_elements;
  std::vector<float> values(skipped + into.size() / sizeof(float));
  std::vector<std::byte> stored(storage_bytes(dtype, std::ssize(values)));
  executor.read(buffer, stored, storage_bytes(dtype, first - skipped));
  decode_floats(dtype, stored.data(), values);
  std::ranges::copy(std::as_bytes(std::span(values).subspan(skipped)), into.begin());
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

/// How to read each adapter that starts from the base: copies, the rows of tokens, and DoRA's magnitudes.
std::map<std::string, ReadBox> adapter_starts(const ModelSource& source) {
  const Model& model = source.model;
  const ReadTensor read = [&source](const StoredTensor& tensor, const Box& box, std::span<float> values) {
    source.read(tensor, box, values);
  };
  std::map<std::string, ReadBox> starts;
  std::map<std::string, StoredTensor> tensors;
  for (const Parameter& parameter : model.parameters()) {
    tensors[parameter.name()] = parameter.stored;
    if (parameter.frozen && model.lora->saves(parameter.module))
      starts[parameter.trained_copy().name()] = std::bind_front(read, parameter.stored);
  }
  for (const TrainedRows& trained : trained_rows(model)) {
    starts[trained.rows.name] = [=, &tokens = model.lora->tokens](const Box& box, std::span<float> values) {
      for (int64_t row = 0, width = box.shape[1]; row < box.shape[0]; ++row)
        read(trained.table, {{tokens[box.origin[0] + row], box.origin[1]}, {1, width}},
             values.subspan(row * width, width));
    };
  }
  for (const Projection& projection : model.projections()) {
    if (projection.magnitudes.empty()) continue;
    starts[projection.magnitudes] = [read, order = projection.order, weight = tensors.at(projection.weight),
                                     shape = tensors.at(projection.magnitudes).shape](const Box& box,
                                                                                      std::span<float> values) {
      const std::vector<float> lengths = output_lengths(read, weight, order, element_count(shape));
      gather_box({0, row_major_strides(shape)}, box, values, [&](int64_t first, std::span<float> run) {
        std::copy_n(lengths.begin() + first, run.size(), run.begin());
      });
    };
  }
  return starts;
}

void load_under(const std::string& prefix, Executor& executor, const ModelSource& source) {
  const auto load = [&](const auto& weights, const StoredTensor& tensor) {
    fill_buffer(executor, prefix + tensor.name,
                [&](const Box& box, std::span<float> values) { weights.read(tensor, box, values); });
  };
  std::map<std::string, ReadBox> starts;
  if (source.has_weights()) {
    for (const StoredTensor& tensor : stored_tensors(source.model)) load(source, tensor);
    if (source.model.lora) starts = adapter_starts(source);
  }
  for (const StoredTensor& tensor : adapter_tensors(source.model)) {
    if (source.adapter && source.adapter->contains(tensor.file_name)) {
      load(*source.adapter, tensor);
    } else if (starts.contains(tensor.name)) {
      fill_buffer(executor, prefix + tensor.name, starts.at(tensor.name));
    }
  }
}

}  // namespace

void load_pretrained(Executor& executor, const ModelSource& source) { load_under("", executor, source); }

void load_teacher(Executor& executor, const ModelSource& source) {
  if (source.teacher) load_under(std::string(teacher_prefix), executor, *source.teacher);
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
    const Operand& buffer = executor.buffer(buffer_behind(executor, name));
    if (buffer.box.size() == 0) continue;
    const Buffer& declared = module.buffers().at(buffer_behind(executor, name));
    const Axes replicas = replicated_axes(module.mesh(), declared.sharding);
    const auto saving_replica = static_cast<int64_t>(hash_bytes(name) % part_count(replicas));
    const bool saves = !declared.is_copy && module.mesh().part_of(executor.program().rank, replicas) == saving_replica;
    const bool checks = saves && module.buffers().at(name).kind == BufferKind::weight;
    const auto fetch = [&executor, &buffer, name, checks](uint64_t offset, std::span<std::byte> into) {
      read_as_f32(executor, buffer, offset, into);
      if (checks) check_finite(name, into);
    };
    (saves ? pieces.saved : pieces.replicas).push_back({name, buffer.global.shape, buffer.box, fetch});
  }
  return pieces;
}

}  // namespace weft
