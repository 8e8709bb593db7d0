#pragma once

#include <algorithm>

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "weft/transfer/communicator.h"
#include "weft/transfer/exchange_plan.h"
#include "weft/transfer/operation.h"

namespace weft {

class Bundles;
struct Post;
struct StagingQueue;

/// One member's part in a collective, planned once and run any number of times. It waits only for its group.
///
/// Two ranks must start the collectives that they share in the same order, and may wait for them in any. The buffers
/// must not overlap, except that an all-reduce or a broadcast may have the same one for both.
class Exchange final : public Operation {
 public:
  Exchange(Engine& engine, const ExchangeSpec& spec);
  Exchange(Communicator& communicator, const ExchangeSpec& spec) : Exchange(communicator.engine(), spec) {}
  ~Exchange() override;

  /// Until `wait` returns, `source` must not be written, and `destination` neither written nor read.
  void start(const void* source, void* destination);
  void run(const void* source, void* destination);

 private:
  /// How far a leg has come. The chunks between `done` and `posted` are under way, each in a slot.
  struct Cursor {
    size_t first_slot = 0;
    size_t slots = 0;
    size_t staging = 0;
    uint64_t tag = 0;
    /// The peer's place in the group, if the leg travels in a bundle.
    std::optional<size_t> bundled;
    int64_t posted = 0;
    int64_t done = 0;
    size_t oldest = 0;
    size_t under_way = 0;
  };

  void aim(const void* source, void* destination);
  void begin() override;
  bool advance() override;
  bool take_turn();
  /// Says whether both are done.
  bool collect_greetings();
  int64_t width_of(const Leg& leg) const { return leg.is_partial ? std::max<int64_t>(sizeof(float), width_) : width_; }
  int64_t chunk_end(const Leg& leg, int64_t position) const;
  bool post_chunks(const Leg& leg, Cursor& cursor);
  bool retire_chunks(const Leg& leg, Cursor& cursor);
  void retire(Cursor& cursor, int64_t end);
  void check_length(const Post& post, int64_t bytes) const;
  Post& oldest_of(int leg);
  /// Whether the next chunk of each of its terms has come.
  bool has_terms(const Leg& leg);
  /// Sums those chunks into `staged`, or without it into the destination, and lets them go.
  void add_terms(const Leg& leg, int64_t begin, int64_t end, std::byte* staged);
  bool reduce_chunk(const Leg& leg, Cursor& cursor);
  void copy_chunk(const Leg& leg, Cursor& cursor);

  ExchangePlan plan_;
  DType dtype_;
  Reduction reduction_;
  int64_t width_;
  int64_t chunk_;
  size_t result_bytes_;
  /// Each rank that a message goes to or comes from, once.
  std::vector<int> peers_;
  std::vector<Cursor> cursors_;
  std::unique_ptr<Post[]> slots_;
  /// The plan's empty send and receive, which follow the legs' slots. Null unless under way.
  std::array<Post*, 2> greetings_{};
  size_t first_greeting_ = 0;
  std::unique_ptr<Bundles> bundles_;
  std::vector<const std::byte*> terms_;
  size_t staging_bytes_ = 0;
  StagingQueue* queue_ = nullptr;
  uint64_t turn_ = 0;

  const std::byte* source_ = nullptr;
  std::byte* destination_ = nullptr;
  std::byte* staging_ = nullptr;
};

}  // namespace weft
