// Low-rank adaptation: the model's weights are frozen, and chosen projections gain a trained term scale · B · A · x.
#pragma once

#include <cstdint>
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

  float scale() const;
  bool adapts(std::string_view module) const;
};

/// What tensor names start with in a PEFT file.
inline constexpr std::string_view adapter_prefix = "base_model.model.";

/// The last parts of the modules' names, each once.
std::vector<std::string> short_names(const std::vector<std::string>& modules);
/// The modules that can have an adapter, each once.
std::vector<std::string> adaptable_modules(const Model& model);
/// All of those, but for the feed-forward ones of a model with experts: PEFT would take their names for the experts'.
std::vector<std::string> default_targets(const Model& model);

Model with_lora(Model model, const Lora& lora);

}  // namespace weft
