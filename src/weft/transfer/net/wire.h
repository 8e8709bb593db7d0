// Everything that crosses the network, as docs/transfers.md describes it. A change here needs a new `wire_version`.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

#include "weft/transfer/label.h"
#include "weft/transfer/net/sockets.h"

namespace weft::net {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t wire_version = 2;
constexpr std::array<char, 4> wire_magic = {'W', 'E', 'F', 'T'};

using Key = std::array<std::byte, 32>;
using Nonce = std::array<std::byte, 16>;

// A connection starts with a Challenge from the listener, an Answer from the caller, and the listener's own proof.

struct Challenge {
  std::array<char, 4> magic = wire_magic;
  uint32_t version = wire_version;
  Nonce nonce = {};
};

struct Claim {
  Nonce nonce = {};
  uint32_t rank = 0;
  uint32_t lane = 0;
};

struct Answer {
  Claim claim;
  Key proof = {};
};

// At the rendezvous, each rank sends rank 0 a notice and gets one back. A `seal` covers all the bytes after it.

struct Envelope {
  uint64_t seal = 0;
  uint64_t bytes = 0;
  uint64_t notice_seal = 0;
};

/// Followed by the rank's Entry.
struct Arrival {
  uint64_t ranks = 0;
  uint64_t patience_ms = 0;
};

/// Followed by every rank's Entry or, if the rendezvous failed, by the reason.
struct Verdict {
  uint64_t failed = 0;
  Nonce job = {};
};

/// Followed by the card.
struct Entry {
  Endpoint tcp;
  uint32_t udp_port = 0;
  uint32_t card_bytes = 0;
};

constexpr size_t most_card_bytes = 64 << 10;

// A lane is a sequence of TCP connections that carries chunks one way and receipts back.

constexpr uint32_t packet_lane = 0;
constexpr uint32_t urgent_lane = 1;
constexpr uint32_t first_bulk_lane = 2;
constexpr uint32_t lane_count = 6;
constexpr size_t most_chunk_bytes = 1 << 20;

struct ChunkHeader {
  uint64_t seal = 0;
  /// Counts the lane's chunks.
  uint64_t number = 0;
  /// Counts the sender's offers.
  uint64_t message = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t checksum = 0;
};

struct Receipt {
  uint64_t seal = 0;
  uint64_t chunks = 0;
};

// Packets carry a stream of records. They travel as datagrams, or in the packet lane's chunks, each after a 16-bit
// size.

/// What every IPv6 path must carry in one piece.
constexpr size_t most_packet_bytes = 1232;
constexpr uint64_t packet_window = 64;

constexpr uint32_t farewell_closed = 1;
/// Plus the rank that the sender blames, which may be itself.
constexpr uint32_t farewell_blaming = 2;

struct PacketHeader {
  uint64_t seal = 0;
  uint32_t from = 0;
  /// Not 0 in the sender's last packet, whose payload is its last words, if it has any.
  uint32_t farewell = 0;
  /// Counts transmissions from 1, so a packet that is sent again has a new one.
  uint64_t stamp = 0;
  /// The highest stamp that the sender has seen on a datagram.
  uint64_t echo = 0;
  /// Counts the packets that have a payload.
  uint64_t number = 0;
  /// The sender has all packets before `awaited`, and packet `awaited + i` if bit i of `held` is set.
  uint64_t awaited = 0;
  uint64_t held = 0;
};

constexpr size_t most_whole_bytes = 8 << 10;
/// How much a rank keeps of one peer's whole messages that no receive has asked for. Urgent ones may double it.
constexpr uint64_t credit_bytes = 1 << 20;
/// What a whole message takes of the credit, besides its bytes.
constexpr uint64_t credit_per_message = 96;

struct Record {
  enum Kind : uint64_t {
    whole,      ///< A message with tag `key`, whose `count` bytes follow.
    offer,      ///< A message with tag `key`, whose `count` bytes will come in chunks once it is accepted.
    accept,     ///< Offer number `key` has met its receive.
    credit,     ///< Receives have freed `count` bytes of credit.
    delivered,  ///< A receipt for `count` chunks of lane `key`, for a rank that is leaving.
    goodbye,
  };
  Kind kind = whole;
  uint64_t key = 0;
  uint64_t count = 0;
  /// Of a message.
  CollectiveLabel label = {};
};

template <typename T>
concept Unpadded = std::has_unique_object_representations_v<T>;

template <Unpadded T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <Unpadded T>
Room room_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// Moves the front of `bytes` into `value`, unless they are too few.
template <Unpadded T>
bool take(Bytes& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  std::memcpy(room_of(value).data(), bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return true;
}

inline void append(std::vector<std::byte>& to, Bytes bytes) { to.insert(to.end(), bytes.begin(), bytes.end()); }

}  // namespace weft::net
