#include "weft/config/saved_options.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/checkpoint/checkpoint.h"
#include "weft/checkpoint/manifest.h"

namespace weft {
namespace {

Json member_or_empty(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_object() ? object[key] : Json::object();
}

/// A checkpoint of version 1 has no options, but the run.json beside it has.
Json options_of_version_1(const fs::path& run) {
  Json options = {{"precision", "fp32"}, {"lr", 3e-4},          {"steps", 1000},
                  {"batch", 8},          {"aux_loss", nullptr}, {"eval_batches", 50}};
  if (fs::exists(run / "run.json")) options.update(member_or_empty(read_json(run / "run.json"), "config"));
  if (options["field"] == "text") options.erase("field");
  options["data_version"] = 1;
  options["lora_tokens"] = Json::array();
  options["lora_dropout"] = 0;
  return options;
}

Json options_in(const Checkpoint& checkpoint) {
  Json options = member_or_empty(member_or_empty(checkpoint.state(), "progress"), "options");
  if (options.empty()) options = options_of_version_1(checkpoint.folder() / "../..");
  // Its own copy, with the chat template, is there wherever the run is resumed from.
  const fs::path files = checkpoint.folder() / extra_files_folder;
  options["tokenizer"] = fs::exists(files / "tokenizer.json") ? Json(files.string()) : Json();
  return options;
}

/// The saved options that belong to a value of another, which the user has now replaced.
std::set<std::string> outdated_options(const Json& saved, const TrainConfig& config) {
  std::set<std::string> outdated;
  const auto drop_if = [&](bool condition, std::initializer_list<std::string> names) {
    if (condition) outdated.insert(names);
  };
  const auto may_change = [&](const char* name) {
    return std::ranges::any_of(config.allow_change, [&](const std::string& word) { return option_name(word) == name; });
  };
  const auto is_tenth = [&](const char* low, const char* peak) {
    return saved.value(peak, Json()).is_number() && saved.value(low, Json()) == saved[peak].get<double>() / 10;
  };
  // Epochs cannot be counted across a change of the samples, so the run then keeps its steps.
  const bool keeps_steps = std::ranges::any_of(std::array{"data", "weights", "batch", "seq", "tokenizer"}, may_change);
  drop_if(config.tokens.has_value(), {"steps", "epochs"});
  drop_if(!config.is_open("steps") || keeps_steps, {"epochs"});
  drop_if(config.epochs || (!saved.value("epochs", Json()).is_null() && !keeps_steps), {"steps"});
  drop_if(config.lr && is_tenth("min_lr", "lr"), {"min-lr"});
  drop_if(config.embedding_lr && is_tenth("embedding_min_lr", "embedding_lr"), {"embedding-min-lr"});
  drop_if(!config.is_open("schedule") && config.schedule != "wsd", {"wsd-steps", "wsd-shape"});
  drop_if(config.eval_every == 0 || (!config.is_open("val-fraction") && config.val_fraction > 0), {"val-data"});
  drop_if(!config.val_data.empty() && saved.value("eval_every", Json()) == 0, {"eval-every"});
  drop_if(saved.value("weights", Json()).size() != config.data.size(), {"weights"});
  drop_if(may_change("tokenizer"), {"tokenizer"});
  return outdated;
}

}  // namespace

Json options_to_save(TrainConfig config) {
  Options options = train_options(config);
  std::erase_if(options, [](const Option& option) { return !option.inherited; });
  Json saved = options_to_json(options);
  saved.erase("tokenizer");
  saved["data_version"] = config.data_version;
  return saved;
}

Json read_saved_options(const fs::path& run) {
  const std::vector<int64_t> steps = checkpoint_steps(run);
  for (size_t left = steps.size(); left-- > 0;) {
    try {
      return options_in(Checkpoint(checkpoint_folder(run, steps[left])));
    } catch (const UnreadableError&) {
      throw;
    } catch (const InputError&) {
      continue;  // The search for the checkpoint to go on from will say what is wrong with it.
    }
  }
  return Json::object();
}

Json options_to_inherit(const TrainConfig& config) {
  const fs::path origin = config.resume_from;
  if (origin.empty() || !checkpoint_steps(config.out).empty())
    return config.resume ? read_saved_options(config.out) : Json::object();
  if (fs::exists(origin / manifest_file)) {
    Json options = options_in(Checkpoint(origin));
    options.erase("run_name");
    return options;
  }
  // A run's last checkpoint may be another one at each launch.
  if (const std::vector<int64_t> steps = checkpoint_steps(origin); !steps.empty()) {
    refuse("--resume-from {}: is a run; give one of its checkpoints, such as {}", config.resume_from,
           checkpoint_folder(origin, steps.back()).string());
  }
  refuse("--resume-from {}: {}; give a run's checkpoints/step-N, which --keep-every keeps from being removed",
         config.resume_from, fs::exists(origin) ? "is no checkpoint" : "there is no such folder");
}

void inherit_options(const Json& saved, TrainConfig& config) {
  if (saved.empty()) return;
  config.has_begun = true;
  if (saved.value("data_version", Json()) == 1) config.data_version = 1;
  if (config.precision == "auto") {
    config.given.erase("precision");
    config.precision_reason = "the checkpoint was made in it";
  }
  const std::set<std::string> outdated = outdated_options(saved, config);
  // Changes that are given come on top of those that the run began with.
  if (std::vector<std::string>& changes = config.config_changes; !config.is_open("set")) {
    std::vector<std::string> earlier = value_words(saved.value("set", Json()));
    std::erase_if(earlier, [&](const std::string& word) { return std::ranges::count(changes, word) > 0; });
    changes.insert(changes.begin(), earlier.begin(), earlier.end());
  }
  for (const Option& option : train_options(config)) {
    const Json value = saved.value(option.key(), Json());
    const bool applies = option.inherited && !outdated.contains(option.name);
    if (!applies || value.is_null() || (option.name == "base-dtype" && value == Json("")) ||
        !config.is_open(option.name))
      continue;
    config.inherited.insert(option.name);
    option.set(value_words(value), fmt::format("{}: the saved --{}", config.out, option.name));
  }
}

}  // namespace weft
