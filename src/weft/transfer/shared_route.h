// The route between processes of one host: a small ring of packets for each ordered pair of ranks. Arenas stay private,
// so they can use huge pages, and a rank's resident set holds nothing of its peers'.
#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/transfer/route.h"

namespace weft {

/// The rings of a job, in an anonymous mapping that is made before the ranks are forked and vanishes with them.
class SharedRings {
 public:
  explicit SharedRings(int ranks);
  SharedRings(const SharedRings&) = delete;
  SharedRings& operator=(const SharedRings&) = delete;
  ~SharedRings();

  /// The most that one rank of a job of this size touches. A ring that is never used costs nothing.
  static uint64_t bytes_per_rank(int ranks);

 private:
  friend class SharedRoute;
  struct Doorbell;
  struct Ring;

  static size_t control_bytes(int ranks);
  Doorbell& doorbell(int rank) const;
  Ring& ring(int from, int to) const;
  std::byte* slot(int from, int to, uint64_t packet) const;

  int ranks_;
  uint64_t slots_;
  size_t mapped_bytes_;
  void* mapping_;
  std::byte* memory_;  ///< The aligned part of the mapping.
};

class SharedRoute final : public Route {
 public:
  SharedRoute(SharedRings& rings, int rank) : rings_(rings), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return rings_.ranks_; }
  uint64_t buffer_bytes() const override { return SharedRings::bytes_per_rank(size()); }
  std::byte* try_reserve(int peer) override;
  void send(int peer, size_t bytes) override;
  std::span<const std::byte> try_peek(int peer) override;
  void release(int peer) override;
  uint32_t activity() const override;
  void await_activity(uint32_t seen) override;

  /// Tells the peers that this rank has finished, so that one which still waits for it fails and does not hang.
  void leave();

 private:
  void notify(int peer);
  bool has_own_core();
  [[noreturn]] static void fail_deserted(int peer);

  SharedRings& rings_;
  int rank_;
};

}  // namespace weft
