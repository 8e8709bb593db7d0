// Both ends of a new connection prove that they hold a key. The caller goes first, so a stranger who calls learns
// nothing that depends on the key.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "weft/transfer/net/wire.h"

namespace weft::net {

/// A connection whose ends have proved themselves.
struct Session {
  std::unique_ptr<Stream> stream;
  /// For this connection alone: one for what each end sends.
  Key caller_key = {};
  Key listener_key = {};
  /// What the caller claimed. The listener must check their ranges.
  uint32_t rank = 0;
  uint32_t lane = 0;
};

/// The listener's end. It reads one Answer from each caller, and drops those that fail or take too long.
class Door {
 public:
  Door(EventLoop& loop, const Endpoint& local) : loop_(loop), listener_(loop, local) {}

  uint16_t port() const { return listener_.port(); }
  /// Those that have proved themselves since the last call.
  std::vector<Session> admit(const Key& key);

 private:
  struct Visitor {
    std::unique_ptr<Stream> stream;
    Time deadline;
    Challenge challenge;
    Answer answer;
  };

  EventLoop& loop_;
  Listener listener_;
  std::list<Visitor> visitors_;
};

/// The caller's end.
class Call {
 public:
  enum class Outcome : uint8_t { pending, accepted, broken, not_weft, other_version, other_key };

  Call(EventLoop& loop, const Endpoint& remote, const Key& key, uint32_t rank, uint32_t lane);

  /// Call it until the outcome is no longer pending.
  Outcome advance();
  /// Its keys are set once the call is accepted.
  Session& session() { return session_; }

 private:
  Key key_;
  Session session_;
  Challenge challenge_;
  Answer answer_;
  bool answered_ = false;
  Key listener_proof_ = {};
};

}  // namespace weft::net
