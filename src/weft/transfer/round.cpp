#include "weft/transfer/round.h"

#include <algorithm>
#include <cstring>

#include "weft/base/error.h"
#include "weft/transfer/combine.h"

namespace weft {
namespace {

/// Calls `visit(position, from, to, count)` for the stretches of a rank's own part that are contiguous in both buffers.
template <typename Visit>
void for_each_own_run(const Round& round, int64_t begin, int64_t end, Visit&& visit) {
  round.own_to.for_each(begin, end, [&](int64_t first, int64_t to, int64_t length) {
    round.own_from.for_each(first, first + length, [&](int64_t position, int64_t from, int64_t count) {
      visit(position, from, to + position - first, count);
    });
  });
}

}  // namespace

void RoundRunner::Cursor::advance(const PeerStream& stream, int64_t to) {
  *this = to < stream.parts[part].size() ? Cursor{part, to} : Cursor{part + 1, 0};
}

RoundRunner::RoundRunner(Route* route)
    : route_(route),
      rank_(route == nullptr ? 0 : route->rank()),
      sent_(route == nullptr ? 1 : route->size()),
      received_(sent_.size()),
      packets_(sent_.size()),
      terms_(sent_.size()) {}

void RoundRunner::run(const Round& round, DType dtype, const std::byte* source, std::byte* destination) {
  dtype_ = dtype;
  width_ = static_cast<int64_t>(byte_size(dtype));
  source_ = round.within_destination ? destination : source;
  destination_ = destination;
  own_position_ = 0;
  std::fill_n(sent_.begin(), round.sends.size(), Cursor{});
  std::fill_n(received_.begin(), round.receives.size(), Cursor{});
  while (!finished(round)) {
    if (advance(round)) continue;
    // Looking again after reading the activity leaves no moment at which a packet could be slept through.
    const uint32_t seen = route_->activity();
    if (!advance(round)) route_->await_activity(seen);
  }
}

bool RoundRunner::advance(const Round& round) {
  bool moved = false;
  for (size_t i = 0; i < round.sends.size(); ++i) moved |= send_packet(round.sends[i], sent_[i]);
  if (own_position_ < round.own_to.size()) moved |= round.reduction ? reduce_packet(round) : copy_own_packet(round);
  for (size_t i = 0; i < round.receives.size(); ++i) moved |= receive_packet(round.receives[i], received_[i]);
  return moved;
}

bool RoundRunner::finished(const Round& round) const {
  const auto at_end = [](const PeerStream& stream, const Cursor& cursor) { return cursor.part == stream.parts.size(); };
  return own_position_ == round.own_to.size() &&
         std::equal(round.sends.begin(), round.sends.end(), sent_.begin(), at_end) &&
         std::equal(round.receives.begin(), round.receives.end(), received_.begin(), at_end);
}

int64_t RoundRunner::packet_end(const Runs& runs, int64_t position) const {
  return std::min(runs.size(), position + static_cast<int64_t>(Route::packet_bytes) / width_);
}

const std::byte* RoundRunner::try_peek(int peer, int64_t elements) {
  const std::span<const std::byte> packet = route_->try_peek(peer);
  if (packet.empty()) return nullptr;
  if (std::ssize(packet) != elements * width_) {
    fail("rank {} sent {} bytes where {} were due: the ranks run different exchanges", peer, packet.size(),
         elements * width_);
  }
  return packet.data();
}

bool RoundRunner::send_packet(const PeerStream& stream, Cursor& cursor) {
  if (cursor.part == stream.parts.size()) return false;
  std::byte* packet = route_->try_reserve(stream.peer);
  if (packet == nullptr) return false;
  const int64_t begin = cursor.position;
  const int64_t end = packet_end(stream.parts[cursor.part], begin);
  stream.parts[cursor.part].for_each(begin, end, [&](int64_t position, int64_t offset, int64_t count) {
    std::memcpy(packet + (position - begin) * width_, source_ + offset * width_, count * width_);
  });
  route_->send(stream.peer, (end - begin) * width_);
  cursor.advance(stream, end);
  return true;
}

bool RoundRunner::receive_packet(const PeerStream& stream, Cursor& cursor) {
  if (cursor.part == stream.parts.size()) return false;
  const int64_t begin = cursor.position;
  const int64_t end = packet_end(stream.parts[cursor.part], begin);
  const std::byte* packet = try_peek(stream.peer, end - begin);
  if (packet == nullptr) return false;
  stream.parts[cursor.part].for_each(begin, end, [&](int64_t position, int64_t offset, int64_t count) {
    std::memcpy(destination_ + offset * width_, packet + (position - begin) * width_, count * width_);
  });
  route_->release(stream.peer);
  cursor.advance(stream, end);
  return true;
}

bool RoundRunner::copy_own_packet(const Round& round) {
  const int64_t end = packet_end(round.own_to, own_position_);
  for_each_own_run(round, own_position_, end, [&](int64_t, int64_t from, int64_t to, int64_t count) {
    std::memcpy(destination_ + to * width_, source_ + from * width_, count * width_);
  });
  own_position_ = end;
  return true;
}

bool RoundRunner::reduce_packet(const Round& round) {
  const int64_t begin = own_position_;
  const int64_t end = packet_end(round.own_to, begin);
  for (size_t i = 0; round.overwrites_sent && i < round.sends.size(); ++i) {
    if (sent_[i].part == 0 && sent_[i].position < end) return false;
  }
  for (const int peer : round.terms) {
    if (peer == rank_) continue;
    packets_[peer] = try_peek(peer, end - begin);
    if (packets_[peer] == nullptr) return false;
  }
  const std::span<const std::byte*> terms(terms_.data(), round.terms.size());
  for_each_own_run(round, begin, end, [&](int64_t position, int64_t from, int64_t to, int64_t count) {
    std::transform(round.terms.begin(), round.terms.end(), terms.begin(), [&](int peer) {
      return peer == rank_ ? source_ + from * width_ : packets_[peer] + (position - begin) * width_;
    });
    combine_terms(*round.reduction, dtype_, terms, count, destination_ + to * width_);
  });
  for (const int peer : round.terms) {
    if (peer != rank_) route_->release(peer);
  }
  own_position_ = end;
  return true;
}

}  // namespace weft
