// An op that mixes tokens is the only kind that notices a split sequence, or one that arrives token by token. It
// supplies its own forms for both, so that no pass knows it by name.
#pragma once

#include <functional>

#include "weft/graph/graph.h"

namespace weft {

/// How attention gets the keys and values of a sequence that is split.
enum class ContextMode : uint8_t { ring, ulysses, gather };

/// Before "heads" or "group", it names heads that the context ranks split as well.
inline constexpr std::string_view ulysses_prefix = "context_";

/// An objective that takes this input has rows with branches.
inline constexpr std::string_view key_ordinals_name = "key_ordinals";

struct ContextSplit {
  int ranks = 1;
  ContextMode mode = ContextMode::ring;
  /// A promise that each sample is one document.
  bool whole_samples = false;
};

/// Tokens that follow each other both in their sample and in the graph's tensors, where they start at `place`.
struct TokenRun {
  int64_t place = 0, count = 0;
};
using TokenRuns = std::vector<TokenRun>;

/// In the order of the sample. Each lies on one rank. But for Ulysses, a rank has an early and a late one, which evens
/// out attention's work.
TokenRuns token_runs(const ContextSplit& split, int64_t seq);

/// Where each token's sequence lies in a KV cache, as i32 [batch, seq]. The first `shared_count` positions lie from
/// `shared` on, and serve all completions of a prompt. The later ones end at `own`, which is -1 for padding.
struct CachePlaces {
  Tensor own, shared, shared_count;
};

/// The buffers' names start with these. The second follows the graph's name and a dot.
inline constexpr std::string_view kv_cache_prefix = "kv_cache.", mixer_state_prefix = "state.";

/// What one mixer keeps from one call to the next, in generation.
struct MixerCache {
  std::string graph;
  /// Each belongs to another sequence.
  TokenRuns runs;
  CachePlaces places;
  /// The tokens that a KV cache holds.
  int64_t capacity = 0;
  /// Tells the mixers of a model apart.
  int index = 0;

  /// A buffer with a place for each token, which all graphs share.
  Tensor open_tokens(std::string_view name, Shape shape) const;
  /// An f32 buffer of this graph's, with an equal part for each run. It is ignored at position 0.
  Tensor open_state(Shape shape) const;
  static void store(Tensor opened, Tensor value);
};

class SequenceMixer {
 public:
  virtual ~SequenceMixer() = default;
  /// The op's results where the context ranks split the sequence. Empty to have its inputs gathered.
  virtual std::vector<Tensor> over_context(std::vector<Tensor> inputs, const ContextSplit& split) const = 0;
  /// Its results, for tokens that follow those of earlier calls.
  virtual std::vector<Tensor> with_cache(std::vector<Tensor> inputs, const MixerCache& cache) const = 0;
  /// Whether it has the form below, if a prompt and one answer have up to this many tokens.
  virtual bool allows_branches(int64_t /*length*/) const { return false; }
  /// For rows that hold a prompt once, and then two answers that must not see each other. A token then has one ordinal
  /// as a query and another as a key, which data/pair_row.h explains.
  virtual std::vector<Tensor> with_branches(const std::vector<Tensor>& /*inputs*/, Tensor /*key_ordinals*/) const {
    return {};
  }
};

/// One rank's view of the ranks that split dimension 1 of an op's first input. Its tensors are that rank's parts.
class RankRing {
 public:
  virtual ~RankRing() = default;
  virtual int64_t size() const = 0;
  /// What the rank before this one has.
  virtual Tensor pass_on(Tensor value) = 0;
  virtual Tensor add(Tensor a, Tensor b) = 0;
  /// Runs the op for this rank's place in the ring. The results are split as the RingOp's are.
  virtual std::vector<Tensor> run(const std::function<std::shared_ptr<const Op>(int64_t place)>& op_at,
                                  const std::vector<Tensor>& inputs) = 0;
};

/// One op up to the backward pass, which then becomes steps between which tensors go round a ring.
class RingOp {
 public:
  virtual ~RingOp() = default;
  virtual std::vector<Tensor> unroll(RankRing& ring, const std::vector<Tensor>& own) const = 0;
};

}  // namespace weft
