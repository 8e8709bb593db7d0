#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "weft/transfer/communicator.h"

namespace weft {

class WindowServer;

/// One stretch of a batch: local memory, and where it lies in the peer's window.
struct Stretch {
  std::span<std::byte> local;
  uint64_t offset = 0;
};

struct Notification {
  int peer = 0;
  uint64_t value = 0;
};

/// Memory that each rank registers for the others to read and write, without doing anything itself. All ranks of the
/// job make their windows, and destroy them, in the same order.
class Window {
 public:
  /// `memory` may be empty. If it is from Communicator::allocate, peers on this host access it directly.
  Window(Communicator& communicator, std::span<std::byte> memory);
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  /// Waits until every rank has finished with the windows.
  ~Window();

  uint64_t size_at(int peer) const { return peers_.at(peer).bytes; }
  /// The peer's memory itself, or nothing if this rank cannot map it.
  std::span<const std::byte> view(int peer) const;

  /// Done when the data is in the peer's memory. The peer gets the notification after that.
  Request write(int peer, std::span<const Stretch> batch, std::optional<uint64_t> notification = {});
  /// The peer gets the notification once it may change the data again.
  Request read(int peer, std::span<const Stretch> batch, std::optional<uint64_t> notification = {});

  /// The oldest one. Those of one peer keep their order.
  Notification await_notification();

 private:
  struct Exposed {
    uint64_t bytes;
    /// In the host's shared memory, or 0.
    uint64_t place;
  };

  std::byte* mapping_of(int peer) const;
  Request access(int peer, std::span<const Stretch> batch, std::optional<uint64_t> notification, bool writes);

  Communicator& communicator_;
  std::vector<Exposed> peers_;
  std::unique_ptr<WindowServer> server_;
};

}  // namespace weft
