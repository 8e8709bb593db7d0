#include "weft/transfer/exchange.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <utility>

#include "weft/transfer/bundles.h"
#include "weft/transfer/combine.h"
#include "weft/transfer/engine.h"
#include "weft/transfer/shm/copy.h"

namespace weft {
namespace {

/// Chunks of one leg that may be under way at once.
constexpr int64_t chunks_in_flight = 4;
/// A group's collectives that may hold staging memory at once, apart from those that need next to none. The members
/// start them in the same order, so the oldest always has its turn on all.
constexpr uint64_t staged_at_once = 3;
constexpr size_t negligible_staging_bytes = 32 << 10;

/// Chunks shrink as members multiply, so that what is in flight, and its staging, stays about the same. Relays take
/// up to twice as many staged legs. Both ends must cut alike, so no phase has a say.
int64_t chunk_bytes_for(Policy policy, size_t members, bool relays) {
  const int64_t for_two = policy == Policy::latency ? 128 << 10 : policy == Policy::balanced ? 512 << 10 : 2 << 20;
  const auto peers = static_cast<int64_t>(std::bit_floor(std::max<size_t>(1, members - 1)));
  return std::max<int64_t>(32 << 10, for_two / peers) / (relays ? 2 : 1);
}

bool travels(const Leg& leg) { return leg.kind != Leg::Kind::reduce && leg.kind != Leg::Kind::copy; }

/// Calls `visit(position, from, to, count)` for the stretches of a leg that are contiguous in both buffers.
template <typename Visit>
void for_each_common_run(const Leg& leg, int64_t begin, int64_t end, Visit&& visit) {
  if (leg.from_start != Leg::none && leg.to_start != Leg::none) {
    return visit(begin, leg.from_start + begin, leg.to_start + begin, end - begin);
  }
  leg.to.for_each(begin, end, [&](int64_t first, int64_t to, int64_t length) {
    leg.from.for_each(first, first + length, [&](int64_t position, int64_t from, int64_t count) {
      visit(position, from, to + position - first, count);
    });
  });
}

}  // namespace

Exchange::Exchange(Engine& engine, const ExchangeSpec& spec)
    : Operation(engine),
      plan_(plan_exchange(spec, engine.rank(), engine.topology().hosts)),
      dtype_(spec.dtype),
      reduction_(spec.reduction.value_or(Reduction::sum)),
      width_(static_cast<int64_t>(byte_size(spec.dtype))),
      chunk_(chunk_bytes_for(engine.policy().value_or(Policy::balanced), spec.ranks.size(), plan_.relays) /
             static_cast<int64_t>(byte_size(plan_.relays ? sum_type(dtype_) : dtype_))),
      result_bytes_(spec.destinations[place_in_group(spec.ranks, engine.rank(), engine.size())].size() * width_),
      cursors_(plan_.legs.size()),
      staging_bytes_(round_up(plan_.snapshot * width_, 64)) {
  if (plan_.bundles) bundles_ = std::make_unique<Bundles>(engine, spec.ranks);
  std::set<int> peers = {plan_.greets, plan_.greeted_by};
  size_t slots = 0;
  for (size_t index = 0; index < plan_.legs.size(); ++index) {
    const Leg& leg = plan_.legs[index];
    terms_.resize(std::max(terms_.size(), leg.terms.size()));
    if (!travels(leg)) continue;
    peers.insert(leg.peer);
    const int64_t longest = std::min(chunk_, leg.stretch);
    const int64_t count = std::min(chunks_in_flight * (chunk_ / longest), ceil_div(leg.size, longest));
    cursors_[index] = {.first_slot = slots, .slots = static_cast<size_t>(count), .staging = staging_bytes_};
    slots += count;
    if (leg.staged) staging_bytes_ += round_up(count * longest * width_of(leg), 64);
    if (!bundles_) continue;
    const size_t member = std::ranges::find(spec.ranks, leg.peer) - spec.ranks.begin(), bytes = leg.size * width_;
    if (leg.kind == Leg::Kind::send ? bundles_->takes_to(member, bytes) : bundles_->takes_from(member, bytes)) {
      cursors_[index].bundled = member;
    }
  }
  peers.erase(Leg::none);
  peers_.assign(peers.begin(), peers.end());
  first_greeting_ = std::exchange(slots, slots + greetings_.size());
  slots_ = std::make_unique<Post[]>(slots);
  for (Post& post : std::span(slots_.get(), slots)) post.label = plan_.label;
  if (staging_bytes_ > negligible_staging_bytes) queue_ = engine.staging_queue(spec.ranks);
}

Exchange::~Exchange() { settle(); }

void Exchange::aim(const void* source, void* destination) {
  check_idle();
  source_ = static_cast<const std::byte*>(source);
  destination_ = static_cast<std::byte*>(destination);
}

void Exchange::start(const void* source, void* destination) {
  aim(source, destination);
  engine_.start(*this);
}

void Exchange::run(const void* source, void* destination) {
  aim(source, destination);
  engine_.run(*this);
}

void Exchange::begin() {
  if (queue_ != nullptr) turn_ = queue_->begun++;
  for (const int peer : peers_) engine_.next_serial(peer);
  for (size_t index = 0; index < cursors_.size(); ++index) {
    const Leg& leg = plan_.legs[index];
    cursors_[index].posted = cursors_[index].done = 0;
    if (travels(leg)) cursors_[index].tag = engine_.collective_tag(leg.peer, leg.channel);
  }
  for (size_t side = 0; side < greetings_.size(); ++side) {
    const int peer = side == 0 ? plan_.greets : plan_.greeted_by;
    if (peer == Leg::none) continue;
    Post& post = *(greetings_[side] = &slots_[first_greeting_ + side]);
    post.address(peer, engine_.collective_tag(peer, opening_channel), {});
    side == 0 ? engine_.send(post) : engine_.receive(post);
  }
  if (bundles_) bundles_->begin(plan_.label);
}

bool Exchange::collect_greetings() {
  for (Post*& post : greetings_) {
    if (post != nullptr && !engine_.collect(*post)) return false;
    post = nullptr;
  }
  return true;
}

bool Exchange::take_turn() {
  if (queue_ != nullptr && turn_ >= queue_->finished + staged_at_once) return false;
  staging_ = engine_.take_staging(staging_bytes_);
  if (plan_.snapshot > 0 && source_ == destination_) {
    source_ = static_cast<std::byte*>(std::memcpy(staging_, source_, plan_.snapshot * width_));
  }
  return true;
}

bool Exchange::advance() {
  if (staging_bytes_ > 0 && staging_ == nullptr && !take_turn()) return false;
  bool moved = false;
  bool complete = true;
  for (size_t index = 0; index < cursors_.size(); ++index) {
    const Leg& leg = plan_.legs[index];
    Cursor& cursor = cursors_[index];
    if (cursor.done == leg.size) continue;
    if (leg.kind == Leg::Kind::reduce) {
      moved |= reduce_chunk(leg, cursor);
    } else if (leg.kind == Leg::Kind::copy) {
      copy_chunk(leg, cursor);
      moved = true;
    } else {
      moved |= post_chunks(leg, cursor);
      // A term is done when its reduce is.
      if (leg.kind == Leg::Kind::term) continue;
      moved |= retire_chunks(leg, cursor);
    }
    complete &= cursor.done == leg.size;
  }
  if (bundles_) moved |= bundles_->advance();
  if (!complete || (bundles_ && !bundles_->finished()) || !collect_greetings()) return moved;
  if (staging_bytes_ > 0) engine_.return_staging(std::exchange(staging_, nullptr), staging_bytes_);
  if (queue_ != nullptr) ++queue_->finished;
  finish();
  return true;
}

int64_t Exchange::chunk_end(const Leg& leg, int64_t position) const {
  const int64_t border = leg.stretch == leg.size ? leg.size : (position / leg.stretch + 1) * leg.stretch;
  return std::min(border, position + chunk_);
}

bool Exchange::post_chunks(const Leg& leg, Cursor& cursor) {
  const bool sends = leg.kind == Leg::Kind::send;
  const bool follows = leg.after != Leg::none && (!leg.only_in_place || source_ == destination_);
  const int64_t before = cursor.posted;
  while (cursor.posted < leg.size && cursor.under_way < cursor.slots) {
    const int64_t begin = cursor.posted;
    const int64_t end = chunk_end(leg, begin);
    if (follows && cursors_[leg.after].done < end) break;
    if (!has_terms(leg)) break;
    size_t slot = cursor.oldest + cursor.under_way++;
    if (slot >= cursor.slots) slot -= cursor.slots;
    std::byte* buffer = sends && !leg.sends_result ? const_cast<std::byte*>(source_) : destination_;
    std::byte* data =
        leg.staged ? staging_ + cursor.staging + slot * std::min(chunk_, leg.stretch) * width_of(leg) : nullptr;
    if (!leg.terms.empty()) {
      add_terms(leg, begin, end, data);
    } else if (const int64_t start = sends ? leg.from_start : leg.to_start; start != Leg::none && !leg.staged) {
      data = buffer + (start + begin) * width_;
    } else if (sends || !leg.staged) {
      (sends ? leg.from : leg.to).for_each(begin, end, [&](int64_t position, int64_t offset, int64_t count) {
        if (leg.staged) {
          std::memcpy(data + (position - begin) * width_, buffer + offset * width_, count * width_);
        } else {
          data = buffer + offset * width_;
        }
      });
    }
    Post& post = slots_[cursor.first_slot + slot];
    post.address(leg.peer, cursor.tag, {data, static_cast<size_t>((end - begin) * width_of(leg))});
    // Borrowing spares a staged chunk one copy, and lets a large result bypass the caches.
    post.borrows = !sends && (leg.staged || result_bytes_ >= uncached_bytes);
    post.urgent = leg.size * width_ <= eager_bytes;
    if (cursor.bundled) {
      sends ? bundles_->send(*cursor.bundled, post) : bundles_->receive(*cursor.bundled, post);
    } else {
      sends ? engine_.send(post) : engine_.receive(post);
    }
    cursor.posted = end;
  }
  return cursor.posted != before;
}

void Exchange::check_length(const Post& post, int64_t bytes) const {
  if (post.bytes == bytes) return;
  fail("rank {} sent {} bytes where {} were due: the ranks disagree about a transfer", post.peer, post.bytes, bytes);
}

void Exchange::retire(Cursor& cursor, int64_t end) {
  engine_.give_back(slots_[cursor.first_slot + cursor.oldest]);
  if (++cursor.oldest == cursor.slots) cursor.oldest = 0;
  --cursor.under_way;
  cursor.done = end;
}

bool Exchange::retire_chunks(const Leg& leg, Cursor& cursor) {
  const int64_t before = cursor.done;
  while (cursor.under_way > 0 && engine_.collect(slots_[cursor.first_slot + cursor.oldest])) {
    const Post& post = slots_[cursor.first_slot + cursor.oldest];
    const int64_t begin = cursor.done;
    const int64_t end = chunk_end(leg, begin);
    check_length(post, (end - begin) * width_of(leg));
    if (leg.kind == Leg::Kind::receive && (leg.staged || post.view != post.data)) {
      leg.to.for_each(begin, end, [&](int64_t position, int64_t offset, int64_t count) {
        copy_block(destination_ + offset * width_, post.view + (position - begin) * width_, count * width_,
                   leg.staged ? 0 : result_bytes_);
      });
    }
    retire(cursor, end);
  }
  return cursor.done != before;
}

Post& Exchange::oldest_of(int leg) { return slots_[cursors_[leg].first_slot + cursors_[leg].oldest]; }

bool Exchange::has_terms(const Leg& leg) {
  return std::ranges::all_of(leg.terms, [&](int term) {
    return term == Leg::none || (cursors_[term].under_way > 0 && oldest_of(term).done.load(std::memory_order_acquire));
  });
}

void Exchange::add_terms(const Leg& leg, int64_t begin, int64_t end, std::byte* staged) {
  for (const int term : leg.terms) {
    if (term != Leg::none && engine_.collect(oldest_of(term)))
      check_length(oldest_of(term), (end - begin) * width_of(plan_.legs[term]));
  }
  const bool goes_on = leg.terms[0] != Leg::none && plan_.legs[leg.terms[0]].is_partial;
  const TermTypes types{goes_on ? sum_type(dtype_) : dtype_, dtype_, leg.is_partial ? sum_type(dtype_) : dtype_};
  for_each_common_run(leg, begin, end, [&](int64_t position, int64_t from, int64_t to, int64_t count) {
    const int64_t in_chunk = position - begin;
    for (size_t i = 0; i < leg.terms.size(); ++i) {
      const int term = leg.terms[i];
      terms_[i] =
          term == Leg::none ? source_ + from * width_ : oldest_of(term).view + in_chunk * width_of(plan_.legs[term]);
    }
    combine_terms(reduction_, types, {terms_.data(), leg.terms.size()}, count,
                  staged != nullptr ? staged + in_chunk * width_of(leg) : destination_ + to * width_);
  });
  for (const int term : leg.terms) {
    if (term != Leg::none) retire(cursors_[term], end);
  }
}

bool Exchange::reduce_chunk(const Leg& leg, Cursor& cursor) {
  if (!has_terms(leg)) return false;
  const int64_t begin = std::exchange(cursor.done, chunk_end(leg, cursor.done));
  add_terms(leg, begin, cursor.done, nullptr);
  return true;
}

void Exchange::copy_chunk(const Leg& leg, Cursor& cursor) {
  const int64_t begin = std::exchange(cursor.done, chunk_end(leg, cursor.done));
  for_each_common_run(leg, begin, cursor.done, [&](int64_t, int64_t from, int64_t to, int64_t count) {
    std::byte* target = destination_ + to * width_;
    const std::byte* origin = source_ + from * width_;
    if (target != origin) copy_block(target, origin, count * width_, count == cursor.done - begin ? result_bytes_ : 0);
  });
}

}  // namespace weft
