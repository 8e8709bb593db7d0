#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <thread>

#include "weft/transfer/net/net.h"

namespace weft::net {

struct Faults {
  /// The chance of each fault, for each datagram and for each read of up to 64 KiB from a connection: it is dropped,
  /// duplicated, reordered or corrupted, or the connection is cut.
  double chance = 0;
  uint64_t seed = 0;
  /// Longer datagrams are dropped, so 0 blocks UDP.
  size_t most_datagram_bytes = SIZE_MAX;
  /// UDP is blocked after so many datagrams.
  uint64_t most_datagrams = UINT64_MAX;
  /// A connection stands still after so many bytes, until the relay is released.
  uint64_t hold_after_bytes = UINT64_MAX;
  bool cuts_all_connections = false;
};

/// A bad network in front of one rank's ports, on loopback. It shares no code with the route.
class Relay {
 public:
  struct Counts {
    std::atomic<uint64_t> datagrams, dropped, duplicated, reordered, corrupted, cut;
  };

  Relay(Ports target, const Faults& faults);
  ~Relay();

  Ports ports() const { return ports_; }
  const Counts& counts() const { return counts_; }
  void release() { released_ = true; }

 private:
  enum class Fault : uint8_t { drop, duplicate, reorder, corrupt, cut, none };
  class Dice;
  struct Pipe {
    std::thread thread;
    std::atomic<bool> ended = false;
  };

  void pass_datagrams();
  void accept_connections();
  void pass_connection(int caller, uint64_t number);
  /// False if the connection is to end.
  bool pass_read(int from, int to, Dice& dice, uint64_t& passed);

  Ports target_;
  Faults faults_;
  Ports ports_;
  int tcp_;
  int udp_;
  Counts counts_;
  std::atomic<bool> released_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread datagram_thread_;
  std::thread accepting_thread_;
};

/// A blocking socket of `type`, connected to a loopback port, or -1.
int connect_to_loopback(int type, uint16_t port);

}  // namespace weft::net
