#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/transfer/net/wire.h"

namespace weft::net {

/// A reliable stream of bytes to one peer and one back, made of packets. They go as datagrams while the peer is known
/// to get those, and otherwise by a carrier that loses nothing.
class Channel {
 public:
  struct Carriers {
    std::function<void(Bytes)> datagram;
    std::function<void(Bytes)> reliable;
  };

  Channel(EventLoop& loop, const Key& job_key, uint32_t rank, uint32_t peer, Duration heartbeat, Carriers carriers);

  /// Whether what is written now would leave with the next `transmit`.
  bool has_room() const;
  void write(Bytes bytes) { append(unsent_, bytes); }
  /// Whether the peer has all that was written.
  bool settled() const { return unsent_.empty() && flight_.empty(); }
  /// Sends what is new, what seems lost, acknowledgements and heartbeats.
  void transmit();
  /// Sends a last packet, which nothing acknowledges.
  void say_farewell(uint32_t farewell, std::string_view last_words);

  /// Takes any bytes at all, and ignores those that the peer did not seal for this rank.
  void accept(Bytes packet, bool as_datagram);
  Bytes unread() const { return unread_; }
  void consume(size_t bytes) { unread_.erase(unread_.begin(), unread_.begin() + bytes); }

  Time last_heard() const { return last_heard_; }
  /// The peer's, or 0.
  uint32_t farewell() const { return farewell_; }
  const std::string& last_words() const { return last_words_; }
  int rank() const { return static_cast<int>(rank_); }
  uint64_t retransmissions() const { return retransmissions_; }

 private:
  struct Flight {
    std::vector<std::byte> payload;
    Time sent = {};
    uint64_t stamp = 0;
    int tries = 0;
    /// It has arrived, or the reliable carrier has it.
    bool safe = false;
  };

  /// After so many unanswered datagrams, UDP counts as blocked, for one packet or for all.
  static constexpr int most_misses = 4;

  bool datagrams_arrive() const { return misses_ < most_misses; }
  bool must_answer_reliably() const { return owes_reliable_answer_ || !datagrams_arrive(); }
  void emit(bool as_datagram, Bytes payload = {}, uint64_t number = 0, uint32_t farewell = 0);
  void launch(size_t index);
  void resend_lost();
  void take_acknowledgement(const PacketHeader& header);
  void take_payload(uint64_t number, Bytes payload);

  EventLoop& loop_;
  uint32_t rank_;
  Key sending_key_;
  Key receiving_key_;
  Duration heartbeat_;
  Carriers carriers_;

  std::vector<std::byte> unsent_;
  std::deque<Flight> flight_;
  uint64_t first_in_flight_ = 0;
  uint64_t stamp_ = 0;
  std::array<Time, 4 * packet_window> stamp_times_ = {};
  uint64_t echoed_ = 0;
  Duration round_trip_ = std::chrono::milliseconds(3);
  int misses_ = most_misses;
  Time last_probe_ = {};
  Time next_heartbeat_ = {};
  uint64_t retransmissions_ = 0;

  std::vector<std::byte> unread_;
  uint64_t awaited_ = 0;
  uint64_t held_ = 0;
  std::array<std::vector<std::byte>, packet_window> held_payloads_;
  uint64_t newest_stamp_ = 0;
  uint64_t newest_datagram_ = 0;
  int unacknowledged_ = 0;
  /// What came by the reliable carrier is never sent again, so its acknowledgement must not be lost either.
  bool owes_reliable_answer_ = false;
  Time acknowledge_by_ = Time::max();
  Time last_heard_;
  uint32_t farewell_ = 0;
  std::string last_words_;
};

}  // namespace weft::net
