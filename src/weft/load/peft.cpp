#include "weft/load/peft.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/data/tokenizer/pattern.h"
#include "weft/load/vocabulary.h"
#include "weft/models/multimodal.h"

namespace weft {
namespace {

/// PEFT gives each variant of LoRA a field that is off by default. So any field that is on, and is neither read here
/// nor known to leave the result alone, is such a variant.
void refuse_variants(const Config& config) {
  static const std::set<std::string> understood = {
      "r", "trainable_token_indices", "lora_alpha", "use_rslora", "peft_type", "bias", "init_lora_weights",
      "lora_dropout", "use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "ensure_weight_tying",
      // The tensors in the file tell which modules have adapters.
      "target_modules", "target_parameters", "exclude_modules", "layers_to_transform", "layers_pattern",
      "fan_in_fan_out",
      // These change nothing in a finished adapter.
      "base_model_name_or_path", "revision", "task_type", "inference_mode", "auto_mapping", "peft_version",
      "megatron_core", "qalora_group_size", "eva_config"};
  constexpr const char* cure =
      "Weft computes only LoRA, rsLoRA and DoRA; merge this adapter with PEFT's merge_and_unload";
  for (const auto& [key, value] : config.json().items()) {
    if (!understood.contains(key) && !value.empty() && value != false) config.refuse_field(key, cure);
  }
  if (lower_case(config.text("peft_type", "lora")) != "lora") config.refuse_field("peft_type", cure);
  if (lower_case(config.text("bias", "none")) != "none") config.refuse_field("bias", cure);
  // Other ways to start change the base weights too.
  const Json start = config.json().value("init_lora_weights", Json());
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    config.refuse_field("init_lora_weights", cure);
  }
}

std::vector<std::string> targets_in(const PretrainedWeights& weights, const Model& model, const Config& config) {
  const std::vector<std::string> all = adaptable_modules(model);
  // The tensors' names do not tell which of the experts' matrices they adapt.
  Lora on_experts;
  for (const std::string& target : config.texts("target_parameters"))
    on_experts.targets.push_back(target.find('.') == std::string::npos ? "experts." + target : target);
  const bool is_transposed = std::ranges::any_of(
      model.projections(), [](const Projection& projection) { return projection.order == WeightOrder::in_out; });
  if (!on_experts.targets.empty() && !is_transposed && config.text("peft_version", "1") < "0.19") {
    config.refuse_field("peft_version",
                        "before 0.19, PEFT swapped the sides of the experts' adapters; merge this one with that PEFT");
  }
  std::vector<std::string> found = all;
  std::erase_if(found, [&](const std::string& module) {
    if (names_experts(module) && !on_experts.adapts(module)) return true;
    return !weights.contains(fmt::format("{}{}.lora_A.weight", adapter_prefix,
                                         names_experts(module) ? on_experts.expert_adapter_name(module) : module));
  });
  const Lora brief{.targets = short_names(found)};
  const auto meant = std::ranges::count_if(all, [&](const std::string& module) { return brief.adapts(module); });
  return meant == std::ssize(found) ? brief.targets : found;
}

/// PEFT has a list for the embedding, or one for each table by its name.
std::vector<int64_t> read_trained_tokens(const Config& config) {
  const std::string key = "trainable_token_indices";
  if (!config.has(key) || !config.json()[key].is_object()) return config.indices(key);
  const Config tables = config.section(key);
  std::set<std::vector<int64_t>> lists;
  for (const auto& table : tables.json().items()) lists.insert(tables.indices(table.key()));
  if (lists.size() > 1)
    config.refuse_field(key, "Weft trains the same tokens in each table; merge this adapter with PEFT");
  return lists.empty() ? std::vector<int64_t>() : *lists.begin();
}

/// All but the targets and the saved modules.
Lora read_lora_settings(const Config& config, const Model& model) {
  Lora lora{.rank = config.count("r", 8, 1 << 16),
            .alpha = config.number("lora_alpha", 8),
            .stabilized = config.flag("use_rslora", false),
            .tokens = read_trained_tokens(config),
            .dropout = config.number("lora_dropout", 0),
            .has_magnitudes = config.flag("use_dora", false)};
  if (lora.dropout >= 1) config.refuse_field("lora_dropout", "it must be below 1");
  read_patterns(config, model, lora);
  return lora;
}

std::string in_adapter(std::string_view name) { return fmt::format("{}{}", adapter_prefix, name); }

/// The module of a parameter as transformers has it in memory, where routers have other names than in files.
std::string module_in_memory(const Parameter& parameter) {
  const bool is_router = !parameter.stored.other_forms.empty() && parameter.batch_rank == 0;
  return is_router ? module_of(parameter.stored.other_forms.back().file_name) : parameter.module;
}

/// When the vocabulary has changed, PEFT also writes the tables under the names of its wrappers.
bool repeats_a_table(const std::string& name) {
  return name.ends_with(".token_adapter.base_layer.weight") || name.ends_with(".original_module.weight") ||
         name.ends_with(".modules_to_save.weight");
}

/// Gives the model the vocabulary that the adapter was trained with, and a head of its own if it had one.
void adopt_tables(const PretrainedWeights& weights, const Config& config, ModelSource& source) {
  const Model& model = source.model;
  const std::string embedding = in_adapter(model.embedding_name), head = in_adapter(head_name);
  const std::vector<int64_t> tokens = read_trained_tokens(config);
  int64_t vocab = tokens.empty() ? model.vocab : std::max(model.vocab, std::ranges::max(tokens) + 1);
  for (const std::string& table : {module_of(embedding) + ".token_adapter.base_layer.weight", head, embedding}) {
    if (weights.contains(table) && weights.open(table).shape.size() == 2) vocab = weights.open(table).shape[0];
  }
  const bool has_embedding = weights.contains(embedding), has_head = weights.contains(head);
  const int64_t trained = std::ranges::count_if(tokens, [&](int64_t id) { return id >= model.vocab; });
  if (tokens.size() > most_trained_tokens || (!has_embedding && vocab - model.vocab > trained) ||
      std::ranges::any_of(tokens, [&](int64_t id) { return id >= vocab; })) {
    refuse(
        "{}: trains the rows of over {} tokens, or needs rows that neither it nor the model has; give the --model "
        "that it was made for, or merge it with PEFT",
        config.place(), most_trained_tokens);
  }
  // A table in modules_to_save is a copy of its own, unless PEFT is asked to keep the tie.
  const bool keeps_tie = config.flag("ensure_weight_tying", false) || config.texts("modules_to_save").empty();
  const bool is_shared = has_embedding ? keeps_tie && (!has_head || weights.equal(embedding, head)) : !has_head;
  change_tables(source, vocab, model.tied && is_shared);
}

}  // namespace

