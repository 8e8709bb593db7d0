#include "weft/compile/program/lower.h"

#include <algorithm>

#include "weft/compile/overlap/chunks.h"
#include "weft/compile/passes/offload.h"
#include "weft/compile/program/expert_rounds.h"
#include "weft/compile/program/fusion.h"
#include "weft/ops/fused.h"

namespace weft {
namespace {

/// Memory that one value after another may use: a buffer, or a temporary.
struct Storage {
  /// Of no bytes for a buffer.
  Lifetime lifetime;
  const Operand* buffer = nullptr;
  bool reusable = true;
  Spot spot;
  bool on_host = false;
};

/// Makes one instruction of the last few, which are those of these steps.
void fuse_last(std::vector<Instruction>& instructions, std::span<const Step> steps,
               const std::function<bool(ValueId)>& is_read_once) {
  const std::span own = std::span(instructions).last(steps.size());
  Instruction whole = own[0];
  std::vector<Fused::Part> parts;
  std::vector<ValueId> made;
  for (size_t i = 0; i < steps.size(); ++i) {
    Fused::Part& part = parts.emplace_back(Fused::Part{steps[i].op, {}, steps[i].results.size()});
    for (const ValueId id : steps[i].inputs) {
      const auto source = std::ranges::find(made, id);
      part.sources.push_back(source == made.end() ? Fused::outside : static_cast<int>(source - made.begin()));
    }
    for (const StepResult& result : steps[i].results) made.push_back(result.value);
    const StepResult& first = steps[i].results[0];
    part.is_internal = i + 1 < steps.size() && steps[i + 1].inputs[0] == first.value && first.buffer.empty() &&
                       is_read_once(first.value);
    if (i == 0) continue;
    whole.inputs.insert(whole.inputs.end(), own[i].inputs.begin(), own[i].inputs.end());
    whole.outputs.insert(whole.outputs.end(), own[i].outputs.begin(), own[i].outputs.end());
    whole.accum_inputs.insert(whole.accum_inputs.end(), own[i].accum_inputs.begin(), own[i].accum_inputs.end());
  }
  whole.op = std::make_shared<Fused>(std::move(parts));
  instructions.resize(instructions.size() - steps.size());
  instructions.push_back(std::move(whole));
}

LocalSteps steps_of(const Module& module, const ShardedGraph& sharded, int rank) {
  // A fused sum rounds otherwise, and a collective or a stage's end may stand in its way.
  std::vector<Step> steps = make_steps(sharded, module.mesh(), rank, !module.options().exact);
  if (module.options().overlap == Overlap::chunked) {
    steps = split_into_chunks(std::move(steps), sharded, module.mesh(), rank, module.options().link_byte_cost);
  }
  LocalSteps local{fuse_steps(std::move(steps), sharded.graph)};
  local.parts.reserve(sharded.graph.values().size());
  for (ValueId id = 0; id < sharded.graph.values().size(); ++id) {
    const TensorType& type = sharded.graph.value(id).type;
    local.add({type, local_box(module.mesh(), sharded.shardings[id], type.shape, rank)});
  }
  add_further_rounds(local, bound_expert_room(local), sharded);
  return local;
}

class GraphLowering {
 public:
  GraphLowering(const Module& module, const ShardedGraph& sharded, const Program& program)
      : program_(program), on_host_(values_on_host(sharded.graph, module)) {
    LocalSteps local = steps_of(module, sharded, program.rank);
    steps_ = std::move(local.steps);
    parts_ = std::move(local.parts);
    on_host_.resize(parts_.size());
    find_last_reads();
    storage_of_.resize(parts_.size());
    for (const ValueId id : sharded.graph.inputs()) {
      const std::string& name = sharded.graph.value(id).name;
      storage_of_[id] = add_buffer(name);
      storages_.back().reusable = module.buffers().at(name).kind == BufferKind::gradient;
      storages_.back().lifetime.last = last_read_[id];
    }
    for (size_t index = 0; index < steps_.size(); ++index) assign_storage(index);
  }

  /// Returns all but the instructions.
  LoweredGraph place(Pauses pauses, size_t temporaries_start, size_t host_start) {
    std::vector<Lifetime> lifetimes, on_host;
    for (const Storage& storage : storages_) {
      // The parts of a fused kernel run at the same time.
      Lifetime& lifetime = lifetimes.emplace_back(storage.lifetime);
      lifetime.first = head_of(lifetime.first);
      while (lifetime.last + 1 < steps_.size() && steps_[lifetime.last + 1].joins_previous) ++lifetime.last;
      if (storage.on_host) on_host.push_back({std::exchange(lifetime.bytes, 0), lifetime.first, lifetime.last});
    }
    const PartStarts starts{first_step_of(steps_, Phase::input_gradient),
                            first_step_of(steps_, Phase::weight_gradient)};
    const GraphPlacement placement = place_graph(lifetimes, starts, pauses);
    const Placement host = place_lifetimes(on_host);
    for (size_t index = 0, host_index = 0; index < storages_.size(); ++index) {
      Storage& storage = storages_[index];
      storage.spot = placement.spots[index];
      if (!storage.spot.stash) storage.spot.offset += temporaries_start;
      if (storage.on_host) storage.spot = {std::nullopt, host_start + host.offsets[host_index++]};
      if (storage.buffer != nullptr) storage.spot = {std::nullopt, storage.buffer->offset};
    }
    return {{}, placement.memory, host.total_bytes};
  }

