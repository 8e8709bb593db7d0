#include "weft/transfer/footprint.h"

#include <algorithm>

#include "weft/transfer/shm/ring.h"
#include "weft/transfer/shm/segment.h"

namespace weft {

uint64_t transfer_footprint(int ranks, uint64_t arena_bytes) {
  if (ranks == 1) return 0;
  const uint64_t peers = ranks - 1;
  const uint64_t rings = 2 * peers * Ring::memory_bytes(ring_capacity(ranks));
  // A sum reads a chunk of every peer before it notes any visit, and each chunk may lie on two pages.
  const uint64_t kept = Segment::most_visited_pages(ranks), in_use = std::min(2 * peers, kept);
  // The rank's own arena ends within a page.
  return rings + std::min((kept + in_use + 1) * Segment::huge_page_bytes, peers * arena_bytes);
}

uint64_t staging_footprint(uint64_t arena_bytes) {
  // Three collectives of up to 4 MiB each, and as much again in the smaller blocks that the engine keeps.
  return std::min<uint64_t>(24 << 20, arena_bytes / 4);
}

}  // namespace weft
