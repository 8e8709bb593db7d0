#include "weft/transfer/net/lane.h"

#include <algorithm>
#include <utility>

#include "weft/base/hash.h"
#include "weft/transfer/net/keys.h"

namespace weft::net {
namespace {

constexpr Duration first_pause = std::chrono::milliseconds(5);
/// With the growing pauses, that leaves a failing peer's farewell some 150 ms to arrive and name the true cause.
constexpr int refusals_of_the_dead = 6;
/// While a chunk trickles in, receipts that repeat the count tell a slow connection from a stalled one.
constexpr Duration receipt_interval = std::chrono::milliseconds(50);

uint64_t checksum_of(Bytes data) { return hash_bytes({reinterpret_cast<const char*>(data.data()), data.size()}); }

}  // namespace

void OutLane::push(const Chunk& chunk) {
  if (chunks_.empty()) last_answer_ = last_delivery_ = loop_.now();
  chunks_.push_back(chunk);
}

void OutLane::advance() {
  if (!call_) {
    if ((chunks_.empty() && !options_.always_open) || !loop_.due(next_call_)) return;
    call_.emplace(loop_, options_.remote, options_.key, options_.rank, options_.lane);
    last_answer_ = loop_.now();
  }
  const bool sound = connect() && (!accepted_ || read_receipts());
  if (sound && resumed_) write_chunks();
  const bool stalled = (!resumed_ || !chunks_.empty()) && loop_.due(last_answer_ + options_.patience);
  if (!sound || stalled || call_->session().stream->broken()) hang_up();
}

bool OutLane::connect() {
  if (accepted_) return true;
  const Call::Outcome outcome = call_->advance();
  accepted_ = outcome == Call::Outcome::accepted;
  return accepted_ || outcome == Call::Outcome::pending;
}

bool OutLane::read_receipts() {
  const Session& session = call_->session();
  while (session.stream->fill(room_of(receipt_))) {
    if (!is_sealed(session.listener_key, bytes_of(receipt_)) || !confirm(receipt_.chunks)) return false;
    last_answer_ = loop_.now();
    if (std::exchange(resumed_, true)) continue;
    if (std::exchange(ever_resumed_, true)) ++repairs_.reconnections;
    if (chunks_.empty()) failures_ = 0;
  }
  return true;
}

bool OutLane::confirm(uint64_t chunks) {
  if (chunks > (resumed_ ? confirmed_ + written_ : begun_)) return false;
  for (; confirmed_ < chunks; ++confirmed_) {
    options_.delivered(chunks_.front());
    chunks_.pop_front();
    if (resumed_) --written_;
    last_delivery_ = loop_.now();
    failures_ = 0;
  }
  return true;
}

void OutLane::write_chunks() {
  const Session& session = call_->session();
  for (; written_ < chunks_.size(); ++written_) {
    const Chunk& chunk = chunks_[written_];
    if (!writing_) {
      const uint64_t number = confirmed_ + written_;
      writing_ = ChunkHeader{0, number, chunk.message, chunk.offset, chunk.data.size(), checksum_of(chunk.data)};
      seal(session.caller_key, room_of(*writing_));
      if (number < begun_) ++repairs_.retransmissions;
      begun_ = std::max(begun_, number + 1);
    }
    if (!session.stream->drain(bytes_of(*writing_), chunk.data)) return;
    writing_.reset();
  }
}

void OutLane::hang_up() {
  refusals_ = call_->session().stream->refused() ? refusals_ + 1 : 0;
  const Duration pause = failures_ == 0 ? Duration() : first_pause * (1 << std::min(failures_ - 1, 7));
  next_call_ = loop_.now() + std::min(pause, options_.patience);
  ++failures_;
  call_.reset();
  writing_.reset();
  accepted_ = resumed_ = false;
  written_ = 0;
}

bool OutLane::refused() const { return refusals_ >= refusals_of_the_dead; }

bool OutLane::stuck_for(Duration time) const {
  return !chunks_.empty() && failures_ >= 3 && loop_.due(last_delivery_ + time);
}

void InLane::attach(Session session) {
  session_ = std::move(session);
  has_header_ = false;
  writing_.reset();
  owes_receipt_ = true;
}

const ChunkHeader* InLane::announced() {
  if (!session_.stream) return nullptr;
  send_receipt();
  bool sound = true;
  if (!has_header_ && session_.stream->fill(room_of(header_))) {
    has_header_ = true;
    sound = is_sealed(session_.caller_key, bytes_of(header_)) && header_.number == chunks_;
  }
  if (!sound || session_.stream->broken()) session_ = {};
  return session_.stream && has_header_ ? &header_ : nullptr;
}

bool InLane::read_into(Room room) {
  const uint64_t before = session_.stream->bytes_read();
  if (!session_.stream->fill(room)) {
    if (session_.stream->bytes_read() > before && loop_.now() >= last_receipt_ + receipt_interval) owes_receipt_ = true;
    send_receipt();
    return false;
  }
  if (checksum_of(room) != header_.checksum) {
    session_ = {};
    return false;
  }
  has_header_ = false;
  ++chunks_;
  owes_receipt_ = true;
  send_receipt();
  return true;
}

void InLane::send_receipt() {
  while (writing_ || owes_receipt_) {
    if (!writing_) {
      writing_ = Receipt{.chunks = chunks_};
      seal(session_.listener_key, room_of(*writing_));
      owes_receipt_ = false;
      last_receipt_ = loop_.now();
    }
    if (!session_.stream->drain(bytes_of(*writing_))) return;
    writing_.reset();
  }
}

}  // namespace weft::net
