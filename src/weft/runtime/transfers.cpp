#include "weft/runtime/transfers.h"

#include <utility>

#include "weft/compile/overlap/chunks.h"
#include "weft/compile/passes/offload.h"
#include "weft/device/links.h"
#include "weft/runtime/device_p2p_buffers.h"
#include "weft/sharding/reshard.h"
#include "weft/transfer/all_to_all.h"
#include "weft/transfer/exchange.h"
#include "weft/transfer/group.h"

namespace weft {
namespace {

/// Stacks the members' parts along a new first dimension, so that each can ask for another's.
void shift_along_ring(ExchangeSpec& spec, int64_t steps) {
  const int64_t members = std::ssize(spec.ranks);
  const auto stack = [](Box& box, int64_t layer) {
    box.origin.insert(box.origin.begin(), layer);
    box.shape.insert(box.shape.begin(), 1);
  };
  for (int64_t member = 0; member < members; ++member) {
    stack(spec.sources[member], member);
    stack(spec.destinations[(member + steps) % members], member);
  }
}

/// What the members of a collective hold and want.
ExchangeSpec exchange_of(const Instruction& instruction, const Program& program) {
  std::vector<int> group = program.group_of(instruction);
  const TensorType& type = instruction.inputs[0].global;
  const auto* collective = instruction.as<Collective>();
  if (collective == nullptr) return ExchangeSpec::all_reduce(group, instruction.inputs[0].box.shape, type.dtype);

  // Rows at experts are only ever summed, among ranks that have the same ones.
  if (type.routed > 0)
    return ExchangeSpec::all_reduce(group, {stored_count(instruction.inputs[0].box.shape, type.routed)}, type.dtype);
  ExchangeSpec spec{.ranks = std::move(group), .dtype = type.dtype};
  const Mesh& mesh = program.mesh;
  const auto part_of = [&](int member, const Sharding& sharding) {
    const Box part = local_box(mesh, sharding, type.shape, member % mesh.size());
    return instruction.rows ? chunk_of(part, *instruction.rows) : part;
  };
  for (const int member : spec.ranks) {
    spec.sources.push_back(part_of(member, collective->from));
    spec.destinations.push_back(part_of(member, collective->to));
  }
  if (collective->kind == CollectiveKind::all_reduce || collective->kind == CollectiveKind::reduce_scatter) {
    spec.reduction = collective->from.reduction;
  }
  if (collective->shift != 0) shift_along_ring(spec, collective->shift);
  return spec;
}

/// The rows that an all-to-all of routed tokens moves. Both its buffers have a stash of one size for each member. Its
/// second input, i32[2, members], says how many of a stash's rows go to the member, and then how many come from it.
class RoutedRows {
 public:
  RoutedRows(const Instruction& instruction, size_t members, const AddressOf& at, ReadCounts counts)
      : sent(members),
        received(members),
        source_(at(instruction.inputs[0])),
        destination_(at(instruction.outputs[0])),
        stash_bytes_(instruction.inputs[0].bytes() / members),
        row_bytes_(instruction.inputs[0].box.shape.back() * byte_size(instruction.inputs[0].global.dtype)),
        counts_(std::move(counts)),
        reversed_(instruction.as<RaggedAllToAll>()->reverses_counts) {}

  void count() {
    const std::span<const int32_t> counts = counts_();
    std::span<const int32_t> outgoing = counts.first(sent.size()), incoming = counts.last(sent.size());
    if (reversed_) std::swap(outgoing, incoming);
    for (size_t member = 0; member < sent.size(); ++member) {
      sent[member] = {source_ + member * stash_bytes_, outgoing[member] * row_bytes_};
      received[member] = {destination_ + member * stash_bytes_, incoming[member] * row_bytes_};
    }
  }

  std::vector<std::span<std::byte>> sent;
  std::vector<std::span<std::byte>> received;

