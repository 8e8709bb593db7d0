#pragma once

#include "weft/device/cpu/cores.h"

namespace weft {

/// While it lives, the pages that this thread, or one that it starts, is the first to touch come from these nodes, in
/// turn. That holds for shared memory too. Any thread of a rank may work on any tensor, so an even spread is the best
/// one. A full node is no error, and a policy that the user has set, as with numactl, stays.
class NearbyMemory {
 public:
  explicit NearbyMemory(const NodeList& nodes);
  NearbyMemory(const NearbyMemory&) = delete;
  NearbyMemory& operator=(const NearbyMemory&) = delete;
  ~NearbyMemory();

 private:
  bool is_set_ = false;
};

}  // namespace weft
