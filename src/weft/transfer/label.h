// Every message of a collective says in its header what its sender takes the collective to be. The receiver compares
// that before it uses a byte.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "weft/base/dtype.h"
#include "weft/base/error.h"

namespace weft {

/// All zero for a message that is no part of a collective.
struct CollectiveLabel {
  enum class Kind : uint8_t {
    none,
    barrier,
    group_barrier,
    all_reduce,
    reduce_scatter,
    reduce,
    all_gather,
    gather,
    scatter,
    broadcast,
    reshard,
    all_to_all
  };

  struct Fields {
    Kind kind = Kind::none;
    DType dtype = DType::i8;
    std::optional<Reduction> reduction;
    /// The elements of the largest buffer.
    int64_t count = 0;
    int root = 0;
  };

  /// `details` are whatever else the members must agree on, the group first.
  static CollectiveLabel of(const Fields& fields, std::span<const int64_t> details);

  bool operator==(const CollectiveLabel&) const = default;

  uint64_t count = 0;
  /// From the lowest bit: kind (4 bits), type (4), reduction (2), root (22), and a hash of the details.
  uint64_t rest = 0;
};

class Disagreement : public Error {
 public:
  /// Names both sides.
  Disagreement(int rank, const CollectiveLabel& label, int other_rank, const CollectiveLabel& other_label);
  using Error::Error;
};

}  // namespace weft
