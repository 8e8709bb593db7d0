#include "weft/transfer/label.h"

#include <array>
#include <string>

#include "weft/base/hash.h"

namespace weft {
namespace {

/// The label may be any bits that a peer has sent.
std::string describe_label(const CollectiveLabel& label) {
  using enum CollectiveLabel::Kind;
  constexpr std::array names = {"a plain message",  "the job's barrier", "a group's barrier", "an all-reduce",
                                "a reduce-scatter", "a reduce",          "an all-gather",     "a gather",
                                "a scatter",        "a broadcast",       "a reshard",         "an all-to-all"};
  const auto kind = static_cast<CollectiveLabel::Kind>(label.rest & 15);
  const auto dtype = static_cast<DType>(label.rest >> 4 & 15);
  const uint64_t reduction = label.rest >> 8 & 3, root = label.rest >> 10 & ((1 << 22) - 1);
  if (kind > all_to_all || has_blocks(dtype)) return "an unknown collective";
  std::string text = names[static_cast<size_t>(kind)];
  if (kind <= group_barrier) return text;
  text += kind == all_to_all ? " of " : fmt::format(" of {} ", label.count);
  text += dtype == DType::i8 ? "bytes" : to_string(dtype);
  if (reduction != 0) text += reduction == 1 ? " (sum)" : " (log-sum-exp)";
  if (kind == reduce || kind == gather) text += fmt::format(" to rank {}", root);
  if (kind == scatter || kind == broadcast) text += fmt::format(" from rank {}", root);
  return text;
}

std::string describe_sides(int rank, const CollectiveLabel& label, int other_rank, const CollectiveLabel& other_label) {
  if (rank > other_rank) return describe_sides(other_rank, other_label, rank, label);
  const std::string first = describe_label(label), second = describe_label(other_label);
  return fmt::format(
      "the ranks disagree about a transfer: rank {} has started {}, but rank {} {}; start the same collectives in the "
      "same order",
      rank, first, other_rank, first == second ? "one with another group or shape" : second);
}

}  // namespace

CollectiveLabel CollectiveLabel::of(const Fields& fields, std::span<const int64_t> details) {
  const uint64_t hash = hash_bytes({reinterpret_cast<const char*>(details.data()), details.size_bytes()});
  const uint64_t reduction = fields.reduction ? 1 + static_cast<uint64_t>(*fields.reduction) : 0;
  return {static_cast<uint64_t>(fields.count), static_cast<uint64_t>(fields.kind) |
                                                   static_cast<uint64_t>(fields.dtype) << 4 | reduction << 8 |
                                                   static_cast<uint64_t>(fields.root) << 10 | hash << 32};
}

Disagreement::Disagreement(int rank, const CollectiveLabel& label, int other_rank, const CollectiveLabel& other_label)
    : Error(describe_sides(rank, label, other_rank, other_label)) {}

}  // namespace weft
