#include "weft/train/state/model_card.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/config/option.h"
#include "weft/hub/hub.h"

namespace weft {
namespace {

/// The saved options that shape the result, and name no file.
constexpr const char* card_settings[] = {"set",
                                         "objective",
                                         "beta",
                                         "epochs",
                                         "batch",
                                         "seq",
                                         "optimizer",
                                         "lr",
                                         "min_lr",
                                         "warmup",
                                         "schedule",
                                         "betas",
                                         "weight_decay",
                                         "clip",
                                         "dropout",
                                         "precision",
                                         "seed",
                                         "lora",
                                         "lora_alpha",
                                         "lora_targets",
                                         "lora_tokens",
                                         "lora_dropout",
                                         "lora_rank_pattern",
                                         "lora_alpha_pattern",
                                         "dora",
                                         "modules_to_save",
                                         "add_tokens",
                                         "base_dtype"};

Json public_name(const std::string& given) {
  const bool is_on_hub = !fs::exists(given) && is_hub_name(given) && given.find('/') != std::string::npos;
  const fs::path path = fs::path(given).lexically_normal();
  const std::string local = (path.has_filename() ? path : path.parent_path()).filename();
  return {{"name", is_on_hub ? given.substr(0, given.find('@')) : local}, {"on_hub", is_on_hub}};
}

Json card_member(const Checkpoint& checkpoint, const char* key) {
  const Json progress = checkpoint.state().value("progress", Json());
  return progress.contains(key) && progress[key].is_object() ? progress[key] : Json::object();
}

/// Those of `entries` that are on the hub, or all.
Json names_among(const Json& entries, bool only_on_hub) {
  Json names = Json::array();
  for (const Json& entry : entries) {
    if (entry.contains("name") && (!only_on_hub || entry.value("on_hub", Json()) == true))
      names.push_back(entry["name"]);
  }
  return names;
}

}  // namespace

Json run_names(const TrainConfig& config) {
  Json given = {{"base", Json::array({public_name(config.model_name())})}, {"data", Json::array()}};
  for (const std::string& path : config.data) given["data"].push_back(public_name(path));
  return given;
}

bool started_pretrained(const Checkpoint& checkpoint) {
  return checkpoint.state().value("model", Json()) != "random weights";
}

std::string model_card(const Checkpoint& checkpoint, bool is_adapter) {
  const Json given = card_member(checkpoint, "names"), options = card_member(checkpoint, "options");
  const bool is_tuned = started_pretrained(checkpoint);
  const Json base = is_tuned ? given.value("base", Json()) : Json(), data = given.value("data", Json());
  // JSON is YAML too, and in an indented block no name becomes markup.
  std::string card = "---\n";
  const auto add = [&](std::string_view indent, std::string_view key, const Json& value) {
    if (!value.empty() && value != false && value != Json(""))
      card += fmt::format("{}{}: {}\n", indent, key, dump_json(value));
  };
  const auto only = [](const Json& names) { return names.empty() ? Json() : names[0]; };
  add("", "base_model", only(names_among(base, true)));
  add("", "datasets", names_among(data, true));
  card += fmt::format("library_name: {}\npipeline_tag: text-generation\ntags: [weft]\n---\n\n",
                      is_adapter ? "peft" : "transformers");
  card += fmt::format("# {}\n\nTrained with Weft, with these settings:\n\n", is_adapter ? "A LoRA adapter"
                                                                             : is_tuned ? "A fine-tuned language model"
                                                                                        : "A language model");
  add("    ", "base", only(names_among(base, false)));
  add("    ", "data", names_among(data, false));
  add("    ", "steps", checkpoint.step());
  for (const char* key : card_settings) add("    ", option_name(key), options.value(key, Json()));
  return card;
}

}  // namespace weft
