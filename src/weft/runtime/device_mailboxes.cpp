#include "weft/runtime/device_mailboxes.h"

#include <algorithm>
#include <array>
#include <map>

#include "weft/base/error.h"
#include "weft/compile/arena.h"
#include "weft/compile/stage_ops.h"
#include "weft/device/links.h"

namespace weft {
namespace {

/// This rank's end of one message.
struct Letter {
  const Port* port;
  bool is_sent;
  size_t bytes;
};

std::vector<Letter> letters_of(const Program& program, const std::vector<ProgramCall>& calls) {
  std::vector<Letter> letters;
  for (const ProgramCall& call : calls) {
    for (const Instruction& instruction : program.instructions_of(call)) {
      if (instruction.as<MessageOp>() == nullptr) continue;
      const bool is_sent = instruction.as<Send>() != nullptr;
      letters.push_back(
          {&call.port_of(instruction), is_sent, (is_sent ? instruction.inputs : instruction.outputs)[0].bytes()});
    }
  }
  return letters;
}

/// For each port, the transfers that start when the program reaches it.
using Starts = std::map<const Port*, std::vector<Letter>>;

/// `letters` are those of one sequence that travel, in the program's order.
void order_starts(const std::vector<Letter>& letters, Starts& starts) {
  std::vector<Letter> by_tag = letters;
  std::ranges::sort(by_tag, {}, [](const Letter& letter) { return letter.port->tag; });
  auto next = by_tag.begin();
  uint32_t latest_reached = 0;
  // By mailbox: a message that has yet to start from it, or to be taken out of it.
  std::map<int, const Port*> occupants;
  const auto require = [](bool holds) {
    if (!holds) fail("this schedule's messages have no order that a GPU's links can follow; choose another --pipeline");
  };
  for (const Letter& letter : letters) {
    const Port& port = *letter.port;
    if (letter.is_sent) require(occupants.emplace(port.mailbox, &port).second);
    latest_reached = std::max(latest_reached, port.tag);
    for (; next != by_tag.end() && next->port->tag <= latest_reached; ++next) {
      const auto occupant = occupants.find(next->port->mailbox);
      if (next->is_sent) {
        if (occupant == occupants.end() || occupant->second != next->port) break;
        occupants.erase(occupant);
      } else if (!occupants.emplace(next->port->mailbox, next->port).second) {
        break;
      }
      starts[&port].push_back(*next);
    }
    if (!letter.is_sent) {
      const auto occupant = occupants.extract(port.mailbox);
      require(occupant && occupant.mapped() == &port);
    }
  }
  require(next == by_tag.end());
}

class DeviceMailboxes final : public Mailboxes {
 public:
  DeviceMailboxes(const Program& program, Device& device) : links_(*device.links()) {
    for (const auto& [name, calls] : program.sequences) {
      std::vector<Letter> letters = letters_of(program, calls);
      for (const Letter& letter : letters) add(program, letter);
      std::erase_if(letters, [&](const Letter& letter) { return letter.port->peer == program.pipeline_rank; });
      order_starts(letters, starts_);
    }
    for (auto& [index, mailbox] : mailboxes_) {
      mailbox.offset = bytes_;
      bytes_ += aligned_size(mailbox.bytes);
    }
    if (bytes_ > 0) memory_ = device.allocate(bytes_);
  }

  void send(const Port& port, const std::byte* data, size_t bytes) override {
    links_.copy(await(port), data, bytes);
    start_due(port);
  }

  void receive(const Port& port, std::byte* data, size_t bytes) override {
    start_due(port);
    links_.copy(data, await(port), bytes);
  }

  size_t bytes() const override { return bytes_; }

 private:
  struct DeviceMailbox {
    size_t offset = 0;
    size_t bytes = 0;
    /// The peer's place in the pair.
    size_t peer = 0;
    std::array<std::span<std::byte>, 2> sent;
    std::array<std::span<std::byte>, 2> received;
    /// Null between two stages of this rank.
    std::unique_ptr<DeviceTransfer> transfer;
  };

  void add(const Program& program, const Letter& letter) {
    DeviceMailbox& mailbox = mailboxes_[letter.port->mailbox];
    mailbox.bytes = std::max(mailbox.bytes, letter.bytes);
    if (mailbox.transfer || letter.port->peer == program.pipeline_rank) return;
    mailbox.peer = letter.port->peer > program.pipeline_rank ? 1 : 0;
    mailbox.transfer = links_.prepare(message_group(program, *letter.port), mailbox.sent, mailbox.received);
  }

  /// Later kernels follow the mailbox's last transfer. Returns its content.
  std::byte* await(const Port& port) {
    const DeviceMailbox& mailbox = mailboxes_.at(port.mailbox);
    if (mailbox.transfer) mailbox.transfer->wait();
    return memory_.get() + mailbox.offset;
  }

  void start_due(const Port& port) {
    const auto due = starts_.find(&port);
    if (due == starts_.end()) return;
    for (const Letter& letter : due->second) {
      DeviceMailbox& mailbox = mailboxes_.at(letter.port->mailbox);
      (letter.is_sent ? mailbox.sent : mailbox.received)[mailbox.peer] = {memory_.get() + mailbox.offset, letter.bytes};
      mailbox.transfer->start();
    }
  }

  DeviceLinks& links_;
  size_t bytes_ = 0;
  DeviceMemory memory_;
  std::map<int, DeviceMailbox> mailboxes_;
  Starts starts_;
};

}  // namespace

std::vector<int> message_group(const Program& program, const Port& port) {
  const int peer = port.peer * static_cast<int>(program.mesh.size()) + program.rank;
  if (peer == program.job_rank()) return {};
  return {std::min(peer, program.job_rank()), std::max(peer, program.job_rank())};
}

std::unique_ptr<Mailboxes> make_device_mailboxes(const Program& program, Device& device) {
  return std::make_unique<DeviceMailboxes>(program, device);
}

}  // namespace weft