std::vector<TrainedRows> trained_rows(const Model& model) {
  if (!model.lora || model.lora->tokens.empty()) return {};
  const std::vector<Parameter> parameters = model.parameters();
  std::vector<TrainedRows> found;
  for (const Parameter& table : parameters) {
    if (!table.name().ends_with(".weight")) continue;
    const auto rows = std::ranges::find(parameters, trained_rows_name(table.name()), &Parameter::name);
    if (rows != parameters.end()) found.push_back({table.stored, rows->stored});
  }
  return found;
}

std::vector<StoredTensor> adapter_tensors(const Model& model) {
  std::vector<StoredTensor> tensors;
  for (const Parameter& parameter : model.parameters()) {
    if (model.lora && !parameter.frozen) tensors.push_back(parameter.stored);
  }
  return tensors;
}

std::set<std::string> saved_modules(const Model& model, const std::vector<std::string>& names) {
  if (names.empty()) return {};
  const auto is_named = [&](const std::string& module) {
    return std::ranges::any_of(names, [&](const std::string& name) { return ends_with_parts(module, name); });
  };
  Lora found;
  if (model.tied && is_named(module_of(head_name))) found.saved.insert(module_of(model.embedding_name));
  for (const Parameter& parameter : model.parameters()) {
    if (parameter.is_adapter) continue;
    if (is_named(module_in_memory(parameter))) found.saved.insert(parameter.module);
    for (std::string module = parameter.module; !module.empty(); module = module_of(module)) {
      if (is_named(module)) found.saved.insert(module);
    }
  }
  std::set<std::string> outermost = found.saved;
  std::erase_if(outermost, [&](const std::string& module) { return found.saves(module_of(module)); });
  return outermost;
}

