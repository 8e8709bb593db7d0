#include "weft/load/model_source.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/base/text.h"
#include "weft/checkpoint/export.h"
#include "weft/checkpoint/manifest.h"
#include "weft/data/chat/chat_template.h"
#include "weft/hub/hub.h"
#include "weft/load/peft.h"
#include "weft/load/saved_model.h"
#include "weft/models/config_changes.h"
#include "weft/models/config_keys.h"
#include "weft/models/multimodal.h"
#include "weft/models/presets.h"

namespace weft {
namespace {

constexpr const char* generation_config_name = "generation_config.json";

Config read_config(const fs::path& path) { return Config::parse(read_text(path), path.string()); }

HubSnapshot find_or_fetch(const std::string& name, HubFiles what, std::string_view option, std::string_view cure) {
  if (fs::exists(name)) return {name};
  if (!is_hub_name(name)) refuse("{} {}: there is no such file or folder; {}", option, name, cure);
  try {
    return fetch_from_hub(name, what);
  } catch (const InputError& error) {
    refuse("{} {}: is no file or folder here ({}), and the hub does not give it: {}", option, name, cure, error.what());
  }
}

HubSnapshot find_model(const std::string& name, Weights weights) {
  const std::vector<std::string> presets = preset_names();
  const std::string cure = fmt::format("the presets are {}", fmt::join(presets, ", "));
  HubSnapshot found =
      find_or_fetch(name, weights == Weights::unused ? HubFiles::config : HubFiles::model, "--model", cure);
  const fs::path& path = found.folder;
  if (fs::is_directory(path) && !fs::exists(path / "config.json")) {
    if (fs::exists(path / adapter_config_file))
      refuse("{}: is an adapter; give it as --adapter, and the model that it was made for as --model", name);
    if (fs::exists(path / "model" / "config.json"))
      refuse("{}: is a run; give its model, {}", name, (path / "model").string());
    if (const std::vector<int64_t> steps = checkpoint_steps(path); !steps.empty() && weights == Weights::required)
      refuse("{}: is a run; give one of its checkpoints, such as {}", name,
             checkpoint_folder(path, steps.back()).string());
    refuse("{}: has no config.json; give a Hugging Face folder, which `weft export` makes from a checkpoint", name);
  }
  return found;
}

bool is_checkpoint(const fs::path& folder) {
  std::error_code no_path;  // It may be the text of a config.
  return fs::exists(folder / manifest_file, no_path) && !fs::exists(folder / "config.json");
}

/// A preset, or the text of a config.json. A folder that shares a preset's name hides it only if it holds a model.
std::optional<Config> config_without_file(const std::string& name) {
  if (name.starts_with('{')) return Config::parse(name, "--model");
  return fs::exists(fs::path(name) / "config.json") ? std::nullopt : find_preset(name);
}

/// Masks and tables that old files store, though they follow from the config, and what only FP8 arithmetic needs.
bool is_derived(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with("rotary_emb.inv_freq") ||
         name.ends_with(".activation_scale");
}

/// Whether an unused tensor belongs to a multimodal folder's other models, or to multi-token prediction.
bool is_carried(const Model& model, const PretrainedWeights& weights, const std::string& name) {
  const bool is_text = name.starts_with(weights.in_own_style("model.language_model.")) ||
                       name == weights.spelling(std::string(head_name));
  return model.is_for_mtp(name) || (model.config.has(container_key) && !is_text);
}

/// Of the tensors that the config has no place for, those in its layers would have changed what it computes.
void refuse_unused_parts(const ModelSource& source, std::span<const std::string> unused) {
  for (const std::string& name : unused) {
    const std::string module = name.substr(0, name.rfind('.'));
    if (!name.ends_with(".bias") || !source.weights->contains(module + ".weight") ||
        std::ranges::count(unused, module + ".weight") > 0)
      continue;
    refuse("{}: has {}, but its config.json describes that layer without a bias; correct the config",
           source.folder.string(), name);
  }
}

void open_weights(ModelSource& source, const Config& quantization, bool has_begun) {
  Model& model = source.model;
  PretrainedWeights& weights = source.weights.emplace(source.folder, model.base_prefix);
  if (const Shape block = quantization.indices("weight_block_size"); !block.empty()) {
    if (block.size() != 2 || std::ranges::min(block) < 1 || std::ranges::max(block) > 1 << 24)
      quantization.refuse_field("weight_block_size", "it must be two sizes, such as [128, 128]");
    weights.fp8_block = block;
  }
  const std::string head(head_name);
  if (model.tied && weights.contains(head) && !weights.contains(model.embedding_name)) {
    weights.substitute(model.embedding_name, head);
  }
  weights.check(stored_tensors(model));
  if (model.tied && weights.contains(head) && !weights.equal(head, model.embedding_name)) {
    warn(fmt::format("{}: ties the head to the embedding, but {} differs from it; keeping both, untied",
                     model.config.place(), head));
    model = make_model(model.config.with_flag("tie_word_embeddings", false));
    weights.check(stored_tensors(model));
  }
  std::vector<std::string> unused = weights.unused(stored_tensors(model));
  std::erase_if(unused, [&](const std::string& name) {
    return name == weights.spelling(head) || is_derived(name) || is_carried(model, weights, name);
  });
  if (unused.empty()) return;
  if (!has_begun) refuse_unused_parts(source, unused);
  warn(fmt::format("{}: config.json has no place for {} of the tensors, such as {}; they are left out",
                   source.folder.string(), unused.size(), unused[0]));
}

/// A fingerprint needs only some values of each tensor, since training changes them all.
uint64_t hash_first_values(const auto& source, const StoredTensor& tensor, uint64_t seed) {
  Box corner = Box::whole(Shape(tensor.shape.size(), 1));
  corner.shape.back() = tensor.shape.back();
  std::vector<float> values(corner.size());
  source.read(tensor, corner, values);
  return hash_bytes({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}, seed);
}

std::vector<std::string> all_config_changes(const InputConfig& config) {
  const fs::path path = fs::path(config.adapter) / config_changes_file;
  if (config.adapter.empty() || !fs::exists(path)) return config.config_changes;
  const Config stored = read_config(path);
  if (stored.count("version", 1) > 1) stored.refuse_field("version", "it comes from a newer Weft; use that");
  std::vector<std::string> changes = value_words(stored.json().value("set", Json()));
  changes.insert(changes.end(), config.config_changes.begin(), config.config_changes.end());
  return changes;
}

ModelSource with_tokenizer_and_adapter(ModelSource source, const InputConfig& config,
                                       const std::optional<Config>& preset, const std::string& template_doubt) {
  const std::vector<int32_t> ends = preset ? std::vector<int32_t>() : source.model.config.ids("eos_token_id");
  const std::optional<int32_t> end = ends.empty() ? std::nullopt : std::optional(ends[0]);
  if (!config.tokenizer.empty()) {
    source.tokenizer = open_tokenizer(config.tokenizer, end, config.data_version);
  } else if (!config.adapter.empty() && fs::exists(fs::path(config.adapter) / "tokenizer.json")) {
    source.tokenizer = open_tokenizer(config.adapter, end, config.data_version);
  } else if (!preset && fs::exists(source.folder / "tokenizer.json")) {
    source.tokenizer = open_tokenizer(source.folder, end, config.data_version);
    source.tokenizer->template_doubt = template_doubt;
  }
  if (preset && source.tokenizer && lower_case(config.model) == tiny_preset) {
    source.model = make_model(
        with_changes(preset->with_count("vocab_size", source.tokenizer->vocab_size()), config.config_changes));
  }
  if (config.adapter.empty()) return source;
  open_adapter(config.adapter, source);
  if (const fs::path chat = fs::path(config.adapter) / chat_template_name; fs::exists(chat))
    source.use_chat_template(chat);
  return source;
}

}  // namespace

Tokenizer open_tokenizer(const std::string& name, std::optional<int32_t> model_end_of_text, int data_version) {
  if (lower_case(name) == "bytes") return Tokenizer::bytes();
  if (const size_t comma = name.rfind(','); comma != std::string::npos && !fs::exists(name)) {
    return Tokenizer::load_gpt2(name.substr(0, comma), name.substr(comma + 1));
  }
  auto [path, template_doubt] = find_or_fetch(name, HubFiles::tokenizer, "--tokenizer", "`bytes` needs no file");
  if (fs::is_directory(path)) path /= "tokenizer.json";
  if (!fs::exists(path)) {
    refuse("{}: has no tokenizer.json; AutoTokenizer's save_pretrained writes one from older files", name);
  }
  Tokenizer tokenizer = Tokenizer::load(path, model_end_of_text, data_version);
  tokenizer.template_doubt = template_doubt;
  return tokenizer;
}

ModelSource open_model(const InputConfig& config, Weights weights) {
  const std::vector<std::string> changes = all_config_changes(config);
  if (const fs::path folder = config.model; is_checkpoint(folder)) {
    if (weights != Weights::required) {
      refuse("--model {}: is a checkpoint; branch from it with --resume-from, or make a model of it with `weft export`",
             config.model);
    }
    return with_tokenizer_and_adapter(open_saved_model(folder, changes), config, std::nullopt, "");
  }
  const std::optional<Config> preset = config_without_file(config.model);
  const auto [path, template_doubt] = preset ? HubSnapshot() : find_model(config.model, weights);
  const bool has_weights = fs::is_directory(path);
  if (weights == Weights::required && !has_weights) {
    refuse("--model {}: has no weights; give a Hugging Face folder or hub name, such as a run's model/", config.model);
  }
  Config described = text_config_of(preset ? *preset : read_config(has_weights ? path / "config.json" : path));
  // From a config alone there is only the text model.
  if (!has_weights) described = described.without(container_key);
  described = with_changes(described, changes);
  ModelSource source{make_model(described)};
  source.config_changes = changes;
  const bool is_written_by_program = described.has("transformers_version") || (has_weights && is_export(path));
  if (!is_written_by_program && !config.has_begun) check_own_config(described);
  if (!preset) source.folder = has_weights ? path : fs::absolute(path).parent_path();
  if (has_weights && weights != Weights::unused)
    open_weights(source, described.section("quantization_config"), config.has_begun);
  if (has_weights) source.weights_address = fs::exists(config.model) ? fs::canonical(path).string() : config.model;

  return with_tokenizer_and_adapter(std::move(source), config, preset, template_doubt);
}

void ModelSource::read(const StoredTensor& tensor, const Box& box, std::span<float> values) const {
  saved_weights ? saved_weights(tensor, box, values) : weights.value().read(tensor, box, values);
}

const Tokenizer& ModelSource::need_tokenizer() {
  if (tokenizer) return *tokenizer;
  for (const char* name : {"tokenizer.model", "vocab.json", "tokenizer_config.json"}) {
    if (!weights || !fs::exists(folder / name)) continue;
    refuse("{}: has {} but no tokenizer.json; AutoTokenizer's save_pretrained writes one, or choose with --tokenizer",
           folder.string(), name);
  }
  if (has_weights()) {
    refuse(
        "{}: has weights but no tokenizer.json; give the one that they were trained with as --tokenizer, which may be "
        "`bytes`",
        folder.string());
  }
  tokenizer = Tokenizer::bytes();
  if (model.vocab > tokenizer->vocab_size()) {
    warn(
        fmt::format("{}: comes with no tokenizer.json, so text is read as bytes, though the vocabulary is {}; choose "
                    "with --tokenizer",
                    model.config.place(), model.vocab));
  }
  return *tokenizer;
}

void ModelSource::use_chat_template(const std::string& path) {
  if (!path.empty()) tokenizer = with_chat_template_file(need_tokenizer(), path);
}

std::vector<int32_t> ModelSource::learned_stop_tokens() const {
  const fs::path path = folder / generation_config_name;
  const Config generation = has_weights() && fs::exists(path) ? read_config(path) : model.config;
  return (generation.has("eos_token_id") ? generation : model.config).ids("eos_token_id");
}

std::vector<int32_t> ModelSource::stop_tokens() const {
  std::vector<int32_t> stops = learned_stop_tokens();
  if (tokenizer && tokenizer->end_of_text()) stops.push_back(*tokenizer->end_of_text());
  return stops;
}

std::vector<std::string> ModelSource::carried_names() const {
  if (!weights || (model.mtp_scopes.empty() && !model.config.has(container_key))) return {};
  std::vector<std::string> names = weights->unused(stored_tensors(model));
  std::erase_if(names, [&](const std::string& name) { return is_derived(name) || !is_carried(model, *weights, name); });
  return names;
}

NamedFiles ModelSource::files() const {
  NamedFiles files = tokenizer ? tokenizer->files() : NamedFiles();
  const Config config = tokenizer && !weights ? ending_with(model.config, *tokenizer) : model.config;
  files["config.json"] = dump_json(config.json(), 2) + "\n";
  if (!carried_names().empty()) files[base_file] = dump_json({{"version", 1}, {"base", weights_address}}, 2) + "\n";
  for (const char* name : processor_files) {
    if (weights && model.config.has(container_key) && fs::exists(folder / name)) files[name] = read_file(folder / name);
  }
  if (model.lora) files[adapter_config_file] = adapter_config_text(*this);
  if (model.lora && !config_changes.empty())
    files[config_changes_file] = dump_json({{"version", 1}, {"set", config_changes}}, 2) + "\n";
  const fs::path path = folder / generation_config_name;
  const bool has_own = weights && fs::exists(path);
  if (has_own) files[generation_config_name] = read_file(path);
  // Transformers takes its stops from that file if there is one, and never from the template.
  std::vector<int32_t> stops = weights ? learned_stop_tokens() : config.ids("eos_token_id");
  if (!end_of_turn || std::ranges::count(stops, *end_of_turn) > 0) return files;
  stops.push_back(*end_of_turn);
  Json generation = has_own ? read_config(path).json() : Json::object();
  for (const char* key : {"bos_token_id", "pad_token_id"}) {
    if (!has_own && config.has(key)) generation[key] = config.json()[key];
  }
  generation.erase("_from_model_config");
  generation["eos_token_id"] = stops;
  files[generation_config_name] = dump_json(generation, 2) + "\n";
  return files;
}

int64_t ModelSource::seq_holding(int64_t needed) const {
  return std::min(std::max<int64_t>(1024, ceil_div(needed, 64) * 64), model.max_positions);
}

int64_t ModelSource::resolve_seq(std::optional<int64_t> seq) const {
  if (!seq) return seq_holding(0);
  if (*seq <= model.max_positions) return *seq;
  const std::string problem = fmt::format("--seq {}: is past the model's {} positions", *seq, model.max_positions);
  if (model.learned_positions) refuse("{}; give at most that", problem);
  warn(problem + ", where it was not meant to work");
  return *seq;
}

std::string ModelSource::weights_identity() const {
  if (!has_weights()) return "random weights";
  uint64_t hash = 0;
  for (const StoredTensor& tensor : stored_tensors(model)) {
    if (!model.is_for_mtp(tensor.name)) hash = hash_first_values(*this, tensor, hash);
  }
  return fmt::format("weights with hash {:016x}", hash);
}

std::string ModelSource::adapter_identity() const {
  uint64_t hash = 0;
  for (const StoredTensor& tensor : adapter_tensors(model)) {
    if (adapter.value().contains(tensor.file_name)) hash = hash_first_values(*adapter, tensor, hash);
  }
  return fmt::format("weights with hash {:016x}", hash);
}

Config ending_with(const Config& config, const Tokenizer& tokenizer) {
  const std::optional<int32_t> end = tokenizer.end_of_text();
  if (!end || std::ranges::count(config.ids("eos_token_id"), *end) > 0) return config;
  return config.with_count("bos_token_id", *end).with_count("eos_token_id", *end);
}

std::vector<StoredTensor> stored_tensors(const Model& model) {
  std::vector<StoredTensor> tensors;
  for (const Parameter& parameter : model.parameters()) {
    if (!model.lora || parameter.frozen) tensors.push_back(parameter.stored);
  }
  return tensors;
}

}  // namespace weft
