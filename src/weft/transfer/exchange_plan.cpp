#include "weft/transfer/exchange_plan.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/host_routing.h"
#include "weft/transfer/combine.h"

namespace weft {
namespace {

/// While a member sends no more than this, waits cost more than bytes.
constexpr int64_t small_exchange_bytes = 64 << 10;
/// Up to this many members, a message to each of them is quicker than passing data on.
constexpr int64_t few_members = 8;
/// Runs of at least this length travel one by one, straight from and into their buffers.
constexpr int64_t long_run_bytes = 16 << 10;

bool all_equal(const std::vector<Box>& boxes, const Box& box) {
  return std::ranges::all_of(boxes, [&](const Box& other) { return other == box; });
}

void check_reduction(const ExchangeSpec& spec) {
  if (spec.dtype != DType::f32 && spec.dtype != DType::bf16 && spec.dtype != DType::f16 &&
      spec.dtype != DType::binned) {
    fail("an exchange cannot reduce {}", to_string(spec.dtype));
  }
  if (!all_equal(spec.sources, spec.sources[0])) fail("the members of a reduction must hold the same box");
  for (const Box& box : spec.destinations) {
    if (!encloses(spec.sources[0], box)) fail("a member of a reduction wants elements that the group does not hold");
  }
}

void check_boxes(const ExchangeSpec& spec) {
  for (const std::vector<Box>* boxes : {&spec.sources, &spec.destinations}) {
    if (boxes->size() != spec.ranks.size()) fail("an exchange needs a source and a destination for each member");
    for (const Box& box : *boxes) {
      const size_t dims = spec.sources[0].shape.size();
      if (box.shape.size() != dims || box.origin.size() != dims) fail("an exchange's boxes must be of one tensor");
    }
  }
  if (spec.reduction) check_reduction(spec);
}

/// How many of the part's elements lie side by side in the buffer.
int64_t contiguous_length(const Box& part, const Box& buffer) {
  int64_t length = 1;
  for (size_t dim = part.shape.size(); dim-- > 0;) {
    length *= part.shape[dim];
    if (part.shape[dim] != buffer.shape[dim]) break;
  }
  return length;
}

int64_t start_of_only_run(const Runs& runs) {
  if (runs.size() == 0) return Leg::none;
  const auto offset_of = [&](int64_t position) {
    int64_t found = 0;
    runs.for_each(position, position + 1, [&](int64_t, int64_t offset, int64_t) { found = offset; });
    return found;
  };
  return offset_of(runs.size() - 1) - offset_of(0) == runs.size() - 1 ? offset_of(0) : Leg::none;
}

/// The rank of the only member whose box has elements, or -1.
int only_holder(const ExchangeSpec& spec, const std::vector<Box>& boxes) {
  const auto has_elements = [](const Box& box) { return box.size() > 0; };
  if (std::ranges::count_if(boxes, has_elements) != 1) return -1;
  return spec.ranks[std::ranges::find_if(boxes, has_elements) - boxes.begin()];
}

CollectiveLabel label_of(const ExchangeSpec& spec) {
  using enum CollectiveLabel::Kind;
  CollectiveLabel::Fields fields{.kind = reshard, .dtype = spec.dtype, .reduction = spec.reduction};
  const bool to_all = all_equal(spec.destinations, spec.destinations[0]);
  if (const int giver = only_holder(spec, spec.sources); giver >= 0) {
    fields.kind = to_all ? broadcast : scatter;
    fields.root = giver;
  } else if (const int taker = only_holder(spec, spec.destinations); taker >= 0) {
    fields.kind = spec.reduction ? reduce : gather;
    fields.root = taker;
  } else if (to_all) {
    fields.kind = spec.is_barrier ? barrier : spec.reduction ? all_reduce : all_gather;
  } else if (spec.reduction) {
    fields.kind = reduce_scatter;
  }
  std::vector<int64_t> details(spec.ranks.begin(), spec.ranks.end());
  details.push_back(spec.algorithm ? static_cast<int64_t>(*spec.algorithm) : -1);
  for (const std::vector<Box>* boxes : {&spec.sources, &spec.destinations}) {
    for (const Box& box : *boxes) {
      fields.count = std::max(fields.count, box.size());
      details.insert(details.end(), box.origin.begin(), box.origin.end());
      details.insert(details.end(), box.shape.begin(), box.shape.end());
    }
  }
  return CollectiveLabel::of(fields, details);
}

/// For the legs of one lane of an algorithm that passes data on.
uint32_t sum_channel(int lane) { return 2 * lane + 1; }
uint32_t result_channel(int lane) { return 2 * lane + 2; }

class ExchangePlanner {
 public:
  ExchangePlanner(const ExchangeSpec& spec, int member, std::span<const int> hosts)
      : spec_(spec),
        own_(member),
        members_(static_cast<int>(spec.ranks.size())),
        all_(members_),
        by_host_(members_by_host(spec.ranks, hosts)) {
    std::iota(all_.begin(), all_.end(), 0);
  }

