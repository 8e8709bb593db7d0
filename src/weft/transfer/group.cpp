#include "weft/transfer/group.h"

#include <numeric>

#include "weft/transfer/all_to_all.h"
#include "weft/transfer/exchange.h"

namespace weft {
namespace {

constexpr size_t most_kept_plans = 256;

std::vector<int> all_ranks_of(const Communicator& communicator) {
  std::vector<int> ranks(communicator.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

int64_t elements_in(int64_t bytes, DType dtype) {
  const auto width = static_cast<int64_t>(byte_size(dtype));
  if (width == 0 || bytes % width != 0) fail("{} bytes are no whole number of {}", bytes, to_string(dtype));
  return bytes / width;
}

}  // namespace

Group::Group(Communicator& communicator) : Group(communicator, all_ranks_of(communicator)) {}

Group::Group(Communicator& communicator, std::vector<int> ranks)
    : communicator_(communicator),
      ranks_(std::move(ranks)),
      place_(place_in_group(ranks_, communicator.rank(), communicator.size())) {}

std::shared_ptr<Exchange> Group::plan(const Key& key) const {
  const auto [from, to, sums, count, dtype, root] = key;
  if (count < 0) fail("a collective cannot move {} elements", count);
  if (root < 0 || root >= size()) fail("a group of {} has no place {} for a root", size(), root);
  const int64_t total = from == Spread::in_parts || to == Spread::in_parts ? count * size() : count;
  ExchangeSpec spec{.ranks = ranks_, .dtype = dtype};
  if (sums) spec.reduction = Reduction::sum;
  for (int member = 0; member < size(); ++member) {
    for (const auto& [boxes, spread] : {std::pair(&spec.sources, from), std::pair(&spec.destinations, to)}) {
      const bool has_all = spread == Spread::everywhere || member == root;
      boxes->push_back(spread == Spread::in_parts ? Box{{member * count}, {count}} : Box{{0}, {has_all ? total : 0}});
    }
  }
  return std::make_shared<Exchange>(communicator_, spec);
}

Request Group::start(const Key& key, const void* source, void* destination) {
  auto kept = exchanges_.lower_bound(key);
  // A plan is in use for as long as its Request lives.
  while (kept != exchanges_.end() && kept->first == key && kept->second.use_count() > 1) ++kept;
  if (kept == exchanges_.end() || kept->first != key) {
    if (exchanges_.size() >= most_kept_plans) exchanges_.clear();
    kept = exchanges_.emplace(key, plan(key));
  }
  kept->second->start(source, destination);
  return Request(kept->second);
}

Request Group::all_reduce(const void* source, void* destination, int64_t count, DType dtype) {
  return start({Spread::everywhere, Spread::everywhere, true, count, dtype, 0}, source, destination);
}

Request Group::reduce_scatter(const void* source, void* destination, int64_t count, DType dtype) {
  return start({Spread::everywhere, Spread::in_parts, true, count, dtype, 0}, source, destination);
}

Request Group::reduce(const void* source, void* destination, int64_t count, int root, DType dtype) {
  return start({Spread::everywhere, Spread::at_root, true, count, dtype, root}, source, destination);
}

Request Group::all_gather(const void* source, void* destination, int64_t bytes, DType dtype) {
  return start({Spread::in_parts, Spread::everywhere, false, elements_in(bytes, dtype), dtype, 0}, source, destination);
}

Request Group::gather(const void* source, void* destination, int64_t bytes, int root, DType dtype) {
  return start({Spread::in_parts, Spread::at_root, false, elements_in(bytes, dtype), dtype, root}, source, destination);
}

Request Group::scatter(const void* source, void* destination, int64_t bytes, int root, DType dtype) {
  return start({Spread::at_root, Spread::in_parts, false, elements_in(bytes, dtype), dtype, root}, source, destination);
}

Request Group::broadcast(void* data, int64_t bytes, int root, DType dtype) {
  return start({Spread::at_root, Spread::everywhere, false, elements_in(bytes, dtype), dtype, root}, data, data);
}

AllToAll& Group::idle_all_to_all() {
  if (all_to_all_.use_count() != 1) all_to_all_ = std::make_shared<AllToAll>(communicator_, ranks_);
  return *all_to_all_;
}

Request Group::all_to_all(std::span<const std::span<const std::byte>> sends,
                          std::span<const std::span<std::byte>> rooms, DType dtype) {
  if (sends.size() != ranks_.size() || rooms.size() != ranks_.size()) {
    fail("an all-to-all in a group of {} was given {} sends and {} rooms", size(), sends.size(), rooms.size());
  }
  idle_all_to_all().describe(CollectiveLabel::Kind::all_to_all, dtype);
  for (size_t member = 0; member < ranks_.size(); ++member) {
    all_to_all_->sending(member) = sends[member];
    all_to_all_->receiving(member) = rooms[member];
  }
  all_to_all_->start();
  return Request(all_to_all_);
}

// Each member waits for an empty message from all the others.
Request Group::barrier() {
  idle_all_to_all().describe(CollectiveLabel::Kind::group_barrier, DType::i8);
  for (size_t member = 0; member < ranks_.size(); ++member)
    all_to_all_->sending(member) = all_to_all_->receiving(member) = {};
  all_to_all_->start();
  return Request(all_to_all_);
}

}  // namespace weft