std::vector<std::string> modules_matching(const std::string& key, std::vector<std::string> modules,
                                          const std::string& place) {
  try {
    const Pattern pattern = Pattern::regex(fmt::format(R"(\A(.*\.)?({})\z)", key));
    Matcher matcher;
    std::erase_if(modules, [&](const std::string& module) { return !matcher.find(pattern, module, 0); });
    return modules;
  } catch (const InputError& error) {
    refuse("{}: cannot match modules with '{}': {}; give a module's name, or its end", place, key, error.what());
  }
}

void read_patterns(const Config& config, const Model& model, Lora& lora) {
  const Config ranks = config.section("rank_pattern"), alphas = config.section("alpha_pattern");
  if (ranks.json().empty() && alphas.json().empty()) return;
  const std::vector<std::string> modules = adaptable_modules(model);
  // The first key that matches counts.
  for (const auto& item : ranks.json().items()) {
    for (const std::string& module : modules_matching(item.key(), modules, config.place()))
      lora.ranks.emplace(module, ranks.count(item.key(), lora.rank, 1 << 16));
  }
  for (const auto& item : alphas.json().items()) {
    for (const std::string& module : modules_matching(item.key(), modules, config.place()))
      lora.alphas.emplace(module, alphas.number(item.key()));
  }
}

void check_lora(const Lora& lora, const Model& model, const std::string& place) {
  if ((lora.has_magnitudes || lora.dropout > 0) && std::ranges::any_of(lora.targets, names_experts)) {
    refuse("{}: the experts' adapters cannot have {} in PEFT; drop that, or the experts as targets", place,
           lora.has_magnitudes ? "--dora" : "--lora-dropout");
  }
  if (lora.saved.empty()) return;
  for (const Parameter& parameter : model.parameters()) {
    if (!lora.saves(parameter.module) || !(parameter.is_buffer || parameter.dim_names[0] == "expert")) continue;
    refuse("{}: cannot train {} whole beside adapters; leave its module out of --modules-to-save", place,
           parameter.name());
  }
}

