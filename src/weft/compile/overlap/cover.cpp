#include "weft/compile/overlap/cover.h"

#include <algorithm>

#include "weft/ops/fused.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

/// Empty unless the instruction multiplies matrices.
std::string_view matmul_name(const Instruction& instruction) {
  if (!instruction.is_kernel()) return {};
  const Fused* fused = instruction.as<Fused>();
  const Op& op = fused != nullptr ? *fused->parts[0].op : *instruction.op;
  std::vector<TensorType> types;
  for (const Operand& input : instruction.inputs) types.push_back(input.global);
  if (fused != nullptr) types.resize(fused->parts[0].sources.size());
  return op.flops(types) > 0 ? op.name() : std::string_view();
}

}  // namespace

std::map<const Op*, std::set<std::string_view>> find_covers(const Program& program, std::string_view sequence) {
  std::map<const Op*, std::set<std::string_view>> covers;
  // Kernels are numbered as they run. One ran during a transfer if its latest number is above that at the start.
  std::map<std::string_view, int64_t> latest_run;
  int64_t kernels = 0;
  std::map<std::string_view, std::vector<std::string_view>> matmuls;
  for (const auto& [name, graph] : program.graphs)
    std::ranges::transform(graph, std::back_inserter(matmuls[name]), matmul_name);
  std::map<std::pair<const void*, int>, std::pair<const Op*, int64_t>> in_flight;
  for (const ProgramCall& call : program.sequences.find(sequence)->second) {
    const std::vector<Instruction>* const graph = &program.graphs.at(call.graph);
    const std::vector<std::string_view>& names = matmuls.at(call.graph);
    for (size_t index = call.begin; index < call.end; ++index) {
      const Instruction& instruction = (*graph)[index];
      if (!names[index].empty()) latest_run[names[index]] = ++kernels;
      if (!instruction.handle) continue;
      const auto* routed = instruction.as<RaggedAllToAll>();
      const Op* const own = routed != nullptr && routed->original != nullptr ? routed->original : instruction.op.get();
      const auto [entry, starts] = in_flight.try_emplace({graph, *instruction.handle}, own, kernels);
      if (starts) continue;
      const auto [op, kernels_before] = entry->second;
      for (const auto& [name, run] : latest_run) {
        if (run > kernels_before) covers[op].insert(name);
      }
      in_flight.erase(entry);
    }
  }
  return covers;
}

}  // namespace weft
