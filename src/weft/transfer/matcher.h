// Pairs receives with the messages that a route announces, by peer and tag, in order.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "weft/transfer/transport.h"

namespace weft {

/// A list that is linked through its items, and so allocates nothing.
template <typename Item>
class Chain {
 public:
  bool empty() const { return first_ == nullptr; }
  Item& front() const { return *first_; }

  void push(Item& item) {
    item.next = nullptr;
    (first_ == nullptr ? first_ : last_->next) = &item;
    last_ = &item;
  }

  void pop() { first_ = first_->next; }

  /// Removes the first item with this tag, if there is one.
  Item* take(uint64_t tag) {
    for (Item *before = nullptr, *item = first_; item != nullptr; before = item, item = item->next) {
      if (item->tag != tag) continue;
      (before == nullptr ? first_ : before->next) = item->next;
      if (last_ == item) last_ = before;
      return item;
    }
    return nullptr;
  }

 private:
  Item* first_ = nullptr;
  Item* last_ = nullptr;
};

/// Up to this size a message travels at once. A larger one is only offered until its receive is posted.
inline constexpr size_t eager_bytes = 4096;

/// A message or an offer that came before its receive.
struct EarlyMessage {
  EarlyMessage* next;
  uint64_t tag;
  uint64_t bytes;
  /// The two words of its label. They have no initializers, so that a block of these stays untouched.
  uint64_t label_count;
  uint64_t label_rest;
  /// For an offer: how the route finds the data.
  uint64_t ticket;
  uint64_t place;
  std::array<std::byte, eager_bytes> content;
};

class TagMatcher {
 public:
  /// `rank` is this one's.
  TagMatcher(size_t peers, int rank);

  bool expects(size_t peer) const { return !receives_[peer].empty(); }
  /// This and `post` throw if the two labels differ.
  Parcel* take_receive(size_t peer, uint64_t tag, const CollectiveLabel& label) {
    Parcel* receive = receives_[peer].take(tag);
    if (receive != nullptr) receive->check_label(label, rank_);
    return receive;
  }
  /// Room to keep what no receive has asked for yet.
  EarlyMessage& keep(size_t peer, uint64_t tag, const CollectiveLabel& label);

  /// Returns what has already come for the receive, which stays valid until the next `keep`. Otherwise queues it.
  const EarlyMessage* post(size_t peer, Parcel& receive);

  /// Sets the length that a receive gets, and throws if it lacks the room.
  static void fit(Parcel& receive, uint64_t bytes);

 private:
  void add_block();

  int rank_;
  std::vector<Chain<Parcel>> receives_;
  std::vector<Chain<EarlyMessage>> arrivals_;
  std::vector<std::unique_ptr<EarlyMessage[]>> blocks_;
  size_t used_in_block_ = 0;
  EarlyMessage* free_ = nullptr;
};

}  // namespace weft
