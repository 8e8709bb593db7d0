#include "weft/device/cpu/nearby_memory.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

namespace weft {

// Only speed depends on the policy, so a refusal, which is usual in a container, is no error.
NearbyMemory::NearbyMemory(const NodeList& nodes) {
  int mode = MPOL_DEFAULT;
  if (nodes.empty() || syscall(SYS_get_mempolicy, &mode, nullptr, 0UL, nullptr, 0UL) != 0 || mode != MPOL_DEFAULT)
    return;
  std::vector<uint64_t> mask(std::ranges::max(nodes) / 64 + 1);
  for (const int node : nodes) mask[node / 64] |= uint64_t{1} << node % 64;
  // The kernel reads one bit fewer than it is told.
  is_set_ = syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, mask.data(), 64 * mask.size() + 1) == 0;
}

NearbyMemory::~NearbyMemory() {
  if (is_set_) syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0UL);
}

}  // namespace weft
