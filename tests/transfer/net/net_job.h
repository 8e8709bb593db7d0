// Jobs of real processes on the network route alone, for the tests and for bench/net.cpp.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transfer/net/relay.h"

namespace weft::net {

/// Forks, and returns what each process threw: "" if nothing, "killed" or "frozen" if that is what became of it.
std::vector<std::string> in_processes(int count, const std::function<void(int)>& body);

struct JobOptions {
  int ranks = 2;
  Policy policy = Policy::balanced;
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  /// Puts a relay before each rank.
  std::optional<Faults> faults;
};

/// One rank with a route to all the others.
class NetRank {
 public:
  NetRank(RendezvousOptions rendezvous, const JobOptions& options);

  void start_send(Parcel& parcel, int peer, uint64_t tag, std::span<const std::byte> data, bool urgent = false);
  void start_receive(Parcel& parcel, int peer, uint64_t tag, std::span<std::byte> room);
  void wait(const Parcel& parcel);
  void send(int peer, uint64_t tag, std::span<const std::byte> data = {}, bool urgent = false);
  /// Returns the length.
  uint64_t receive(int peer, uint64_t tag, std::span<std::byte> room = {});

  int rank;
  Policy policy;
  /// Its own, behind the relay if there is one.
  Ports ports;
  std::optional<Relay> relay;
  Doorbell doorbell;
  std::unique_ptr<Transport> route;
};

/// Runs `body` on each rank of a job on loopback, and then closes the route.
std::vector<std::string> run_net_job(const JobOptions& options, const std::function<void(NetRank&)>& body);

/// Bytes that differ from seed to seed and from place to place.
std::vector<std::byte> seeded_bytes(uint64_t seed, size_t size);

/// Each rank of two sends the other `count` messages of mixed sizes, tags and urgency, many at a time, and throws
/// unless it gets each of the other's once, whole and in order. Returns the bytes that it received.
uint64_t trade_messages(NetRank& self, uint64_t count);

}  // namespace weft::net
