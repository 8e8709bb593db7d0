#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weft/base/stored_tensor.h"
#include "weft/graph/graph.h"
#include "weft/models/dims.h"
#include "weft/models/lora.h"
#include "weft/ops/attention.h"
#include "weft/ops/linear.h"
#include "weft/ops/rope.h"
#include "weft/ops/routing.h"

namespace weft {

/// A parameter starts as normal noise if `init_std` is above 0, else as a constant.
struct Initial {
  float init_std = 0;
  float constant = 0;
};

struct Parameter {
  StoredTensor stored;
  /// The name of the module that holds it.
  std::string module;
  DimNames dim_names;
  Initial initial;
  /// Matrices decay; norms and biases do not.
  bool decays = false;
  /// It then has no gradient and no optimizer state.
  bool frozen = false;
  /// Whether a layer multiplies by it: a projection, an adapter's or the experts' matrices, but no table or router.
  bool is_projection = false;
  bool is_adapter = false;
  /// It is frozen too, and stays f32 under any precision.
  bool is_buffer = false;
  /// For a selection bias: its router, counted over the model.
  std::optional<int64_t> router;
  /// Of a matrix: how many first dimensions count the experts, and how many after those make its rows.
  size_t batch_rank = 0, row_rank = 0;

  const std::string& name() const { return stored.name; }
  const Shape& shape() const { return stored.shape; }
  /// What stands in for it if LoRA saves its module.
  Parameter trained_copy() const;
};

/// A matrix that activations are multiplied by. The strings after `module` name parameters.
struct Projection {
  std::string module;
  std::string weight;
  WeightOrder order = WeightOrder::out_in;
  /// Of its adapter, [rank, in], [out, rank] and DoRA's [out], or empty.
  std::string down, up, magnitudes;
};

/// What a model's forward pass is written against: its inputs, and a place to declare its parameters.
class ModelBuilder {
 public:
  /// Names of the inputs start with `prefix`, so that graphs of several sizes can share a program.
  ModelBuilder(Graph& graph, const std::string& prefix, int64_t batch, int64_t seq, bool training);

  Graph& graph() const { return *tokens_.graph; }
  Tensor tokens() const { return tokens_; }
  Tensor positions() const { return places_.positions; }
  /// A value for each token, which the Feeder must know by this name.
  Tensor input(const std::string& name, DType dtype);
  /// A place where a part leaves a value for later layers. It has no graph until then.
  Tensor& kept(const std::string& key) { return kept_[key]; }

  /// Later parameters and nodes belong to this module, named as in transformers: "model.layers.3".
  void enter(std::string scope) { graph().enter(outside_layers_ = {std::move(scope)}); }

  /// The same for one of the layers, between which a pipeline is split.
  void enter_layer(std::string scope) const { graph().enter({.scope = std::move(scope), .is_layer = true}); }

  /// The planner tries layouts on a few layers, which stand for all.
  void keep_layers(std::set<int64_t> indices) { kept_layers_ = std::move(indices); }
  bool keeps_all_layers() const { return !kept_layers_; }
  bool keeps_layer(int64_t index) const { return !kept_layers_ || kept_layers_->contains(index); }

  /// A parameter whose dimensions are `rows` and then `columns`. A file holds each group merged into one dimension.
  Tensor matrix(const std::string& name, const Dims& rows, const Dims& columns, float init_std,
                const FusedPart& part = {});
  Tensor vector(const std::string& name, const Dims& dims, float constant, const FusedPart& part = {});
  /// A vector that no gradient changes.
  Tensor buffer(const std::string& name, const Dims& dims, float constant);
  /// Takes a whole name. A file merges each group into one dimension, and `part` speaks of the group `features`.
  Tensor declare(const std::string& name, const std::vector<Dims>& groups, Initial initial, const FusedPart& part = {},
                 size_t features = 0);

