#include "weft/models/lora.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "weft/models/model.h"

namespace weft {

int64_t Lora::rank_of(const std::string& module) const { return ranks.contains(module) ? ranks.at(module) : rank; }

float Lora::scale_of(const std::string& module) const {
  const auto size = static_cast<double>(rank_of(module));
  return static_cast<float>((alphas.contains(module) ? alphas.at(module) : alpha) /
                            (stabilized ? std::sqrt(size) : size));
}

bool Lora::saves(std::string_view name) const {
  return !name.empty() && !saved.empty() && (saved.contains(std::string(name)) || saves(module_of(name)));
}

bool Lora::adapts(std::string_view module) const {
  return !saves(module) && std::ranges::any_of(targets, [&](const std::string& target) {
    return names_experts(module) == names_experts(target) && ends_with_parts(module, target);
  });
}

std::string Lora::expert_adapter_name(std::string_view module) const {
  const std::string holder = module_of(module);
  return module.ends_with(expert_targets[0]) && adapts(holder + ".down_proj") ? holder + ".base_layer" : holder;
}

bool names_experts(std::string_view module_or_target) {
  return std::ranges::any_of(expert_targets,
                             [&](std::string_view end) { return ends_with_parts(module_or_target, end); });
}

std::string trained_rows_name(std::string_view table) {
  return module_of(table) + ".token_adapter.trainable_tokens_delta";
}

std::string module_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return std::string(name.substr(0, dot == std::string_view::npos ? 0 : dot));
}

bool ends_with_parts(std::string_view name, std::string_view end) {
  return name.ends_with(end) && (name.size() == end.size() || name[name.size() - end.size() - 1] == '.');
}

std::vector<std::string> short_names(const std::vector<std::string>& modules) {
  std::vector<std::string> names;
  for (const std::string& module : modules) {
    const std::string name = module.substr(names_experts(module) ? module.rfind("experts.") : module.rfind('.') + 1);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

std::vector<std::string> adaptable_modules(const Model& model) {
  std::vector<std::string> modules;
  std::set<std::string> seen;
  for (const Projection& projection : model.projections()) {
    if (seen.insert(projection.module).second) modules.push_back(projection.module);
  }
  return modules;
}

std::vector<std::string> default_targets(const Model& model) {
  std::vector<std::string> modules = adaptable_modules(model);
  if (model.experts > 0) {
    std::erase_if(modules, [](const std::string& module) {
      return names_experts(module) || module.find(".mlp.") != std::string::npos;
    });
  }
  return short_names(modules);
}

Model with_lora(Model model, const Lora& lora) {
  model.lora = lora;
  model.forward = [plain = std::move(model.forward), lora](ModelBuilder& builder) {
    builder.use_adapters(lora);
    return plain(builder);
  };
  return model;
}

}  // namespace weft
