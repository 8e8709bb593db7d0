#pragma once

#include <array>
#include <vector>

#include "weft/base/json.h"
#include "weft/data/corpus.h"
#include "weft/data/draft.h"
#include "weft/data/pair_row.h"

namespace weft {

/// Records that stay whole, and are not packed: DPO's pairs or GRPO's prompts. Their tokens lie in a nameless file.
class ExampleStore {
 public:
  enum class Kind : uint8_t { pairs, prompts };

  struct Example {
    /// Counts all records of its paths from 0, also those that were skipped.
    int64_t record = 0;
    uint64_t offset = 0;
    /// The tokens of each side. A prompt has one side.
    std::array<int32_t, 2> lengths{};
    /// Of a pair: the inputs that its sides share, and those that the later one needs for its first target.
    int32_t shared = 0, least_inputs = 0;
    int32_t json_bytes = 0;
  };

  ExampleStore(Kind kind, const fs::path& scratch) : kind_(kind), draft_(scratch, Draft::nameless) {}

  /// Appends the examples of these paths, and returns a hash of them. Warns of records that it skips.
  uint64_t add(const DataOptions& options, const Tokenizer& tokenizer, int64_t vocab);

  Kind kind() const { return kind_; }
  const std::vector<Example>& examples() const { return examples_; }
  /// Up to `most` tokens. It allocates nothing if `into` has the room.
  void read(int64_t index, size_t side, int64_t most, MarkedTokens& into) const;
  /// Of a prompt: its whole record.
  Json record(int64_t index) const;

 private:
  Kind kind_;
  Draft draft_;
  std::vector<Example> examples_;
};

}  // namespace weft
