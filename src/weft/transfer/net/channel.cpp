#include "weft/transfer/net/channel.h"

#include <algorithm>
#include <utility>

#include "weft/transfer/net/keys.h"

namespace weft::net {
namespace {

constexpr size_t most_payload_bytes = most_packet_bytes - sizeof(PacketHeader);
/// An acknowledgement waits so long for a packet to ride on, unless the sender's window is filling.
constexpr Duration acknowledgement_delay = std::chrono::milliseconds(2);
constexpr int packets_per_acknowledgement = packet_window / 4;
/// A peer's thread may wait this long for a core.
constexpr Duration shortest_timeout = std::chrono::milliseconds(10);
/// A packet that so many later ones have overtaken is lost.
constexpr uint64_t reordering = 3;

}  // namespace

Channel::Channel(EventLoop& loop, const Key& job_key, uint32_t rank, uint32_t peer, Duration heartbeat,
                 Carriers carriers)
    : loop_(loop),
      rank_(rank),
      sending_key_(derive(job_key, "packets", {bytes_of(rank), bytes_of(peer)})),
      receiving_key_(derive(job_key, "packets", {bytes_of(peer), bytes_of(rank)})),
      heartbeat_(heartbeat),
      carriers_(std::move(carriers)),
      last_heard_(loop.now()) {}

bool Channel::has_room() const { return unsent_.size() < (packet_window - flight_.size()) * most_payload_bytes; }

void Channel::emit(bool as_datagram, Bytes payload, uint64_t number, uint32_t farewell) {
  const PacketHeader header{0, rank_, farewell, ++stamp_, newest_datagram_, number, awaited_, held_};
  stamp_times_[stamp_ % stamp_times_.size()] = loop_.now();
  std::array<std::byte, most_packet_bytes> buffer;
  std::ranges::copy(payload, std::ranges::copy(bytes_of(header), buffer.begin()).out);
  const Room packet = Room(buffer).first(sizeof header + payload.size());
  seal(sending_key_, packet);
  (as_datagram ? carriers_.datagram : carriers_.reliable)(packet);
  if (as_datagram && must_answer_reliably()) return;
  owes_reliable_answer_ = false;
  unacknowledged_ = 0;
  acknowledge_by_ = Time::max();
}

void Channel::launch(size_t index) {
  Flight& packet = flight_[index];
  if (packet.tries > 0) ++retransmissions_;
  // Some paths pass the heartbeats, and no datagram of full size.
  const bool as_datagram = datagrams_arrive() && packet.tries < most_misses;
  emit(as_datagram, packet.payload, first_in_flight_ + index);
  packet.sent = loop_.now();
  packet.stamp = stamp_;
  packet.safe = !as_datagram;
  ++packet.tries;
}

void Channel::resend_lost() {
  // A timeout resends only the oldest packet. The answer to it shows what else is missing.
  bool oldest = true;
  for (size_t index = 0; index < flight_.size(); ++index) {
    const Flight& packet = flight_[index];
    if (packet.safe) continue;
    const Duration timeout = std::max(shortest_timeout, 3 * round_trip_) * (1 << misses_);
    const bool timed_out = std::exchange(oldest, false) && loop_.due(std::max(packet.sent, last_probe_) + timeout);
    if (timed_out) {
      misses_ = std::min(misses_ + 1, most_misses);
      last_probe_ = loop_.now();
    }
    const bool overtaken =
        packet.stamp < echoed_ && (packet.stamp + reordering <= echoed_ || loop_.due(packet.sent + 2 * round_trip_));
    if (timed_out || overtaken || !datagrams_arrive()) launch(index);
  }
}

void Channel::transmit() {
  if (loop_.due(next_heartbeat_)) {
    next_heartbeat_ = loop_.now() + heartbeat_;
    misses_ = std::min(misses_ + 1, most_misses);
    emit(true);
    if (!datagrams_arrive()) emit(false);
  }
  resend_lost();

  Bytes rest = unsent_;
  while (!rest.empty() && flight_.size() < packet_window) {
    const Bytes payload = rest.first(std::min(rest.size(), most_payload_bytes));
    rest = rest.subspan(payload.size());
    flight_.push_back({.payload = {payload.begin(), payload.end()}});
    launch(flight_.size() - 1);
  }
  unsent_.erase(unsent_.begin(), unsent_.end() - rest.size());
  if (loop_.due(acknowledge_by_)) emit(!must_answer_reliably());

  // What has just left needs its alarm too.
  loop_.due(next_heartbeat_);
  if (!flight_.empty() && datagrams_arrive()) loop_.due(loop_.now() + shortest_timeout);
}

void Channel::say_farewell(uint32_t farewell, std::string_view last_words) {
  const Bytes payload = std::as_bytes(std::span(last_words.substr(0, most_packet_bytes - sizeof(PacketHeader))));
  emit(true, payload, 0, farewell);
  emit(false, payload, 0, farewell);
}

void Channel::accept(Bytes packet, bool as_datagram) {
  PacketHeader header;
  if (packet.size() > most_packet_bytes || !is_sealed(receiving_key_, packet) || !take(packet, header)) return;
  // A packet that is played again is no sign of life.
  if (header.stamp > newest_stamp_) {
    newest_stamp_ = header.stamp;
    last_heard_ = loop_.now();
  }
  if (as_datagram) {
    // The peer waits to hear that UDP works.
    if (newest_datagram_ == 0) acknowledge_by_ = loop_.now();
    newest_datagram_ = std::max(newest_datagram_, header.stamp);
  }
  take_acknowledgement(header);
  if (header.farewell != 0) {
    farewell_ = header.farewell;
    last_words_.assign(reinterpret_cast<const char*>(packet.data()), packet.size());
    return;
  }
  if (packet.empty()) return;
  owes_reliable_answer_ = owes_reliable_answer_ || !as_datagram;
  take_payload(header.number, packet);
}

void Channel::take_acknowledgement(const PacketHeader& header) {
  if (header.awaited > first_in_flight_ + flight_.size() || header.echo > stamp_) return;
  const bool advances = header.awaited > first_in_flight_;
  for (; first_in_flight_ < header.awaited; ++first_in_flight_) flight_.pop_front();
  for (uint64_t bits = header.held; bits != 0; bits &= bits - 1) {
    const uint64_t number = header.awaited + std::countr_zero(bits);
    if (number >= first_in_flight_ && number - first_in_flight_ < flight_.size()) {
      flight_[number - first_in_flight_].safe = true;
    }
  }
  if (header.echo <= echoed_) return;
  // A heartbeat's echo may have waited for the next heartbeat, so only the answer to a payload is timed.
  if (advances && datagrams_arrive() && stamp_ - header.echo < stamp_times_.size()) {
    round_trip_ += (loop_.now() - stamp_times_[header.echo % stamp_times_.size()] - round_trip_) / 8;
  }
  echoed_ = header.echo;
  misses_ = 0;
}

void Channel::take_payload(uint64_t number, Bytes payload) {
  const bool as_expected = number == awaited_ && held_ == 0;
  const bool can_wait = as_expected && ++unacknowledged_ < packets_per_acknowledgement;
  acknowledge_by_ = std::min(acknowledge_by_, loop_.now() + (can_wait ? acknowledgement_delay : Duration()));
  if (number < awaited_ || number - awaited_ >= packet_window) return;
  held_payloads_[number % packet_window].assign(payload.begin(), payload.end());
  held_ |= uint64_t{1} << (number - awaited_);
  for (; held_ & 1; held_ >>= 1) append(unread_, held_payloads_[awaited_++ % packet_window]);
}

}  // namespace weft::net
