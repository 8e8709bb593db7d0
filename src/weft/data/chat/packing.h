#pragma once

#include <cstdint>
#include <memory>

#include "weft/data/samples.h"
#include "weft/data/token_stream.h"

namespace weft {

enum class PackingStyle : uint8_t {
  tight,
  /// The examples stay in the order of the data, which leaves more padding.
  in_order,
  /// Each has a sample of its own.
  none,
};

struct PackingOptions {
  int64_t seq;
  PackingStyle style;
  /// A folder for nameless files.
  fs::path scratch;
};

struct Packing {
  Samples samples;
  int64_t examples = 0;
  /// The places that they fill, and the targets that count.
  int64_t tokens = 0, targets = 0;
  /// Examples that lose the end of an answer, and those that lose all, since they are longer than a sample.
  int64_t cut = 0, skipped = 0;
  /// The `seq` that would hold every example.
  int64_t needed_seq = 0;
  /// Of which tokens are trained on.
  uint64_t hash = 0;
};

struct ExampleSizes {
  int64_t examples = 0;
  /// The places that they would fill, all together and the longest alone.
  int64_t tokens = 0, longest = 0;
};

ExampleSizes measure_examples(const TokenStream& stream);

/// Fills samples with the whole examples that lie between two tokens of chat data. Each starts at position 0 and so
/// sees no other. It ends with its last trained token, which is only a target. The memory needed does not grow with the
/// data.
Packing pack_examples(const std::shared_ptr<const TokenStream>& stream, int64_t begin, int64_t end,
                      const PackingOptions& options);

}  // namespace weft
