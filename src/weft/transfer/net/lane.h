// A lane carries chunks one way over TCP, each once, whole and in order. Whatever goes wrong, the cure is the same: the
// connection is dropped, the sender opens another, and the first receipt on it says where to go on.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "weft/transfer/net/handshake.h"
#include "weft/transfer/transport.h"

namespace weft::net {

struct Chunk {
  uint64_t message = 0;
  uint64_t offset = 0;
  /// Stays in place until the chunk is delivered.
  Bytes data;
};

class OutLane {
 public:
  struct Options {
    Endpoint remote;
    Key key;
    uint32_t rank;
    uint32_t lane;
    /// A connection that owes an answer for this long is replaced.
    Duration patience;
    /// Otherwise it connects only when it has chunks.
    bool always_open;
    std::function<void(const Chunk&)> delivered;
  };

  OutLane(EventLoop& loop, Options options) : loop_(loop), options_(std::move(options)) {}

  /// Whether all its chunks are with the kernel.
  bool has_room() const { return written_ == chunks_.size(); }
  void push(const Chunk& chunk);
  void advance();
  /// Takes the receiver's count of chunks. False if it counts some that were never sent.
  bool confirm(uint64_t chunks);

  /// Whether nothing listens at the peer's port, time after time.
  bool refused() const;
  /// Whether one connection after another has failed to deliver a chunk for this long.
  bool stuck_for(Duration time) const;
  const LinkRepairs& repairs() const { return repairs_; }

 private:
  bool connect();
  bool read_receipts();
  void write_chunks();
  void hang_up();

  EventLoop& loop_;
  Options options_;
  std::deque<Chunk> chunks_;
  uint64_t confirmed_ = 0;
  /// How many of `chunks_` this connection has taken.
  size_t written_ = 0;
  /// How many chunks any connection has begun.
  uint64_t begun_ = 0;

  std::optional<Call> call_;
  bool accepted_ = false;
  bool resumed_ = false;
  bool ever_resumed_ = false;
  std::optional<ChunkHeader> writing_;
  Receipt receipt_;

  Time last_answer_ = {};
  Time last_delivery_ = {};
  Time next_call_ = {};
  int failures_ = 0;
  int refusals_ = 0;
  LinkRepairs repairs_;
};

class InLane {
 public:
  explicit InLane(EventLoop& loop) : loop_(loop) {}

  /// Replaces the connection.
  void attach(Session session);
  /// The header of the chunk that is arriving, if any. The caller must check its place and size.
  const ChunkHeader* announced();
  /// Reads on, and says whether the announced chunk is now whole and sound. Until then `room` may hold anything.
  bool read_into(Room room);
  uint64_t chunks() const { return chunks_; }

 private:
  void send_receipt();

  EventLoop& loop_;
  uint64_t chunks_ = 0;
  Session session_;
  ChunkHeader header_;
  bool has_header_ = false;
  std::optional<Receipt> writing_;
  bool owes_receipt_ = false;
  Time last_receipt_ = {};
};

}  // namespace weft::net
