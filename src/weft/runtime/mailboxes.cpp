#include "weft/runtime/mailboxes.h"

#include <map>
#include <set>
#include <utility>

#include "weft/compile/arena.h"
#include "weft/compile/stage_ops.h"
#include "weft/transfer/transmission.h"

namespace weft {
namespace {

uint64_t mailbox_tag(int mailbox) { return make_tag(TagSpace::mailbox, mailbox, 0); }

class HostMailboxes final : public Mailboxes {
 public:
  HostMailboxes(const Program& program, Device& device, Communicator& communicator);

  void expect(const ProgramCall& call) override;
  void send(const Port& port, const std::byte* data, size_t bytes) override;
  void receive(const Port& port, std::byte* data, size_t bytes) override;
  size_t bytes() const override { return bytes_; }

 private:
  struct Mailbox {
    int peer = 0;
    size_t bytes = 0;
    /// Null at a receiver that fetches from the sender's.
    std::byte* content = nullptr;
    std::unique_ptr<Transmission> transmission;
  };

  Device& device_;
  int rank_;
  size_t bytes_ = 0;
  Memory memory_;
  std::map<int, Mailbox> mailboxes_;
  /// The mailboxes that are empty from a call on, and that a later one will want a message from.
  std::map<const ProgramCall*, std::vector<int>> expected_;
};

HostMailboxes::HostMailboxes(const Program& program, Device& device, Communicator& communicator)
    : device_(device), rank_(communicator.rank()) {
  const std::vector<int>& hosts = communicator.topology().hosts;
  std::set<int> held;
  for (const auto& [name, calls] : program.sequences) {
    std::map<int, size_t> empty_from;
    for (size_t index = 0; index < calls.size(); ++index) {
      for (const Instruction& instruction : program.instructions_of(calls[index])) {
        if (instruction.as<MessageOp>() == nullptr) continue;
        const Port& port = calls[index].port_of(instruction);
        const bool sends = instruction.as<Send>() != nullptr;
        Mailbox& mailbox = mailboxes_[port.mailbox];
        mailbox.peer = port.peer * static_cast<int>(program.mesh.size()) + program.rank;
        mailbox.bytes = std::max(mailbox.bytes, (sends ? instruction.inputs : instruction.outputs)[0].bytes());
        const bool fetched_ahead = !sends && hosts.at(mailbox.peer) != hosts[rank_];
        if (sends || fetched_ahead) held.insert(port.mailbox);
        if (fetched_ahead)
          expected_[&calls[std::exchange(empty_from[port.mailbox], index + 1)]].push_back(port.mailbox);
      }
    }
  }
  for (const int index : held) bytes_ += aligned_size(mailboxes_[index].bytes);
  if (!held.empty()) memory_ = communicator.allocate(bytes_);
  size_t offset = 0;
  for (auto& [index, mailbox] : mailboxes_) {
    mailbox.transmission = std::make_unique<Transmission>(communicator.engine());
    if (!held.contains(index)) continue;
    mailbox.content = memory_.get() + offset;
    offset += aligned_size(mailbox.bytes);
  }
}

void HostMailboxes::expect(const ProgramCall& call) {
  const auto due = expected_.find(&call);
  if (due == expected_.end()) return;
  for (const int index : due->second) {
    const Mailbox& mailbox = mailboxes_.at(index);
    mailbox.transmission->receive(mailbox.peer, mailbox_tag(index), {mailbox.content, mailbox.bytes});
  }
}

void HostMailboxes::send(const Port& port, const std::byte* data, size_t bytes) {
  const Mailbox& mailbox = mailboxes_.at(port.mailbox);
  mailbox.transmission->wait();
  device_.download({mailbox.content, bytes}, data);
  if (mailbox.peer == rank_) return;
  mailbox.transmission->send(mailbox.peer, mailbox_tag(port.mailbox), {mailbox.content, bytes});
}

void HostMailboxes::receive(const Port& port, std::byte* data, size_t bytes) {
  const Mailbox& mailbox = mailboxes_.at(port.mailbox);
  if (mailbox.content == nullptr) {
    device_.synchronize();
    mailbox.transmission->receive(mailbox.peer, mailbox_tag(port.mailbox), {data, bytes});
  }
  mailbox.transmission->wait();
  if (mailbox.content != nullptr) device_.upload(data, {mailbox.content, bytes});
}

}  // namespace

std::unique_ptr<Mailboxes> make_host_mailboxes(const Program& program, Device& device, Communicator& communicator) {
  return std::make_unique<HostMailboxes>(program, device, communicator);
}

}  // namespace weft
