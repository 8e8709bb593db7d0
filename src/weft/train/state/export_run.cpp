#include "weft/train/state/export_run.h"

#include <nlohmann/json.hpp>
#include <set>

#include "weft/base/error.h"
#include "weft/checkpoint/export.h"
#include "weft/checkpoint/manifest.h"
#include "weft/data/tokenizer.h"
#include "weft/load/model_source.h"
#include "weft/load/peft.h"
#include "weft/load/saved_model.h"
#include "weft/models/multimodal.h"
#include "weft/runtime/stop_signals.h"
#include "weft/train/state/model_card.h"

namespace weft {
namespace {

DType export_type(const std::string& dtype) {
  return dtype == "bf16" ? DType::bf16 : dtype == "fp16" ? DType::f16 : DType::f32;
}

/// What `auto` means for a model: the type that its pretrained base's config names.
DType base_type(const Checkpoint& checkpoint, const Config& config) {
  if (!started_pretrained(checkpoint)) return DType::f32;
  for (const Config& holder : {config, config.section(container_key)}) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      const Json name = holder.json().value(key, Json());
      if (!name.is_null()) return name == "bfloat16" ? DType::bf16 : name == "float16" ? DType::f16 : DType::f32;
    }
  }
  return DType::f32;
}

/// What an export has, and where each comes from.
struct ExportedTensors {
  explicit ExportedTensors(const Model& model) : written(stored_tensors(model)) {}

  /// Plain tensors are copied, and quantised ones widened, since the export's config no longer tells of their scales.
  void carry_over(const ModelSource& base) {
    const PretrainedWeights& weights = base.weights.value();
    const std::vector<std::string> names = base.carried_names();
    std::set<std::string> scales;
    for (const std::string& name : names) scales.insert(scales_name(name, weights.file_with(name).tensors().at(name)));
    for (const std::string& name : names) {
      if (scales.contains(name) || (base.model.mtp_weight > 0 && repeats_table(base.model, name))) continue;
      const SafetensorsReader& file = weights.file_with(name);
      if (scales_name(name, file.tensors().at(name)).empty()) {
        files.copied[name] = &file;
        continue;
      }
      const Shape shape = weights.open(name).shape;
      written.push_back({name, shape, name, shape, {0, row_major_strides(shape)}});
      widened.insert(name);
    }
    for (StoredTensor& tensor : written) tensor.file_name = weights.in_own_style(tensor.file_name);
  }

  /// DeepSeek's layers for multi-token prediction have copies of the embedding and the head, which must follow those.
  bool repeats_table(const Model& model, const std::string& name) {
    const bool is_head = name.ends_with(".shared_head.head.weight");
    if (!model.is_for_mtp(name) || !(is_head || name.ends_with(".embed_tokens.weight"))) return false;
    StoredTensor copy = *std::ranges::find(
        written, is_head && !model.tied ? std::string(head_name) : model.embedding_name, &StoredTensor::name);
    copy.file_name = name;
    written.push_back(copy);
    return true;
  }

  std::vector<StoredTensor> written;
  std::set<std::string> widened;
  WeightFiles files;
};

/// An export holds no code.
void drop_custom_code(NamedFiles& files) {
  for (const char* name : {"config.json", "tokenizer_config.json"}) {
    if (!files.contains(name)) continue;
    Json config = parse_json(files[name], name);
    if (config.is_object() && config.erase("auto_map") > 0) files[name] = dump_json(config, 2) + "\n";
  }
}

/// A signal ends it with an error, so that its draft is removed.
void export_until_stopped(const ReadTensor& read, std::span<const StoredTensor> tensors, DType type,
                          const NamedFiles& files, const fs::path& folder, const WeightFiles& weight_files = {}) {
  const StopSignals signals("\nstopping the export\n");
  const auto read_or_stop = [&](const StoredTensor& tensor, const Box& box, std::span<float> values) {
    if (signals.received())
      fail("{}: was not written, as a signal came; `weft export` writes it from the checkpoint", folder.string());
    read(tensor, box, values);
  };
  export_model(read_or_stop, tensors, type, files, folder, weight_files);
}

}  // namespace

