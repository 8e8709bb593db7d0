#pragma once

#include <cstdint>

#include "weft/transfer/exchange.h"
#include "weft/transfer/round.h"
#include "weft/transfer/route.h"

namespace weft {

/// One rank's end of a job's transfers. For one thread at a time.
class Communicator {
 public:
  /// A job of one rank.
  Communicator() : Communicator(nullptr) {}
  explicit Communicator(Route& route) : Communicator(&route) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  int rank() const { return route_ == nullptr ? 0 : route_->rank(); }
  int size() const { return route_ == nullptr ? 1 : route_->size(); }

  /// Returns when `destination` is complete and `source` is free again. Allocates nothing, and waits only for the
  /// group. Two ranks must run the exchanges that they share in the same order. The buffers must not overlap, except
  /// that an all-reduce may have the same one for both.
  void run(const Exchange& exchange, const void* source, void* destination);

  /// Returns once every rank of the job has called it.
  void barrier();

  /// The payload of all calls of `run` so far.
  uint64_t sent_bytes() const { return sent_bytes_; }
  /// The most shared memory that this rank will touch.
  uint64_t shared_bytes() const { return route_ == nullptr ? 0 : route_->buffer_bytes(); }

 private:
  explicit Communicator(Route* route);
  void run_sweeps(const Exchange& exchange, const void* source, void* destination);

  Route* route_;
  RoundRunner runner_;
  Exchange barrier_;
  uint64_t sent_bytes_ = 0;
};

}  // namespace weft
