#include "weft/transfer/exchange.h"

#include <algorithm>
#include <utility>

#include "weft/base/error.h"

namespace weft {
namespace {

/// Up to here an all-reduce is one round in which all send everything to all: fewer waits matter more than bytes.
constexpr uint64_t direct_all_reduce_bytes = 2 * Route::packet_bytes;

/// A large all-reduce goes segment by segment, so that a sum is still in cache when it is passed on. This is one
/// member's share of a segment.
constexpr int64_t segment_share_bytes = 4 * Route::packet_bytes;

bool all_equal(const std::vector<Box>& boxes, const Box& box) {
  return std::all_of(boxes.begin(), boxes.end(), [&](const Box& other) { return other == box; });
}

void check_reduction(const ExchangeSpec& spec) {
  if (spec.dtype != DType::f32 && spec.dtype != DType::bf16 && spec.dtype != DType::f16) {
    fail("an exchange cannot reduce {}", to_string(spec.dtype));
  }
  if (!all_equal(spec.sources, spec.sources[0])) fail("the members of a reduction must hold the same box");
  for (const Box& box : spec.destinations) {
    if (!encloses(spec.sources[0], box)) fail("a member of a reduction wants elements that the group does not hold");
  }
}

/// Checks the description, and returns the place of `rank` in the group.
size_t checked_member(const ExchangeSpec& spec, int rank) {
  const auto found = std::find(spec.ranks.begin(), spec.ranks.end(), rank);
  if (found == spec.ranks.end()) fail("rank {} is not a member of the exchange", rank);
  std::vector<int> sorted = spec.ranks;
  std::sort(sorted.begin(), sorted.end());
  if (sorted[0] < 0 || std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) {
    fail("the ranks of an exchange must be distinct and not negative");
  }
  for (const std::vector<Box>* boxes : {&spec.sources, &spec.destinations}) {
    if (boxes->size() != spec.ranks.size()) fail("an exchange needs a source and a destination for each member");
    for (const Box& box : *boxes) {
      const size_t dims = spec.sources[0].shape.size();
      if (box.shape.size() != dims || box.origin.size() != dims) fail("an exchange's boxes must be of one tensor");
    }
  }
  if (spec.reduction) check_reduction(spec);
  return found - spec.ranks.begin();
}

/// What `receiver` takes from each member: all it can from itself, then from the members that follow it, in a circle.
std::vector<std::vector<Box>> assign_suppliers(const ExchangeSpec& spec, size_t receiver) {
  std::vector<std::vector<Box>> supplied(spec.ranks.size());
  std::vector<Box> wanted = {spec.destinations[receiver]};
  for (size_t step = 0; step < supplied.size() && !wanted.empty(); ++step) {
    const size_t supplier = (receiver + step) % supplied.size();
    supplied[supplier] = carve(wanted, spec.sources[supplier]);
  }
  if (!wanted.empty()) {
    fail("rank {} wants the element {}, which no member holds", spec.ranks[receiver], to_string(wanted[0].origin));
  }
  return supplied;
}

void add_stream(std::vector<PeerStream>& streams, int peer, const std::vector<Box>& parts, const Box& buffer) {
  PeerStream stream{peer, {}};
  for (const Box& part : parts) {
    if (part.size() > 0) stream.parts.emplace_back(part, buffer);
  }
  if (!stream.parts.empty()) streams.push_back(std::move(stream));
}

/// Everything except the member's own part.
Round plan_transfers(const ExchangeSpec& spec, size_t member, const Box& source_buffer) {
  Round round;
  const std::vector<std::vector<Box>> supplied = assign_suppliers(spec, member);
  for (size_t step = 1; step < spec.ranks.size(); ++step) {
    const size_t other = (member + step) % spec.ranks.size();
    add_stream(round.receives, spec.ranks[other], supplied[other], spec.destinations[member]);
    if (intersect(spec.sources[member], spec.destinations[other]).size() == 0) continue;
    add_stream(round.sends, spec.ranks[other], assign_suppliers(spec, other)[member], source_buffer);
  }
  return round;
}

Round plan_copy(const ExchangeSpec& spec, size_t member) {
  Round round = plan_transfers(spec, member, spec.sources[member]);
  const Box own = intersect(spec.sources[member], spec.destinations[member]);
  round.own_from = Runs(own, spec.sources[member]);
  round.own_to = Runs(own, spec.destinations[member]);
  return round;
}

Round plan_reduction(const ExchangeSpec& spec, size_t member, const Box& destination_buffer) {
  Round round;
  for (size_t step = 1; step < spec.ranks.size(); ++step) {
    const size_t other = (member + step) % spec.ranks.size();
    add_stream(round.sends, spec.ranks[other], {spec.destinations[other]}, spec.sources[member]);
  }
  round.own_from = Runs(spec.destinations[member], spec.sources[member]);
  round.own_to = Runs(spec.destinations[member], destination_buffer);
  round.reduction = spec.reduction;
  round.terms = spec.ranks;
  return round;
}

/// An all-reduce of `size` contiguous elements, as a reduce-scatter and an all-gather.
std::vector<Round> plan_segment(const ExchangeSpec& spec, size_t member, int64_t size) {
  const Box segment = Box::whole({size});
  const int64_t members = std::ssize(spec.ranks);
  ExchangeSpec flat{spec.ranks, std::vector<Box>(members, segment), {}, spec.dtype, spec.reduction};
  for (int64_t share = 0; share < members; ++share) {
    const int64_t begin = split_point(size, members, share);
    flat.destinations.push_back({{begin}, {split_point(size, members, share + 1) - begin}});
  }
  Round scatter = plan_reduction(flat, member, segment);
  std::swap(flat.sources, flat.destinations);
  Round gather = plan_transfers(flat, member, segment);
  gather.within_destination = true;
  return {std::move(scatter), std::move(gather)};
}

int64_t sent_elements(const Round& round) {
  int64_t count = 0;
  for (const PeerStream& stream : round.sends) {
    for (const Runs& part : stream.parts) count += part.size();
  }
  return count;
}

}  // namespace

ExchangeSpec ExchangeSpec::all_reduce(std::vector<int> ranks, const Shape& shape, DType dtype, Reduction reduction) {
  const std::vector<Box> boxes(ranks.size(), Box::whole(shape));
  return {std::move(ranks), boxes, boxes, dtype, reduction};
}

Exchange::Exchange(const ExchangeSpec& spec, int rank) : rank_(rank), dtype_(spec.dtype) {
  const size_t member = checked_member(spec, rank);
  highest_rank_ = *std::max_element(spec.ranks.begin(), spec.ranks.end());
  if (!spec.reduction) {
    sweeps_.push_back({{plan_copy(spec, member)}});
  } else if (all_equal(spec.destinations, spec.sources[0])) {
    plan_all_reduce(spec, member);
  } else {
    sweeps_.push_back({{plan_reduction(spec, member, spec.destinations[member])}});
  }
  for (const Sweep& sweep : sweeps_) {
    for (const Round& round : sweep.rounds) sent_bytes_ += sweep.repeats * sent_elements(round) * byte_size(dtype_);
  }
}

void Exchange::plan_all_reduce(const ExchangeSpec& spec, size_t member) {
  const int64_t size = spec.sources[0].size();
  if (size * byte_size(dtype_) * (spec.ranks.size() - 1) <= direct_all_reduce_bytes) {
    Round round = plan_reduction(spec, member, spec.destinations[member]);
    round.overwrites_sent = true;
    sweeps_.push_back({{std::move(round)}});
    return;
  }
  const int64_t segment = segment_share_bytes / static_cast<int64_t>(byte_size(dtype_)) * std::ssize(spec.ranks);
  const int64_t rest = size % segment;
  sweeps_.push_back({plan_segment(spec, member, segment), 0, size / segment, segment});
  sweeps_.push_back({plan_segment(spec, member, rest), size - rest});
}

}  // namespace weft
