// Llama, with the switches that the families derived from it set.
#pragma once

#include <vector>

#include "weft/models/mixture.h"
#include "weft/models/model.h"

namespace weft {

struct Llama {
  struct Layer {
    /// How many keys a query sees, its own included. 0 for all.
    int64_t window = 0;
    /// Whether the mixture takes the place of the MLP.
    bool has_experts = false;
  };

  /// Reads the fields that all of these families share. The switches are off.
  explicit Llama(const Config& config);

  Model model() const;
  ModelOutput operator()(ModelBuilder& m) const;

  Config config;
  Dims vocab, positions, embed, mlp;
  Dims kv_heads;     // [heads, head_dim]
  Dims query_heads;  // [heads, group, head_dim]: each KV head serves a group of query heads
  std::vector<Layer> layers;
  std::vector<double> frequencies;
  Activation activation;
  float epsilon, deviation, attention_dropout;
  bool tied;
  int64_t padding_id;

  bool qkv_bias = false, output_bias = false, mlp_bias = false;
  /// Whether each head's queries and keys pass an RMS norm before RoPE.
  bool head_norms = false;
  Mixture mixture;

  /// From the config's section "megatron". They matter only in training, so transformers may ignore them.
  float output_deviation, hidden_dropout;
  /// No family of transformers' changes these. Positions are learned if there are no `frequencies`.
  bool layer_norms = false, gated_mlp = true;

 private:
  Tensor project(ModelBuilder& m, const std::string& name, Tensor x, const Dims& in, const Dims& out, bool bias) const;
  Tensor drop(ModelBuilder& m, Tensor x) const;
  Tensor norm(ModelBuilder& m, const std::string& prefix, Tensor x, const Dim& last) const;
  Tensor attend(ModelBuilder& m, Tensor x, Tensor angles, int64_t window) const;
  Tensor feed_forward(ModelBuilder& m, Tensor x) const;
};

}  // namespace weft
