// Every collective is an exchange: each member of a group holds one box of a global tensor and wants another. A
// member's plan is a list of legs that proceed side by side, a chunk at a time, each as far as the one that it follows
// allows.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "weft/base/dtype.h"
#include "weft/base/region.h"
#include "weft/transfer/label.h"

namespace weft {

/// They differ in who passes what to whom, and never in the order of a sum.
enum class Algorithm : uint8_t {
  direct,       ///< Data goes straight to whoever wants it. A large all-reduce sums a slice on each member first.
  ring,         ///< What all want is passed from each member to the next.
  tree,         ///< It spreads along a tree. An all-reduce sums on the first member.
  hosts_first,  ///< Sums grow from host to host, and a result enters each host once. An all-to-all goes in Bundles.
};

/// All members give the same description. Buffers are dense and row-major over their boxes.
///
/// Without a reduction, each wanted element is copied from a member that holds it, by choice from the member itself:
/// all-gather, all-to-all, permute, slice. With one, all sources are the same box, and each wanted element combines
/// the members' values in group order, in fp32: reduce-scatter, or all-reduce if every member wants the whole source.
struct ExchangeSpec {
  std::vector<int> ranks;
  std::vector<Box> sources;       ///< One for each of `ranks`.
  std::vector<Box> destinations;  ///< Likewise.
  DType dtype = DType::f32;       ///< Reductions need f32, bf16 or f16.
  std::optional<Reduction> reduction;
  /// Chosen by size and topology unless given. There is a choice only where all members want the same, and in a
  /// reduce-scatter or an all-to-all of small pieces, between `direct` and `hosts_first`.
  std::optional<Algorithm> algorithm;
  /// Only changes what an error calls it.
  bool is_barrier = false;

  static ExchangeSpec all_reduce(std::vector<int> ranks, const Shape& shape, DType dtype = DType::f32,
                                 Reduction reduction = Reduction::sum);
};

/// Each member's first message on this channel goes to the next member, and waits for nothing. So whatever two of them
/// take the collective to be, they compare their labels.
inline constexpr uint32_t opening_channel = 0;

struct Leg {
  enum class Kind : uint8_t { send, receive, term, reduce, copy };
  static constexpr int none = -1;

  Kind kind;
  int peer = none;
  /// Tells apart the legs between two ranks.
  uint32_t channel = 0;
  /// The elements in the buffer that is read, and in the one that is written. A term is only handed to its `reduce`.
  Runs from;
  Runs to;
  /// Where they start, if they are one run, which spares small exchanges the divisions in Runs.
  int64_t from_start = none;
  int64_t to_start = none;
  int64_t size = 0;
  /// No chunk crosses a multiple of this. Both ends agree on it.
  int64_t stretch = 0;
  /// Whether this end's chunks lie scattered, and so go through staging memory.
  bool staged = false;
  bool sends_result = false;
  /// Whether it carries a sum that is not finished, and so fp32.
  bool is_partial = false;
  /// The leg that must be done with an element first, and whether that matters only if both buffers are one.
  int after = none;
  bool only_in_place = false;
  /// For a reduce: the legs of its terms in order, with `none` for this member's own. A send that has terms is a relay:
  /// it makes their sum in its staging memory, and passes that on.
  std::vector<int> terms;
};

struct ExchangePlan {
  Algorithm algorithm = Algorithm::direct;
  std::vector<Leg> legs;
  /// The result overwrites what is being sent, so a run in place must work from a copy of this many elements.
  int64_t snapshot = 0;
  /// Whether any member has relays.
  bool relays = false;
  bool bundles = false;
  /// The ranks that an empty message must go to and come from, since no leg with them is on the opening channel.
  int greets = Leg::none;
  int greeted_by = Leg::none;
  CollectiveLabel label;

  int64_t sent_elements() const;
};

/// Checks the group, too.
int place_in_group(std::span<const int> ranks, int rank, int job_size);

/// The places in the group, cut wherever the host changes. `hosts` is Topology::hosts.
std::vector<std::vector<int>> members_by_host(std::span<const int> ranks, std::span<const int> hosts);

ExchangePlan plan_exchange(const ExchangeSpec& spec, int rank, std::span<const int> hosts);

}  // namespace weft
