#pragma once

#include <memory>
#include <span>
#include <vector>

#include "weft/transfer/communicator.h"
#include "weft/transfer/label.h"
#include "weft/transfer/operation.h"

namespace weft {

class Bundles;
struct Post;

/// An all-to-all whose sizes are set anew for each run, and may be 0. It counts as a collective in the order of starts.
class AllToAll final : public Operation {
 public:
  /// With `has_exact_rooms`, every room is as large as what comes, so no large piece waits for word of its size.
  AllToAll(Communicator& communicator, std::vector<int> ranks, bool has_exact_rooms = false);
  ~AllToAll() override;

  /// By the place in the group, this rank's own included. Set them between runs.
  std::span<const std::byte>& sending(size_t member) { return sending_[member]; }
  /// It may be larger than what comes.
  std::span<std::byte>& receiving(size_t member) { return receiving_[member]; }

  /// What the members must agree on, besides the group. At first it is an all-to-all of bytes.
  void describe(CollectiveLabel::Kind kind, DType dtype);

  void start();
  void run();

  uint64_t received_bytes_from(size_t member) const;
  uint64_t received_bytes() const override;

 private:
  void begin() override;
  bool advance() override;

  std::vector<int> ranks_;
  size_t own_;
  bool has_exact_rooms_;
  /// The ranks, for the label.
  std::vector<int64_t> details_;
  CollectiveLabel label_;
  /// Null where they would not pay.
  std::unique_ptr<Bundles> bundles_;
  std::vector<std::span<const std::byte>> sending_;
  std::vector<std::span<std::byte>> receiving_;
  /// A receive and a send for each member.
  std::unique_ptr<Post[]> posts_;
  size_t collected_ = 0;
};

}  // namespace weft
