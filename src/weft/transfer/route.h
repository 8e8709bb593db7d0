#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace weft {

/// One rank's way to its peers: an ordered queue of packets in each direction, filled and read in place.
/// Only `await_activity` blocks. A call that could never succeed, because the peer has left, throws.
class Route {
 public:
  /// A packet and the data that it is copied from fit the first-level cache or nearly so.
  static constexpr size_t packet_bytes = 32 << 10;

  Route() = default;
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;
  virtual ~Route() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// The most memory that the route adds to this rank's resident set.
  virtual uint64_t buffer_bytes() const = 0;

  /// Room for the next packet to `peer`, or null while the queue is full. `send` passes it on.
  virtual std::byte* try_reserve(int peer) = 0;
  virtual void send(int peer, size_t bytes) = 0;

  /// The oldest packet from `peer`, or nothing. It stays until `release`.
  virtual std::span<const std::byte> try_peek(int peer) = 0;
  virtual void release(int peer) = 0;

  /// A number that changes whenever a packet arrives or room is freed.
  virtual uint32_t activity() const = 0;
  virtual void await_activity(uint32_t seen) = 0;
};

}  // namespace weft
