// What a route must do: carry tagged messages between ranks. Everything else is built on that.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "weft/transfer/label.h"
#include "weft/transfer/options.h"

namespace weft {

/// A send or a receive. Its owner keeps it and its data in place until it is done, or the transport is destroyed.
struct Parcel {
  int peer = 0;
  uint64_t tag = 0;
  std::byte* data = nullptr;
  /// May be 0. A receive gives its room here, and finds the length that arrived once it is done.
  uint64_t bytes = 0;
  /// A send that goes ahead of waiting messages with other tags.
  bool urgent = false;
  /// How this end cuts and orders it. The other end may have another.
  Policy policy = Policy::balanced;
  /// It travels with a send, and must be that of the receive.
  CollectiveLabel label;

  /// The transport sets it last, and then rings the rank's doorbell unless it is within one of the calls below.
  std::atomic<bool> done = false;
  /// The transport's own, so that it can queue messages without allocating.
  Parcel* next = nullptr;
  uint64_t position = 0;

  /// For a receive on `rank` that has met its message.
  void check_label(const CollectiveLabel& sent, int rank) const {
    if (sent != label) throw Disagreement(rank, label, peer, sent);
  }
};

/// What it took to keep a link reliable.
struct LinkRepairs {
  uint64_t retransmissions = 0;
  uint64_t reconnections = 0;
};

/// One rank's end of a route. Its calls come from one thread at a time, and only `close` blocks.
///
/// The sends and the receives of one peer and tag match in the order of posting. A send is done when its data may be
/// overwritten. It may wait for its receive to be posted, but then holds up no other tag.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  /// Drops what is pending, and waits for no peer.
  virtual ~Transport() = default;

  /// The peer is never this rank.
  virtual void send(Parcel& parcel) = 0;
  virtual void receive(Parcel& parcel) = 0;

  /// Does the work that no thread of the transport's own does, and says whether there was any. Throws an Error that
  /// names the peer if one is lost, or sent another label or more bytes than a receive expects. The doorbell rings for
  /// that too.
  virtual bool progress() = 0;
  /// Whether pending messages need calls of `progress` that no doorbell announces.
  virtual bool needs_polling() const { return false; }

  /// Returns once the peers have all finished sends, and tells them that this rank's end is no failure.
  virtual void close() = 0;

  virtual LinkRepairs repairs(int /*peer*/) const { return {}; }
};

}  // namespace weft
