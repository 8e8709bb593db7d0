#include "weft/train/state/resume.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/checkpoint/manifest.h"
#include "weft/config/option_hints.h"
#include "weft/config/rates.h"
#include "weft/config/saved_options.h"
#include "weft/load/teacher_source.h"
#include "weft/train/grpo/rewards.h"
#include "weft/train/state/branch.h"
#include "weft/train/state/model_card.h"
#include "weft/transfer/gather.h"

namespace weft {
namespace {

/// The member of a checkpoint's state that is no part of the run's identity.
constexpr const char* progress_key = "progress";

/// Fields of config.json that change nothing in training.
bool is_incidental(const std::string& key) {
  return key == "transformers_version" || key == "_name_or_path" || key == "bos_token_id" || key == "eos_token_id";
}

std::string brief(const Json& value) {
  constexpr size_t longest = 80;
  const std::string text = dump_json(value);
  return text.size() <= longest ? text : text.substr(0, longest) + "...";
}

/// Finds out how a run differs from the one that made a checkpoint.
class Changes {
 public:
  Changes(const TrainConfig& config, const Checkpoint& checkpoint, bool warns)
      : checkpoint_(checkpoint), warns_(warns) {
    for (const std::string& word : config.allow_change) allowed_.insert(option_name(word));
  }

  bool any() const { return !made_.empty(); }
  bool include(const std::string& option) const { return made_.contains(option); }

  /// Each key is an option, unless they all belong to the model's config.
  void compare(const Json& saved, const Json& now, bool are_config) {
    std::set<std::string> seen = {progress_key};
    for (const Json* side : {&saved, &now}) {
      for (const auto& item : side->items()) {
        const std::string& key = item.key();
        const Json was = saved.value(key, Json());
        const Json is = now.value(key, Json());
        // This kind of JSON ignores the order of keys.
        if (!seen.insert(key).second || is_incidental(key) || nlohmann::json(was) == nlohmann::json(is)) continue;
        const char* source = are_config ? "a config (from --model, --set and --dropout) that has " : "--";
        add(are_config ? "model" : key, fmt::format("{}{} {}, not {}", source, key, brief(was), brief(is)));
      }
    }
  }

  void add(const std::string& option, const std::string& difference) {
    const std::string change = fmt::format("{}: was made with {}", checkpoint_.folder().string(), difference);
    // Another tokenizer makes other tokens of the same text.
    if (!allowed_.contains(option) && !(option == "data" && include("tokenizer"))) {
      refuse("{}; resume with the same, or add --allow-change {}", change, option);
    }
    made_.insert(option);
    if (warns_) warn(change + "; going on, as --allow-change asks");
  }

 private:
  const Checkpoint& checkpoint_;
  bool warns_;
  std::set<std::string> allowed_;
  std::set<std::string> made_;
};

const std::string* tokenizer_text(const NamedFiles& files) {
  const auto found = files.find("tokenizer.json");
  return found != files.end() ? &found->second : nullptr;
}

Changes find_changes(const TrainingPlan& plan, const Json& identity, const Checkpoint& checkpoint, bool warns) {
  if (plan.config.has_pair_rows() && *plan.config.beta > 0 &&
      checkpoint.state().value("objective", Json()) != plan.config.objective) {
    refuse(
        "{}: was not made with --objective {}, whose reference would be --model and not these weights; make a model of "
        "it with `weft export`, and start a new run from that",
        checkpoint.folder().string(), plan.config.objective);
  }
  Changes changes(plan.config, checkpoint, warns);
  // Token files need no tokenizer, so a run may gain or lose one. It comes first, as it may decide the vocabulary.
  const std::string* was = tokenizer_text(checkpoint.files());
  const std::string* is = plan.source.tokenizer ? tokenizer_text(plan.source.tokenizer->files()) : nullptr;
  if (was != nullptr && is != nullptr && *was != *is) {
    changes.add("tokenizer", "another --tokenizer, which is in its files/");
  }
  const auto config = checkpoint.files().find("config.json");
  if (config == checkpoint.files().end()) refuse_damaged(checkpoint.folder(), "it has no config.json");
  changes.compare(parse_json(config->second, checkpoint.folder().string()), plan.source.model.config.json(), true);
  changes.compare(checkpoint.state(), identity, false);
  return changes;
}

/// Validation losses can be compared only while this stays the same.
std::string validation_key(const TrainConfig& config) {
  std::string text = dump_json(Json(config.val_data));
  if (config.objective == "dpo") text += fmt::to_string(*config.beta);
  if (config.objective == "grpo") {
    text += fmt::format("{} {}", config.generations, config.completion_tokens);
    for (const std::string& address : config.reward) text += " " + reward_name(address);
  }
  return fmt::format("{:016x}", hash_bytes(text, config.eval_batches.value_or(0)));
}

int64_t saved_count(const Checkpoint& checkpoint, const Json& object, const char* key, int64_t least, int64_t most) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_number_integer() || found->get<int64_t>() < least ||
      found->get<int64_t>() > most) {
    refuse_damaged(checkpoint.folder(), fmt::format("its state has no sound {}", key));
  }
  return found->get<int64_t>();
}

