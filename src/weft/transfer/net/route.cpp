// The route's thread owns every socket and link. The rank's thread only hands it parcels, through a list without locks.
#include "weft/transfer/net/route.h"

#include <pthread.h>

#include <csignal>
#include <map>
#include <thread>
#include <utility>

#include "weft/transfer/net/link.h"

namespace weft::net {
namespace {

/// A flood of datagrams must leave time for the rest.
constexpr int datagrams_per_pass = 256;

class NetRoute final : public Transport {
 public:
  NetRoute(std::unique_ptr<Roster> roster, const RouteOptions& options, Doorbell& doorbell)
      : roster_(std::move(roster)), door_key_(door_key(*roster_, roster_->rank)), doorbell_(doorbell) {
    if (options.timeout.count() <= 0) refuse("the timeout for a silent peer must be above 0");
    for (const int peer : options.peers) {
      if (peer < 0 || peer >= roster_->addresses.size() || peer == roster_->rank) {
        fail("rank {} cannot have rank {} as a peer", roster_->rank, peer);
      }
      peers_.try_emplace(peer, *roster_, peer, options, completions_);
    }
    thread_ = std::thread([this] { run(); });
  }

  ~NetRoute() override {
    if (thread_.joinable()) end_thread(Order::stop);
  }

  void send(Parcel& parcel) override { hand_over(parcel, sending); }
  void receive(Parcel& parcel) override { hand_over(parcel, receiving); }

  bool progress() override {
    if (failed_.load(std::memory_order_acquire)) throw Error(failure_);
    return false;
  }

  void close() override {
    if (thread_.joinable()) end_thread(Order::leave);
    progress();
  }

  LinkRepairs repairs(int peer) const override {
    const auto found = peers_.find(peer);
    if (found == peers_.end()) return {};
    return {found->second.retransmissions.load(), found->second.reconnections.load()};
  }

 private:
  enum class Order : uint8_t { work, leave, stop };
  /// Kept in a parcel's `position`.
  enum Direction : uint64_t { sending, receiving };

  struct Peer {
    Peer(Roster& roster, int rank, const RouteOptions& options, Completions& completions)
        : link(roster, rank, options, completions) {}

    Link link;
    std::atomic<uint64_t> retransmissions = 0;
    std::atomic<uint64_t> reconnections = 0;
  };

  void hand_over(Parcel& parcel, Direction direction) {
    if (!peers_.contains(parcel.peer)) fail("rank {} is not reached by the network route", parcel.peer);
    if (!thread_.joinable()) fail("the network route is closed");
    parcel.position = direction;
    Parcel* newest = handed_over_.load(std::memory_order_relaxed);
    do {
      parcel.next = newest;
    } while (!handed_over_.compare_exchange_weak(newest, &parcel, std::memory_order_release));
    if (!newest) roster_->loop.wake();
  }

  void end_thread(Order order) {
    order_.store(order);
    roster_->loop.wake();
    thread_.join();
  }

  void run() {
    // Signals are for the program's own threads.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    pthread_setname_np(pthread_self(), "weft-net");
    try {
      while (pass()) roster_->loop.wait();
    } catch (const LinkFailure& failure) {
      give_up(failure.culprit, failure.what());
    } catch (const Disagreement& disagreement) {
      give_up(roster_->rank, disagreement.what(), disagreement.what());
    } catch (const std::exception& error) {
      give_up(roster_->rank, error.what());
    }
  }

  /// False once the route has ended.
  bool pass() {
    // Read first, so that this pass sees all parcels from before the order.
    const Order order = order_.load();
    if (order == Order::stop) return false;
    take_parcels();
    take_datagrams();
    for (Session& session : roster_->door.admit(door_key_)) {
      if (Link* link = link_to(session.rank)) link->attach(std::move(session));
    }
    for (auto& [rank, peer] : peers_) peer.link.exchange_records();
    announce_completions();

    bool left = order == Order::leave;
    for (auto& [rank, peer] : peers_) {
      peer.link.move_chunks();
      const LinkRepairs repairs = peer.link.repairs();
      peer.retransmissions.store(repairs.retransmissions, std::memory_order_relaxed);
      peer.reconnections.store(repairs.reconnections, std::memory_order_relaxed);
      announce_completions();
      if (order == Order::leave && !peer.link.leave()) left = false;
      peer.link.watch_peer();
    }
    if (left) say_farewell(farewell_closed);
    return !left;
  }

  void take_parcels() {
    Parcel* oldest = nullptr;
    for (Parcel* parcel = handed_over_.exchange(nullptr, std::memory_order_acquire); parcel;) {
      Parcel* older = std::exchange(parcel->next, oldest);
      oldest = std::exchange(parcel, older);
    }
    while (oldest) {
      // Its owner may reuse a parcel as soon as it is done.
      Parcel& parcel = *std::exchange(oldest, oldest->next);
      Link& link = *link_to(parcel.peer);
      parcel.position == sending ? link.send(parcel) : link.receive(parcel);
    }
  }

  void take_datagrams() {
    std::array<std::byte, most_packet_bytes> buffer;
    for (int i = 0; i < datagrams_per_pass; ++i) {
      const Bytes datagram = roster_->datagrams.receive(buffer);
      if (datagram.empty()) return;
      // The claimed sender only chooses the key that checks the seal.
      PacketHeader header;
      if (Bytes rest = datagram; !take(rest, header)) continue;
      if (Link* link = link_to(header.from)) link->take_datagram(datagram);
    }
  }

  Link* link_to(uint32_t rank) {
    const auto found = peers_.find(rank);
    return found == peers_.end() ? nullptr : &found->second.link;
  }

  void announce_completions() {
    if (std::exchange(completions_.any, false)) doorbell_.ring();
  }

  void say_farewell(uint32_t farewell, std::string_view last_words = {}) {
    for (auto& [rank, peer] : peers_) peer.link.say_farewell(farewell, last_words);
  }

  /// The peers learn the culprit, or they would blame this rank for leaving.
  void give_up(int culprit, std::string reason, std::string_view last_words = {}) {
    failure_ = std::move(reason);
    try {
      say_farewell(farewell_blaming + culprit, last_words);
    } catch (const std::exception& error) {
      failure_ += fmt::format("; the other ranks could not be told: {}", error.what());
    }
    failed_.store(true, std::memory_order_release);
    doorbell_.ring();
  }

  std::unique_ptr<Roster> roster_;
  Key door_key_;
  Doorbell& doorbell_;
  Completions completions_;
  /// The map itself never changes once the thread runs, so both threads may search it.
  std::map<uint32_t, Peer> peers_;

  /// Newest first.
  std::atomic<Parcel*> handed_over_ = nullptr;
  std::atomic<Order> order_ = Order::work;
  std::atomic<bool> failed_ = false;
  std::string failure_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Transport> start_route(std::unique_ptr<Roster> roster, const RouteOptions& options,
                                       Doorbell& doorbell) {
  return std::make_unique<NetRoute>(std::move(roster), options, doorbell);
}

}  // namespace weft::net
