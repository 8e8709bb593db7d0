// The two ends of an all-to-all that carries a token only to the ranks that hold one of its experts, and only once to
// each. Its buffers have a slot of fixed capacity for each rank, whose first rows are filled.
#pragma once

#include <vector>

#include "weft/graph/einsum_op.h"

namespace weft {

/// What travels between two ranks: the tokens of a box that chose one of a range of experts, in their order.
struct TokenSet {
  /// Over batch and seq.
  Box tokens;
  int64_t first_expert = 0;
  int64_t experts = 0;

  bool operator==(const TokenSet&) const = default;
};
/// One for each rank.
using TokenSets = std::vector<TokenSet>;

/// ids -> the rows of each outgoing set, and then of each incoming one. It is an op of its own so that a GPU's host can
/// fetch the counts while the tokens are packed.
struct CountTokens final : EinsumOp {
  CountTokens(TokenSets outgoing, TokenSets incoming, int64_t senders)
      : outgoing(std::move(outgoing)), incoming(std::move(incoming)), senders(senders) {}
  std::string_view name() const override { return "count_tokens"; }
  Signature signature() const override {
    return {.equation = "#tuk->#fnr",
            .whole = "tukfnr",
            .sizes = {{'f', {senders}}, {'n', {2}}, {'r', {std::ssize(outgoing)}}}};
  }

  TokenSets outgoing, incoming;
  /// Each rank fills one index of the result's first dimension, which has this size.
  int64_t senders;
};

/// (x, ids) -> slots.
struct PackTokens final : EinsumOp {
  PackTokens(TokenSets outgoing, int64_t senders, int64_t capacity)
      : outgoing(std::move(outgoing)), senders(senders), capacity(capacity) {}
  std::string_view name() const override { return "pack_tokens"; }
  Signature signature() const override {
    return {.equation = "bse,#tuk->frce",
            .whole = "bsetukfrc",
            .sizes = {{'f', {senders}}, {'r', {std::ssize(outgoing)}}, {'c', {capacity}}}};
  }

  TokenSets outgoing;
  /// As in CountTokens.
  int64_t senders;
  int64_t capacity;
};

/// (slots, ids) -> the sum of the rows that came for each token, in the order of the ranks, or 0 if none came.
struct UnpackTokens final : EinsumOp {
  UnpackTokens(TokenSets incoming, Shape tokens) : incoming(std::move(incoming)), tokens(std::move(tokens)) {}
  std::string_view name() const override { return "unpack_tokens"; }
  Signature signature() const override {
    return {.equation = "frce,#tuk->Te", .whole = "frctukT", .sizes = {{'T', tokens}}};
  }
  bool can_accumulate(size_t /*result*/) const override { return true; }

  TokenSets incoming;
  /// The sizes of batch and seq.
  Shape tokens;
};

/// (ids[, round]) -> (the round's ids, the same in this rank's slots, loads). The choices that one owner's tokens make
/// of one host's experts are its load, and are dealt to rounds in their order, `choices` to each. An id of another
/// round, or of an empty row of a slot, is -1.
struct SelectRound final : EinsumOp {
  SelectRound(TokenSets owners, TokenSets hosts, int64_t choices, int64_t capacity, bool is_first)
      : owners(std::move(owners)), hosts(std::move(hosts)), choices(choices), capacity(capacity), is_first(is_first) {}
  std::string_view name() const override { return "select_round"; }
  Signature signature() const override {
    return {.equation = is_first ? "#tuk->#tuk,#rck,#rh" : "#tuk,#->#tuk,#rck,#rh",
            .whole = "tukrch",
            .sizes = {{'r', {std::ssize(owners)}}, {'h', {std::ssize(hosts)}}, {'c', {capacity}}}};
  }

  /// What comes to this rank from each owner, and a set for each range of experts, whose tokens do not count.
  TokenSets owners, hosts;
  int64_t choices, capacity;
  bool is_first;
};

}  // namespace weft
