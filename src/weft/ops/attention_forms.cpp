// Attention under context parallelism, with a KV cache, and over two answers to one prompt.
#include "weft/ops/attention.h"
#include "weft/ops/elementwise.h"

namespace weft {
namespace {

/// Each rank keeps its queries, and keys and values go round. Every shift comes before the kernel that can hide it.
struct RingAttentionOp : AttentionOp, RingOp {
  RingAttentionOp(AttentionSettings settings, int64_t zig_zags) : AttentionOp(settings), zig_zags(zig_zags) {}

  static std::vector<Tensor> with_keys_passed_on(RankRing& ring, std::vector<Tensor> inputs) {
    for (const size_t i : {attention_input::k, attention_input::v, attention_input::key_ordinals})
      inputs[i] = ring.pass_on(inputs[i]);
    return inputs;
  }

  /// On the keys of the rank that is `round` places back, which has the earlier front run and the later back run.
  template <typename OpType>
  std::vector<Tensor> step(RankRing& ring, int64_t round, const std::vector<Tensor>& inputs) const {
    const auto op_at = [settings = settings, round, size = ring.size(),
                        is_known = zig_zags == ring.size()](int64_t place) {
      auto op = std::make_shared<OpType>(settings);
      if (is_known)
        op->settings.known = round % size == 0 ? KnownMask::causal
                             : place >= round  ? KnownMask::early_keys
                                               : KnownMask::late_queries;
      return op;
    };
    return ring.run(op_at, inputs);
  }

  /// Unless 0: each query sees all the sample's earlier tokens, and token_order has dealt them into this many equal
  /// parts.
  int64_t zig_zags;
};

struct RingAttentionGrad final : RingAttentionOp {
  using RingAttentionOp::RingAttentionOp;
  std::string_view name() const override { return "ring_attention_grad"; }
  OpTraits traits() const override { return AttentionGrad(settings).traits(); }
  Signature signature() const override {
    return {settings.has_dlse ? "bskgd,bskd,bskd,#bs,#bs,#bs,#bs,bskgd,bkgs,bskgd,bkgs->bskgd,bskd,bskd"
                              : "bskgd,bskd,bskd,#bs,#bs,#bs,#bs,bskgd,bkgs,bskgd->bskgd,bskd,bskd",
            "d"};
  }

  /// The sums of dk and dv follow their keys round the ring. A rank's own keys come last, while those sums travel home.
  std::vector<Tensor> unroll(RankRing& ring, const std::vector<Tensor>& own) const override {
    std::vector<Tensor> sums, next = with_keys_passed_on(ring, own);
    for (int64_t round = 1; round <= ring.size(); ++round) {
      const std::vector<Tensor> inputs = round < ring.size() ? next : own;
      if (round + 1 < ring.size()) next = with_keys_passed_on(ring, next);
      for (size_t i = attention_input::k; i < sums.size(); ++i) sums[i] = ring.pass_on(sums[i]);
      std::vector<Tensor> terms = step<AttentionGrad>(ring, round, inputs);
      for (size_t i = 0; i < sums.size(); ++i) terms[i] = ring.add(terms[i], sums[i]);
      sums = terms;
    }
    return sums;
  }
};

struct RingAttention final : RingAttentionOp {
  using RingAttentionOp::RingAttentionOp;
  std::string_view name() const override { return "ring_attention"; }
  OpTraits traits() const override { return Attention(settings).traits(); }
  Signature signature() const override { return {"bskgd,bskd,bskd,#bs,#bs,#bs,#bs->bskgd,bkgs", "d"}; }
  void differentiate(Backward& backward) const override {
    differentiate_by(std::make_shared<RingAttentionGrad>(settings, zig_zags), backward);
  }

  std::vector<Tensor> unroll(RankRing& ring, const std::vector<Tensor>& own) const override {
    std::vector<Tensor> results, next = own;
    for (int64_t round = 0; round < ring.size(); ++round) {
      std::vector<Tensor> inputs = next;
      if (round + 1 < ring.size()) next = with_keys_passed_on(ring, next);
      inputs.insert(inputs.end(), results.begin(), results.end());
      results = round == 0 ? step<Attention>(ring, round, inputs) : step<AttentionResumed>(ring, round, inputs);
    }
    return results;
  }
};

/// Ulysses' all-to-all between a split sequence and split heads. Naming both sides makes it fall exactly here.
Tensor regroup(Tensor x, const std::string& name, bool to_heads) {
  for (const bool by_heads : {!to_heads, to_heads}) {
    const std::string prefix(by_heads ? ulysses_prefix : "");
    DimNames dims = {"batch", by_heads ? "" : "seq", prefix + "heads", prefix + "group", "head_dim"};
    if (x.rank() < dims.size()) dims.erase(dims.end() - 2);
    x = label(separate_use(x), name + (by_heads ? "_by_heads" : "_by_seq"), dims);
  }
  return x;
}

}  // namespace

std::vector<Tensor> Attention::over_context(std::vector<Tensor> inputs, const ContextSplit& split) const {
  using namespace attention_input;
  if (split.ranks > 1 && split.mode == ContextMode::gather) return {};
  if (split.ranks > 1 && split.mode == ContextMode::ring) {
    const int64_t seq = inputs[q].shape()[1];
    const bool is_causal = split.whole_samples && (settings.window == 0 || settings.window >= seq);
    return apply_op(RingAttention(settings, is_causal && seq % split.ranks == 0 ? split.ranks : 0), inputs);
  }
  Attention whole(settings);
  whole.settings.known = split.whole_samples ? KnownMask::causal : KnownMask::documents;
  if (split.ranks == 1) return apply_op(whole, inputs);
  for (const auto& [index, name] : {std::pair(q, "queries"), {k, "keys"}, {v, "values"}})
    inputs[index] = regroup(inputs[index], name, true);
  std::vector<Tensor> results = apply_op(whole, inputs);
  results[0] = regroup(results[0], "attended", false);
  return results;
}

std::vector<Tensor> Attention::with_cache(std::vector<Tensor> inputs, const MixerCache& cache) const {
  const Shape part = inputs[attention_input::k].shape(), all = {part[0], part[2], cache.capacity, part[3]};
  const Tensor keys = cache.open_tokens("keys", all), values = cache.open_tokens("values", all);
  const Tensor positions = inputs[attention_input::positions];
  const auto& [own, shared, shared_count] = cache.places;
  inputs.resize(attention_input::v + 1);
  inputs.insert(inputs.end(), {keys, values, positions, own, shared, shared_count});
  const std::vector<Tensor> results = apply_op(CachedAttention(settings, cache.runs.size() == 1), inputs);
  MixerCache::store(keys, results[1]);
  MixerCache::store(values, results[2]);
  return {results[0], results[3]};
}

std::vector<Tensor> Attention::with_branches(const std::vector<Tensor>& inputs, Tensor key_ordinals) const {
  std::vector<Tensor> own = inputs;
  own[attention_input::key_ordinals] = key_ordinals;
  return apply_op(*this, own);
}

}  // namespace weft
