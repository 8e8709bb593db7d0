#include "weft/train/export_run.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/checkpoint/export.h"
#include "weft/checkpoint/manifest.h"
#include "weft/train/model_source.h"

namespace weft {

Checkpoint open_checkpoint(const fs::path& path) {
  if (fs::exists(path / manifest_file)) return Checkpoint(path);
  std::optional<Checkpoint> latest = latest_checkpoint(path);
  if (!latest) refuse("{}: has no checkpoint; give a run's --out, or one of its checkpoints/step-N", path.string());
  return std::move(*latest);
}

void export_checkpoint(const Checkpoint& checkpoint, const std::string& dtype, const fs::path& folder,
                       const std::optional<Tokenizer>& tokenizer) {
  const DType type = dtype == "bf16" ? DType::bf16 : dtype == "fp16" ? DType::f16 : DType::f32;
  const char* torch_name = type == DType::bf16 ? "bfloat16" : type == DType::f16 ? "float16" : "float32";
  NamedFiles files = checkpoint.files();
  Model model = make_model(Config::parse(files["config.json"], checkpoint.folder().string()));
  if (!files.contains("tokenizer.json") && tokenizer) {
    files.insert(tokenizer->files().begin(), tokenizer->files().end());
    model.config = ending_with(model.config, *tokenizer);
  }
  if (!files.contains("tokenizer.json")) {
    warn(
        fmt::format("{}: gets no tokenizer, as the run had none; `weft export --tokenizer` adds one", folder.string()));
  }
  // Transformers 4 reads the first key, and 5 the second.
  files["config.json"] =
      dump_json(model.config.with("torch_dtype", torch_name).with("dtype", torch_name).json(), 2) + "\n";
  export_model(checkpoint, stored_tensors(model), type, files, folder);
}

}  // namespace weft
