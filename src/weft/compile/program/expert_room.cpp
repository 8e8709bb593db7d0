#include "weft/compile/program/expert_room.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "weft/ops/experts.h"
#include "weft/ops/packing.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

/// The steps between an owner's tokens and a host's: pack, all-to-all, perhaps await, unpack.
using TokenWay = std::vector<size_t>;

/// The work of one layer's experts, forward and backward.
struct ExpertWork {
  /// What this rank has in common with each of its group, in its two roles.
  const TokenSets *as_owner = nullptr, *as_host = nullptr;
  int64_t tokens = 0, per_token = 0, experts = 0;
  bool is_regular = true, is_weighed = false;

  /// Of one owner and host, in one round.
  int64_t choices = 0, capacity = 0;
  double even_choices = 0;
  bool may_overflow = false;

  std::map<ValueId, std::pair<ValueId, ValueId>> selected;
  std::map<ValueId, ValueId> in_slots;
  /// One CountTokens, as an owner, serves every all-to-all, so that a GPU's host has to fetch only its result.
  std::optional<ValueId> counts;

  void choose_room() {
    const int64_t held = std::ranges::max(*as_owner, {}, &TokenSet::experts).experts;
    const int64_t worst = tokens * std::min(per_token, held);
    even_choices = static_cast<double>(tokens * per_token * held) / static_cast<double>(experts);
    choices = std::min(worst, static_cast<int64_t>(std::ceil(expert_room_factor * even_choices)));
    capacity = std::min(tokens, choices);
    may_overflow = choices < worst;
  }
};

/// The share of an owner's tokens that go to one host.
float even_share(const CountTokens& count, int64_t per_token) {
  std::set<int64_t> hosts;
  for (const TokenSets* sets : {&count.outgoing, &count.incoming}) {
    for (const TokenSet& set : *sets) hosts.insert(set.first_expert);
  }
  return static_cast<float>(1 - std::pow(1 - 1 / static_cast<double>(hosts.size()), static_cast<double>(per_token)));
}

class RoomBounder {
 public:
  explicit RoomBounder(LocalSteps& local)
      : local_(local),
        old_(std::move(local.steps)),
        parts_(local.parts),
        maker_(parts_.size()),
        readers_(parts_.size()),
        parents_(old_.size()),
        is_member_(old_.size()),
        is_dropped_(old_.size()) {
    local_.steps.clear();
    std::iota(parents_.begin(), parents_.end(), 0);
    for (size_t index = 0; index < old_.size(); ++index) {
      for (const ValueId id : old_[index].reads()) readers_[id].push_back(index);
      for (const StepResult& result : old_[index].results) maker_[result.value] = maker_[result.value].value_or(index);
    }
  }

  std::vector<int> run() && {
    for (size_t index = 0; index < old_.size(); ++index) join_by_rows(index);
    std::vector<TokenWay> ways;
    for (size_t index = 0; index < old_.size(); ++index) {
      if (old_[index].as<UnpackTokens>() != nullptr) ways.push_back(way_to(index));
    }
    for (const TokenWay& way : ways) join_way(way);
    for (size_t index = 0; index < old_.size(); ++index) {
      if (is_member_[index]) describe(index, works_[root_of(index)]);
    }
    for (const TokenWay& way : ways) {
      if (is_member_[way.front()]) describe(way, works_[root_of(way.front())]);
    }
    for (auto& [root, work] : works_) {
      work.is_regular = work.is_regular && work.is_weighed && work.as_owner != nullptr && work.tokens > 0;
      if (work.is_regular) work.choose_room();
    }
    std::set<size_t> spared_counters;
    for (const TokenWay& way : ways) {
      size_slots(way);
      if (regular_work(way.front()) != nullptr) spared_counters.insert(counter_of(way));
    }
    for (size_t index = 0; index < old_.size(); ++index) {
      if (spared_counters.contains(index)) continue;
      ExpertWork* const work = regular_work(index);
      work != nullptr ? move_to_slots(index, *work) : local_.steps.push_back(std::move(old_[index]));
      mixtures_.resize(local_.steps.size(),
                       work != nullptr && work->may_overflow ? static_cast<int>(root_of(index)) : -1);
    }
    return std::move(mixtures_);
  }

 private:
  bool is_rows(ValueId id) const { return parts_[id].global.routed > 0; }

  size_t root_of(size_t index) {
    while (parents_[index] != index) index = parents_[index] = parents_[parents_[index]];
    return index;
  }

  void join(size_t one, size_t other) {
    is_member_[one] = is_member_[other] = true;
    parents_[root_of(one)] = root_of(other);
  }

