#include "weft/transfer/net/messages.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace weft::net {
namespace {

template <typename Value>
std::optional<Value> take_oldest(std::multimap<uint64_t, Value>& by_tag, uint64_t tag) {
  const auto oldest = by_tag.lower_bound(tag);
  if (oldest == by_tag.end() || oldest->first != tag) return std::nullopt;
  return std::move(by_tag.extract(oldest).mapped());
}

void set_length(Parcel& receive, uint64_t bytes) {
  if (bytes > receive.bytes) {
    throw Violation(
        fmt::format("sent {} bytes with tag {}, but the receive has room for {}", bytes, receive.tag, receive.bytes));
  }
  receive.bytes = bytes;
}

}  // namespace

size_t chunk_bytes_for(Policy policy) {
  return policy == Policy::latency ? 64 << 10 : policy == Policy::balanced ? 256 << 10 : most_chunk_bytes;
}

void Outbox::post(Parcel& parcel) {
  if (!parcel.urgent) return ordinary_.push_back(&parcel);
  // It must not overtake its own tag, so it takes those along.
  const auto same_tag = [&](const Parcel* other) { return other->tag == parcel.tag; };
  std::ranges::copy_if(ordinary_, std::back_inserter(urgent_), same_tag);
  std::erase_if(ordinary_, same_tag);
  urgent_.push_back(&parcel);
}

void Outbox::announce() {
  while (!all_announced() && channel_.has_room()) {
    std::deque<Parcel*>& queue = urgent_.empty() ? ordinary_ : urgent_;
    Parcel& parcel = *queue.front();
    queue.pop_front();
    const uint64_t cost = parcel.bytes + credit_per_message;
    if (parcel.bytes <= most_whole_bytes && credit_used_ + cost <= (parcel.urgent ? 2 : 1) * credit_bytes) {
      credit_used_ += cost;
      channel_.write(bytes_of(Record{Record::whole, parcel.tag, parcel.bytes, parcel.label}));
      channel_.write({parcel.data, parcel.bytes});
      completions_.finish(parcel);
    } else {
      channel_.write(bytes_of(Record{Record::offer, parcel.tag, parcel.bytes, parcel.label}));
      offers_.emplace(offers_made_++, Offer{&parcel});
    }
  }
}

void Outbox::on_accept(uint64_t message) {
  const auto found = offers_.find(message);
  if (found == offers_.end() || std::exchange(found->second.accepted, true)) {
    throw Violation("accepted a message that was not offered");
  }
  const Parcel& parcel = *found->second.parcel;
  if (parcel.bytes == 0) return on_delivery({.message = message});
  // Shortest first; or oldest first; or by when it would end if it began now, which starves nothing.
  const uint64_t place = parcel.policy == Policy::latency     ? parcel.bytes
                         : parcel.policy == Policy::bandwidth ? message
                                                              : bytes_cut_ + parcel.bytes;
  turns_[parcel.urgent].emplace(std::pair(parcel.policy, place), message);
}

void Outbox::on_credit(uint64_t bytes) {
  if (bytes > credit_used_) throw Violation("returned more credit than was used");
  credit_used_ -= bytes;
}

std::optional<Policy> Outbox::next_policy(bool urgent) const {
  if (turns_[urgent].empty()) return std::nullopt;
  return turns_[urgent].begin()->first.first;
}

std::optional<Chunk> Outbox::cut_chunk(bool urgent) {
  auto& turns = turns_[urgent];
  if (turns.empty()) return std::nullopt;
  const uint64_t message = turns.begin()->second;
  Offer& offer = offers_.at(message);
  const uint64_t bytes = std::min<uint64_t>(offer.parcel->bytes - offer.cut, chunk_bytes_for(offer.parcel->policy));
  const Chunk chunk{message, offer.cut, {offer.parcel->data + offer.cut, bytes}};
  offer.cut += bytes;
  bytes_cut_ += bytes;
  if (offer.cut == offer.parcel->bytes) turns.erase(turns.begin());
  return chunk;
}

void Outbox::on_delivery(const Chunk& chunk) {
  Offer& offer = offers_.at(chunk.message);
  offer.delivered += chunk.data.size();
  if (offer.delivered < offer.parcel->bytes) return;
  completions_.finish(*offer.parcel);
  offers_.erase(chunk.message);
}

void Inbox::post(Parcel& parcel) {
  const std::optional<Early> early = take_oldest(early_, parcel.tag);
  if (early) parcel.check_label(early->label, channel_.rank());
  if (!early) {
    posted_.emplace(parcel.tag, &parcel);
  } else if (early->offer) {
    accept(parcel, *early->offer, early->bytes);
  } else {
    deliver(parcel, early->data);
  }
}

Parcel* Inbox::take_receive(uint64_t tag, const CollectiveLabel& label) {
  Parcel* receive = take_oldest(posted_, tag).value_or(nullptr);
  if (receive != nullptr) receive->check_label(label, channel_.rank());
  return receive;
}

void Inbox::on_whole(uint64_t tag, Bytes data, const CollectiveLabel& label) {
  credit_used_ += data.size() + credit_per_message;
  if (credit_used_ > 2 * credit_bytes) throw Violation("sent more than its credit allows");
  if (Parcel* parcel = take_receive(tag, label)) return deliver(*parcel, data);
  early_.emplace(tag, Early{std::nullopt, data.size(), label, {data.begin(), data.end()}});
}

void Inbox::on_offer(uint64_t tag, uint64_t bytes, const CollectiveLabel& label) {
  const uint64_t offer = offers_seen_++;
  if (Parcel* parcel = take_receive(tag, label)) return accept(*parcel, offer, bytes);
  early_.emplace(tag, Early{offer, bytes, label, {}});
}

void Inbox::deliver(Parcel& parcel, Bytes data) {
  set_length(parcel, data.size());
  std::ranges::copy(data, parcel.data);
  completions_.finish(parcel);
  credit_freed_ += data.size() + credit_per_message;
  if (credit_freed_ < credit_bytes / 16) return;
  channel_.write(bytes_of(Record{Record::credit, 0, credit_freed_}));
  credit_used_ -= std::exchange(credit_freed_, 0);
}

void Inbox::accept(Parcel& parcel, uint64_t offer, uint64_t bytes) {
  set_length(parcel, bytes);
  channel_.write(bytes_of(Record{Record::accept, offer}));
  if (bytes == 0) return completions_.finish(parcel);
  filling_.emplace(offer, Filling{&parcel, bytes});
}

Room Inbox::room_for(const ChunkHeader& chunk) {
  const auto found = filling_.find(chunk.message);
  if (found == filling_.end()) throw Violation("sent a chunk of a message that was not accepted");
  const auto& [parcel, missing] = found->second;
  if (chunk.bytes > missing || chunk.offset > parcel->bytes - chunk.bytes) {
    throw Violation("sent a chunk that lies outside its message");
  }
  return {parcel->data + chunk.offset, chunk.bytes};
}

void Inbox::on_chunk(const ChunkHeader& chunk) {
  Filling& filling = filling_.at(chunk.message);
  filling.missing -= chunk.bytes;
  if (filling.missing > 0) return;
  completions_.finish(*filling.parcel);
  filling_.erase(chunk.message);
}

}  // namespace weft::net
