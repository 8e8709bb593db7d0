#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "weft/base/dtype.h"
#include "weft/transfer/communicator.h"

namespace weft {

class AllToAll;

/// Some ranks, in an order, and their collectives. Making one needs no communication.
///
/// Two ranks must start the collectives that they share in the same order, and may wait for them in any. Sums are
/// made in fp32 and in the group's order, so they have the same bits on every route; `dtype` is f32, bf16 or f16. A
/// `root` is a place in the group. Where a buffer has a part for each member, the size is that of one part.
/// A size in `bytes` may come with the type that they hold, for the members to compare. Members that disagree on a
/// collective, its type, size or root get a PeerError that names both sides.
class Group {
 public:
  /// All ranks of the job.
  explicit Group(Communicator& communicator);
  Group(Communicator& communicator, std::vector<int> ranks);

  int size() const { return static_cast<int>(ranks_.size()); }
  /// This rank's.
  int place() const { return place_; }

  /// The buffers may be the same.
  Request all_reduce(const void* source, void* destination, int64_t count, DType dtype = DType::f32);
  Request reduce_scatter(const void* source, void* destination, int64_t count, DType dtype = DType::f32);
  Request reduce(const void* source, void* destination, int64_t count, int root, DType dtype = DType::f32);

  Request all_gather(const void* source, void* destination, int64_t bytes, DType dtype = DType::i8);
  Request gather(const void* source, void* destination, int64_t bytes, int root, DType dtype = DType::i8);
  Request scatter(const void* source, void* destination, int64_t bytes, int root, DType dtype = DType::i8);
  Request broadcast(void* data, int64_t bytes, int root, DType dtype = DType::i8);
  /// One span for each member. What comes may be shorter than its room.
  Request all_to_all(std::span<const std::span<const std::byte>> sends, std::span<const std::span<std::byte>> rooms,
                     DType dtype = DType::i8);
  Request barrier();

 private:
  /// How a tensor of one or of `size()` parts lies on the members.
  enum class Spread : uint8_t { everywhere, in_parts, at_root };
  /// From, to, whether it sums, count, type and root.
  using Key = std::tuple<Spread, Spread, bool, int64_t, DType, int>;

  Request start(const Key& key, const void* source, void* destination);
  AllToAll& idle_all_to_all();
  std::shared_ptr<Exchange> plan(const Key& key) const;

  Communicator& communicator_;
  std::vector<int> ranks_;
  int place_;
  /// Plans are kept, so that a collective that is repeated allocates nothing.
  std::multimap<Key, std::shared_ptr<Exchange>> exchanges_;
  std::shared_ptr<AllToAll> all_to_all_;
};

}  // namespace weft
