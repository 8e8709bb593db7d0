// The small pieces of an all-to-all between hosts. Each member hands them to a gateway on its own host, which sends all
// of that host's pieces for one receiver as one message. The members share the work: the i-th of a host is the gateway
// to the i-th of every other.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "weft/transfer/post.h"

namespace weft {

class Engine;

/// A part of an Operation, and so called under the engine's lock. Members are named by their places in the group.
class Bundles {
 public:
  /// `ranks` are the group's.
  Bundles(Engine& engine, std::vector<int> ranks);

  /// Whether the piece to or from a member travels here. The next member's never does: it shows that the two agree.
  bool takes_to(size_t member, size_t bytes) const;
  bool takes_from(size_t member, size_t bytes) const;

  /// A run begins once it has its serial with every member. Then come its posts, one each way for a member at most.
  void begin(const CollectiveLabel& label);
  void send(size_t member, Post& post);
  /// If the sender's piece turns out not to be in the bundle, the post goes on to the engine.
  void receive(size_t member, Post& post);
  /// Says whether there was any work. The first call takes what has been sent.
  bool advance();
  bool finished() const { return memory_ == nullptr; }

 private:
  /// A message that has a piece, or a mark for its absence, for or from each of `members`.
  struct Bundle {
    size_t peer = 0;
    std::vector<size_t> members;
    size_t offset = 0;
    Post post;
    bool is_open = false;
  };
  using Tier = std::deque<Bundle>;

  bool takes(size_t from, size_t to, size_t bytes) const;
  void add(Tier& tier, size_t peer, std::vector<size_t> members);
  void expect(Tier& tier);
  /// Says whether all are done.
  bool collect(Tier& tier, bool& moved);
  void hand_over();
  void pass_on();
  void unpack(const Bundle& bundle);

  Engine& engine_;
  std::vector<int> ranks_;
  size_t own_;
  /// By member: its host's number.
  std::vector<size_t> hosts_;
  /// To and from each member of this host, this one included; and to and from other hosts.
  Tier handed_, gathered_, leaving_, arriving_;
  size_t memory_bytes_ = 0;

  std::byte* memory_ = nullptr;
  std::vector<Post*> sends_, receives_;
  /// How far each of `gathered_` has been read.
  std::vector<std::span<const std::byte>> unread_;
  bool has_handed_over_ = false;
  bool has_passed_on_ = false;
};

}  // namespace weft