constexpr int64_t most_of_a_size = int64_t{1} << 31;
constexpr int64_t most_of_a_count = int64_t{1} << 62;

double saved_number(const Checkpoint& checkpoint, const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_number())
    refuse_damaged(checkpoint.folder(), fmt::format("its state has no sound {}", key));
  return found->get<double>();
}

std::string saved_text(const Checkpoint& checkpoint, const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string())
    refuse_damaged(checkpoint.folder(), fmt::format("its state has no sound {}", key));
  return found->get<std::string>();
}

/// For a checkpoint of version 1, which lists none: those of today's data, with the weights that it had.
std::vector<SourcePlace> earlier_sources(std::vector<SourcePlace> sources, const Checkpoint& checkpoint) {
  size_t next = 0;
  for (const Json& weight : checkpoint.state().value("weights", Json())) {
    if (weight.is_number() && weight > 0 && next < sources.size()) sources[next++].weight = weight;
  }
  return sources;
}

/// Starts another blend, in which each source that the run has met goes on where it stood.
void change_blend(RunState& state, const std::vector<SourcePlace>& sources) {
  std::vector<SourcePlace> earlier = std::exchange(state.sources, sources);
  std::vector<double> weights;
  for (SourcePlace& source : earlier) {
    if (source.weight > 0) weights.push_back(std::exchange(source.weight, 0));
  }
  const std::vector<int64_t> taken = blend_counts(weights, std::exchange(state.counts.samples, 0));
  for (size_t i = 0; i < taken.size(); ++i) earlier[i].start += taken[i];
  for (SourcePlace& source : state.sources) {
    const auto same = std::ranges::find(earlier, source.fingerprint, &SourcePlace::fingerprint);
    if (same == earlier.end()) continue;
    source.shuffle = same->shuffle;
    source.start = same->start;
    earlier.erase(same);
  }
  state.sources.insert(state.sources.end(), earlier.begin(), earlier.end());
}

/// Refuses options whose meaning rests on steps that the run has already taken otherwise.
void check_past_steps(const RunState& state, const TrainConfig& config, const Checkpoint& checkpoint) {
  const std::vector<std::string> done =
      value_words(checkpoint.state().value("/progress/options/skip_data"_json_pointer, Json::array()));
  int64_t samples = samples_through(config, state.step);
  const bool has_same_tokens = state.counts.tokens == samples * *config.seq;
  for (size_t at = 0; at < config.skip_data.size() && config.skip_data[at] <= state.step; at += 2) {
    const int64_t first = config.skip_data[at], last = config.skip_data[at + 1];
    const std::array range = {std::to_string(first), std::to_string(last)};
    if (std::search(done.begin(), done.end(), range.begin(), range.end()) == done.end()) {
      refuse("--skip-data {} {}: {} is already past step {}; branch from an earlier checkpoint with --resume-from",
             first, last, checkpoint.folder().string(), first);
    }
    samples += samples_passed_at(config, first);
  }
  if (config.tokens ? !has_same_tokens : config.epochs && state.counts.samples != samples) {
    refuse("--{}: cannot count the steps of a run whose samples or batch have changed; give --steps",
           config.tokens ? "tokens" : "epochs");
  }
}