  /// Declares the matrix of the module `name`, and multiplies x by it.
  Tensor project(const std::string& name, Tensor x, const Dims& in, const Dims& out, float init_std,
                 WeightOrder order = WeightOrder::out_in, const FusedPart& part = {});
  /// The same, by a matrix that was declared before.
  Tensor project(const std::string& module, Tensor x, Tensor weight, const Dims& in, const Dims& out,
                 WeightOrder order = WeightOrder::out_in, const FusedPart& part = {});
  /// Multiplies the rows at experts by the newest parameter. `module` is PEFT's name for the experts' stacked matrices.
  Tensor project_experts(const std::string& module, Tensor rows, Tensor matrices, Tensor ids, WeightOrder order,
                         const FusedPart& part);

  /// Freezes all later parameters, and gives adapters to the projections that are targets.
  void use_adapters(const Lora& lora) {
    // A model that gets adapters again calls with the newer ones first.
    if (!lora_) lora_ = lora;
  }

  /// A table of tokens, with the rows that the adapters train in place of its own. Call it wherever the table is used,
  /// since the result is too large to keep or to send between stages.
  Tensor with_trained_rows(Tensor table);

  /// Names an activation whose dimensions are batch, seq and then `dims`.
  static Tensor name(Tensor x, std::string_view name, const Dims& dims);

  /// Drops nothing outside training.
  Tensor dropout(Tensor x, float probability) { return weft::dropout(x, places_.keys, mask(probability)); }
  /// Causal attention within each document. A `window` above 0 limits how many tokens a query sees.
  Tensor attend(Tensor q, Tensor k, Tensor v, float scale, float dropout_probability, int64_t window = 0, float cap = 0,
                std::optional<Tensor> sinks = {}) {
    return attention(q, k, v, places_,
                     {.scale = scale, .window = window, .dropout = mask(dropout_probability), .cap = cap}, sinks);
  }

  /// Each kind is made once, outside the layers.
  Tensor rope_angles(std::vector<double> frequencies, RopeGain gain = {});
  /// A router shows its choice here. The softmax of `log_scores` is its probabilities.
  void note_routing(Tensor logits, Tensor log_scores, const Routing& chosen);
  int64_t routers() const { return routers_; }
  std::function<void(Tensor logits, Tensor log_scores, const Routing&)> on_routing;

  /// The most tokens that a sample can have.
  int64_t context;
  /// Whether a model that can predict several tokens ahead does so.
  bool predicts_further = false;
  /// A forward pass with this off is the frozen base model's: it has no adapters and no dropout, and notes no routing.
  /// Passes on one builder share their parameters.
  bool adapts = true;

  /// The copies of saved parameters come last. A pass reads either a copy or its frozen original.
  std::vector<Parameter> parameters() const;
  const std::vector<Projection>& projections() const { return projections_; }
  /// To be amended, as where files lay it out in a way of their own.
  Parameter& newest() { return repeated_ ? *repeated_ : parameters_.back(); }

 private:
  /// The adapter's scale · A · x, which the parts of a fused module share.
  Tensor narrowed(const Projection& projection, Tensor x, const Dims& rows, const Dims& in,
                  const std::function<Tensor(Tensor)>& multiply);
  /// x after the adapter's dropout, which those parts share too.
  Tensor adapter_input(const std::string& module, Tensor x);
  Tensor adapted(Projection& projection, Tensor x, Tensor weight, const Dims& in, const Dims& out,
                 const FusedPart& part);
  Tensor adapter_parameter(const std::string& name, const std::vector<Dims>& groups, Initial initial,
                           const FusedPart& part = {});
  /// A mask unlike all earlier ones.
  DropoutMask mask(float probability) { return {training_ && adapts ? probability : 0, adapts ? masks_++ : 0}; }
  bool has_adapter(std::string_view module) const { return adapts && lora_ && lora_->adapts(module); }

  std::string prefix_;
  Tensor tokens_;
  TokenPlaces places_;
  bool training_;
  uint64_t masks_ = 0;
  int64_t routers_ = 0;
  Place outside_layers_;
  std::optional<std::set<int64_t>> kept_layers_;
  std::vector<Parameter> parameters_;
  std::vector<Projection> projections_;
  std::optional<Lora> lora_;
  std::map<std::string, Tensor> kept_;
  std::map<std::string, Tensor> declared_;
  /// The newest parameter if it was declared before, and so needs no amending.
  std::optional<Parameter> repeated_;
  std::map<std::vector<double>, Tensor> angles_;
};

}  // namespace weft
