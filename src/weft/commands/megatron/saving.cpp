#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/checkpoint/checkpoint.h"
#include "weft/commands/megatron/parts.h"
#include "weft/config/saved_options.h"
#include "weft/models/model.h"
#include "weft/models/parts/rope_config.h"

namespace weft::megatron {
namespace {

/// Megatron removes no checkpoint unless it is told to.
constexpr int all_checkpoints = 1'000'000;

std::optional<fs::path> folder_of(Flags& flags, const std::string& name) {
  const std::optional<std::string> folder = flags.text(name);
  if (!folder) return std::nullopt;
  if (folder->empty()) flags.refuse_flag(name, "is empty; name a folder");
  if (fs::exists(fs::path(*folder) / "latest_checkpointed_iteration.txt")) {
    flags.refuse_flag(name,
                      "holds Megatron's own checkpoints; convert them with Python's weft.import_megatron, give the "
                      "result as --load, and --save elsewhere");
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

/// The folder's config.json decides the model, so a flag that says otherwise would be lost.
void check_settings(Flags& flags, const Model& found, const Model& described) {
  const auto check = [&](std::initializer_list<const char*> names, auto setting) {
    for (const char* name : names) {
      if (!flags.has(name) || setting(found.config) == setting(described.config)) continue;
      flags.refuse_flag(name, fmt::format("disagrees with {}; change one of them", found.config.place()));
    }
  };
  check({"rotary-base", "use-rope-scaling", "rope-scaling-factor", "rotary-seq-len-interpolation-factor",
         "rotary-percent", "rotary-scaling-factor"},
        [&](const Config& config) {
          return found.learned_positions ? std::vector<double>() : Rotary(config, 800).frequencies;
        });
  if (flags.has("rotary-interleaved"))
    flags.refuse_flag("rotary-interleaved", "pretrained weights pair their features as transformers does; drop it");
  if (described.max_positions > std::max(found.max_positions, sequence_length(flags))) {
    flags.refuse_flag("max-position-embeddings",
                      fmt::format("is above that of {} and --seq-length; change one of them", found.config.place()));
  }
  check({"norm-epsilon"}, [](const Config& config) {
    if (config.text("model_type", "") == "nemotron") return config.number("norm_eps", 1e-5);
    return config.number(config.has("n_embd") ? "layer_norm_epsilon" : "rms_norm_eps",
                         config.has("n_embd") ? 1e-5 : 1e-6);
  });
  check({"squared-relu"}, [](const Config& config) { return config.text("hidden_act", ""); });
  check({"moe-router-topk"}, [](const Config& config) { return config.count("num_experts_per_tok", 2); });
  check({"moe-router-topk-scaling-factor"},
        [](const Config& config) { return config.number("routed_scaling_factor", 1); });
  check({"moe-router-group-topk"}, [](const Config& config) { return config.count("topk_group", 1); });
  check({"window-size"}, [](const Config& config) {
    return config.flag("use_sliding_window", true) ? config.count("sliding_window", 0) : 0;
  });
  if (flags.number("attention-dropout") == 0 && flags.number("hidden-dropout") == 0) return;
  check({"attention-dropout"}, [](const Config& config) {
    return config.has("n_embd") ? config.number("attn_pdrop", 0.1) : config.number("attention_dropout", 0);
  });
  check({"hidden-dropout"}, [](const Config& config) {
    return config.has("n_embd") ? config.number("resid_pdrop", 0.1)
                                : config.section("megatron").number("hidden_dropout", 0);
  });
}

/// The Hugging Face folder that a flag names, or the finished model of a run that it names.
std::string pretrained_model(Flags& flags, const std::string& name, fs::path folder, const Json& config, Json& run) {
  if (fs::exists(folder / "model/config.json")) folder /= "model";
  const fs::path path = folder / "config.json";
  if (!fs::exists(path)) flags.refuse_flag(name, "is no Hugging Face folder; `weft export` makes one from a run");
  const Config found(read_json(path), path.string());
  const Config described = Config(config, "the model's flags").with_count("vocab_size", make_model(found).vocab);
  if (weight_sizes(found) != weight_sizes(described)) {
    flags.refuse_flag(name, "has other weights than the model's flags describe; make them agree with its config.json");
  }
  check_settings(flags, make_model(found), make_model(described));
  if (flags.number("attention-dropout") == 0 && flags.number("hidden-dropout") == 0) run["dropout"] = 0;
  flags.note(name, "the folder's config.json decides what no flag gives, dropout included");
  return folder;
}

/// Without --load, a script may mean to start anew. It is taken for a relaunch only if it trains as the saved run does.
void check_is_relaunch(Flags& flags, const fs::path& save, const Json& run) {
  const std::string name = flags.has("out") ? "out" : "save";
  const Json saved = read_saved_options(save);
  for (const char* option : {"lr", "min-lr", "warmup", "schedule", "decay-steps", "betas", "weight-decay", "clip"}) {
    const Json value = saved.value(Option{.name = option}.key(), Json());
    if (value.is_null() || value == run[option] || std::ranges::count(flags.own_names(), option) > 0) continue;
    flags.refuse_flag(name, fmt::format("holds a run with another {}; name another folder, or add --load {} to go on",
                                        option, save.string()));
  }
  flags.note(name, "Weft goes on from the checkpoints there, which Megatron would write over");
}

void translate_loading(Flags& flags, const std::optional<fs::path>& save, const Json& config, Json& run) {
  const std::optional<fs::path> load = folder_of(flags, "load");
  const std::optional<fs::path> pretrained = folder_of(flags, "pretrained-checkpoint");
  const bool loads_own = load && save && is_same_folder(*load, *save);
  const bool has_begun = save && !checkpoint_steps(*save).empty();
  const bool loads_run = load && !checkpoint_steps(*load).empty();
  const bool found = loads_run || (load && fs::exists(*load / "config.json"));
  if (!found && !pretrained && flags.on("exit-on-missing-checkpoint")) {
    flags.refuse_flag("exit-on-missing-checkpoint", "there is no checkpoint to load; check --load");
  }
  if (loads_own && found && !loads_run) flags.refuse_flag("load", "is a Hugging Face folder; --save elsewhere");
  if (has_begun && !loads_own) check_is_relaunch(flags, *save, run);
  if (loads_own || has_begun || (save && fs::exists(*save / "run.json"))) run["resume"] = true;
  for (const char* name : {"no-load-optim", "finetune"}) {
    if (has_begun && flags.on(name))
      flags.note(name, "Weft goes on with its own run, and so with the optimizer's state");
  }
  const bool takes_weights = found && !loads_own && (flags.on("finetune") || !loads_run);
  if (takes_weights || pretrained) {
    const std::string model = takes_weights
                                  ? pretrained_model(flags, "load", *load, config, run)
                                  : pretrained_model(flags, "pretrained-checkpoint", *pretrained, config, run);
    run["model"] = model;
  } else {
    run["model"] = dump_json(config, 2);
    if (!found && !loads_own && !has_begun)
      flags.note("load", "there is no checkpoint there, so the weights start random");
  }
  const bool branches = loads_run && !loads_own && !takes_weights;
  if (flags.has("ckpt-step") && !branches)
    flags.refuse_flag("ckpt-step", "is for a branch; give a run as --load, another --save, and no --finetune");
  if (!branches || has_begun) return;
  if (flags.on("no-load-optim")) {
    flags.refuse_flag(
        "no-load-optim",
        "Weft branches from --load with the optimizer's state; drop it, or add --finetune for the weights");
  }
  run["resume-from"] =
      checkpoint_folder(*load, flags.whole("ckpt-step").value_or(checkpoint_steps(*load).back())).string();
}

/// As in Megatron, it is the project that turns W&B on.
void translate_wandb(Flags& flags, Json& run) {
  const std::string project = flags.text("wandb-project").value_or("");
  if (project.empty()) return;
  const std::string entity = flags.text("wandb-entity").value_or("");
  run["report-to"] = Json::array({"wandb"});
  run["tracker-project"] = entity.empty() ? project : entity + "/" + project;
  if (const std::string name = flags.text("wandb-exp-name").value_or(""); !name.empty()) run["run-name"] = name;
}

}  // namespace

void translate_saving(Flags& flags, const Json& config, Json& run) {
  translate_wandb(flags, run);
  const std::optional<fs::path> save = folder_of(flags, flags.has("out") ? "out" : "save");
  run["out"] = save ? save->string() : unused_run_folder();
  if (save) {
    run["save-every"] = flags.whole("persistent-save-interval").value_or(flags.whole("save-interval").value_or(0));
    const std::optional<int64_t> retained = flags.whole("save-retain-interval");
    if (retained && (run["save-every"] == 0 || *retained % run["save-every"].get<int64_t>() != 0)) {
      flags.refuse_flag("save-retain-interval", "must be a multiple of --save-interval, as Megatron also asks");
    }
    run["keep-checkpoints"] = retained ? 1 : all_checkpoints;
    if (retained) run["keep-every"] = *retained;
  } else {
    run["no-save"] = true;
  }
  translate_loading(flags, save, config, run);
  if (run.contains("resume") && read_saved_options(*save).value("data_version", 0) == 1) {
    // Such a run divided its data otherwise, and goes on as its checkpoint says.
    for (const char* name : {"val-fraction", "test-fraction", "dropout"}) run.erase(name);
    if (read_saved_options(*save).value("weights", Json()).empty()) run.erase("weights");
  }
  if (const std::optional<double> minutes = flags.number("exit-duration-in-mins")) run["stop-after-minutes"] = *minutes;
  if (const std::optional<int64_t> interval = flags.whole("exit-interval")) {
    if (!save) {
      // Nothing could go on from there, and the schedule has a length of its own.
      run["steps"] = std::min(*interval, run["steps"].get<int64_t>());
      return;
    }
    const std::vector<int64_t> saved = checkpoint_steps(*save);
    const int64_t start = run.contains("resume-from") ? Checkpoint(run["resume-from"].get<std::string>()).step()
                                                      : (saved.empty() ? 0 : saved.back());
    run["stop-after"] = (start / *interval + 1) * *interval;
  }
}

}  // namespace weft::megatron
