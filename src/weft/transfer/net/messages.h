// The messages between this rank and one peer: matching, order and cutting. Small ones travel whole, as records. The
// others are offered, and leave in chunks once a receive has accepted them, so no large message is ever buffered.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "weft/transfer/net/channel.h"
#include "weft/transfer/net/lane.h"
#include "weft/transfer/transport.h"

namespace weft::net {

/// Marks parcels done, and remembers that the doorbell is to be rung.
struct Completions {
  void finish(Parcel& parcel) {
    parcel.done.store(true, std::memory_order_release);
    any = true;
  }

  bool any = false;
};

size_t chunk_bytes_for(Policy policy);

/// The methods of both classes throw a Violation if the peer does what it must not.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Outbox {
 public:
  Outbox(Channel& channel, Completions& completions) : channel_(channel), completions_(completions) {}

  void post(Parcel& parcel);
  /// Writes as many records as the channel has room for.
  void announce();
  bool all_announced() const { return urgent_.empty() && ordinary_.empty(); }
  bool empty() const { return all_announced() && offers_.empty(); }

  void on_accept(uint64_t message);
  void on_credit(uint64_t bytes);
  /// Of the message that the next chunk would be cut from.
  std::optional<Policy> next_policy(bool urgent) const;
  std::optional<Chunk> cut_chunk(bool urgent);
  void on_delivery(const Chunk& chunk);

 private:
  struct Offer {
    Parcel* parcel;
    bool accepted = false;
    uint64_t cut = 0;
    uint64_t delivered = 0;
  };

  Channel& channel_;
  Completions& completions_;
  std::deque<Parcel*> urgent_;
  std::deque<Parcel*> ordinary_;
  uint64_t credit_used_ = 0;
  std::unordered_map<uint64_t, Offer> offers_;
  uint64_t offers_made_ = 0;
  /// The accepted offers with bytes left to cut, by their policy and their place in its order. The urgent ones are
  /// second.
  std::array<std::multimap<std::pair<Policy, uint64_t>, uint64_t>, 2> turns_;
  uint64_t bytes_cut_ = 0;
};

class Inbox {
 public:
  Inbox(Channel& channel, Completions& completions) : channel_(channel), completions_(completions) {}

  void post(Parcel& parcel);
  /// Whether any receive waits for the peer.
  bool waiting() const { return !posted_.empty() || !filling_.empty(); }

  void on_whole(uint64_t tag, Bytes data, const CollectiveLabel& label = {});
  void on_offer(uint64_t tag, uint64_t bytes, const CollectiveLabel& label = {});
  /// Ask anew before each read: the answer is the user's buffer, and only until the message is done.
  Room room_for(const ChunkHeader& chunk);
  void on_chunk(const ChunkHeader& chunk);

 private:
  struct Early {
    /// Otherwise `data` is the whole message.
    std::optional<uint64_t> offer;
    uint64_t bytes;
    CollectiveLabel label;
    std::vector<std::byte> data;
  };
  struct Filling {
    Parcel* parcel;
    uint64_t missing;
  };

  Parcel* take_receive(uint64_t tag, const CollectiveLabel& label);
  void deliver(Parcel& parcel, Bytes data);
  void accept(Parcel& parcel, uint64_t offer, uint64_t bytes);

  Channel& channel_;
  Completions& completions_;
  /// By tag. A multimap keeps equal keys in the order of insertion.
  std::multimap<uint64_t, Parcel*> posted_;
  std::multimap<uint64_t, Early> early_;
  std::unordered_map<uint64_t, Filling> filling_;
  uint64_t offers_seen_ = 0;
  uint64_t credit_used_ = 0;
  uint64_t credit_freed_ = 0;
};

}  // namespace weft::net
