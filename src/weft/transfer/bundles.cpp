#include "weft/transfer/bundles.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "weft/base/host_routing.h"
#include "weft/transfer/engine.h"
#include "weft/transfer/exchange_plan.h"

namespace weft {
namespace {

/// Each piece follows its length, or the length is `no_piece`.
using PieceLength = uint16_t;
using BundledPiece = std::optional<std::span<const std::byte>>;
constexpr PieceLength no_piece = UINT16_MAX;
static_assert(most_bundled_bytes < no_piece);

constexpr uint32_t gathering_channel = 1, crossing_channel = 2;

size_t room_for_pieces(size_t count) { return count * (sizeof(PieceLength) + most_bundled_bytes); }

void append_piece(Post& bundle, const BundledPiece& piece) {
  const auto length = piece ? static_cast<PieceLength>(piece->size()) : no_piece;
  std::memcpy(bundle.data + bundle.bytes, &length, sizeof length);
  bundle.bytes += sizeof length;
  if (!piece) return;
  std::ranges::copy(*piece, bundle.data + bundle.bytes);
  bundle.bytes += length;
}

BundledPiece take_piece(std::span<const std::byte>& unread, int sender) {
  const auto take = [&](size_t bytes) {
    if (bytes > std::min<size_t>(unread.size(), most_bundled_bytes)) fail("rank {} sent a damaged bundle", sender);
    return std::exchange(unread, unread.subspan(bytes)).first(bytes);
  };
  PieceLength length = 0;
  std::memcpy(&length, take(sizeof length).data(), sizeof length);
  return length == no_piece ? std::nullopt : BundledPiece(take(length));
}

}  // namespace

Bundles::Bundles(Engine& engine, std::vector<int> ranks)
    : engine_(engine),
      ranks_(std::move(ranks)),
      own_(place_in_group(ranks_, engine.rank(), engine.size())),
      sends_(ranks_.size()),
      receives_(ranks_.size()) {
  std::vector<std::vector<size_t>> by_host;
  for (const std::vector<int>& host : members_by_host(ranks_, engine.topology().hosts)) {
    hosts_.resize(hosts_.size() + host.size(), by_host.size());
    by_host.emplace_back(host.begin(), host.end());
  }
  const auto gateway_to = [&](size_t member, const std::vector<size_t>& host) {
    return host[(member - by_host[hosts_[member]].front()) % host.size()];
  };
  const std::vector<size_t>& here = by_host[hosts_[own_]];
  std::vector<std::vector<size_t>> served(ranks_.size());
  for (size_t member = 0; member < ranks_.size(); ++member) {
    if (hosts_[member] != hosts_[own_]) served[gateway_to(member, here)].push_back(member);
  }
  for (const size_t neighbour : here) {
    add(handed_, neighbour, served[neighbour]);
    add(gathered_, neighbour, served[own_]);
  }
  for (const size_t member : served[own_]) add(leaving_, member, here);
  for (const std::vector<size_t>& host : by_host) {
    if (host != here) add(arriving_, gateway_to(own_, host), host);
  }
  unread_.resize(gathered_.size());
}

void Bundles::add(Tier& tier, size_t peer, std::vector<size_t> members) {
  if (members.empty()) return;
  Bundle& bundle = tier.emplace_back();
  bundle.peer = peer;
  bundle.offset = std::exchange(memory_bytes_, memory_bytes_ + room_for_pieces(members.size()));
  bundle.members = std::move(members);
}

bool Bundles::takes(size_t from, size_t to, size_t bytes) const {
  return hosts_[from] != hosts_[to] && bytes <= most_bundled_bytes && (from + 1) % ranks_.size() != to;
}

bool Bundles::takes_to(size_t member, size_t bytes) const { return takes(own_, member, bytes); }
bool Bundles::takes_from(size_t member, size_t bytes) const { return takes(member, own_, bytes); }

void Bundles::begin(const CollectiveLabel& label) {
  memory_ = engine_.take_staging(memory_bytes_);
  has_handed_over_ = has_passed_on_ = false;
  std::ranges::fill(sends_, nullptr);
  std::ranges::fill(receives_, nullptr);
  for (Tier* tier : {&handed_, &gathered_, &leaving_, &arriving_}) {
    const uint32_t channel = tier == &handed_ || tier == &gathered_ ? gathering_channel : crossing_channel;
    for (Bundle& bundle : *tier) {
      const int rank = ranks_[bundle.peer];
      bundle.post.address(rank, engine_.collective_tag(rank, channel), {memory_ + bundle.offset, size_t{0}});
      bundle.post.label = label;
    }
  }
}

void Bundles::send(size_t member, Post& post) {
  post.bundled = true;
  post.done.store(false, std::memory_order_relaxed);
  sends_[member] = &post;
}

void Bundles::receive(size_t member, Post& post) {
  post.bundled = true;
  post.view = post.data;
  post.done.store(false, std::memory_order_relaxed);
  receives_[member] = &post;
}

void Bundles::expect(Tier& tier) {
  for (Bundle& bundle : tier) {
    if (bundle.peer == own_) continue;
    bundle.post.bytes = room_for_pieces(bundle.members.size());
    bundle.is_open = true;
    engine_.receive(bundle.post);
  }
}

void Bundles::hand_over() {
  for (Bundle& bundle : handed_) {
    for (const size_t member : bundle.members) {
      Post* piece = sends_[member];
      append_piece(bundle.post, piece == nullptr ? std::nullopt : BundledPiece({piece->data, piece->bytes}));
      if (piece != nullptr) piece->done.store(true, std::memory_order_release);
    }
    bundle.is_open = bundle.peer != own_;
    if (bundle.is_open) engine_.send(bundle.post);
  }
  expect(gathered_);
  expect(arriving_);
}

void Bundles::pass_on() {
  for (size_t index = 0; index < gathered_.size(); ++index) {
    const bool is_own = gathered_[index].peer == own_;
    const Post& post = (is_own ? *std::ranges::find(handed_, own_, &Bundle::peer) : gathered_[index]).post;
    unread_[index] = {post.data, post.bytes};
  }
  for (Bundle& bundle : leaving_) {
    for (size_t index = 0; index < gathered_.size(); ++index) {
      append_piece(bundle.post, take_piece(unread_[index], gathered_[index].post.peer));
    }
    bundle.is_open = true;
    engine_.send(bundle.post);
  }
}

void Bundles::unpack(const Bundle& bundle) {
  std::span<const std::byte> unread(bundle.post.data, bundle.post.bytes);
  for (const size_t member : bundle.members) {
    const BundledPiece piece = take_piece(unread, bundle.post.peer);
    Post* receive = receives_[member];
    if (receive == nullptr) {
      if (piece)
        fail("rank {} sent {} bytes where more were due: the ranks disagree about a transfer", ranks_[member],
             piece->size());
    } else if (piece) {
      TagMatcher::fit(*receive, piece->size());
      std::ranges::copy(*piece, receive->data);
      receive->done.store(true, std::memory_order_release);
    } else {
      engine_.receive(*receive);
    }
  }
}

bool Bundles::collect(Tier& tier, bool& moved) {
  bool all = true;
  for (Bundle& bundle : tier) {
    if (bundle.is_open && engine_.collect(bundle.post)) {
      bundle.is_open = false;
      moved = true;
      if (&tier == &arriving_) unpack(bundle);
    }
    all = all && !bundle.is_open;
  }
  return all;
}

bool Bundles::advance() {
  if (finished()) return false;
  bool moved = !std::exchange(has_handed_over_, true);
  if (moved) hand_over();
  if (collect(gathered_, moved) && !std::exchange(has_passed_on_, true)) pass_on();
  bool complete = has_passed_on_;
  for (Tier* tier : {&handed_, &leaving_, &arriving_}) complete &= collect(*tier, moved);
  if (complete) engine_.return_staging(std::exchange(memory_, nullptr), memory_bytes_);
  return moved;
}

}  // namespace weft