  ExchangePlan plan() {
    if (spec_.reduction && all_equal(spec_.destinations, spec_.sources[0])) {
      all_reduce();
    } else if (spec_.reduction) {
      reduce_scatter();
    } else if (all_want_the_same_pieces()) {
      share_pieces();
    } else if (bundles_pay()) {
      copy_in_bundles();
    } else {
      copy_directly();
    }
    plan_.label = label_of(spec_);
    plan_.greets = unless_opened(own_ + 1, true);
    plan_.greeted_by = unless_opened(own_ + members_ - 1, false);
    for (Leg& leg : plan_.legs) {
      leg.from_start = start_of_only_run(leg.from);
      leg.to_start = start_of_only_run(leg.to);
    }
    return std::move(plan_);
  }

 private:
  int64_t bytes_of(const Box& box) const { return box.size() * static_cast<int64_t>(byte_size(spec_.dtype)); }
  int hosts() const { return static_cast<int>(by_host_.size()); }

  /// A neighbour's rank, unless a leg to or from it is on the opening channel.
  int unless_opened(int place, bool sends) const {
    const int rank = spec_.ranks[place % members_];
    const auto opens = [&](const Leg& leg) {
      return leg.peer == rank && leg.channel == opening_channel && (leg.kind == Leg::Kind::send) == sends;
    };
    return members_ == 1 || std::ranges::any_of(plan_.legs, opens) ? Leg::none : rank;
  }

  /// `bytes` is what each member must get from the others.
  Algorithm choose(int64_t bytes, bool has_one_root) const {
    if (spec_.algorithm) return *spec_.algorithm;
    if (bytes <= small_exchange_bytes) {
      return has_one_root && members_ > few_members ? Algorithm::tree : Algorithm::direct;
    }
    if (hosts() == 1) return Algorithm::direct;
    if (hosts() < members_) {
      const bool is_narrow_sum = spec_.reduction && spec_.dtype != sum_type(spec_.dtype);
      return !is_narrow_sum || narrow_sums_go_hosts_first(members_, hosts()) ? Algorithm::hosts_first
                                                                             : Algorithm::direct;
    }
    return members_ > (has_one_root && !spec_.reduction ? 2 : few_members) ? Algorithm::ring : Algorithm::direct;
  }

  int add(Leg leg) {
    plan_.legs.push_back(std::move(leg));
    return static_cast<int>(plan_.legs.size()) - 1;
  }

  /// This member's end of a part's way from one buffer to another. `run` is the shortest contiguous length on the way.
  Leg make_leg(Leg::Kind kind, int other, uint32_t channel, const Box& part, const Box& buffer, int64_t run) const {
    Leg leg{.kind = kind, .peer = spec_.ranks[other], .channel = channel, .size = part.size()};
    (kind == Leg::Kind::send ? leg.from : leg.to) = Runs(part, buffer);
    leg.stretch = run * static_cast<int64_t>(byte_size(spec_.dtype)) >= long_run_bytes ? run : leg.size;
    leg.staged = kind == Leg::Kind::term || leg.stretch > contiguous_length(part, buffer);
    return leg;
  }

  /// Adds this member's end, if it is one.
  int add_collective(int sender, const Box& from, int receiver, uint32_t channel, const Box& part) {
    const Box& to = spec_.destinations[receiver];
    const int64_t run = std::min(contiguous_length(part, from), contiguous_length(part, to));
    if (sender == own_) return add(make_leg(Leg::Kind::send, receiver, channel, part, from, run));
    return add(make_leg(Leg::Kind::receive, sender, channel, part, to, run));
  }

  void add_own_copy() {
    const Box part = intersect(spec_.sources[own_], spec_.destinations[own_]);
    if (part.size() == 0) return;
    add({.kind = Leg::Kind::copy,
         .from = {part, spec_.sources[own_]},
         .to = {part, spec_.destinations[own_]},
         .size = part.size(),
         .stretch = part.size()});
  }

