// Messages between stages. A stage copies its message into a mailbox and goes on, and the receiver fetches it from
// there. From another host it is fetched ahead of time, into a mailbox of the receiver's.
#pragma once

#include <map>
#include <vector>

#include "weft/compile/program.h"
#include "weft/device/device.h"
#include "weft/transfer/communicator.h"

namespace weft {

class Transmission;

class Mailboxes {
 public:
  Mailboxes(const Program& program, Device& device, Communicator& communicator);
  ~Mailboxes();

  /// Comes before each call of a sequence.
  void expect(const ProgramCall& call);
  /// Waits only if the mailbox's last message has not left yet, which the schedule avoids.
  void send(const Port& port, const std::byte* data, size_t bytes);
  void receive(const Port& port, std::byte* data, size_t bytes);

  /// Of all the mailboxes that this rank holds.
  size_t bytes() const { return bytes_; }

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

}  // namespace weft
