#include "weft/load/saved_model.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/checkpoint/manifest.h"
#include "weft/load/lora_merge.h"
#include "weft/load/peft.h"
#include "weft/load/vocabulary.h"
#include "weft/models/config_changes.h"
#include "weft/models/parts/rope_config.h"

namespace weft {
namespace {

Config config_in(const Checkpoint& checkpoint, const std::string& name) {
  const auto file = checkpoint.files().find(name);
  return Config::parse(file == checkpoint.files().end() ? "" : file->second, (checkpoint.folder() / name).string());
}

struct SavedWeights {
  explicit SavedWeights(const fs::path& folder) : checkpoint(folder) {}

  Checkpoint checkpoint;
  Model model = model_of(checkpoint);
  std::unique_ptr<ModelSource> base = model.lora ? open_base(checkpoint, model) : nullptr;
  ReadTensor read = trained_weights(checkpoint, model, base.get());
};

}  // namespace

Model model_of(const Checkpoint& checkpoint) {
  Model model = make_model(config_in(checkpoint, "config.json"));
  if (!model.mtp_scopes.empty() && checkpoint.state().value("mtp-loss", Json()).is_string())
    return with_mtp(std::move(model), 1);
  if (!checkpoint.files().contains(adapter_config_file)) return model;
  const Lora lora = read_own_adapter_config(config_in(checkpoint, adapter_config_file), model);
  return with_lora(std::move(model), lora);
}

std::unique_ptr<ModelSource> open_base(const Checkpoint& checkpoint, const Model& model) {
  Json address;
  if (model.lora) {
    const Config adapter = config_in(checkpoint, adapter_config_file);
    address = adapter.json().value("base_model_name_or_path", Json());
    if (const Json revision = adapter.json().value("revision", Json()); address.is_string() && revision.is_string())
      address = fmt::format("{}@{}", address.get<std::string>(), revision.get<std::string>());
  } else if (checkpoint.files().contains(base_file)) {
    const Config base = config_in(checkpoint, base_file);
    if (base.count("version", 1) > 1) base.refuse_field("version", "it comes from a newer Weft; export with that");
    address = base.json().value("base", Json());
  }
  if (!address.is_string()) return nullptr;
  const std::string base = address;
  const std::string need = fmt::format("{}: {} {}", checkpoint.folder().string(),
                                       model.lora ? "holds only adapters, and merging them needs"
                                                  : "holds only what was trained, and the other tensors are in",
                                       base);
  const char* const cure = model.lora ? "put that model back, or export with --adapter-only" : "put that model back";
  if (fs::path(base).is_absolute() && !fs::exists(base)) refuse("{}, which is gone; {}", need, cure);
  // Its own tokenizer is not needed, and may be one that Weft does not read.
  auto source = std::make_unique<ModelSource>(open_model({.model = base, .tokenizer = "bytes"}, Weights::required));
  change_tables(*source, model.vocab, model.tied);
  // --set may have left some of its layers out.
  source->model = model;
  if (checkpoint.state().value("model", Json()) != source->weights_identity())
    refuse("{}, whose weights have changed; {}", need, cure);
  return source;
}

Config with_trained_context(const Model& model, const Checkpoint& checkpoint) {
  const Json seq = checkpoint.state().value("seq", Json());
  return seq.is_number_integer() && seq > model.max_positions ? with_context(model.config, seq) : model.config;
}

ReadTensor trained_weights(const Checkpoint& checkpoint, const Model& model, const ModelSource* base) {
  ReadTensor saved = tensors_of(checkpoint);
  if (!model.lora) return saved;
  const ReadTensor of_base = [base](const StoredTensor& tensor, const Box& box, std::span<float> values) {
    base->weights.value().read(tensor, box, values);
  };
  // A checkpoint holds LoRA's frozen weights only if they came from no files.
  return merged_weights(model, base != nullptr ? of_base : saved, saved);
}

ModelSource open_saved_model(const fs::path& folder, std::span<const std::string> changes) {
  const auto saved = std::make_shared<SavedWeights>(folder);
  ModelSource source{make_model(with_changes(with_trained_context(saved->model, saved->checkpoint), changes))};
  source.folder = folder / extra_files_folder;
  source.weights_address = fs::canonical(folder).string();
  source.saved_weights = [saved](const StoredTensor& tensor, const Box& box, std::span<float> values) {
    saved->read(tensor, box, values);
  };
  return source;
}

}  // namespace weft
