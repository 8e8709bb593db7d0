#pragma once

#include <deque>
#include <optional>
#include <string_view>

#include "weft/base/error.h"
#include "weft/transfer/net/messages.h"
#include "weft/transfer/net/net.h"
#include "weft/transfer/net/roster.h"

namespace weft::net {

/// Why the route cannot go on, and whose fault it is.
struct LinkFailure : Error {
  LinkFailure(int culprit, const std::string& message) : Error(message), culprit(culprit) {}

  int culprit;
};

/// The key that callers of `rank` must hold.
Key door_key(const Roster& roster, uint32_t rank);

/// All that joins this rank to one peer: its channel and lanes, and the watch on its life. Its methods run on the
/// route's thread, and throw a LinkFailure.
class Link {
 public:
  Link(Roster& roster, int peer, const RouteOptions& options, Completions& completions);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  void send(Parcel& parcel) { outbox_.post(parcel); }
  void receive(Parcel& parcel);
  void take_datagram(Bytes datagram) { channel_.accept(datagram, true); }
  void attach(Session session);

  void exchange_records();
  /// Moves about one chunk on each lane, so that records never wait long.
  void move_chunks();
  void watch_peer();

  /// Call it on every pass from then on. Says whether the peer needs no more from this rank.
  bool leave();
  void say_farewell(uint32_t farewell, std::string_view last_words = {});
  LinkRepairs repairs() const;

 private:
  void queue_packet(Bytes packet);
  void write_packet_lane();
  void read_packet_lane();
  void read_records();
  void obey(const Record& record, Bytes data);
  void write_chunks(uint32_t lane);
  void read_chunks(uint32_t lane);
  [[noreturn]] void blame(std::string_view deed) const;

  Roster& roster_;
  EventLoop& loop_;
  int peer_;
  Duration timeout_;
  Channel channel_;
  Outbox outbox_;
  Inbox inbox_;
  std::deque<OutLane> out_;
  std::deque<InLane> in_;

  /// The packet lane's chunks. It has been given the first `batches_pushed_`.
  std::deque<std::vector<std::byte>> batches_;
  size_t batches_pushed_ = 0;
  std::vector<std::byte> arriving_batch_;

  std::optional<Time> said_goodbye_;
  bool peer_said_goodbye_ = false;
  /// The peer has left in good order, and no longer answers.
  bool peer_gone_ = false;
};

}  // namespace weft::net
