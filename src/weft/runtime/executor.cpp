#include "weft/runtime/executor.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "weft/base/error.h"
#include "weft/base/region.h"
#include "weft/compile/pipeline/stage_ops.h"
#include "weft/compile/program/expert_rounds.h"
#include "weft/device/links.h"
#include "weft/objectives/objective.h"
#include "weft/ops/packing.h"
#include "weft/runtime/device_p2p_buffers.h"
#include "weft/transfer/engine.h"
#include "weft/transfer/footprint.h"

namespace weft {
namespace {

/// `arena` may be null when the kernel is only asked for its workspace. `variant` is as in Compute.
KernelCall make_call(const Instruction& instruction, std::byte* arena, const Stashes& stashes, size_t variant) {
  const auto at = [&](const Operand& operand) {
    return arena == nullptr ? nullptr : arena + operand.offset_in(stashes);
  };
  const auto tensor = [&](const Operand& operand) {
    return DeviceTensor{at(operand),        operand.global.dtype, operand.box.shape,
                        operand.box.origin, operand.global.shape, operand.global.routed};
  };
  KernelCall call{instruction.op.get()};
  for (const Operand& input : instruction.inputs) call.inputs.push_back(tensor(input));
  for (const Operand& output : instruction.outputs) call.outputs.push_back(tensor(output));
  size_t bit = 0;
  for (const std::optional<AccumInput>& accum_input : instruction.accum_inputs) {
    const bool adds = accum_input && (!accum_input->accumulator || (variant >> bit++ & 1) != 0);
    call.accum_inputs.push_back(adds ? at(accum_input->operand) : nullptr);
  }
  return call;
}

UnneededTokens find_unneeded(const Instruction& instruction, const Operand* roles, const std::byte* arena) {
  if (roles == nullptr || instruction.place.needs_up_to == TokenRole::padding || instruction.inputs.empty()) return {};
  const Operand& first = instruction.inputs[0];
  const Shape &all = roles->global.shape, &shape = first.box.shape, &origin = first.box.origin;
  if (shape.size() < 3 || first.global.routed > 0 || !std::equal(all.begin(), all.end(), first.global.shape.begin()))
    return {};
  if (!encloses(roles->box, {{origin[0], origin[1]}, {shape[0], shape[1]}})) return {};
  const int64_t stride = roles->box.shape[1],
                start = (origin[0] - roles->box.origin[0]) * stride + origin[1] - roles->box.origin[1];
  return {reinterpret_cast<const int32_t*>(arena + roles->offset) + start, stride, shape[0], shape[1],
          static_cast<int32_t>(instruction.place.needs_up_to)};
}

size_t workspace_bytes(std::span<const Instruction> instructions, Device& device, bool on_host) {
  size_t most = 0;
  for (const Instruction& instruction : instructions) {
    if (!instruction.is_kernel() || instruction.runs_on_host() != on_host) continue;
    most =
        std::max(most, instruction.body.empty() ? device.prepare(make_call(instruction, nullptr, {}, 0)).workspace_bytes
                                                : workspace_bytes(instruction.body, device, on_host));
  }
  return most;
}

std::unique_ptr<P2pBuffers> connect_ranks(const Program& program, Device& device, Communicator& communicator) {
  if (communicator.size() % program.mesh.size() != 0 || program.job_rank() != communicator.rank()) {
    fail("a program for rank {} on a mesh of {} was given to rank {} of {}", program.job_rank(), program.mesh.size(),
         communicator.rank(), communicator.size());
  }
  if (device.links() == nullptr) return make_host_p2p_buffers(program, device, communicator);
  connect_links(*device.links(), program, communicator);
  return make_device_p2p_buffers(program, device);
}

DeviceMemory allocate_host_arena(const Program& program, Device& device, Device* host) {
  if (program.host_bytes == 0) return nullptr;
  if (host == nullptr || device.links() == nullptr) fail("a program that offloads needs a GPU, and a CPU beside it");
  return device.links()->allocate_on_host(program.host_bytes + workspace_bytes(program, *host, true));
}

}  // namespace

DeviceMemory allocate_arena(size_t bytes, Device& device, Communicator& communicator) {
  const bool shared =
      device.links() == nullptr && communicator.engine().segment() != nullptr && shared_pages_are_as_fast();
  return shared ? communicator.allocate(bytes) : device.allocate(bytes);
}

size_t workspace_bytes(const Program& program, Device& device, bool on_host) {
  size_t most = 0;
  for (const auto& [name, instructions] : program.graphs)
    most = std::max(most, workspace_bytes(instructions, device, on_host));
  return most;
}

Executor::Executor(const Program& program, Device& device, Communicator& communicator, Device* host)
    : program_(program),
      device_(device),
      host_(host),
      communicator_(communicator),
      p2p_buffers_(connect_ranks(program, device, communicator)),
      memory_bytes_(program.arena_bytes + workspace_bytes(program, device)),
      host_memory_(allocate_host_arena(program, device, host)),
      memory_(allocate_arena(memory_bytes_, device, communicator)),
      accumulating_(program.accumulators) {
  std::set<std::string_view> called;
  for (const auto& [name, calls] : program.sequences) {
    for (const ProgramCall& call : calls) bind(*called.insert(call.graph).first, call.stashes, call.samples);
  }
  for (const auto& [name, instructions] : program.graphs) {
    if (!called.contains(name)) bind(name, {}, "");
  }
}

void Executor::bind(std::string_view graph, const Stashes& stashes, const std::string& samples) {
  const auto [entry, is_new] = actions_.try_emplace({graph, stashes});
  if (!is_new) return;
  const auto roles = program_.buffers.find(fmt::format("{}.{}", samples, roles_name));
  entry->second =
      prepare(program_.graphs.find(graph)->second, stashes, roles == program_.buffers.end() ? nullptr : &roles->second);
}

AddressOf Executor::addresses(const Stashes& stashes) const {
  return [this, &stashes](const Operand& operand) { return arena(operand.on_host) + operand.offset_in(stashes); };
}

std::vector<Executor::Action> Executor::prepare(std::span<const Instruction> instructions, const Stashes& stashes,
                                                const Operand* roles) {
  const HostCounts::Fetches fetches = counts_.prepare(instructions, addresses(stashes));
  std::vector<Action> actions;
  std::map<int, std::function<void()>> started;
  for (const Instruction& instruction : instructions) {
    if (instruction.as<Await>() != nullptr) {
      actions.push_back({Awaited{started.at(*instruction.handle)}});
      continue;
    }
    actions.push_back({prepare(instruction, stashes, roles, fetches.readers[actions.size()])});
    if (instruction.handle) started[*instruction.handle] = std::get<Transfer>(actions.back().task).wait;
  }
  for (const auto& [index, start] : fetches.starts) actions[index].fetches.push_back(start);
  return actions;
}

Executor::Task Executor::prepare(const Instruction& instruction, const Stashes& stashes, const Operand* roles,
                                 const ReadCounts& counts) {
  const AddressOf at = addresses(stashes);
  if (instruction.as<MessageOp>() != nullptr) {
    const bool sends = instruction.as<Send>() != nullptr;
    const Operand& payload = sends ? instruction.inputs[0] : instruction.outputs[0];
    return Mail{&instruction, at(payload), payload.bytes(), sends};
  }
  if (!instruction.is_kernel()) return prepare_transfer(instruction, program_, at, counts, device_, communicator_);
  if (!instruction.body.empty()) return prepare_rounds(instruction, stashes, counts);
  const bool on_host = instruction.runs_on_host();
  Compute compute{.workspace = arena(on_host) + (on_host ? program_.host_bytes : program_.arena_bytes)};
  for (const std::optional<AccumInput>& accum_input : instruction.accum_inputs) {
    if (accum_input && accum_input->accumulator) compute.accumulators.push_back(*accum_input->accumulator);
  }
  for (size_t variant = 0; variant < size_t{1} << compute.accumulators.size(); ++variant) {
    KernelCall call = make_call(instruction, arena(on_host), stashes, variant);
    call.unneeded = find_unneeded(instruction, roles, memory_.get());
    call.expert_starts = counts;
    compute.variants.push_back((on_host ? *host_ : device_).prepare(call));
  }
  return compute;
}

Executor::Rounds Executor::prepare_rounds(const Instruction& loop, const Stashes& stashes, ReadCounts loads) {
  std::byte* number = nullptr;
  for (const Instruction& instruction : loop.body) {
    if (instruction.as<SelectRound>() != nullptr) number = memory_.get() + instruction.inputs[1].offset_in(stashes);
  }
  return {[this, number, body = prepare(loop.body, stashes, nullptr), choices = loop.as<FurtherRounds>()->choices,
           loads = std::move(loads)] {
    const int64_t rounds = ceil_div(std::ranges::max(loads()), choices);
    for (int32_t round = 1; round < rounds; ++round) {
      device_.upload(number, std::as_bytes(std::span(&round, 1)));
      for (const Action& action : body) perform(action, nullptr);
      if (status_ != nullptr) status_->move();
    }
  }};
}

void Executor::perform(const Action& action, const ProgramCall* call) {
  if (const auto* compute = std::get_if<Compute>(&action.task)) {
    launch(*compute);
  } else if (const auto* rounds = std::get_if<Rounds>(&action.task)) {
    rounds->run();
  } else {
    transfer(action.task, call);
  }
  for (const std::function<void()>& start : action.fetches) start();
}

void Executor::run(std::string_view graph) {
  const auto found = actions_.find({graph, Stashes{}});
  if (found == actions_.end()) fail("the program has no graph {} that runs alone", graph);
  perform(graph, found->second, nullptr);
}

void Executor::run(const ProgramCall& call) {
  p2p_buffers_->expect(call);
  const std::span actions(actions_.at({call.graph, call.stashes}));
  perform(call.graph, actions.subspan(call.begin, call.end - call.begin), &call);
}

void Executor::begin_accumulation() { std::fill(accumulating_.begin(), accumulating_.end(), false); }

double Executor::clock_s() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Executor::perform(std::string_view graph, std::span<const Action> actions, const ProgramCall* call) {
  using Mode = RankStatus::Mode;
  const std::vector<Instruction>& instructions = program_.graphs.find(graph)->second;
  size_t index = call != nullptr ? call->begin : 0;
  for (const Action& action : actions) {
    // No one watches over a wait inside a GPU's library, so it is not excused.
    const bool works = std::holds_alternative<Compute>(action.task) || device_.links() != nullptr;
    const Mode mode = works ? Mode::working : Mode::waiting;
    if (status_ != nullptr) status_->enter(graph, index, instructions[index], mode);
    ++index;
    if (!times_.empty()) times_.front().begin_s = clock_s();
    perform(action, call);
    if (times_.empty()) continue;
    device_.synchronize();
    times_.front().end_s = clock_s();
    times_ = times_.subspan(1);
  }
  if (status_ != nullptr) status_->enter(Mode::working, "between two graphs, where it reads samples");
}

void Executor::transfer(const Task& task, const ProgramCall* call) {
  const double begin_s = clock_s();
  if (const auto* collective = std::get_if<Transfer>(&task)) {
    collective->launch();
  } else if (const auto* awaited = std::get_if<Awaited>(&task)) {
    awaited->wait();
  } else {
    const Mail& mail = std::get<Mail>(task);
    if (call == nullptr) fail("a graph with messages runs only in a sequence");
    const Endpoint& endpoint = call->endpoint_of(*mail.instruction);
    mail.sends ? p2p_buffers_->send(endpoint, mail.data, mail.bytes)
               : p2p_buffers_->receive(endpoint, mail.data, mail.bytes);
  }
  held_up_s_ += clock_s() - begin_s;
}

void Executor::launch(const Compute& compute) {
  size_t variant = 0;
  for (size_t bit = 0; bit < compute.accumulators.size(); ++bit) {
    if (accumulating_[compute.accumulators[bit]]) variant |= size_t{1} << bit;
    accumulating_[compute.accumulators[bit]] = true;
  }
  compute.variants[variant].launch(compute.workspace);
}

uint64_t Executor::sent_bytes() const {
  return communicator_.sent_bytes() + (device_.links() != nullptr ? device_.links()->sent_bytes() : 0);
}

size_t Executor::transfer_bytes() const {
  if (device_.links() != nullptr) return p2p_buffers_->bytes() + device_.links()->staging_bytes();
  return p2p_buffers_->bytes() + transfer_footprint(communicator_.size(), memory_bytes_) +
         (communicator_.topology().spans_hosts() ? staging_footprint(memory_bytes_) : 0);
}

std::span<const ProgramCall> Executor::sequence(std::string_view name) const {
  const auto found = program_.sequences.find(name);
  if (found == program_.sequences.end()) fail("the program has no sequence {}", name);
  return found->second;
}

const Operand& Executor::buffer(const std::string& name) const {
  const auto found = program_.buffers.find(name);
  if (found == program_.buffers.end()) fail("the program has no buffer {}", name);
  return found->second;
}

std::byte* Executor::address(const Operand& buffer, size_t at, size_t bytes) const {
  if (at + bytes > buffer.bytes()) fail("bytes {} to {} are outside a buffer of {}", at, at + bytes, buffer.bytes());
  return arena(buffer.on_host) + buffer.offset + at;
}

void Executor::write(const Operand& buffer, std::span<const std::byte> bytes, size_t at) {
  if (!bytes.empty()) (buffer.on_host ? *host_ : device_).upload(address(buffer, at, bytes.size()), bytes);
  if (status_ != nullptr) status_->move();
}

void Executor::read(const Operand& buffer, std::span<std::byte> bytes, size_t at) {
  if (!bytes.empty()) (buffer.on_host ? *host_ : device_).download(bytes, address(buffer, at, bytes.size()));
  if (status_ != nullptr) status_->move();
}

float Executor::read_scalar(const Operand& buffer) {
  if (status_ != nullptr && device_.links() != nullptr) {
    status_->enter(RankStatus::Mode::working, "waiting for its GPU, which may wait for another");
  }
  float value = 0;
  read(buffer, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

void Executor::poison() {
  // All bits set is a NaN in every floating-point type.
  std::fill_n(host_memory_.get(), program_.host_bytes, std::byte{0xff});
  const std::vector<std::byte> nans(size_t{1} << 20, std::byte{0xff});
  for (size_t at = 0; at < memory_bytes_; at += nans.size()) {
    device_.upload(memory_.get() + at, std::span(nans).first(std::min(nans.size(), memory_bytes_ - at)));
  }
}

}  // namespace weft
