// Causal attention. Dimensions: b batch, s queries, t keys, k KV heads, g query heads that share one, d head size.
#pragma once

#include "weft/ops/dropout.h"
#include "weft/ops/sequence_mixer.h"

namespace weft {

/// Which keys the queries see, where the compiler knows that without reading the places. Libraries' kernels need to be
/// told. It speaks of the op's whole tensors, of s queries and t keys, before the window hides any.
enum class KnownMask : uint8_t {
  none,
  /// Query i sees the keys up to i.
  causal,
  /// Query i sees the keys from i - positions[i] up to i.
  documents,
  /// All queries see the keys before t / 2, and no others.
  early_keys,
  /// The queries from s / 2 on see all keys, and the others none.
  late_queries,
};

struct AttentionSettings {
  /// Multiplies the scores before the softmax.
  float scale = 1;
  /// A query sees at most this many keys, its own among them. 0 for no limit.
  int64_t window = 0;
  /// Applies to the probabilities, by the query's key and global head, and by the key's ordinal.
  DropoutMask dropout;
  KnownMask known = KnownMask::none;
  /// Unless 0, a scaled score x becomes cap · tanh(x / cap).
  float cap = 0;
  /// Whether the gradient op takes that of the log-sum-exp too, as its last input.
  bool has_dlse = false;
};

/// Where a sample's tokens stand, each as i32 [b, s]. These say what a query sees, so tokens may come in any order.
struct TokenPlaces {
  /// Counts the sample's tokens from 1. Padding has 0.
  Tensor ordinals;
  /// How many earlier tokens of the sample belong to the same document.
  Tensor positions;
  /// Selects the token's dropout masks.
  Tensor keys;
};

/// All attention ops start with these inputs. The places are those of the queries.
namespace attention_input {
enum : size_t { q, k, v, ordinals, positions, keys, key_ordinals, out, lse, dout, dlse };
}  // namespace attention_input

struct AttentionOp : EinsumOp {
  explicit AttentionOp(AttentionSettings settings) : settings(settings) {}
  std::string attributes() const override;
  double flops(Types inputs) const override;

  AttentionSettings settings;

 protected:
  /// Gives q, k and v the three results of `gradient`, which reads the inputs, both results and dout.
  static void differentiate_by(const std::shared_ptr<AttentionOp>& gradient, Backward& backward);
};

/// (q, k, v, places, key ordinals) -> (out, log-sum-exp of each query's scaled scores)
struct Attention final : AttentionOp, SequenceMixer {
  using AttentionOp::AttentionOp;
  std::string_view name() const override { return "attention"; }
  OpTraits traits() const override { return {"sss####", "sf"}; }
  Signature signature() const override { return {"bskgd,btkd,btkd,#bs,#bs,#bs,#bt->bskgd,bkgs", "td"}; }
  void differentiate(Backward& backward) const override;
  std::vector<Tensor> over_context(std::vector<Tensor> inputs, const ContextSplit& split) const override;
  std::vector<Tensor> with_cache(std::vector<Tensor> inputs, const MixerCache& cache) const override;
  std::vector<Tensor> with_branches(const std::vector<Tensor>& inputs, Tensor key_ordinals) const override;
  bool allows_branches(int64_t length) const override { return settings.window == 0 || settings.window >= length; }
};

/// Attention's inputs and then its results over earlier keys -> its results over those keys and these
struct AttentionResumed final : AttentionOp {
  using AttentionOp::AttentionOp;
  std::string_view name() const override { return "attention_resumed"; }
  OpTraits traits() const override { return {"sss####sf", "sf"}; }
  Signature signature() const override { return {"bskgd,btkd,btkd,#bs,#bs,#bs,#bt,bskgd,bkgs->bskgd,bkgs", "td"}; }
  std::optional<size_t> in_place_input(size_t result) const override { return attention_input::out + result; }
};

/// Attention's inputs, its results over all keys, and dout -> these keys' share of dq, and their dk and dv
struct AttentionGrad final : AttentionOp {
  using AttentionOp::AttentionOp;
  std::string_view name() const override { return "attention_grad"; }
  OpTraits traits() const override { return {"sss####sfsf", "sss"}; }
  Signature signature() const override {
    return {settings.has_dlse ? "bskgd,btkd,btkd,#bs,#bs,#bs,#bt,bskgd,bkgs,bskgd,bkgs->bskgd,btkd,btkd"
                              : "bskgd,btkd,btkd,#bs,#bs,#bs,#bt,bskgd,bkgs,bskgd->bskgd,btkd,btkd",
            "td"};
  }
  bool can_accumulate(size_t result) const override { return result == 0; }
};

/// (q, k, v, key cache, value cache, positions, CachePlaces) -> (out, key cache, value cache, log-sum-exp)
///
/// Writes k and v into the caches, then lets each query see its sequence up to its own position. The rest of the cache
/// is never read. Padding gives any finite result.
struct CachedAttention final : EinsumOp {
  explicit CachedAttention(AttentionSettings settings, bool is_one_run = false)
      : settings(settings), is_one_run(is_one_run) {}
  std::string_view name() const override { return "cached_attention"; }
  OpTraits traits() const override { return {"sssss####", "sssf"}; }
  Signature signature() const override {
    return {"bskgd,bskd,bskd,bktd,bktd,#bs,#bs,#bs,#bs->bskgd,bktd,bktd,bkgs", "stdg"};
  }
  std::optional<size_t> in_place_input(size_t result) const override {
    return result == 1 || result == 2 ? std::optional(result + 2) : std::nullopt;
  }

  AttentionSettings settings;
  /// A promise that a row has padding and then tokens of one sequence, none of which is shared.
  bool is_one_run;
};

/// Queries and keys are the same tokens. `sinks` is [k, g]: for each head, the score of one more key, whose value is 0.
Tensor attention(Tensor q, Tensor k, Tensor v, const TokenPlaces& places, const AttentionSettings& settings,
                 std::optional<Tensor> sinks = {});

}  // namespace weft