void adapt_state(RunState& state, const Changes& changes, const TrainConfig& config, const TrainingData& data,
                 const Checkpoint& checkpoint) {
  if (state.sources.empty() && !changes.include("data")) state.sources = earlier_sources(data.sources, checkpoint);
  // The same place in the same data, in samples of another length, unless each is one example.
  const int64_t seq = config.has_pair_rows() || config.no_packing
                          ? *config.seq
                          : saved_count(checkpoint, checkpoint.state(), "seq", 1, most_of_a_size);
  state.counts.samples = ceil_div(state.counts.samples * seq, *config.seq);
  for (SourcePlace& source : state.sources) source.start = ceil_div(source.start * seq, *config.seq);
  if (changes.include("data") || changes.include("weights")) change_blend(state, data.sources);
  if (state.sources.size() < data.sources.size()) refuse_damaged(checkpoint.folder(), "its state lacks sources");
  // Other data may well have a higher loss.
  if ((changes.include("data") || changes.include("weights")) && !state.losses.has_spiked) state.losses.recent.reset();
  if (changes.any()) state.counts.norms = {};
  if (!state.best) return;
  if (changes.any() || checkpoint.state()[progress_key]["best"].value("validation", Json()) != validation_key(config)) {
    state.best.reset();
  }
}

}  // namespace

Json run_identity(const TrainingPlan& plan, uint64_t data_fingerprint) {
  const TrainConfig& config = plan.config;
  const std::optional<Lora>& lora = plan.source.model.lora;
  return {{"model", plan.source.weights_identity()},
          {"lora", lora ? Json(fmt::format("of rank {} and scale {} on {}", lora->rank, lora->scale_of(""),
                                           fmt::join(std::set(lora->targets.begin(), lora->targets.end()), " ")))
                        : Json()},
          {"lora-tokens", lora && !lora->tokens.empty() ? Json(lora->tokens) : Json()},
          {"lora-rank-pattern", lora && !lora->ranks.empty() ? Json(lora->ranks) : Json()},
          {"lora-alpha-pattern", lora && !lora->alphas.empty() ? Json(lora->alphas) : Json()},
          {"dora", lora && lora->has_magnitudes ? Json(true) : Json()},
          {"modules-to-save", lora && !lora->saved.empty() ? Json(lora->saved) : Json()},
          {"add-tokens", config.add_tokens.empty() ? Json() : Json(config.add_tokens)},
          {"data", fmt::format("tokens with hash {:016x}", data_fingerprint)},
          {"weights", config.weights.empty() ? Json() : Json(config.weights)},
          {"val-fraction", config.held_out_fraction()},
          // A key that is null may be absent, as it is from older checkpoints.
          {"optimizer", config.optimizer == "adamw" ? Json() : Json(config.optimizer)},
          {"mtp-loss", config.mtp_loss > 0 ? Json("above 0") : Json()},
          {"objective", config.objective == "next-token" ? Json() : Json(config.objective)},
          {"teacher", config.teacher.empty() ? Json() : Json(teacher_identity(*plan.source.teacher))},
          {"distill-temperature", config.teacher.empty() ? Json() : Json(config.distill_temperature)},
          // A resume reads it again only for the reference model.
          {"adapter", (config.objective == "grpo" || config.objective == "dpo") && plan.source.adapter
                          ? Json(plan.source.adapter_identity())
                          : Json()},
          {"batch", config.batch},
          {"seq", *config.seq},
          {"seed", config.seed},
          {"doc-mask", config.doc_mask},
          {"no-packing", config.no_packing ? Json(true) : Json()},
          {"no-shuffle", config.no_shuffle}};
}

Json checkpoint_state(const TrainConfig& config, const Json& identity, const RunState& state) {
  Json progress = {{"samples", state.counts.samples},
                   {"tokens", state.counts.tokens},
                   {"skipped_steps", state.counts.skipped_steps},
                   {"skipped_in_a_row", state.counts.skipped_in_a_row},
                   {"names", run_names(config)},
                   {"options", options_to_save(config)}};
  for (const float norm : state.counts.norms.values()) progress["grad_norms"].push_back(norm);
  if (state.origin) progress["origin"] = {{"folder", state.origin->folder}, {"hash", state.origin->hash}};
  for (const SourcePlace& source : state.sources) {
    progress["sources"].push_back({{"fingerprint", source.fingerprint},
                                   {"shuffle", source.shuffle},
                                   {"start", source.start},
                                   {"weight", source.weight}});
  }
  if (const LossHistory& losses = state.losses; losses.recent) {
    progress["losses"] = {{"recent", *losses.recent},
                          {"lowest", losses.lowest},
                          {"sound_step", losses.sound_step},
                          {"has_spiked", losses.has_spiked}};
  }
  if (state.best) {
    progress["best"] = {{"step", state.best->step},
                        {"val_loss", state.best->val_loss},
                        {"misses", state.best->misses},
                        {"validation", validation_key(config)}};
  }
  Json all = identity;
  all[progress_key] = progress;
  return all;
}

