// Every collective is an exchange: each member of a group holds one box of a global tensor and wants another.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/base/dtype.h"
#include "weft/base/shape.h"
#include "weft/transfer/round.h"

namespace weft {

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

  static ExchangeSpec all_reduce(std::vector<int> ranks, const Shape& shape, DType dtype = DType::f32,
                                 Reduction reduction = Reduction::sum);
};

/// One member's plan for an exchange, made once and given to Communicator::run any number of times.
class Exchange {
 public:
  Exchange(const ExchangeSpec& spec, int rank);

  /// What this member sends in one run.
  uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  friend class Communicator;

  /// Rounds that run `repeats` times: first `start` elements into both buffers, then `stride` further on each time.
  struct Sweep {
    std::vector<Round> rounds;
    int64_t start = 0;
    int64_t repeats = 1;
    int64_t stride = 0;
  };

  void plan_all_reduce(const ExchangeSpec& spec, size_t member);

  int rank_;
  int highest_rank_;
  DType dtype_;
  std::vector<Sweep> sweeps_;
  uint64_t sent_bytes_ = 0;
};

}  // namespace weft
