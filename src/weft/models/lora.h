// Low-rank adaptation: the model's weights are frozen, and chosen projections gain a trained term scale · B · A · x.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

struct Model;

struct Lora {
  int64_t rank = 0;
  double alpha = 0;
  /// Divides alpha by the rank's square root, and not by the rank.
  bool stabilized = false;
  /// Each is a module's name, or its end from a dot on, as in PEFT.
  std::vector<std::string> targets;
  /// Ids whose rows of the embedding and the head are trained whole, as PEFT's trainable_token_indices are.
  std::vector<int64_t> tokens;
  /// Of what an adapter reads.
  double dropout = 0;
  /// DoRA: the weights of each output are scaled to a trained length.
  bool has_magnitudes = false;
  /// For the modules, by whole name, that have a rank or an alpha of their own.
  std::map<std::string, int64_t> ranks;
  std::map<std::string, double> alphas;
  /// PEFT's modules_to_save, by whole name. A trained copy stands in for each of their parameters.
  std::set<std::string> saved;

  int64_t rank_of(const std::string& module) const;
  float scale_of(const std::string& module) const;
  /// Whether this module or parameter is, or lies in, one of `saved`.
  bool saves(std::string_view name) const;
  bool adapts(std::string_view module) const;
  /// What PEFT calls the adapter of the experts' stacked matrices. It wraps their module once for each that has one.
  std::string expert_adapter_name(std::string_view module) const;
};

/// The experts' stacked matrices, which PEFT has as target_parameters. Only a target that names the experts means them.
inline constexpr std::string_view expert_targets[] = {"experts.gate_up_proj", "experts.down_proj"};
bool names_experts(std::string_view module_or_target);

/// Each adds a few ops to the graph.
inline constexpr size_t most_trained_tokens = 256;

/// What tensor names start with in a PEFT file.
inline constexpr std::string_view adapter_prefix = "base_model.model.";

/// The parameter with the trained rows of a table of tokens, as PEFT names it. It holds the rows, not their change.
std::string trained_rows_name(std::string_view table);

/// What the name of a saved parameter's copy ends with.
inline constexpr std::string_view copy_suffix = ".saved";

/// A name without its last part.
std::string module_of(std::string_view name);
/// Whether `end` is the name, or its end from a dot on.
bool ends_with_parts(std::string_view name, std::string_view end);

/// The last parts of the modules' names, each once.
std::vector<std::string> short_names(const std::vector<std::string>& modules);
/// The modules that can have an adapter, each once.
std::vector<std::string> adaptable_modules(const Model& model);
/// All of those, but for the feed-forward ones of a model with experts: PEFT would take their names for the experts'.
std::vector<std::string> default_targets(const Model& model);

Model with_lora(Model model, const Lora& lora);

}  // namespace weft