 private:
  std::byte* source_;
  std::byte* destination_;
  size_t stash_bytes_;
  size_t row_bytes_;
  ReadCounts counts_;
  bool reversed_;
};

bool is_routed(const Instruction& instruction) { return instruction.as<RaggedAllToAll>() != nullptr; }

/// Whether no kernel runs between a collective's start and its Await.
bool is_awaited_at_once(const Instruction& start, const Program& program) {
  for (const auto& [name, instructions] : program.graphs) {
    const Instruction *first = instructions.data(), *end = first + instructions.size();
    if (std::less()(&start, first) || !std::less()(&start, end)) continue;
    for (const Instruction* next = &start + 1; next != end && !next->is_kernel(); ++next) {
      if (next->handle == start.handle) return true;
    }
  }
  return false;
}

Transfer prepare_on_routes(const Instruction& instruction, const Program& program, const AddressOf& at,
                           const ReadCounts& counts, Device& device, Communicator& communicator) {
  const bool waits = !instruction.handle;
  if (is_routed(instruction)) {
    const std::vector<int> group = program.group_of(instruction);
    const auto all = std::make_shared<AllToAll>(communicator, group, true);
    all->set_needed_at_once(is_awaited_at_once(instruction, program));
    auto launch = [all, waits, rows = RoutedRows(instruction, group.size(), at, counts)]() mutable {
      rows.count();
      for (size_t member = 0; member < rows.sent.size(); ++member) {
        all->sending(member) = rows.sent[member];
        all->receiving(member) = rows.received[member];
      }
      waits ? all->run() : all->start();
    };
    return {std::move(launch), [all] { all->wait(); }};
  }
  const auto exchange = std::make_shared<Exchange>(communicator, exchange_of(instruction, program));
  exchange->set_needed_at_once(is_awaited_at_once(instruction, program));
  const auto launch = [&device, exchange, waits, source = at(instruction.inputs[0]),
                       destination = at(instruction.outputs[0])] {
    device.synchronize();
    waits ? exchange->run(source, destination) : exchange->start(source, destination);
  };
  return {launch, [exchange] { exchange->wait(); }};
}

Transfer prepare_on_links(const Instruction& instruction, const Program& program, const AddressOf& at,
                          const ReadCounts& counts, Device& device) {
  std::shared_ptr<RoutedRows> rows;
  std::shared_ptr<DeviceTransfer> transfer;
  if (is_routed(instruction)) {
    const std::vector<int> group = program.group_of(instruction);
    rows = std::make_shared<RoutedRows>(instruction, group.size(), at, counts);
    transfer = device.links()->prepare(group, rows->sent, rows->received);
  } else {
    const ExchangeSpec spec = exchange_of(instruction, program);
    transfer = device.links()->prepare({spec.ranks, spec.sources, spec.destinations, spec.dtype, spec.reduction},
                                       at(instruction.inputs[0]), at(instruction.outputs[0]));
  }
  const auto launch = [rows, transfer, waits = !instruction.handle] {
    if (rows) rows->count();
    transfer->start();
    if (waits) transfer->wait();
  };
  return {launch, [transfer] { transfer->wait(); }};
}

Transfer prepare_host_copy(const Instruction& instruction, const AddressOf& at, DeviceLinks& links) {
  const Operand &from = instruction.inputs[0], &to = instruction.outputs[0];
  const std::shared_ptr<DeviceTransfer> copy = links.prepare_host_copy(at(to), at(from), to.bytes(), to.on_host);
  return {[copy] { copy->start(); }, [copy] { copy->finish(); }};
}

}  // namespace

void connect_links(DeviceLinks& links, const Program& program, Communicator& communicator) {
  links.connect(communicator.rank(), linked_groups(program),
                [&](const std::vector<int>& group, std::span<std::byte> bytes) {
                  Group(communicator, group).broadcast(bytes.data(), std::ssize(bytes), 0).wait();
                });
}

std::set<std::vector<int>> linked_groups(const Program& program) {
  std::set<std::vector<int>> groups;
  // A cluster's groups take long to list, so each is listed once.
  std::set<Axes> seen;
  for (const auto& [name, instructions] : program.graphs) {
    for (const Instruction& instruction : instructions) {
      const auto* collective = instruction.as<Collective>();
      if (collective == nullptr || seen.insert(collective->axes).second) groups.insert(program.group_of(instruction));
    }
  }
  for (const auto& [name, calls] : program.sequences) {
    for (const ProgramCall& call : calls) {
      for (const auto& [message, endpoint] : call.endpoints) groups.insert(message_group(program, endpoint));
    }
  }
  std::erase_if(groups, [](const std::vector<int>& group) { return group.empty(); });
  return groups;
}

Transfer prepare_transfer(const Instruction& instruction, const Program& program, const AddressOf& at,
                          const ReadCounts& counts, Device& device, Communicator& communicator) {
  if (instruction.as<HostCopy>() != nullptr) return prepare_host_copy(instruction, at, *device.links());
  return device.links() != nullptr ? prepare_on_links(instruction, program, at, counts, device)
                                   : prepare_on_routes(instruction, program, at, counts, device, communicator);
}

}  // namespace weft
