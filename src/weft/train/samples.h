// From a stream of tokens to a block's inputs.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/compile/layout.h"
#include "weft/runtime/executor.h"
#include "weft/train/model_source.h"

namespace weft {

/// Some run of tokens. Sample i is its tokens from i·seq to (i + 1)·seq: the inputs, and the targets one further on.
struct Tokens {
  std::function<void(int64_t start, std::span<int32_t> into)> read;
  int64_t size = 0;
  /// Where the first document after a token starts. Null if attention crosses documents.
  std::function<int64_t(int64_t token)> next_document;
  /// Null if they are not on a disk.
  std::function<void(int64_t start, int64_t count)> prefetch;

  Tokens part(int64_t start, int64_t count) const;
  int64_t whole_samples(int64_t seq) const { return (size - 1) / seq; }
};

/// Tokenizes what is text, in files under `scratch`, and checks every id against the model's vocabulary.
/// Sets `fingerprint`, if given, to a hash of the tokens.
Tokens open_tokens(const std::vector<std::string>& paths, const InputConfig& config, int64_t threads,
                   ModelSource& source, const fs::path& scratch, uint64_t* fingerprint = nullptr);

struct Sample {
  int64_t index = 0;
  /// Selects its dropout masks.
  uint32_t key = 0;
  /// The sample to load in the background, since it will take this one's place.
  std::optional<int64_t> next;
};

/// Fills this rank's part of one block's inputs, and allocates nothing to do so.
class Feeder {
 public:
  Feeder(Executor& executor, std::string_view block, const LayoutOptions& layout);

  /// Over all ranks.
  int64_t samples() const { return tokens_.global.shape[0]; }
  int64_t seq() const { return tokens_.global.shape[1]; }

  /// `sample_of` says which sample is in each of the block's rows. Each target weighs `weight`, or nothing if it lies
  /// past the end of the tokens.
  template <typename SampleOf>
  void feed(const Tokens& tokens, float weight, SampleOf sample_of) {
    for (int64_t row = 0; row < tokens_.box.shape[0]; ++row) {
      feed_row(tokens, weight, row, sample_of(tokens_.box.origin[0] + row));
    }
  }

 private:
  void feed_row(const Tokens& tokens, float weight, int64_t row, Sample sample);
  void find_positions(const Tokens& tokens, int64_t start);

  Executor& executor_;
  const Operand& tokens_;
  const Operand& targets_;
  const Operand& weights_;
  const Operand& ordinals_;
  const Operand& positions_;
  const Operand& keys_;
  /// The token at each place of a row.
  std::vector<int32_t> order_;
  /// One sample in its own order.
  std::vector<int32_t> ids_, sample_positions_;
  std::vector<uint32_t> words_;
};

}  // namespace weft
