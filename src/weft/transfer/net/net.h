// The route over plain IP networks, which docs/transfers.md describes. The ranks first hold a Rendezvous, where they
// learn about each other, and then open the route to the peers that they choose.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "weft/transfer/doorbell.h"
#include "weft/transfer/transport.h"

namespace weft::net {

struct Ports {
  uint16_t tcp = 0;
  uint16_t udp = 0;
};

struct RendezvousOptions {
  /// Where rank 0 listens. The name is looked up again and again until rank 0 answers.
  std::string host = "127.0.0.1";
  uint16_t port = 0;
  /// Keeps every socket on loopback, whatever `host` says. So does a `host` of localhost or a loopback address.
  bool one_host = false;

  int rank = 0;
  int size = 1;
  /// The job's secret, which never crosses the network.
  std::string token;
  /// For the message to a rank that has another.
  std::string token_cure = "give every rank the same token";
  /// What this rank tells all the others, up to 64 KiB.
  std::string card;
  /// How long to wait for the last rank.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  /// For a rank behind a relay or forwarded ports: given its own ports, returns those that the peers must use.
  std::function<Ports(Ports)> forward;
  /// Called ten times a second or more while the rank waits. It may throw, to leave.
  std::function<void()> while_waiting;
};

struct RouteOptions {
  /// The ranks that this one reaches by this route, each of which must list this one too.
  std::vector<int> peers;
  /// A peer that is silent for this long is lost. Heartbeats come from the route's thread, so a busy peer is not.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
};

struct Endpoint;
struct Roster;

class Rendezvous {
 public:
  /// Returns once all ranks have come. An Error names those that did not.
  explicit Rendezvous(const RendezvousOptions& options);
  ~Rendezvous();

  /// By rank.
  const std::vector<std::string>& cards() const { return cards_; }

  /// Starts the route's thread, and waits for no peer. Call it once. The route needs the doorbell, but not the
  /// Rendezvous.
  std::unique_ptr<Transport> open_route(const RouteOptions& options, Doorbell& doorbell);

 private:
  void meet(const Endpoint& host, bool alone, const RendezvousOptions& options);

  std::vector<std::string> cards_;
  std::unique_ptr<Roster> roster_;
};

/// Where to meet when torchrun's own store holds MASTER_PORT. Jobs often have neighbouring ports, so it is far off.
constexpr uint16_t port_beside_torchrun(uint16_t port) { return port <= 64535 ? port + 1000 : port - 1000; }

/// Keeps a free loopback port from other programs while a Rendezvous uses it. Make it before starting the ranks.
class ReservedPort {
 public:
  ReservedPort();
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;
  ~ReservedPort();

  uint16_t number() const { return number_; }

 private:
  int descriptor_;
  uint16_t number_;
};

}  // namespace weft::net