  /// What `receiver` takes from each member: all it can from itself, then from those that follow it, in a circle.
  std::vector<std::vector<Box>> assign_suppliers(int receiver) const {
    std::vector<std::vector<Box>> supplied(members_);
    std::vector<Box> wanted = {spec_.destinations[receiver]};
    for (int step = 0; step < members_ && !wanted.empty(); ++step) {
      const int supplier = (receiver + step) % members_;
      supplied[supplier] = carve(wanted, spec_.sources[supplier]);
    }
    if (!wanted.empty()) {
      fail("rank {} wants the element {}, which no member holds", spec_.ranks[receiver], to_string(wanted[0].origin));
    }
    return supplied;
  }

  void copy_directly() {
    const auto add_parts = [&](int sender, int receiver, const std::vector<Box>& parts) {
      for (uint32_t i = 0; i < parts.size(); ++i) add_collective(sender, spec_.sources[sender], receiver, i, parts[i]);
    };
    const std::vector<std::vector<Box>> supplied = assign_suppliers(own_);
    for (int step = 1; step < members_; ++step) {
      const int other = (own_ + step) % members_;
      if (intersect(spec_.sources[own_], spec_.destinations[other]).size() > 0) {
        add_parts(own_, other, assign_suppliers(other)[own_]);
      }
      add_parts(other, own_, supplied[other]);
    }
    add_own_copy();
  }

  /// Whether every member has one small piece for every other, and the hosts have enough members.
  bool bundles_pay() const {
    if (spec_.algorithm ? spec_.algorithm != Algorithm::hosts_first || hosts() == 1
                        : !all_to_all_bundles(members_, hosts()))
      return false;
    for (const Box& wanted : spec_.destinations) {
      int64_t offered = 0;
      for (const Box& source : spec_.sources) {
        const Box piece = intersect(source, wanted);
        if (piece.size() == 0 || bytes_of(piece) > most_bundled_bytes) return false;
        offered += piece.size();
      }
      if (offered != wanted.size()) return false;
    }
    return true;
  }

  void copy_in_bundles() {
    assign_suppliers(own_);
    plan_.algorithm = Algorithm::hosts_first;
    plan_.bundles = true;
    for (int step = 1; step < members_; ++step) {
      const int other = (own_ + step) % members_;
      for (const auto& [from, to] : {std::pair(own_, other), std::pair(other, own_)}) {
        add_collective(from, spec_.sources[from], to, opening_channel,
                       intersect(spec_.sources[from], spec_.destinations[to]));
      }
    }
    add_own_copy();
  }

  /// An all-gather or a broadcast: each wanted element has one holder.
  bool all_want_the_same_pieces() const {
    const Box& whole = spec_.destinations[0];
    if (!all_equal(spec_.destinations, whole)) return false;
    assign_suppliers(0);
    int64_t held = 0;
    for (const Box& source : spec_.sources) held += intersect(source, whole).size();
    return held == whole.size();
  }

  void share_pieces() {
    const Box& whole = spec_.destinations[0];
    const auto holds = [&](const Box& source) { return intersect(source, whole).size() > 0; };
    plan_.algorithm = choose(bytes_of(whole), std::ranges::count_if(spec_.sources, holds) == 1);
    for (int step = 0; step < members_; ++step) {
      const int holder = (own_ + step) % members_;
      if (holds(spec_.sources[holder])) spread(intersect(spec_.sources[holder], whole), holder, holder, Leg::none);
    }
    add_own_copy();
  }

  /// Whom each member gets a piece from. `lane` spreads the pieces over the ranks of a host.
  std::vector<int> suppliers_for(int root, int lane) const {
    std::vector<int> supplier(members_, root);
    for (int step = 1; step < members_; ++step) {
      const int nearer = plan_.algorithm == Algorithm::ring ? step - 1 : (step - 1) / 4;
      if (plan_.algorithm != Algorithm::direct) supplier[(root + step) % members_] = (root + nearer) % members_;
    }
    if (plan_.algorithm != Algorithm::hosts_first) return supplier;
    int first = 0;
    while (by_host_[first].back() < root) ++first;
    for (int step = 0, previous = root; step < hosts(); ++step) {
      const std::vector<int>& host = by_host_[(first + step) % hosts()];
      const int gate = step == 0 ? root : host[lane % host.size()];
      for (const int member : host) supplier[member] = gate;
      supplier[gate] = std::exchange(previous, gate);
    }
    return supplier;
  }