  ExpertWork* regular_work(size_t index) {
    ExpertWork* const work = is_member_[index] ? &works_.at(root_of(index)) : nullptr;
    return work != nullptr && work->is_regular ? work : nullptr;
  }

  void join_by_rows(size_t index) {
    for (const ValueId id : old_[index].reads()) {
      if (is_rows(id)) join(index, maker_[id].value());
    }
  }

  TokenWay way_to(size_t unpack) const {
    TokenWay way = {unpack};
    while (old_[way.front()].as<PackTokens>() == nullptr)
      way.insert(way.begin(), maker_[old_[way.front()].inputs[0]].value());
    return way;
  }

  size_t counter_of(const TokenWay& way) const { return maker_[old_[way[1]].inputs[1]].value(); }

  /// The host's end of a way is dropped, since the experts take and give slots.
  void join_way(const TokenWay& way) {
    const StepResult& arrived = old_[way.back()].results[0];
    const ValueId sent = old_[way.front()].inputs[0];
    const auto dispatches = [&](size_t reader) { return old_[reader].as<Dispatch>() != nullptr; };
    const std::vector<size_t>& takers = readers_[arrived.value];
    const Step* const giver = maker_[sent] ? &old_[*maker_[sent]] : nullptr;
    if (!takers.empty() && std::ranges::all_of(takers, dispatches) && !arrived.accum_input) {
      for (const size_t taker : takers) join(way.back(), taker);
      is_dropped_[way.back()] = true;
    } else if (giver != nullptr && giver->as<Combine>() != nullptr && !giver->results[0].accum_input &&
               readers_[sent].size() == 1) {
      join(way.back(), *maker_[sent]);
      is_dropped_[way.front()] = true;
    } else {
      return;
    }
    for (const size_t index : way) join(index, way.back());
  }

  void describe(size_t index, ExpertWork& work) const {
    const Step& step = old_[index];
    if (step.as<Dispatch>() != nullptr) work.experts = step.as<Dispatch>()->experts;
    work.is_weighed = work.is_weighed || step.as<RoutedGated>() != nullptr || step.as<RoutedGatedGrad>() != nullptr;
  }

  void describe(const TokenWay& way, ExpertWork& work) const {
    const Step& pack = old_[way.front()];
    const CountTokens& count = *old_[counter_of(way)].as<CountTokens>();
    const TokenSets &as_owner = is_dropped_[way.front()] ? count.incoming : count.outgoing,
                    &as_host = is_dropped_[way.front()] ? count.outgoing : count.incoming;
    // A --shard rule may send tokens back by another way than they came.
    if (work.as_owner != nullptr && (*work.as_owner != as_owner || *work.as_host != as_host)) work.is_regular = false;
    work.as_owner = &as_owner;
    work.as_host = &as_host;
    work.tokens = pack.as<PackTokens>()->capacity;
    work.per_token = parts_[pack.inputs[1]].box.shape.back();
  }

  void size_slots(const TokenWay& way) {
    const Step& first = old_[way.front()];
    const PackTokens& pack = *first.as<PackTokens>();
    const ExpertWork* const work = regular_work(way.front());
    const int64_t capacity = work != nullptr ? work->capacity : pack.capacity;
    const float filled =
        even_share(*old_[counter_of(way)].as<CountTokens>(), parts_[first.inputs[1]].box.shape.back()) *
        static_cast<float>(pack.capacity) / static_cast<float>(std::max<int64_t>(1, capacity));
    for (const size_t index : std::span(way).first(way.size() - 1)) {
      Operand& slots = parts_[old_[index].results[0].value];
      slots.global.shape[2] = slots.box.shape[2] = capacity;
      slots.filled = filled;
    }
  }

  ValueId add_whole(DType dtype, const Shape& shape) { return local_.add({{dtype, shape}, Box::whole(shape)}); }

  ValueId add_slots_for(ValueId tokens, const ExpertWork& work) {
    const Operand& part = parts_[tokens];
    return add_whole(part.global.dtype, {1, std::ssize(*work.as_host), work.capacity, part.box.shape.back()});
  }

  /// The first round's ids, by token and in slots.
  std::pair<ValueId, ValueId> select(ValueId ids, ExpertWork& work, const Place& place) {
    if (const auto known = work.selected.find(ids); known != work.selected.end()) return known->second;
    TokenSets hosts;
    for (const TokenSet& set : *work.as_owner) {
      if (std::ranges::count(hosts, set.first_expert, &TokenSet::first_expert) == 0) hosts.push_back(set);
    }
    const int64_t owners = std::ssize(*work.as_host);
    const ValueId kept = local_.add(parts_[ids]);
    const ValueId in_slots = local_.add({parts_[ids].global, Box::whole({owners, work.capacity, work.per_token})});
    const ValueId loads = add_whole(DType::i32, {owners, std::ssize(hosts)});
    local_.steps.push_back({std::make_shared<SelectRound>(*work.as_host, hosts, work.choices, work.capacity, true),
                            {ids},
                            {{kept}, {in_slots}, {loads}},
                            place});
    if (!work.counts) {
      work.counts = add_whole(DType::i32, {1, 2, owners});
      local_.steps.push_back(
          {std::make_shared<CountTokens>(*work.as_owner, *work.as_host, 1), {kept}, {{*work.counts}}, place});
    }
    return work.selected[ids] = {kept, in_slots};
  }