void check_is_no_base(const Checkpoint& checkpoint, const fs::path& folder) {
  if (!is_export(folder)) return;
  const Json adapter = checkpoint.state().value("/progress/options/adapter"_json_pointer, Json());
  bool is_base = adapter.is_string() && is_same_path(adapter.get<std::string>(), folder);
  // A run that changed no weight has its base's in its own export too.
  if (fs::exists(folder / "config.json") && !is_same_path(folder, checkpoint.folder() / "../../model")) {
    const InputConfig found{.model = folder, .tokenizer = "bytes"};
    is_base = open_model(found, Weights::required).weights_identity() == checkpoint.state().value("model", Json());
  }
  if (is_base) refuse("--out {}: holds the weights that this run started from; name another folder", folder.string());
}

Checkpoint open_checkpoint(const fs::path& path) {
  if (fs::exists(path / manifest_file)) return Checkpoint(path);
  const auto weights = [](const Checkpoint& checkpoint) {
    std::vector<std::string> names;
    for (const StoredTensor& tensor : stored_tensors(model_of(checkpoint))) names.push_back(tensor.name);
    return names;
  };
  std::optional<Checkpoint> latest = latest_checkpoint(path, {.needed = weights});
  if (!latest) refuse("{}: has no checkpoint; give a run's --out, or one of its checkpoints/step-N", path.string());
  return std::move(*latest);
}

void export_checkpoint(const Checkpoint& checkpoint, const std::string& dtype, const fs::path& folder,
                       const std::optional<Tokenizer>& tokenizer) {
  Model model = model_of(checkpoint);
  const DType type = dtype == "auto" ? base_type(checkpoint, model.config) : export_type(dtype);
  const char* torch_name = type == DType::bf16 ? "bfloat16" : type == DType::f16 ? "float16" : "float32";
  NamedFiles files = checkpoint.files();
  files.erase(adapter_config_file);
  files.erase(config_changes_file);
  files.erase(base_file);
  files[model_card_file] = model_card(checkpoint, false);
  if (!files.contains("tokenizer.json") && tokenizer) {
    files.insert(tokenizer->files().begin(), tokenizer->files().end());
    model.config = ending_with(model.config, *tokenizer);
  }
  if (!files.contains("tokenizer.json")) {
    warn(
        fmt::format("{}: gets no tokenizer, as the run had none; `weft export --tokenizer` adds one", folder.string()));
  }
  model.config = with_trained_context(model, checkpoint);
  // Transformers 4 reads the first key, and 5 the second.
  files["config.json"] =
      dump_json(folder_config_of(model.config.with("torch_dtype", torch_name).with("dtype", torch_name)).json(), 2) +
      "\n";
  drop_custom_code(files);
  const std::unique_ptr<ModelSource> base = open_base(checkpoint, model);
  const ReadTensor trained = trained_weights(checkpoint, model, base.get());
  ExportedTensors tensors(model);
  if (base) tensors.carry_over(*base);
  const auto read = [&](const StoredTensor& tensor, const Box& box, std::span<float> values) {
    tensors.widened.contains(tensor.name) ? base->weights.value().read(tensor, box, values)
                                          : trained(tensor, box, values);
  };
  export_until_stopped(read, tensors.written, type, files, folder, tensors.files);
}

void export_adapter(const Checkpoint& checkpoint, const std::string& dtype, const fs::path& folder) {
  const Model model = model_of(checkpoint);
  if (!model.lora) refuse("--adapter-only: {} was trained without LoRA; drop the option", checkpoint.folder().string());
  NamedFiles files = checkpoint.files();
  files.erase("config.json");
  files.erase(base_file);
  files[model_card_file] = model_card(checkpoint, true);
  drop_custom_code(files);
  std::vector<StoredTensor> tensors = adapter_tensors(model);
  // PEFT expects a tied head beside the embedding.
  if (model.tied && model.lora->saves(model.embedding_name)) {
    StoredTensor head =
        *std::ranges::find(tensors, model.embedding_name + std::string(copy_suffix), &StoredTensor::name);
    head.file_name = fmt::format("{}{}", adapter_prefix, head_name);
    tensors.push_back(head);
  }
  // PEFT reads one file, of any size.
  export_until_stopped(tensors_of(checkpoint), tensors, export_type(dtype), files, folder,
                       {UINT64_MAX, adapter_weights_file});
}

}  // namespace weft
