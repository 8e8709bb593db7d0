// The input is a script for a peer that holds the job's token: what it sends is sealed, and so reaches the parsers.
#include <algorithm>
#include <map>

#include "fuzz/memory_sockets.h"
#include "fuzz/targets.h"
#include "weft/base/hash.h"
#include "weft/transfer/net/keys.h"
#include "weft/transfer/net/link.h"

namespace weft::net {
namespace {

enum Scene : char { link_scene, guest_scene, host_scene, scene_count };
enum ReshardStep : char { packet, record, receive, send, chunk, noise, receipt, pause, leave, move_count };

constexpr uint16_t peer_port = 7;

class Script {
 public:
  explicit Script(std::string_view input) : rest_(std::as_bytes(std::span(input))) {}

  bool done() const { return rest_.empty(); }
  Bytes bytes(size_t count) {
    count = std::min(count, rest_.size());
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }
  /// One byte for a small number. After a 255 come eight.
  uint64_t number() {
    uint8_t small = 0;
    uint64_t large = 0;
    return take(rest_, small) && small == 255 && take(rest_, large) ? large : small;
  }

 private:
  Bytes rest_;
};

/// Rank 0's link to rank 1, whose part the script plays.
class LinkScene {
 public:
  explicit LinkScene(Script& script) : script_(script) {}

  void play() {
    while (!script_.done()) {
      make_move(static_cast<ReshardStep>(script_.number() % move_count));
      link_.exchange_records();
      link_.move_chunks();
      link_.watch_peer();
      for (Session& session : peer_door_.admit(door_key(roster_, 1))) called_[session.lane] = std::move(session);
    }
  }

 private:
  static Roster& with_addresses(Roster& roster) {
    roster.addresses.assign(2, {Endpoint::loopback(peer_port), Endpoint::loopback(peer_port)});
    return roster;
  }

  void make_move(ReshardStep move) {
    Script& next = script_;
    if (move == packet) {
      const PacketHeader header{0,
                                1,
                                static_cast<uint32_t>(next.number()),
                                next.number(),
                                next.number(),
                                next.number(),
                                next.number(),
                                next.number()};
      send_packet(header, next.bytes(next.number()));
    } else if (move == record) {
      const Record sent{static_cast<Record::Kind>(next.number()), next.number(), next.number()};
      send_packet({.from = 1, .stamp = packets_ + 1, .number = packets_}, bytes_of(sent));
      ++packets_;
      if (sent.kind == Record::whole && sent.count > 0) send_packet({.number = packets_++}, next.bytes(sent.count));
    } else if (move == receive) {
      link_.receive(new_parcel());
    } else if (move == send) {
      link_.send(new_parcel());
    } else if (move == chunk || move == noise) {
      send_on_lane(next.number() % lane_count, move == chunk);
    } else if (move == receipt) {
      const Session& session = called_[next.number() % lane_count];
      Receipt sent{.chunks = next.number()};
      seal(session.listener_key, room_of(sent));
      if (session.stream) session.stream->drain(bytes_of(sent));
    } else if (move == pause) {
      roster_.loop.wait();
    } else {
      link_.leave();
    }
  }

  /// Its memory is an allocation of its own, so that a write past its end shows.
  Parcel& new_parcel() {
    Parcel& parcel = parcels_.emplace_back();
    parcel.tag = script_.number();
    parcel.bytes = script_.number() % (2 * most_whole_bytes);
    parcel.urgent = parcel.tag % 2 == 1;
    parcel.data = memories_.emplace_back(parcel.bytes).data();
    return parcel;
  }

  void send_packet(const PacketHeader& header, Bytes payload) {
    std::vector<std::byte> datagram;
    append(datagram, bytes_of(header));
    append(datagram, payload);
    seal(packet_key_, datagram);
    link_.take_datagram(datagram);
  }

  void send_on_lane(uint32_t lane, bool sealed) {
    std::unique_ptr<Stream>& stream = calling_[lane];
    if (!stream) {
      stream = std::make_unique<Stream>(roster_.loop, Endpoint::loopback(own_port_.port()));
      link_.attach({.stream = own_port_.accept(), .rank = 1, .lane = lane});
    }
    if (!sealed) {
      stream->drain(script_.bytes(script_.number()));
      return;
    }
    ChunkHeader header{0, script_.number(), script_.number(), script_.number(), script_.number()};
    const Bytes data = script_.bytes(header.bytes);
    header.checksum = hash_bytes({reinterpret_cast<const char*>(data.data()), data.size()});
    seal({}, room_of(header));
    stream->drain(bytes_of(header), data);
  }

