// What a model is given, one row of a batch at a time, whatever data it comes from.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace weft {

struct Sample {
  explicit Sample(int64_t seq) : inputs(seq), targets(seq), positions(seq), counts(seq), length(seq) {}

  int64_t seq() const { return std::ssize(inputs); }
  /// Leaves no target that counts.
  void clear();

  std::vector<int32_t> inputs, targets;
  /// Attention reaches back to the last position 0.
  std::vector<int32_t> positions;
  /// Whether each target is part of the loss.
  std::vector<uint8_t> counts;
  /// Of the part before the padding.
  int64_t length;
  /// Which list of a blend it is from.
  int32_t source = 0;

  /// For a row with two answers, as in data/pair_row.h: the inputs that they share, and where the second's own begin.
  int64_t shared = 0, second = 0;
  /// A number for each of them.
  std::array<float, 2> values{};
  /// Multiplies the weight of each target.
  float target_share = 1;
  /// In an ExampleStore.
  int64_t example = 0;
};

/// A numbered list of samples of one length. Its functions allocate nothing, and take only indices below `count`.
struct Samples {
  int64_t count = 0;
  std::function<void(int64_t index, Sample& into)> read;
  /// How many of a sample's targets count.
  std::function<int64_t(int64_t index)> counted;
  /// Has a sample loaded in the background.
  std::function<void(int64_t index)> prefetch = [](int64_t /*index*/) {};
  /// For messages, so it may allocate: a sample's number in its data, after that of its source if there are several.
  std::function<std::string(int64_t index)> label = [](int64_t index) { return std::to_string(index); };

  /// Of the samples from `first` on that exist.
  int64_t counted_in(int64_t first, int64_t samples) const;
  /// Reads all the samples.
  uint64_t hash(int64_t seq) const;
};

/// The `count` of a list that repeats for ever.
inline constexpr int64_t endless = INT64_MAX;

/// Some run of tokens.
struct Tokens {
  std::function<void(int64_t start, std::span<int32_t> into)> read;
  int64_t size = 0;
  /// Where the first document after a token starts. Null if attention crosses documents.
  std::function<int64_t(int64_t token)> next_document;
  /// Null if they are not on a disk.
  std::function<void(int64_t start, int64_t count)> prefetch;
};

/// Sample i is the tokens from i·seq to (i + 1)·seq: the inputs, and the targets one further on. The last may be short.
Samples text_samples(Tokens tokens, int64_t seq);

/// No target counts whose input is `token`. To count a sample's targets then reads it.
Samples uncounted_after(Samples samples, int32_t token, int64_t seq);

/// Epoch after epoch, in SampleOrder, from its place `start` on.
Samples repeated(Samples samples, uint64_t seed, bool shuffle, int64_t start = 0);

/// One list after another.
Samples joined(std::vector<Samples> lists);

/// At most `count` of them, evenly spaced.
Samples thinned(Samples samples, int64_t count);

/// Samples in which no target counts.
Samples blank_samples(int64_t count);

/// Takes turns among endless lists. Among the first n samples, each list has its weight's share, give or take
/// log2(lists) / 2 samples rounded up. All weights are above 0.
Samples blended(std::vector<Samples> lists, std::span<const double> weights);
/// How many of the first `samples` of such a blend each list gives.
std::vector<int64_t> blend_counts(std::span<const double> weights, int64_t samples);

}  // namespace weft
