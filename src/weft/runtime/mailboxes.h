// Messages between stages. A stage copies its message into a mailbox and goes on.
#pragma once

#include <memory>

#include "weft/compile/program.h"
#include "weft/device/device.h"
#include "weft/transfer/communicator.h"

namespace weft {

class Mailboxes {
 public:
  virtual ~Mailboxes() = default;

  /// Comes before each call of a sequence.
  virtual void expect(const ProgramCall& /*call*/) {}
  /// Waits only if the mailbox's last message has not left yet, which the schedule avoids.
  virtual void send(const Port& port, const std::byte* data, size_t bytes) = 0;
  virtual void receive(const Port& port, std::byte* data, size_t bytes) = 0;

  /// Of all the mailboxes that this rank holds.
  virtual size_t bytes() const = 0;
};

/// In the host's memory. The receiver fetches a message from the sender's mailbox. From another host it is fetched
/// ahead of time, into a mailbox of the receiver's.
std::unique_ptr<Mailboxes> make_host_mailboxes(const Program& program, Device& device, Communicator& communicator);

}  // namespace weft
