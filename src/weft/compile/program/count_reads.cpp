#include "weft/compile/program/count_reads.h"

#include <algorithm>
#include <utility>

#include "weft/compile/program/expert_rounds.h"
#include "weft/ops/experts.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

const Operand* counts_read_by(const Instruction& instruction) {
  if (instruction.as<GroupedMatmul>() != nullptr) {
    const bool has_experts = instruction.inputs[0].box.shape[0] > 0;
    return has_experts ? &instruction.inputs[2] : nullptr;
  }
  if (instruction.as<RaggedAllToAll>() != nullptr) return &instruction.inputs[1];
  return instruction.as<FurtherRounds>() != nullptr ? instruction.inputs.data() : nullptr;
}

bool share_bytes(const Operand& one, const Operand& other) {
  return one.stash == other.stash && one.on_host == other.on_host &&
         std::max(one.offset, other.offset) < std::min(one.offset + one.bytes(), other.offset + other.bytes());
}

}  // namespace

std::vector<CountRead> count_reads(std::span<const Instruction> instructions) {
  std::vector<CountRead> reads;
  std::vector<std::pair<const Operand*, size_t>> written;
  for (size_t index = 0; index < instructions.size(); ++index) {
    if (const Operand* const counts = counts_read_by(instructions[index])) {
      const auto last = std::find_if(written.rbegin(), written.rend(),
                                     [&](const auto& write) { return share_bytes(*write.first, *counts); });
      reads.push_back({index, last == written.rend() ? std::nullopt : std::optional(last->second), counts});
    }
    for (const Operand& output : instructions[index].outputs) {
      if (output.global.dtype == DType::i32) written.emplace_back(&output, index);
    }
  }
  return reads;
}

}  // namespace weft
