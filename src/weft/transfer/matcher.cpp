#include "weft/transfer/matcher.h"

#include <utility>

#include "weft/base/error.h"

namespace weft {
namespace {

/// A block's pages cost nothing until they are used.
constexpr size_t arrivals_per_block = 4096;

}  // namespace

TagMatcher::TagMatcher(size_t peers, int rank) : rank_(rank), receives_(peers), arrivals_(peers) { add_block(); }

void TagMatcher::add_block() {
  blocks_.emplace_back(new EarlyMessage[arrivals_per_block]);
  used_in_block_ = 0;
}

EarlyMessage& TagMatcher::keep(size_t peer, uint64_t tag, const CollectiveLabel& label) {
  if (free_ == nullptr && used_in_block_ == arrivals_per_block) add_block();
  EarlyMessage& arrival = free_ != nullptr ? *std::exchange(free_, free_->next) : blocks_.back()[used_in_block_++];
  arrival.tag = tag;
  arrival.label_count = label.count;
  arrival.label_rest = label.rest;
  arrivals_[peer].push(arrival);
  return arrival;
}

const EarlyMessage* TagMatcher::post(size_t peer, Parcel& receive) {
  EarlyMessage* arrival = arrivals_[peer].take(receive.tag);
  if (arrival == nullptr) {
    receives_[peer].push(receive);
  } else {
    receive.check_label({arrival->label_count, arrival->label_rest}, rank_);
    arrival->next = std::exchange(free_, arrival);
  }
  return arrival;
}

void TagMatcher::fit(Parcel& receive, uint64_t bytes) {
  if (bytes > receive.bytes) {
    fail("rank {} sent {} bytes where there is room for {}: the ranks disagree about a transfer", receive.peer, bytes,
         receive.bytes);
  }
  receive.bytes = bytes;
}

}  // namespace weft