std::string adapter_config_text(const ModelSource& source) {
  const Model& model = source.model;
  const Lora& lora = *model.lora;
  const auto briefly = [](double alpha) {
    return alpha == std::floor(alpha) && alpha < 1e15 ? Json(static_cast<int64_t>(alpha)) : Json(alpha);
  };
  const std::string& address = source.weights_address;
  const bool is_on_hub = source.is_pretrained() && !fs::path(address).is_absolute();
  std::vector<std::string> modules, stacks;
  // A multimodal folder's other models have modules of the same short names.
  std::vector<std::string> targets = model.config.has(container_key) ? adaptable_modules(model) : lora.targets;
  std::erase_if(targets, [&](const std::string& module) { return !lora.adapts(module); });
  for (const std::string& target : targets) (names_experts(target) ? stacks : modules).push_back(target);
  Json config = {{"peft_type", "LORA"},
                 {"task_type", "CAUSAL_LM"},
                 {"base_model_name_or_path",
                  address.empty() ? Json() : Json(is_on_hub ? address.substr(0, address.find('@')) : address)},
                 // A snapshot's folder is named after its commit.
                 {"revision", is_on_hub ? Json(source.folder.filename().string()) : Json()},
                 {"r", lora.rank},
                 {"lora_alpha", briefly(lora.alpha)},
                 {"use_rslora", lora.stabilized},
                 {"target_modules", modules},
                 {"fan_in_fan_out", model.projections().front().order == WeightOrder::in_out},
                 {"lora_dropout", lora.dropout},
                 {"use_dora", lora.has_magnitudes},
                 {"bias", "none"},
                 {"inference_mode", true}};
  if (!stacks.empty()) config["target_parameters"] = stacks;
  for (const auto& [table, rows] : trained_rows(model))
    config["trainable_token_indices"][module_of(table.name)] = lora.tokens;
  for (const auto& [module, rank] : lora.ranks) config["rank_pattern"][module] = rank;
  for (const auto& [module, alpha] : lora.alphas) config["alpha_pattern"][module] = briefly(alpha);
  std::set<std::string> saved = lora.saved;
  for (const Parameter& parameter : saved.empty() ? std::vector<Parameter>() : model.parameters()) {
    if (saved.erase(parameter.module) > 0) saved.insert(module_in_memory(parameter));
  }
  if (model.tied && lora.saves(model.embedding_name)) {
    saved.insert(module_of(head_name));
    config["ensure_weight_tying"] = true;
  }
  if (!saved.empty()) config["modules_to_save"] = saved;
  return dump_json(config, 2) + "\n";
}

Lora read_own_adapter_config(const Config& config, const Model& model) {
  refuse_variants(config);
  Lora lora = read_lora_settings(config, model);
  lora.targets = config.texts("target_modules");
  for (const std::string& target : config.texts("target_parameters")) lora.targets.push_back(target);
  lora.saved = saved_modules(model, config.texts("modules_to_save"));
  return lora;
}

void open_adapter(const fs::path& folder, ModelSource& source) {
  if (!fs::exists(folder / adapter_config_file)) {
    refuse("--adapter {}: has no {}; give a PEFT folder, such as a run's adapter/", folder.string(),
           adapter_config_file);
  }
  if (!fs::exists(folder / adapter_weights_file)) {
    refuse("--adapter {}: has no {}; PEFT's save_pretrained writes one from an older adapter_model.bin",
           folder.string(), adapter_weights_file);
  }
  const Config fields = Config::parse(read_text(folder / adapter_config_file), (folder / adapter_config_file).string());
  refuse_variants(fields);
  const PretrainedWeights& weights = source.adapter.emplace(folder, "", adapter_weights_file);
  adopt_tables(weights, fields, source);
  Model& model = source.model;
  Lora lora = read_lora_settings(fields, model);
  lora.targets = targets_in(weights, model, fields);
  // Versions of PEFT differ in what a name in modules_to_save means, so the tensors tell.
  std::vector<std::string> saved;
  for (const Parameter& parameter : model.parameters()) {
    if (weights.contains(parameter.trained_copy().stored.file_name)) saved.push_back(parameter.module);
  }
  lora.saved = saved_modules(model, saved);
  check_lora({.saved = lora.saved}, model, "--adapter " + folder.string());
  model = with_lora(std::move(model), lora);
  std::vector<StoredTensor> tensors = adapter_tensors(model);
  // PEFT may train the embedding's rows alone. The head's then start as the model's.
  std::erase_if(tensors, [&](const StoredTensor& tensor) {
    return tensor.name == trained_rows_name(head_name) && !weights.contains(tensor.file_name);
  });
  for (const std::string& name : weights.unused(tensors)) {
    if (repeats_a_table(name) ||
        (model.tied && (name == in_adapter(head_name) || name == in_adapter(trained_rows_name(head_name)))))
      continue;
    refuse(
        "--adapter {}: has {}, which adapts no projection in this model; "
        "give the --model that it was made for, or merge it with PEFT's merge_and_unload",
        folder.string(), name);
  }
  if (tensors.empty()) refuse("--adapter {}: has no tensors; save it again", folder.string());
  weights.check(tensors);
}

}  // namespace weft
