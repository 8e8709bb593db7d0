#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/compile/generation.h"
#include "weft/runtime/executor.h"
#include "weft/transfer/group.h"

namespace weft {

struct CompletionRequest {
  /// Not empty.
  std::span<const int32_t> prompt;
  /// With a completion's number and a token's position, it alone decides that token's random number.
  uint64_t key = 0;
  int64_t completions = 1;
  int64_t most_tokens = 1;
};

struct Completion {
  std::vector<int32_t> tokens;
  std::vector<float> log_probs;
  /// Whether the last token is one that stops it.
  bool has_ended = false;
};

/// Decodes many sequences at once, and gives the row of one that ends to the next. A prompt is read once for all its
/// completions. Every rank of the job makes the same calls, and gets all the results.
class Generator {
 public:
  using OnToken = std::function<void(const Completion&)>;

  /// The executor's program has the sequences of compile/generation.h, for these settings.
  Generator(Executor& executor, Communicator& communicator, const GenerationSettings& settings,
            std::vector<int32_t> stops);

  /// In the order of the requests. It overwrites gradients, so it must not run within a step.
  std::vector<Completion> complete(std::span<const CompletionRequest> requests, const OnToken& on_token = {});

 private:
  struct Row {
    const CompletionRequest* request = nullptr;
    /// Among all completions, and among those of the request.
    size_t index = 0;
    int64_t number = 0;
    /// Of the KV cache's areas for prompts, and of those for rows.
    int64_t prompt_area = 0, own_area = 0;
  };
  /// What one data rank works on. Every rank follows them all.
  struct Replica {
    std::vector<Row> rows;
    /// The next completion of its newest prompt, if that has no row yet.
    std::optional<Row> waiting;
  };

  void admit(std::span<const CompletionRequest> requests, size_t& next, size_t& first_completion);
  void seat(Replica& replica);
  void release(Replica& replica, size_t row);
  /// For each replica, its new prompt or null.
  void prefill(std::span<const Row* const> fresh);
  void feed_rows(std::span<const Row> rows, std::span<const Completion> completions);
  void decode(std::span<Completion> completions, const OnToken& on_token);
  void feed(std::string_view graph, std::string_view name, std::span<const std::byte> bytes);
  void run(std::string_view sequence);
  void read_state(std::string_view graph, int64_t row, std::span<std::byte> into);
  void write_state(std::string_view graph, int64_t row, std::span<const std::byte> from);

  Executor& executor_;
  Group everyone_;
  GenerationSettings settings_;
  std::vector<int32_t> stops_;
  int64_t own_replica_;
  /// For each replica, a rank that has its drawn tokens.
  std::vector<int> drawing_ranks_;
  /// The mixers that keep a state in place of a KV cache: the end of its buffers' names, and its bytes for a sequence.
  std::vector<std::pair<std::string, size_t>> states_;
  /// All of those, after this rank's newest prompt.
  std::vector<std::byte> prompt_state_;
  std::vector<Replica> replicas_;
};

}  // namespace weft
