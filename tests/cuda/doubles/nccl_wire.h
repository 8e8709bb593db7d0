// How the double of NCCL moves bytes between processes. Nothing is buffered: a message is done only once the other
// end has taken all of it, so whatever could deadlock on GPUs does so here.
#pragma once

#include <nccl.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::cuda::doubles {

/// What the two ends of a message must agree on.
struct CallSignature {
  enum Kind : int { point_to_point, all_reduce, reduce, reduce_scatter, all_gather, broadcast } kind;
  ncclDataType_t type;
  size_t count;
  int root = 0;

  bool operator==(const CallSignature&) const = default;
};

/// From one member to another, in memory that they share.
struct Wire {
  std::atomic<bool> is_full;
  CallSignature signature;
  size_t bytes;
  std::array<std::byte, 16384> chunk;
};

class WireMessage {
 public:
  WireMessage(Wire& wire, bool is_sent, CallSignature signature, std::span<std::byte> data)
      : wire_(&wire), is_sent_(is_sent), signature_(signature), data_(data) {}

  const Wire* wire() const { return wire_; }
  /// Returns whether the message is done.
  bool advance();

 private:
  Wire* wire_;
  bool is_sent_;
  CallSignature signature_;
  std::span<std::byte> data_;
  size_t moved_ = 0;
  bool has_begun_ = false;
  bool is_done_ = false;
};

/// An aborted communicator's memory is freed when the open group ends, or at once if there is none.
void free_aborted_communicator();

}  // namespace weft::cuda::doubles

struct ncclComm {
  int members;
  int place;
  std::span<std::byte> mapping;
  weft::cuda::doubles::Wire* wires;
  bool is_used = false;
  bool is_ended = false;
  int calls_under_way = 0;

  weft::cuda::doubles::Wire& wire(int from, int to) const { return wires[from * members + to]; }
};
