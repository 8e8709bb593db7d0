// An objective says what a model is trained for. It is written for one device.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "weft/models/model.h"

namespace weft {

/// The samples that one graph takes. Its inputs' names start with NAME and a dot.
struct BatchSpec {
  std::string name;
  /// Over all ranks.
  int64_t samples = 0;
  int64_t seq = 0;
  bool training = false;
  /// A promise that positions never restart within a sample.
  bool whole_samples = false;
};

/// In training the main loss accumulates in this buffer. In evaluation it replaces NAME.loss.
inline constexpr std::string_view loss_name = "loss";

/// Of NextToken in evaluation: how many targets were the likeliest token, and each token's TokenLogProbs.
inline constexpr std::string_view accuracy_name = "accuracy", log_probs_name = "log_probs",
                                  is_likeliest_name = "is_likeliest";
/// Of NextToken on a blend: the input with each token's source, and [sources, 2] sums of weighted losses and weights.
inline constexpr std::string_view sources_name = "sources", source_sums_name = "source_sums";
/// For rows with two answers. Inputs that are 1 at each one's targets, and inputs with each one's number.
inline constexpr std::array<std::string_view, 2> answer_mask_names = {"in_first", "in_second"},
                                                 answer_value_names = {"first_value", "second_value"};
/// The input NAME.roles has each token's TokenRole. Only kernels read it, to skip work.
inline constexpr std::string_view roles_name = "roles";

struct DeclaredScalar {
  std::string name;
  /// What its sum is divided by for the log.
  double weight = 1;
};

/// What an objective is written against.
class Batch {
 public:
  Batch(Graph& graph, const BatchSpec& spec)
      : spec_(spec), builder_(graph, spec.name, spec.samples, spec.seq, spec.training) {
    input(std::string(roles_name), DType::i32);
  }

  bool is_training() const { return spec_.training; }
  /// For a model's `forward`.
  ModelBuilder& builder() { return builder_; }
  /// A value for each token, which the Feeder must know by this name.
  Tensor input(const std::string& name, DType dtype) { return builder_.input(name, dtype); }

  /// The same for each sample, in f32.
  Tensor sample_input(std::string_view name) const {
    return builder_.graph().input(spec_.name + "." + std::string(name), {DType::f32, {spec_.samples}}, {"batch"});
  }

  /// These two are summed over a step and over all ranks, and a scalar is logged under its name. Only a loss is
  /// differentiated. If `value` includes a `weight`, the log shows it without. In evaluation a name has one value, and
  /// a scalar's sum is divided by the count of targets.
  void loss(std::string_view name, Tensor value, double weight = 1);
  void metric(std::string_view name, Tensor value);
  const std::vector<DeclaredScalar>& scalars() const { return scalars_; }

 private:
  void note_scalar(std::string_view name, Tensor value, double weight);

  BatchSpec spec_;
  ModelBuilder builder_;
  std::vector<DeclaredScalar> scalars_;
};

/// Runs the model on the batch, and declares the losses and the metrics.
using Objective = std::function<void(Batch&, const Model&)>;

std::vector<DeclaredScalar> declared_scalars(const Objective& objective, const Model& model, const BatchSpec& spec);

/// The cross-entropy of each token's successor.
struct NextToken {
  /// Of the z-loss, the mean square of the logits' log-sum-exp.
  double z_weight = 0;
  /// Of a blend.
  int64_t sources = 0;

  void operator()(Batch& batch, const Model& model) const;
};
inline constexpr NextToken next_token;

}  // namespace weft
