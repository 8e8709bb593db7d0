// Mailboxes in a device's own memory, at both ends. A send over its links holds up the rank's later transfers until it
// is received. So every rank starts its sends and its receives in the order of their tags, which is one order for the
// whole job, and a receive often starts before its stage asks for it.
#pragma once

#include "weft/runtime/mailboxes.h"

namespace weft {

/// The two ranks of the job that a port links, the lower first. Empty if they are the same.
std::vector<int> message_group(const Program& program, const Port& port);

/// The device's links must be connected.
std::unique_ptr<Mailboxes> make_device_mailboxes(const Program& program, Device& device);

}  // namespace weft
