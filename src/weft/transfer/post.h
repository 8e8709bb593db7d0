// A parcel as operations see it, and the tags that keep their messages apart.
#pragma once

#include <span>

#include "weft/transfer/transport.h"

namespace weft {

struct Post : Parcel {
  /// A receive that is content to read the sender's memory in place, until Engine::give_back.
  bool borrows = false;
  /// Where a borrowing receive finds its data.
  const std::byte* view = nullptr;
  /// Names the sender's parcel while it is on loan.
  uint64_t loan = 0;

  /// It travels within one of the Bundles, and so no route or monitor sees it.
  bool bundled = false;

  // The monitor's.
  bool is_send = false;
  int64_t timed_since = 0;

  void address(int to, uint64_t with_tag, std::span<std::byte> buffer) {
    peer = to;
    tag = with_tag;
    data = buffer.data();
    bytes = buffer.size();
  }
};

enum class TagSpace : uint8_t { user, collective, window, p2p_buffer };

inline constexpr int channel_bits = 24;

/// `serial` tells runs apart, and may wrap. `channel` tells apart the streams of one run.
constexpr uint64_t make_tag(TagSpace space, uint64_t serial, uint32_t channel) {
  return static_cast<uint64_t>(space) << 62 | serial << (channel_bits + 2) >> 2 | channel;
}

constexpr TagSpace space_of(uint64_t tag) { return static_cast<TagSpace>(tag >> 62); }

}  // namespace weft
