#include "weft/transfer/exchange.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "weft/transfer/combine.h"
#include "weft/transfer/engine.h"
#include "weft/transfer/shm/copy.h"

namespace weft {
namespace {

/// Chunks of one flow that may be under way at once.
constexpr int64_t chunks_in_flight = 4;

/// Chunks shrink as members multiply, so that what is in flight, and its staging, stays about the same.
int64_t chunk_bytes_for(Policy policy, size_t members) {
  const int64_t for_two = policy == Policy::latency ? 128 << 10 : policy == Policy::balanced ? 512 << 10 : 2 << 20;
  return std::max<int64_t>(32 << 10, for_two / static_cast<int64_t>(std::bit_floor(std::max<size_t>(1, members - 1))));
}

bool travels(const Flow& flow) { return flow.kind != Flow::Kind::reduce && flow.kind != Flow::Kind::copy; }

/// Calls `visit(position, from, to, count)` for the stretches of a flow that are contiguous in both buffers.
template <typename Visit>
void for_each_common_run(const Flow& flow, int64_t begin, int64_t end, Visit&& visit) {
  flow.to.for_each(begin, end, [&](int64_t first, int64_t to, int64_t length) {
    flow.from.for_each(first, first + length, [&](int64_t position, int64_t from, int64_t count) {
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
      chunk_(chunk_bytes_for(engine.policy(), spec.ranks.size()) / width_),
      result_bytes_(spec.destinations[place_in_group(spec.ranks, engine.rank(), engine.size())].size() * width_),
      cursors_(plan_.flows.size()),
      staging_bytes_(round_up(plan_.snapshot * width_, 64)) {
  size_t slots = 0;
  for (size_t index = 0; index < plan_.flows.size(); ++index) {
    const Flow& flow = plan_.flows[index];
    terms_.resize(std::max(terms_.size(), flow.terms.size()));
    if (!travels(flow)) continue;
    by_peer_.push_back(index);
    const int64_t longest = std::min(chunk_, flow.stretch);
    const int64_t count = std::min(chunks_in_flight * (chunk_ / longest), ceil_div(flow.size, longest));
    cursors_[index] = {.first_slot = slots, .slots = static_cast<size_t>(count), .staging = staging_bytes_};
    slots += count;
    if (flow.staged) staging_bytes_ += round_up(count * longest * width_, 64);
  }
  std::ranges::sort(by_peer_, {}, [&](size_t index) { return plan_.flows[index].peer; });
  slots_ = std::make_unique<Post[]>(slots);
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
  if (staging_bytes_ > 0) staging_ = engine_.take_staging(staging_bytes_);
  if (plan_.snapshot > 0 && source_ == destination_) {
    source_ = static_cast<std::byte*>(std::memcpy(staging_, source_, plan_.snapshot * width_));
  }
  for (Cursor& cursor : cursors_) cursor.posted = cursor.done = 0;
  int peer = Flow::none;
  uint64_t serial = 0;
  for (const size_t index : by_peer_) {
    const Flow& flow = plan_.flows[index];
    if (std::exchange(peer, flow.peer) != flow.peer) serial = engine_.next_serial(peer);
    cursors_[index].tag = make_tag(TagSpace::collective, serial, flow.channel);
  }
}

bool Exchange::advance() {
  bool moved = false;
  bool complete = true;
  for (size_t index = 0; index < cursors_.size(); ++index) {
    const Flow& flow = plan_.flows[index];
    Cursor& cursor = cursors_[index];
    if (cursor.done == flow.size) continue;
    if (flow.kind == Flow::Kind::reduce) {
      moved |= reduce_chunk(flow, cursor);
    } else if (flow.kind == Flow::Kind::copy) {
      copy_chunk(flow, cursor);
      moved = true;
    } else {
      moved |= post_chunks(flow, cursor);
      // A term is done when its reduce is.
      if (flow.kind == Flow::Kind::term) continue;
      moved |= retire_chunks(flow, cursor);
    }
    complete &= cursor.done == flow.size;
  }
  if (!complete) return moved;
  if (staging_bytes_ > 0) engine_.return_staging(staging_, staging_bytes_);
  finish();
  return true;
}

int64_t Exchange::chunk_end(const Flow& flow, int64_t position) const {
  const int64_t border = flow.stretch == flow.size ? flow.size : (position / flow.stretch + 1) * flow.stretch;
  return std::min(border, position + chunk_);
}

bool Exchange::post_chunks(const Flow& flow, Cursor& cursor) {
  const bool sends = flow.kind == Flow::Kind::send;
  const bool follows = flow.after != Flow::none && (!flow.only_in_place || source_ == destination_);
  const int64_t before = cursor.posted;
  while (cursor.posted < flow.size && cursor.under_way < cursor.slots) {
    const int64_t begin = cursor.posted;
    const int64_t end = chunk_end(flow, begin);
    if (follows && cursors_[flow.after].done < end) break;
    size_t slot = cursor.oldest + cursor.under_way++;
    if (slot >= cursor.slots) slot -= cursor.slots;
    std::byte* buffer = sends && !flow.sends_result ? const_cast<std::byte*>(source_) : destination_;
    std::byte* data =
        flow.staged ? staging_ + cursor.staging + slot * std::min(chunk_, flow.stretch) * width_ : nullptr;
    if (sends || !flow.staged) {
      (sends ? flow.from : flow.to).for_each(begin, end, [&](int64_t position, int64_t offset, int64_t count) {
        if (flow.staged) {
          std::memcpy(data + (position - begin) * width_, buffer + offset * width_, count * width_);
        } else {
          data = buffer + offset * width_;
        }
      });
    }
    Post& post = slots_[cursor.first_slot + slot];
    post.address(flow.peer, cursor.tag, {data, static_cast<size_t>((end - begin) * width_)});
    // Borrowing spares a staged chunk one copy, and lets a large result bypass the caches.
    post.borrows = !sends && (flow.staged || result_bytes_ >= uncached_bytes);
    post.urgent = flow.size * width_ <= eager_bytes;
    sends ? engine_.send(post) : engine_.receive(post);
    cursor.posted = end;
  }
  return cursor.posted != before;
}

void Exchange::check_length(const Post& post, int64_t elements) const {
  if (post.bytes == elements * width_) return;
  fail("rank {} sent {} bytes where {} were due: the ranks disagree about a transfer", post.peer, post.bytes,
       elements * width_);
}

void Exchange::retire(Cursor& cursor, int64_t end) {
  engine_.give_back(slots_[cursor.first_slot + cursor.oldest]);
  if (++cursor.oldest == cursor.slots) cursor.oldest = 0;
  --cursor.under_way;
  cursor.done = end;
}

bool Exchange::retire_chunks(const Flow& flow, Cursor& cursor) {
  const int64_t before = cursor.done;
  while (cursor.under_way > 0 && engine_.collect(slots_[cursor.first_slot + cursor.oldest])) {
    const Post& post = slots_[cursor.first_slot + cursor.oldest];
    const int64_t begin = cursor.done;
    const int64_t end = chunk_end(flow, begin);
    check_length(post, end - begin);
    if (flow.kind == Flow::Kind::receive && (flow.staged || post.view != post.data)) {
      flow.to.for_each(begin, end, [&](int64_t position, int64_t offset, int64_t count) {
        copy_block(destination_ + offset * width_, post.view + (position - begin) * width_, count * width_,
                   flow.staged ? 0 : result_bytes_);
      });
    }
    retire(cursor, end);
  }
  return cursor.done != before;
}

bool Exchange::reduce_chunk(const Flow& flow, Cursor& cursor) {
  const auto oldest_of = [&](int term) -> Post& { return slots_[cursors_[term].first_slot + cursors_[term].oldest]; };
  for (const int term : flow.terms) {
    if (term == Flow::none) continue;
    if (cursors_[term].under_way == 0 || !oldest_of(term).done.load(std::memory_order_acquire)) return false;
  }
  const int64_t begin = cursor.done;
  cursor.done = chunk_end(flow, begin);
  for (const int term : flow.terms) {
    if (term != Flow::none && engine_.collect(oldest_of(term))) check_length(oldest_of(term), cursor.done - begin);
  }
  for_each_common_run(flow, begin, cursor.done, [&](int64_t position, int64_t from, int64_t to, int64_t count) {
    for (size_t i = 0; i < flow.terms.size(); ++i) {
      const int term = flow.terms[i];
      terms_[i] = term == Flow::none ? source_ + from * width_ : oldest_of(term).view + (position - begin) * width_;
    }
    combine_terms(reduction_, dtype_, {terms_.data(), flow.terms.size()}, count, destination_ + to * width_);
  });
  for (const int term : flow.terms) {
    if (term != Flow::none) retire(cursors_[term], cursor.done);
  }
  return true;
}

void Exchange::copy_chunk(const Flow& flow, Cursor& cursor) {
  const int64_t begin = std::exchange(cursor.done, chunk_end(flow, cursor.done));
  for_each_common_run(flow, begin, cursor.done, [&](int64_t, int64_t from, int64_t to, int64_t count) {
    std::byte* target = destination_ + to * width_;
    const std::byte* origin = source_ + from * width_;
    if (target != origin) copy_block(target, origin, count * width_, count == cursor.done - begin ? result_bytes_ : 0);
  });
}

}  // namespace weft