RunState read_run_state(const Checkpoint& checkpoint) {
  const int64_t step = checkpoint.step();
  const Json& saved = checkpoint.state();
  if (!saved.contains(progress_key)) {
    // A checkpoint without it is of a run that skipped no step and kept one batch size.
    const int64_t samples = step * saved_count(checkpoint, saved, "batch", 1, most_of_a_size);
    return {step, {samples, samples * saved_count(checkpoint, saved, "seq", 1, most_of_a_size)}};
  }
  const Json& progress = saved[progress_key];
  const auto count = [&](const char* key, int64_t most) { return saved_count(checkpoint, progress, key, 0, most); };
  RunState state{step,
                 {count("samples", most_of_a_count), count("tokens", most_of_a_count), count("skipped_steps", step),
                  count("skipped_in_a_row", step)}};
  if (progress.contains("best") && progress["best"].contains("val_loss") && progress["best"]["val_loss"].is_number()) {
    state.best = {saved_count(checkpoint, progress["best"], "step", 1, step),
                  progress["best"]["val_loss"].get<double>()};
    if (progress["best"].contains("misses"))
      state.best->misses = saved_count(checkpoint, progress["best"], "misses", 0, step);
  }
  for (const Json& norm : progress.value("grad_norms", Json::array())) {
    if (!norm.is_number()) refuse_damaged(checkpoint.folder(), "its state has no sound grad_norms");
    state.counts.norms.add(norm.get<float>());
  }
  if (const auto origin = progress.find("origin"); origin != progress.end()) {
    state.origin = {saved_text(checkpoint, *origin, "folder"), saved_text(checkpoint, *origin, "hash")};
  }
  for (const Json& source : progress.value("sources", Json::array())) {
    const auto part = [&](const char* key) { return saved_count(checkpoint, source, key, 0, most_of_a_count); };
    saved_number(checkpoint, source, "fingerprint");
    state.sources.push_back(
        {source["fingerprint"], part("shuffle"), part("start"), saved_number(checkpoint, source, "weight")});
  }
  if (const auto losses = progress.find("losses"); losses != progress.end()) {
    state.losses = {saved_number(checkpoint, *losses, "recent"), saved_number(checkpoint, *losses, "lowest"),
                    saved_count(checkpoint, *losses, "sound_step", 0, step),
                    losses->value("has_spiked", Json()) == true};
  }
  return state;
}

void check_allowed_changes(TrainConfig config) {
  if (!config.allow_change.empty() && !config.resume && config.resume_from.empty())
    refuse("--allow-change: applies to --resume; add that, or drop it");
  const Options options = train_options(config);
  for (const std::string& word : config.allow_change) {
    const std::string name = option_name(word);
    if (std::ranges::count(options, name, &Option::name) == 0)
      refuse_unknown_option(options, name, "--allow-change", Spelling::run_file);
  }
}

std::optional<ResumePoint> find_resume_point(const TrainingPlan& plan, const TrainingData& data, const Json& identity,
                                             Communicator& peers) {
  const auto first_fault = [&](const std::string& own) {
    for (const std::string& fault : gather_texts(own, peers)) {
      if (!fault.empty()) return fault;
    }
    return std::string();
  };
  const Verifiers verifiers{peers.rank(), peers.size(), first_fault};
  std::optional<Checkpoint> checkpoint = latest_checkpoint(plan.config.out, verifiers);
  const bool branches = !checkpoint && !plan.config.resume_from.empty();
  if (branches) checkpoint = open_origin(plan.config, verifiers);
  if (!checkpoint) return std::nullopt;
  RunState state = read_run_state(*checkpoint);
  branches ? begin_branch(state, plan.config) : check_is_same_branch(state, plan.config);
  const Changes changes = find_changes(plan, identity, *checkpoint, peers.rank() == 0);
  if (checkpoint->step() > plan.config.steps) {
    refuse("--steps {}: {} is already past that; give at least {}", plan.config.steps, checkpoint->folder().string(),
           checkpoint->step());
  }
  adapt_state(state, changes, plan.config, data, *checkpoint);
  check_past_steps(state, plan.config, *checkpoint);
  return ResumePoint{std::move(*checkpoint), state, branches};
}

}  // namespace weft
