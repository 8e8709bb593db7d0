#include "weft/runtime/host_counts.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "weft/compile/program/count_reads.h"
#include "weft/ops/experts.h"

namespace weft {
namespace {

ReadCounts download_at_each_read(Device& device, const std::byte* from, size_t count) {
  return [&device, from, values = std::vector<int32_t>(count)]() mutable -> std::span<const int32_t> {
    device.download(std::as_writable_bytes(std::span(values)), from);
    return values;
  };
}

}  // namespace

HostCounts::Fetches HostCounts::prepare(std::span<const Instruction> instructions, const AddressOf& at) {
  Fetches fetches{.readers = std::vector<ReadCounts>(instructions.size())};
  // By the writer, the address, the size, and the range of experts.
  std::map<std::tuple<size_t, const std::byte*, size_t, int64_t, int64_t>, Copy*> known;
  size_t latest_start = 0;
  for (const auto& [index, writer, operand] : count_reads(instructions)) {
    const Instruction& instruction = instructions[index];
    const bool is_grouped = instruction.as<GroupedMatmul>() != nullptr;
    const Box& rows = instruction.inputs[0].box;
    const int64_t first_expert = is_grouped ? rows.origin[0] : 0, experts = is_grouped ? rows.shape[0] : 0;
    const std::byte* const from = at(*operand);
    const size_t count = operand->box.size();
    if (!writer || device_.links() == nullptr) {
      if (!is_grouped) fetches.readers[index] = download_at_each_read(device_, from, count);
      continue;
    }
    Copy*& copy = known[{*writer, from, count, first_expert, experts}];
    if (copy == nullptr) {
      copy = &add_copy(from, count);
      copy->expert_starts.resize(experts + 1);
      // Ids are many, so they let the counts of an all-to-all go first.
      latest_start = std::max(latest_start, *writer);
      fetches.starts.emplace(is_grouped ? latest_start : *writer, [this, copy] {
        copy->transfer->start();
        copy->serial = ++started_;
      });
    }
    fetches.readers[index] = [this, copy, is_grouped, first_expert] {
      return is_grouped ? count_rows(*copy, first_expert) : arrived(*copy);
    };
  }
  return fetches;
}

HostCounts::Copy& HostCounts::add_copy(const std::byte* from, size_t count) {
  DeviceLinks& links = *device_.links();
  Copy& copy = copies_.emplace_back();
  copy.memory = links.allocate_on_host(count * sizeof(int32_t));
  copy.values = {reinterpret_cast<const int32_t*>(copy.memory.get()), count};
  copy.transfer = links.prepare_host_copy(copy.memory.get(), from, copy.values.size_bytes(), true);
  return copy;
}

std::span<const int32_t> HostCounts::arrived(const Copy& copy) {
  if (copy.serial > arrived_) copy.transfer->finish();
  arrived_ = std::max(arrived_, copy.serial);
  return copy.values;
}

std::span<const int32_t> HostCounts::count_rows(Copy& ids, int64_t first_expert) {
  std::vector<int32_t>& starts = ids.expert_starts;
  if (ids.counted == ids.serial) return starts;
  std::ranges::fill(starts, 0);
  for (const int32_t id : arrived(ids)) {
    if (const int64_t next = id - first_expert + 1; next > 0 && next < std::ssize(starts)) ++starts[next];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  ids.counted = ids.serial;
  return starts;
}

}  // namespace weft