  /// Takes a piece from `root` to all. `last` is the leg that last had this member's piece in hand, in a reduction.
  void spread(const Box& piece, int root, int lane, int last) {
    const std::vector<int> supplier = suppliers_for(root, lane);
    const auto origin = [&](int member) -> const Box& {
      return member == root && !spec_.reduction ? spec_.sources[member] : spec_.destinations[member];
    };
    const bool is_one_hop = plan_.algorithm == Algorithm::direct && !spec_.reduction;
    const uint32_t channel = is_one_hop ? opening_channel : result_channel(lane);
    if (own_ != root) {
      const int arrival = add_collective(supplier[own_], origin(supplier[own_]), own_, channel, piece);
      plan_.legs[arrival].after = last;
      plan_.legs[arrival].only_in_place = last != Leg::none && !plan_.legs[last].sends_result;
      last = arrival;
    }
    for (int step = 1; step < members_; ++step) {
      const int other = (own_ + step) % members_;
      if (other == root || supplier[other] != own_) continue;
      Leg& onward = plan_.legs[add_collective(own_, origin(own_), other, channel, piece)];
      onward.sends_result = last != Leg::none;
      onward.after = last;
    }
  }

  /// `reducer` combines the part over `givers`, in their order. Returns this member's leg in that, if it has one.
  int add_sum(const Box& part, int reducer, const std::vector<int>& givers, uint32_t channel) {
    const Box& source = spec_.sources[0];
    const int64_t run = contiguous_length(part, source);
    if (reducer != own_) {
      if (std::ranges::count(givers, own_) == 0) return Leg::none;
      return add(make_leg(Leg::Kind::send, reducer, channel, part, source, run));
    }
    Leg sum = make_leg(Leg::Kind::reduce, own_, channel, part,
                       encloses(spec_.destinations[own_], part) ? spec_.destinations[own_] : part, run);
    sum.from = Runs(part, source);
    sum.staged = false;
    for (const int giver : givers) {
      sum.terms.push_back(giver == own_ ? Leg::none
                                        : add(make_leg(Leg::Kind::term, giver, channel, part, source, run)));
    }
    return add(std::move(sum));
  }

  void reduce_directly() {
    for (int step = 1; step <= members_; ++step) {
      const int reducer = (own_ + step) % members_;
      if (spec_.destinations[reducer].size() > 0) add_sum(spec_.destinations[reducer], reducer, all_, opening_channel);
    }
  }

  /// Each host adds its terms to the sum of the hosts before it, which keeps the order of one sum over all members.
  void sum_from_host_to_host(const Box& slice, int lane) {
    int last = Leg::none;
    int reducer = Leg::none;
    for (std::vector<int> givers : by_host_) {
      const int previous = std::exchange(reducer, givers[lane % givers.size()]);
      if (previous != Leg::none) givers.insert(givers.begin(), previous);
      const int leg = add_sum(slice, reducer, givers, sum_channel(lane));
      if (previous == own_) {
        plan_.legs[leg].sends_result = true;
        plan_.legs[leg].after = last;
      }
      if (leg != Leg::none) last = leg;
    }
    spread(slice, reducer, lane, last);
  }

  /// The same chain where only `owner` has room for the sum, and so the others relay it. Returns this member's leg in
  /// it.
  int relay_from_host_to_host(const Box& part, int owner, int lane) {
    std::vector<int> chain;
    for (const std::vector<int>& host : by_host_) chain.push_back(host[lane % host.size()]);
    if (owner >= by_host_.back().front()) chain.back() = owner;
    int host = 0;
    while (own_ > by_host_[host].back()) ++host;
    std::vector<int> givers = by_host_[host];
    if (host > 0) givers.insert(givers.begin(), chain[host - 1]);
    const int leg = add_sum(part, chain[host], givers, sum_channel(lane));
    const bool is_last = host + 1 == hosts();
    if (own_ == chain[host] && host > 0) plan_.legs[plan_.legs[leg].terms[0]].is_partial = true;
    if (own_ == chain[host] && !(is_last && own_ == owner)) {
      Leg& relay = plan_.legs[leg];
      relay.kind = Leg::Kind::send;
      relay.peer = spec_.ranks[is_last ? owner : chain[host + 1]];
      relay.channel = is_last ? result_channel(lane) : sum_channel(lane);
      relay.is_partial = !is_last;
      relay.staged = true;
    }
    if (own_ == owner && chain.back() != owner) {
      add(make_leg(Leg::Kind::receive, chain.back(), result_channel(lane), part, part,
                   contiguous_length(part, spec_.sources[0])));
    }
    return leg;
  }