  Script& script_;
  Roster roster_{0, Endpoint::loopback(0)};
  Listener own_port_{roster_.loop, Endpoint::loopback(0)};
  Door peer_door_{roster_.loop, Endpoint::loopback(peer_port)};
  std::deque<Parcel> parcels_;
  std::deque<std::vector<std::byte>> memories_;
  Completions completions_;
  Link link_{with_addresses(roster_), 1, {}, completions_};
  Key packet_key_ = derive(roster_.job_key, "packets", {bytes_of(uint32_t{1}), bytes_of(uint32_t{0})});
  uint64_t packets_ = 0;
  std::map<uint32_t, std::unique_ptr<Stream>> calling_;
  std::map<uint32_t, Session> called_;
};

void send_notice(Stream& stream, const Key& key, Bytes notice) {
  Envelope envelope{.bytes = notice.size(), .notice_seal = seal_of(key, notice)};
  seal(key, room_of(envelope));
  stream.drain(bytes_of(envelope), notice);
}

Key rendezvous_key() { return derive(key_of_token(""), "meeting"); }

/// Whatever a peer sends, a rendezvous may fail with an Error.
void meet(int rank) try {
  const Rendezvous rendezvous(
      {.port = peer_port, .one_host = true, .rank = rank, .size = 2, .timeout = std::chrono::seconds(6)});
} catch (const Error& error) {
  refuse("{}", error.what());
}

void meet_scripted_host(Script& script) {
  EventLoop loop;
  Door door(loop, Endpoint::loopback(peer_port));
  std::vector<Session> guests;
  while_waiting() = [&] {
    for (Session& guest : door.admit(rendezvous_key())) {
      send_notice(*guest.stream, guest.listener_key, script.bytes(SIZE_MAX));
      guests.push_back(std::move(guest));
    }
  };
  meet(1);
}

void meet_scripted_guest(Script& script) {
  EventLoop loop;
  std::optional<Call> call;
  bool sent = false;
  while_waiting() = [&] {
    if (!call) call.emplace(loop, Endpoint::loopback(peer_port), rendezvous_key(), script.number(), 0);
    if (sent || call->advance() != Call::Outcome::accepted) return;
    send_notice(*call->session().stream, call->session().caller_key, script.bytes(SIZE_MAX));
    sent = true;
  };
  meet(0);
}

void read_wire(std::string_view input) try {
  while_waiting() = nullptr;
  Script script(input);
  const uint64_t scene = script.number() % scene_count;
  if (scene == link_scene) LinkScene(script).play();
  if (scene == guest_scene) meet_scripted_guest(script);
  if (scene == host_scene) meet_scripted_host(script);
} catch (const LinkFailure& failure) {
  refuse("{}", failure.what());
} catch (const Disagreement& disagreement) {
  refuse("{}", disagreement.what());
}

Seeds wire_seeds() {
  const std::string seat = stored_bytes({Entry{Endpoint::loopback(1), 1, 4}}) + "card";
  const std::string large = '\xFF' + stored_bytes<uint64_t>({9000});
  return {{link_scene, record, Record::whole, 4, 2, 'a', 'b', receive, 4, 2, packet, 0, 9, 0, 3, 0, 0, 1, 'c', leave},
          {link_scene, receive, 4, 3, record, Record::offer, 4, 3, chunk, 2, 0, 0, 1, 2, 'b', 'c', chunk, 2,
           1,          0,       0, 1, 'a'},
          std::string{link_scene, send, 1} + large +
              std::string{record, Record::accept, 0, 0, pause, pause, receipt, 1, 0, receipt, 0, 0, receipt, 1, 1},
          {link_scene, chunk, 0, 0, 0, 0, 4, 2, 0, 'a', 'b', noise, 3, 1, 'c', record, Record::goodbye, 0, 0},
          std::string{guest_scene, 1} + stored_bytes({Arrival{2, 5000}}) + seat,
          std::string{host_scene} + stored_bytes({Verdict{}}) + seat + seat};
}

}  // namespace
}  // namespace weft::net

namespace weft {

FuzzTarget wire_target() { return {"wire", net::wire_seeds, net::read_wire}; }

}  // namespace weft
