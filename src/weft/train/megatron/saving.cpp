#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/checkpoint/checkpoint.h"
#include "weft/models/model.h"
#include "weft/train/megatron/parts.h"

namespace weft::megatron {
namespace {

/// Megatron removes no checkpoint.
constexpr int all_checkpoints = 1'000'000;

std::optional<fs::path> folder_of(Flags& flags, const std::string& name) {
  const std::optional<std::string> folder = flags.text(name);
  if (!folder) return std::nullopt;
  if (folder->empty()) flags.refuse_flag(name, "is empty; name a folder");
  if (fs::exists(fs::path(*folder) / "latest_checkpointed_iteration.txt")) {
    flags.refuse_flag(name,
                      "holds Megatron's own checkpoints, which Weft cannot read; name another folder, and give "
                      "their Hugging Face form as --pretrained-checkpoint");
  }
  return *folder;
}

bool is_same_folder(const fs::path& a, const fs::path& b) {
  return fs::weakly_canonical(fs::absolute(a)) / "" == fs::weakly_canonical(fs::absolute(b)) / "";
}

/// A run that saves nothing still writes its metrics.
std::string unused_run_folder() {
  std::string folder = "runs/megatron";
  for (int number = 2; fs::exists(folder); ++number) folder = fmt::format("runs/megatron-{}", number);
  return folder;
}

std::vector<int64_t> weight_sizes(const Config& config) {
  std::vector<int64_t> sizes;
  for (const Parameter& parameter : make_model(config).parameters()) sizes.push_back(element_count(parameter.shape()));
  return sizes;
}

/// The Hugging Face folder that a flag names, or the finished model of a run that it names.
std::string pretrained_model(Flags& flags, const std::string& name, fs::path folder, const Json& config) {
  if (fs::exists(folder / "model/config.json")) folder /= "model";
  const fs::path path = folder / "config.json";
  if (!fs::exists(path)) flags.refuse_flag(name, "is no Hugging Face folder; `weft export` makes one from a run");
  const Config found(read_json(path), path.string());
  const Config described = Config(config, "the model's flags").with_count("vocab_size", make_model(found).vocab);
  if (weight_sizes(found) != weight_sizes(described)) {
    flags.refuse_flag(name, "has other weights than the model's flags describe; make them agree with its config.json");
  }
  flags.note(name, "the folder's config.json decides the model, dropout included");
  return folder;
}

void translate_loading(Flags& flags, const Json& config, Json& run) {
  const std::optional<fs::path> load = folder_of(flags, "load");
  const std::optional<fs::path> pretrained = folder_of(flags, "pretrained-checkpoint");
  const bool resumes = load && flags.has("save") && is_same_folder(*load, run["out"].get<std::string>());
  const bool found = load && (!checkpoint_steps(*load).empty() || fs::exists(*load / "config.json"));
  if (!found && !pretrained && flags.on("exit-on-missing-checkpoint")) {
    flags.refuse_flag("exit-on-missing-checkpoint", "there is no checkpoint to load; check --load");
  }
  if (resumes && found && checkpoint_steps(*load).empty()) {
    flags.refuse_flag("load", "is a Hugging Face folder; add --finetune, and --save elsewhere");
  }
  if (resumes) run["resume"] = true;
  for (const char* name : {"no-load-optim", "finetune"}) {
    if (!found || !resumes || !flags.on(name)) continue;
    flags.refuse_flag(name, "Weft resumes the run in --load with its optimizer; drop this flag, or --save elsewhere");
  }
  if (found && !resumes) {
    if (!flags.on("finetune")) {
      flags.refuse_flag("load",
                        "Weft resumes a run in its own folder; give the same --save, or --finetune for the weights");
    }
    run["model"] = pretrained_model(flags, "load", *load, config);
  } else if (pretrained) {
    run["model"] = pretrained_model(flags, "pretrained-checkpoint", *pretrained, config);
  } else {
    run["model"] = dump_json(config, 2);
    if (!resumes) flags.note("load", "there is no checkpoint there, so the weights start random");
  }
}

}  // namespace

void translate_saving(Flags& flags, const Json& config, Json& run) {
  const std::optional<fs::path> save = folder_of(flags, "save");
  run["out"] = save ? save->string() : unused_run_folder();
  if (save) {
    run["save-every"] = flags.whole("persistent-save-interval").value_or(flags.whole("save-interval").value_or(0));
    run["keep-checkpoints"] = all_checkpoints;
  } else {
    run["no-save"] = true;
  }
  translate_loading(flags, config, run);
  if (const std::optional<double> minutes = flags.number("exit-duration-in-mins")) run["stop-after-minutes"] = *minutes;
  if (const std::optional<int64_t> interval = flags.whole("exit-interval")) {
    if (!save)
      flags.refuse_flag("exit-interval", "Weft saves when it stops early; give --save, or lower --train-iters");
    const std::vector<int64_t> saved = checkpoint_steps(*save);
    run["stop-after"] = ((saved.empty() ? 0 : saved.back()) / *interval + 1) * *interval;
  }
}

}  // namespace weft::megatron