  /// For what a host has of all its group's tokens, such as their weights.
  ValueId pack_at_host(ValueId tokens, ValueId ids, ExpertWork& work, const Place& place) {
    if (const auto known = work.in_slots.find(tokens); known != work.in_slots.end()) return known->second;
    const ValueId slots = add_slots_for(tokens, work);
    local_.steps.push_back(
        {std::make_shared<PackTokens>(*work.as_host, 1, work.capacity), {tokens, ids}, {{slots}}, place});
    return work.in_slots[tokens] = slots;
  }

  void move_to_slots(size_t index, ExpertWork& work) {
    Step step = old_[index];
    for (const StepResult& result : step.results) {
      if (!is_rows(result.value)) continue;
      Operand& rows = parts_[result.value];
      rows.global.routed = 1;
      rows.box.shape[1] = std::ssize(*work.as_host);
      rows.box.shape[2] = work.choices;
      rows.filled = static_cast<float>(work.even_choices / static_cast<double>(work.choices));
    }
    if (const auto* all_to_all = step.as<RaggedAllToAll>()) {
      const auto own = std::make_shared<RaggedAllToAll>(*all_to_all);
      own->reverses_counts = is_dropped_[*maker_[step.inputs[0]]];
      own->original = all_to_all;
      step.op = own;
      step.inputs[1] = work.counts.value();
    }
    if (is_dropped_[index]) {
      if (step.as<UnpackTokens>() != nullptr) work.in_slots[step.results[0].value] = step.inputs[0];
      return;
    }
    const auto ids = std::ranges::find(step.inputs, DType::i32, [&](ValueId id) { return parts_[id].global.dtype; });
    if (ids == step.inputs.end() || step.as<RaggedAllToAll>() != nullptr)
      return local_.steps.push_back(std::move(step));

    const auto [kept, in_slots] = select(*ids, work, step.place);
    const auto* pack = step.as<PackTokens>();
    *ids = pack != nullptr || step.as<UnpackTokens>() != nullptr ? kept : in_slots;
    if (pack != nullptr) step.op = std::make_shared<PackTokens>(pack->outgoing, pack->senders, work.capacity);
    const bool weighs = step.as<RoutedGated>() != nullptr || step.as<RoutedGatedGrad>() != nullptr;
    if (weighs || step.as<Dispatch>() != nullptr) {
      ValueId& tokens = step.inputs[weighs ? 2 : 0];
      tokens = pack_at_host(tokens, kept, work, step.place);
    }
    if (step.as<Combine>() == nullptr && step.as<RoutedGatedGrad>() == nullptr)
      return local_.steps.push_back(std::move(step));

    const StepResult by_token = step.results.back();
    const std::vector<size_t>& readers = readers_[by_token.value];
    const bool is_sent = readers.size() == 1 && is_dropped_[readers[0]];
    const ValueId slots = is_sent ? old_[readers[0]].results[0].value : add_slots_for(by_token.value, work);
    step.results.back() = {slots};
    local_.steps.push_back(step);
    if (is_sent) return;
    const Shape& shape = parts_[by_token.value].global.shape;
    local_.steps.push_back({std::make_shared<UnpackTokens>(*work.as_host, Shape{shape[0], shape[1]}),
                            {slots, kept},
                            {by_token},
                            step.place});
  }

  LocalSteps& local_;
  std::vector<Step> old_;
  std::vector<Operand>& parts_;
  std::vector<std::optional<size_t>> maker_;
  std::vector<std::vector<size_t>> readers_;
  /// Steps that share rows or slots form a set, which is known by its root.
  std::vector<size_t> parents_;
  std::vector<bool> is_member_, is_dropped_;
  std::map<size_t, ExpertWork> works_;
  std::vector<int> mixtures_;
};

}  // namespace

std::vector<int> bound_expert_room(LocalSteps& local) {
  const auto exchanges = [](const Step& step) { return step.as<PackTokens>() != nullptr; };
  return std::ranges::any_of(local.steps, exchanges) ? RoomBounder(local).run() : std::vector(local.steps.size(), -1);
}

}  // namespace weft
