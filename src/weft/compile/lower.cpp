// From a module to one rank's Program: gives every value its local shape and its place in the arena.

#include <algorithm>
#include <set>

#include "weft/compile/arena.h"
#include "weft/compile/program.h"
#include "weft/compile/steps.h"

namespace weft {
namespace {

Operand local_part(const Mesh& mesh, int rank, const TensorType& type, const Sharding& sharding) {
  return {type, local_box(mesh, sharding, type.shape, rank)};
}

/// Memory that one value after another may use: a buffer, or a temporary.
struct Storage {
  Lifetime lifetime;
  const Operand* buffer = nullptr;
  bool reusable = true;
};

class BlockLowering {
 public:
  BlockLowering(const Module& module, const ShardedGraph& block, const Program& program)
      : program_(program), steps_(make_steps(block, program.mesh, program.rank)) {
    const size_t count = block.graph.values().size();
    for (ValueId id = 0; id < count; ++id) {
      parts_.push_back(local_part(program.mesh, program.rank, block.graph.value(id).type, block.shardings[id]));
    }
    find_last_reads();
    storage_of_.resize(count);
    for (const ValueId id : block.graph.inputs()) {
      const std::string& name = block.graph.value(id).name;
      storage_of_[id] = add_buffer(name);
      storages_.back().reusable = module.buffers().at(name).kind == BufferKind::gradient;
      storages_.back().lifetime.last = last_read_[id];
    }
    for (size_t index = 0; index < steps_.size(); ++index) assign_storage(index);
  }

  /// Places the temporaries from `start` on.
  Placement place(size_t start) {
    std::vector<Lifetime> lifetimes;
    for (const Storage& storage : storages_) lifetimes.push_back(storage.buffer ? Lifetime{} : storage.lifetime);
    Placement placement = place_lifetimes(lifetimes);
    for (size_t index = 0; index < storages_.size(); ++index) {
      offsets_.push_back(storages_[index].buffer ? storages_[index].buffer->offset : start + placement.offsets[index]);
    }
    return placement;
  }

  std::vector<Instruction> instructions() const {
    std::vector<Instruction> instructions;
    std::set<std::string> opened;
    for (const Step& step : steps_) {
      if (step.op->is_view()) continue;
      Instruction& instruction = instructions.emplace_back(Instruction{.op = step.op, .place = step.place});
      for (const ValueId id : step.inputs) instruction.inputs.push_back(operand(id));
      for (const StepResult& result : step.results) {
        const Operand output = result.buffer.empty() ? operand(result.value) : program_.buffers.at(result.buffer);
        instruction.outputs.push_back(output);
        std::optional<Addend>& addend = instruction.addends.emplace_back();
        if (result.addend) addend = Addend{operand(*result.addend).offset};
        if (result.accumulates) addend = Addend{output.offset, opened.insert(result.buffer).second};
      }
    }
    return instructions;
  }

 private:
  Operand operand(ValueId id) const { return {parts_[id].global, parts_[id].box, offsets_[storage_of_[id]]}; }

  void find_last_reads() {
    last_read_.resize(parts_.size());
    for (size_t index = steps_.size(); index-- > 0;) {
      const Step& step = steps_[index];
      const size_t until = step.op->is_view() ? std::max(index, last_read_[step.results[0].value]) : index;
      for (const ValueId id : step.reads()) last_read_[id] = std::max(last_read_[id], until);
    }
  }

  size_t add_buffer(const std::string& name) {
    storages_.push_back({.buffer = &program_.buffers.at(name), .reusable = false});
    return storages_.size() - 1;
  }

  void assign_storage(size_t index) {
    const Step& step = steps_[index];
    for (size_t i = 0; i < step.results.size(); ++i) {
      const StepResult& result = step.results[i];
      const ValueId id = result.value;
      const bool copies_to_buffer = !step.inputs.empty() && step.inputs[0] == id;
      if (copies_to_buffer) continue;
      if (!result.buffer.empty()) {
        storage_of_[id] = add_buffer(result.buffer);
      } else if (step.op->is_view()) {
        storage_of_[id] = storage_of_[step.inputs[0]];
      } else if (const std::optional<ValueId> donor = find_donor(index, i)) {
        storage_of_[id] = storage_of_[*donor];
      } else {
        storage_of_[id] = storages_.size();
        storages_.push_back({{parts_[id].bytes(), index, index}});
      }
      size_t& last = storages_[storage_of_[id]].lifetime.last;
      last = std::max(last, last_read_[id]);
    }
  }

  /// A value that dies at this step, and whose memory the result may take.
  std::optional<ValueId> find_donor(size_t index, size_t result) const {
    const Step& step = steps_[index];
    std::optional<ValueId> donor = step.results[result].addend;
    if (const std::optional<size_t> input = step.op->in_place_input(result); input && !donor) {
      donor = step.inputs[*input];
    }
    if (!donor) return std::nullopt;
    const size_t storage = storage_of_[*donor];
    const auto readers = std::ranges::count(step.reads(), storage, [&](ValueId id) { return storage_of_[id]; });
    const bool free = storages_[storage].reusable && storages_[storage].lifetime.last == index && readers == 1;
    return free ? donor : std::nullopt;
  }

  const Program& program_;
  std::vector<Step> steps_;
  std::vector<Operand> parts_;
  std::vector<size_t> last_read_;
  std::vector<size_t> storage_of_;
  std::vector<Storage> storages_;
  std::vector<size_t> offsets_;
};

}  // namespace

Program compile_program(const Module& module, int rank) {
  Program program{.mesh = module.mesh(), .rank = rank};
  size_t buffer_bytes = 0;
  for (const auto& [name, buffer] : module.buffers()) {
    Operand& part = program.buffers[name] = local_part(module.mesh(), rank, buffer.type, buffer.sharding);
    part.offset = buffer_bytes;
    buffer_bytes += aligned_size(part.bytes());
  }
  for (const auto& [name, block] : module.blocks()) {
    BlockLowering lowering(module, block, program);
    const Placement placement = lowering.place(buffer_bytes);
    program.blocks[name] = lowering.instructions();
    program.arena_bytes = std::max(program.arena_bytes, buffer_bytes + placement.total_bytes);
    program.live_bytes = std::max(program.live_bytes, buffer_bytes + placement.live_bytes);
  }
  return program;
}

}  // namespace weft