  void reduce_scatter() {
    plan_.relays = choose(bytes_of(spec_.sources[0]), false) == Algorithm::hosts_first;
    if (!plan_.relays) return reduce_directly();
    plan_.algorithm = Algorithm::hosts_first;
    for (const int owner : all_) {
      if (spec_.destinations[owner].size() > 0) relay_from_host_to_host(spec_.destinations[owner], owner, owner);
    }
  }

  void all_reduce() {
    const int64_t size = spec_.sources[0].size();
    const int64_t bytes = bytes_of(spec_.sources[0]);
    spec_.sources = spec_.destinations = std::vector(members_, Box::whole({size}));
    if (members_ == 1) return add_own_copy();
    plan_.algorithm = choose(bytes, true);
    // The destination is too narrow to hold a sum that is not finished.
    plan_.relays = plan_.algorithm == Algorithm::hosts_first && spec_.dtype != sum_type(spec_.dtype);
    if (plan_.algorithm == Algorithm::direct && bytes * (members_ - 1) <= small_exchange_bytes) {
      plan_.snapshot = size;
      return reduce_directly();
    }
    int slices = plan_.algorithm == Algorithm::tree ? 1 : members_;
    if (plan_.algorithm == Algorithm::hosts_first) {
      slices = static_cast<int>(std::ranges::max(by_host_, {}, &std::vector<int>::size).size());
    }
    for (int lane = 0; lane < slices; ++lane) {
      // Slices start at whole cache lines.
      const auto border = [&](int index) {
        return std::min(size, 32 * split_point(ceil_div(size, 32), slices, index));
      };
      const Box slice{{border(lane)}, {border(lane + 1) - border(lane)}};
      if (slice.size() == 0) continue;
      if (plan_.relays) {
        const int reducer = by_host_.back()[lane % by_host_.back().size()];
        spread(slice, reducer, lane, relay_from_host_to_host(slice, reducer, lane));
      } else if (plan_.algorithm == Algorithm::hosts_first) {
        sum_from_host_to_host(slice, lane);
      } else {
        spread(slice, lane, lane, add_sum(slice, lane, all_, sum_channel(lane)));
      }
    }
  }

  ExchangeSpec spec_;
  int own_;
  int members_;
  std::vector<int> all_;
  std::vector<std::vector<int>> by_host_;
  ExchangePlan plan_;
};

}  // namespace

int place_in_group(std::span<const int> ranks, int rank, int job_size) {
  const std::set<int> distinct(ranks.begin(), ranks.end());
  if (!distinct.contains(rank)) fail("rank {} is not a member of the group", rank);
  if (distinct.size() != ranks.size() || *distinct.begin() < 0 || *distinct.rbegin() >= job_size) {
    fail("the ranks of a group must be distinct, and from 0 to {}", job_size - 1);
  }
  return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
}

std::vector<std::vector<int>> members_by_host(std::span<const int> ranks, std::span<const int> hosts) {
  std::vector<std::vector<int>> by_host;
  for (int member = 0; member < std::ssize(ranks); ++member) {
    if (member == 0 || hosts[ranks[member]] != hosts[ranks[member - 1]]) by_host.emplace_back();
    by_host.back().push_back(member);
  }
  return by_host;
}

ExchangeSpec ExchangeSpec::all_reduce(std::vector<int> ranks, const Shape& shape, DType dtype, Reduction reduction) {
  const std::vector<Box> boxes(ranks.size(), Box::whole(shape));
  return {std::move(ranks), boxes, boxes, dtype, reduction};
}

int64_t ExchangePlan::sent_elements() const {
  int64_t count = 0;
  for (const Leg& leg : legs) count += leg.kind == Leg::Kind::send ? leg.size : 0;
  return count;
}

ExchangePlan plan_exchange(const ExchangeSpec& spec, int rank, std::span<const int> hosts) {
  const int member = place_in_group(spec.ranks, rank, static_cast<int>(hosts.size()));
  check_boxes(spec);
  return ExchangePlanner(spec, member, hosts).plan();
}

}  // namespace weft