  std::vector<Instruction> instructions(std::map<std::string, size_t>& accumulators) const {
    std::vector<Instruction> instructions;
    instructions.reserve(steps_.size());
    std::vector<Instruction> body;
    bool is_in_body = false;
    for (size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = steps_[index];
      const bool is_loop = step.as<FurtherRounds>() != nullptr;
      if (is_loop) is_in_body = !is_in_body;
      if (!step.runs() || (is_loop && is_in_body)) continue;
      Instruction& instruction =
          (is_in_body ? body : instructions).emplace_back(Instruction{.op = step.op, .place = step.place});
      if (is_loop) instruction.body = std::exchange(body, {});
      instruction.handle = step.handle;
      instruction.inputs.reserve(step.inputs.size());
      for (const ValueId id : step.inputs) instruction.inputs.push_back(operand(id));
      for (const StepResult& result : step.results) {
        const Operand output = result.buffer.empty() ? operand(result.value) : program_.buffers.at(result.buffer);
        instruction.outputs.push_back(output);
        std::optional<AccumInput>& accum_input = instruction.accum_inputs.emplace_back();
        if (result.accum_input) accum_input = AccumInput{operand(*result.accum_input)};
        if (result.accumulates) {
          accum_input = AccumInput{output, accumulators.emplace(result.buffer, accumulators.size()).first->second};
        }
      }
      if (step.chunk) narrow_to_chunk(instruction, *step.chunk);
      if (step.joins_previous && (index + 1 == steps_.size() || !steps_[index + 1].joins_previous)) {
        fuse_last(instructions, std::span(steps_).first(index + 1).subspan(head_of(index)),
                  [&](ValueId id) { return reads_[id] == 1; });
      }
    }
    return instructions;
  }

 private:
  Operand operand(ValueId id) const {
    const Storage& storage = storages_[storage_of_[id]];
    return {parts_[id].global,
            parts_[id].box,
            storage.spot.offset,
            storage.spot.stash,
            storage.buffer != nullptr ? storage.buffer->buffer : std::nullopt,
            on_host_[id],
            parts_[id].filled};
  }

  /// The first step of the kernel that a step is part of.
  size_t head_of(size_t index) const {
    while (index < steps_.size() && steps_[index].joins_previous) --index;
    return index;
  }

  void find_last_reads() {
    last_read_.resize(parts_.size());
    reads_.resize(parts_.size());
    for (size_t index = steps_.size(); index-- > 0;) {
      const Step& step = steps_[index];
      const size_t until = step.op->is_view() ? std::max(index, last_read_[step.results[0].value]) : index;
      for (const ValueId id : step.reads()) {
        last_read_[id] = std::max(last_read_[id], until);
        ++reads_[id];
      }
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
      if (copies_to_buffer || result.accum_input == id) continue;
      if (step.chunk && step.chunk->index > 0) {
        // The first chunk has found it a place.
      } else if (!result.buffer.empty()) {
        storage_of_[id] = add_buffer(result.buffer);
      } else if (step.op->is_view()) {
        storage_of_[id] = storage_of_[step.inputs[0]];
      } else if (const std::optional<ValueId> donor = find_donor(index, i)) {
        storage_of_[id] = storage_of_[*donor];
      } else {
        storage_of_[id] = storages_.size();
        storages_.push_back({.lifetime = {parts_[id].bytes(), index, index}, .on_host = on_host_[id]});
      }
      size_t& last = storages_[storage_of_[id]].lifetime.last;
      last = std::max({last, index, last_read_[id]});
    }
    if (step.handle && !step.op->is_view()) hold_inputs_until_awaited(index);
  }

  void hold_inputs_until_awaited(size_t start) {
    size_t await = start + 1;
    while (steps_.at(await).handle != steps_[start].handle) ++await;
    for (const ValueId id : steps_[start].inputs) {
      size_t& last = storages_[storage_of_[id]].lifetime.last;
      last = std::max(last, await);
    }
  }

  /// A value that dies at this step, and whose memory the result may take.
  std::optional<ValueId> find_donor(size_t index, size_t result) const {
    const Step& step = steps_[index];
    std::optional<ValueId> donor = step.results[result].accum_input;
    if (const std::optional<size_t> input = step.op->in_place_input(result); input && !donor) {
      donor = step.inputs[*input];
    }
    if (!donor || step.chunk) return std::nullopt;
    if (parts_[*donor].global.dtype != parts_[step.results[result].value].global.dtype) return std::nullopt;
    const size_t storage = storage_of_[*donor];
    const auto readers = std::ranges::count(step.reads(), storage, [&](ValueId id) { return storage_of_[id]; });
    // A matmul is still reading its inputs when the ops that are fused into it start to write.
    const Step& head = steps_[head_of(index)];
    if (step.joins_previous && head.op->traits().fusion == Fusion::matmul &&
        std::ranges::count(head.inputs, storage, [&](ValueId id) { return storage_of_[id]; }) > 0) {
      return std::nullopt;
    }
    const bool free = storages_[storage].reusable && storages_[storage].lifetime.last == index && readers == 1;
    return free ? donor : std::nullopt;
  }

  const Program& program_;
  std::vector<Step> steps_;
  std::vector<bool> on_host_;
  std::vector<Operand> parts_;
  std::vector<size_t> last_read_, reads_;
  std::vector<size_t> storage_of_;
  std::vector<Storage> storages_;
};

}  // namespace

LoweredGraph lower_graph(const Module& module, const ShardedGraph& sharded, Pauses pauses, const Program& program,
                         size_t temporaries_start, size_t host_start, std::map<std::string, size_t>& accumulators) {
  GraphLowering lowering(module, sharded, program);
  LoweredGraph lowered = lowering.place(pauses, temporaries_start, host_start);
  lowered.instructions = lowering.instructions(accumulators);
  return lowered;
}

}  // namespace weft
