// A round is what an exchange is planned into: transfers that proceed side by side, a packet at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "weft/base/dtype.h"
#include "weft/base/region.h"
#include "weft/transfer/route.h"

namespace weft {

/// What goes to one peer or comes from one, in order. No part is empty.
struct PeerStream {
  int peer;
  std::vector<Runs> parts;
};

struct Round {
  std::vector<PeerStream> sends;
  std::vector<PeerStream> receives;
  Runs own_from;  ///< What this rank contributes to its own result, in the source.
  Runs own_to;    ///< The same elements in the destination.

  /// If set, there are no `receives`: each of `terms` contributes all of `own_to`.
  std::optional<Reduction> reduction;
  std::vector<int> terms;

  bool overwrites_sent = false;     ///< Each send covers `own_to`, so a result must wait until its place has been sent.
  bool within_destination = false;  ///< The round's source is the exchange's destination.
};

/// Carries out rounds. Sending and receiving take turns, so full queues cannot deadlock.
class RoundRunner {
 public:
  /// `route` is null in a job of one rank.
  explicit RoundRunner(Route* route);

  void run(const Round& round, DType dtype, const std::byte* source, std::byte* destination);

 private:
  struct Cursor {
    size_t part = 0;
    int64_t position = 0;

    void advance(const PeerStream& stream, int64_t to);
  };

  // Each moves at most one packet, and says whether it did.
  bool send_packet(const PeerStream& stream, Cursor& cursor);
  bool receive_packet(const PeerStream& stream, Cursor& cursor);
  bool copy_own_packet(const Round& round);
  bool reduce_packet(const Round& round);

  bool advance(const Round& round);
  bool finished(const Round& round) const;
  int64_t packet_end(const Runs& runs, int64_t position) const;
  const std::byte* try_peek(int peer, int64_t elements);

  Route* route_;
  int rank_;
  std::vector<Cursor> sent_;
  std::vector<Cursor> received_;
  std::vector<const std::byte*> packets_;
  std::vector<const std::byte*> terms_;

  // The round in progress.
  DType dtype_ = DType::f32;
  int64_t width_ = 0;
  const std::byte* source_ = nullptr;
  std::byte* destination_ = nullptr;
  int64_t own_position_ = 0;
};

}  // namespace weft
