#include "weft/transfer/net/link.h"

#include <algorithm>

#include "weft/transfer/net/keys.h"

namespace weft::net {
namespace {

constexpr size_t most_batch_bytes = 64 << 10;
/// How long a peer that has said goodbye gets to acknowledge ours. It may be gone, and its farewell lost.
constexpr Duration time_to_linger = std::chrono::seconds(1);

Duration heartbeat_for(Duration timeout) { return std::min<Duration>(timeout / 10, std::chrono::seconds(1)); }

Duration patience_for(Duration timeout) {
  return std::clamp<Duration>(timeout / 10, std::chrono::milliseconds(250), std::chrono::seconds(4));
}

/// The lanes from this one on are for the policy `bandwidth` alone.
constexpr uint32_t first_extra_lane = first_bulk_lane + 2;

}  // namespace

Key door_key(const Roster& roster, uint32_t rank) { return derive(roster.job_key, "door", {bytes_of(rank)}); }

Link::Link(Roster& roster, int peer, const RouteOptions& options, Completions& completions)
    : roster_(roster),
      loop_(roster.loop),
      peer_(peer),
      timeout_(options.timeout),
      channel_(loop_, roster.job_key, roster.rank, peer, heartbeat_for(timeout_),
               {.datagram = [this](Bytes packet) { roster_.datagrams.send(packet, roster_.addresses[peer_].udp); },
                .reliable = [this](Bytes packet) { queue_packet(packet); }}),
      outbox_(channel_, completions),
      inbox_(channel_, completions) {
  for (uint32_t lane = 0; lane < lane_count; ++lane) {
    const auto delivered = [this, lane](const Chunk& chunk) {
      if (lane != packet_lane) return outbox_.on_delivery(chunk);
      batches_.pop_front();
      --batches_pushed_;
    };
    // The packet lane is always open, so that the end of the peer's process shows at once.
    out_.emplace_back(
        loop_, OutLane::Options{roster.addresses[peer].tcp, door_key(roster, peer), static_cast<uint32_t>(roster.rank),
                                lane, patience_for(timeout_), lane == packet_lane, delivered});
    in_.emplace_back(loop_);
  }
}

void Link::blame(std::string_view deed) const {
  throw LinkFailure(peer_, fmt::format("rank {} at {} {}", peer_, roster_.addresses[peer_].tcp.host(), deed));
}

void Link::receive(Parcel& parcel) try { inbox_.post(parcel); } catch (const Violation& violation) {
  blame(violation.what());
}

void Link::attach(Session session) {
  const uint32_t lane = session.lane;
  if (lane < lane_count) in_[lane].attach(std::move(session));
}

void Link::exchange_records() try {
  read_packet_lane();
  read_records();
  if (!peer_said_goodbye_) outbox_.announce();
  if (peer_gone_) return;
  channel_.transmit();
  write_packet_lane();
} catch (const Violation& violation) {
  blame(violation.what());
}

void Link::queue_packet(Bytes packet) {
  const auto size = static_cast<uint16_t>(packet.size());
  if (batches_pushed_ == batches_.size() || batches_.back().size() + sizeof size + size > most_batch_bytes) {
    batches_.emplace_back();
  }
  append(batches_.back(), bytes_of(size));
  append(batches_.back(), packet);
}

void Link::write_packet_lane() {
  OutLane& lane = out_[packet_lane];
  while (batches_pushed_ < batches_.size()) lane.push({.data = batches_[batches_pushed_++]});
  lane.advance();
}

void Link::read_packet_lane() {
  InLane& lane = in_[packet_lane];
  const ChunkHeader* header = lane.announced();
  if (!header) return;
  if (header->bytes > most_batch_bytes) throw Violation("sent too large a batch of packets");
  arriving_batch_.resize(header->bytes);
  if (!lane.read_into(arriving_batch_)) return;
  Bytes rest = arriving_batch_;
  for (uint16_t size = 0; take(rest, size); rest = rest.subspan(size)) {
    if (size > rest.size()) throw Violation("sent a packet that is cut short");
    channel_.accept(rest.first(size), false);
  }
}

void Link::read_records() {
  Bytes unread = channel_.unread();
  Record record;
  for (Bytes rest = unread; take(rest, record); unread = rest) {
    const uint64_t bytes = record.kind == Record::whole ? record.count : 0;
    if (bytes > most_whole_bytes) throw Violation("sent too large a record");
    if (bytes > rest.size()) break;
    obey(record, rest.first(bytes));
    rest = rest.subspan(bytes);
  }
  channel_.consume(channel_.unread().size() - unread.size());
}

void Link::obey(const Record& record, Bytes data) {
  switch (record.kind) {
    case Record::whole: return inbox_.on_whole(record.key, data, record.label);
    case Record::offer: return inbox_.on_offer(record.key, record.count, record.label);
    case Record::accept: return outbox_.on_accept(record.key);
    case Record::credit: return outbox_.on_credit(record.count);
    case Record::delivered:
      if (record.key < lane_count && out_[record.key].confirm(record.count)) return;
      throw Violation("confirmed chunks that were not sent");
    case Record::goodbye: peer_said_goodbye_ = true; return;
  }
  throw Violation("sent a record of an unknown kind");
}

void Link::move_chunks() try {
  if (peer_said_goodbye_) return;
  for (uint32_t lane = urgent_lane; lane < lane_count; ++lane) {
    read_chunks(lane);
    write_chunks(lane);
  }
} catch (const Violation& violation) {
  blame(violation.what());
}

void Link::write_chunks(uint32_t lane) {
  OutLane& out = out_[lane];
  out.advance();
  for (size_t bytes = 0; out.has_room();) {
    const std::optional<Policy> policy = outbox_.next_policy(lane == urgent_lane);
    if (!policy || bytes >= chunk_bytes_for(*policy)) return;
    if (lane >= first_extra_lane && policy != Policy::bandwidth) return;
    const std::optional<Chunk> chunk = outbox_.cut_chunk(lane == urgent_lane);
    if (!chunk) return;
    // A small chunk still costs a system call.
    bytes += std::max(chunk->data.size(), most_whole_bytes);
    out.push(*chunk);
    out.advance();
  }
}

void Link::read_chunks(uint32_t lane) {
  InLane& in = in_[lane];
  for (size_t bytes = 0; bytes < chunk_bytes_for(Policy::balanced);) {
    const ChunkHeader* header = in.announced();
    if (!header) return;
    if (header->bytes == 0 || header->bytes > most_chunk_bytes) throw Violation("sent a chunk of an impossible size");
    if (!in.read_into(inbox_.room_for(*header))) return;
    inbox_.on_chunk(*header);
    bytes += std::max<size_t>(header->bytes, most_whole_bytes);
  }
}

void Link::watch_peer() {
  if (channel_.farewell() >= farewell_blaming) {
    const auto culprit = static_cast<int>((channel_.farewell() - farewell_blaming) % roster_.addresses.size());
    if (!channel_.last_words().empty()) throw Disagreement(channel_.last_words());
    if (culprit == peer_) blame("has failed");
    if (culprit == roster_.rank) throw LinkFailure(culprit, fmt::format("rank {} has given up on this rank", peer_));
    throw LinkFailure(culprit, fmt::format("rank {} at {} is lost, as rank {} reports", culprit,
                                           roster_.addresses[culprit].tcp.host(), peer_));
  }
  const bool silent = loop_.due(channel_.last_heard() + timeout_);
  const bool refused = out_[packet_lane].refused();
  const bool closed = channel_.farewell() == farewell_closed;
  if (peer_said_goodbye_ || closed) {
    peer_gone_ = peer_gone_ || silent || refused || closed;
    if (said_goodbye_) return;
    if (inbox_.waiting()) blame("has ended without sending what this rank waits for");
    if (!outbox_.empty()) blame("has ended without receiving what this rank sends");
    return;
  }
  const double seconds = std::chrono::duration<double>(timeout_).count();
  if (silent) blame(fmt::format("has been silent for {:g} s: it is frozen, dead or cut off", seconds));
  if (refused) blame("is lost: its process has ended, or a firewall refuses its TCP port");
  const bool lively = loop_.now() < channel_.last_heard() + timeout_ / 2;
  if (lively && std::ranges::any_of(out_, [&](const OutLane& lane) { return lane.stuck_for(timeout_); })) {
    blame(fmt::format("is alive, but no TCP connection to its port {} has delivered anything for {:g} s",
                      roster_.addresses[peer_].tcp.port, seconds));
  }
}

bool Link::leave() {
  if (!said_goodbye_) {
    if (!outbox_.all_announced() && !peer_said_goodbye_) return false;
    // A lane's last receipt may be lost, and this rank will not be there to repeat it.
    for (uint32_t lane = urgent_lane; lane < lane_count; ++lane) {
      channel_.write(bytes_of(Record{Record::delivered, lane, in_[lane].chunks()}));
    }
    channel_.write(bytes_of(Record{Record::goodbye}));
    said_goodbye_ = loop_.now();
    loop_.wake();
  }
  return channel_.settled() || peer_gone_ || (peer_said_goodbye_ && loop_.due(*said_goodbye_ + time_to_linger));
}

void Link::say_farewell(uint32_t farewell, std::string_view last_words) {
  if (peer_gone_) return;
  channel_.say_farewell(farewell, last_words);
  write_packet_lane();
}

LinkRepairs Link::repairs() const {
  LinkRepairs total{.retransmissions = channel_.retransmissions()};
  for (const OutLane& lane : out_) {
    total.retransmissions += lane.repairs().retransmissions;
    total.reconnections += lane.repairs().reconnections;
  }
  return total;
}

}  // namespace weft::net
