#include "weft/train/data/training_data.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/data/chat/chat_template.h"
#include "weft/data/chat/prompts.h"
#include "weft/data/mock_tokens.h"
#include "weft/data/readers/sources.h"
#include "weft/load/dataset.h"
#include "weft/train/data/data_defaults.h"
#include "weft/train/data/source_names.h"
#include "weft/train/job/memory.h"

namespace weft {
namespace {

/// A resumed run would read its own files as data.
void check_is_no_data(std::string_view option, const fs::path& out, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (!fs::is_directory(path)) continue;
    const fs::path inside = fs::weakly_canonical(fs::absolute(out)).lexically_relative(fs::canonical(path));
    // Readers pass over hidden folders, and ".." leads outside.
    const auto is_unread = [](const fs::path& part) { return part != "." && part.string().starts_with('.'); };
    if (std::any_of(inside.begin(), inside.end(), is_unread)) continue;
    refuse("{} {}: lies in the data folder {}; name a folder outside it", option, out.string(), path);
  }
}

Ingredient text_ingredient(const Dataset& dataset, int64_t kept, const TrainConfig& config) {
  const int64_t seq = *config.seq;
  // The last sample may be short.
  const int64_t short_by = config.data_version == 1 ? 0 : seq - 1;
  if (config.weights.empty() && kept <= config.batch * seq - short_by) {
    refuse(
        "{}: has {} tokens to train on, but one step of --batch {} and --seq {} takes {}; give more data, or lower "
        "those",
        dataset.name(), kept, config.batch, seq, config.batch * seq + 1 - short_by);
  }
  if (kept <= seq - short_by) {
    refuse("{}: has {} tokens to train on, but a sample takes {}; give more, or give it the weight 0", dataset.name(),
           kept, seq + 1 - short_by);
  }
  return {.training = dataset.samples(0, config.data_version == 1 ? (kept - 1) / seq * seq + 1 : kept, seq),
          .tokens = kept,
          .fingerprint = dataset.stream().fingerprint()};
}

Ingredient chat_ingredient(const Dataset& dataset, int64_t kept, const TrainConfig& config) {
  if (kept == 0)
    refuse("{}: has no example left once some are held out; give more, or --val-fraction 0", dataset.name());
  const PackingStyle style = config.no_packing   ? PackingStyle::none
                             : config.no_shuffle ? PackingStyle::in_order
                                                 : PackingStyle::tight;
  const Packing packing = dataset.pack(0, kept, *config.seq, style);
  Ingredient ingredient{.training = packing.samples,
                        .tokens = packing.tokens,
                        .fingerprint = random_bits(dataset.stream().fingerprint(), packing.hash),
                        .examples = packing.examples,
                        .targets = packing.targets};
  // Otherwise a step would take some examples twice.
  if (const int64_t count = packing.samples.count; config.weights.empty() && count < config.batch) {
    warn(fmt::format("{}: fills only {} of a step's {} samples, and the rest is padding; lower --batch or --seq",
                     dataset.name(), count, config.batch));
    ingredient.training = joined({packing.samples, blank_samples(config.batch - count)});
  }
  return ingredient;
}

Ingredient split_dataset(const Dataset& dataset, double weight, const TrainConfig& config) {
  const int64_t kept = dataset.start_of_last(config.held_out_fraction());
  Ingredient ingredient = (dataset.stream().is_chat() ? chat_ingredient : text_ingredient)(dataset, kept, config);
  ingredient.held_out = dataset.samples(kept, dataset.start_of_last(config.test_fraction), *config.seq);
  if (config.validates() && config.val_data.empty() && ingredient.held_out.count == 0) {
    refuse("{}: is too small to hold out a part for validation beside one for tests; raise --val-fraction, or give 0",
           dataset.name());
  }
  ingredient.weight = weight;
  return ingredient;
}

Ingredient mock_ingredient(int64_t vocab, const TrainConfig& config) {
  const Tokens tokens = mock_tokens(vocab, config.doc_mask);
  Samples samples = text_samples(tokens, *config.seq);
  --samples.count;  // The last may be short.
  return {.training = samples, .held_out = config.validates() ? samples : Samples(), .tokens = tokens.size};
}

/// Ranks that Weft starts itself do not run yet, so all their threads can tokenize, as far as --memory has room.
int64_t tokenizing_threads(const TrainConfig& config) {
  const int64_t threads = *config.threads * (config.joined_free_bytes ? 1 : *config.ranks);
  if (config.memory.empty()) return threads;
  // A cache of words of 4 MiB, and a batch of text with its ids. They are freed before the arena is made.
  constexpr int64_t thread_bytes = 8 << 20;
  const auto room = static_cast<int64_t>(memory_bytes(config)) - static_cast<int64_t>(resident_bytes());
  return std::clamp<int64_t>(room / thread_bytes, 1, threads);
}

/// Each list gives up to its weight's share of the samples that validation may take.
std::vector<Samples> validation_samples(std::vector<Samples> lists, std::span<const double> weights,
                                        const TrainConfig& config) {
  const double most = config.eval_batches ? static_cast<double>(*config.eval_batches * config.batch) : 400;
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t i = 0; i < lists.size(); ++i) {
    const int64_t count = std::min<int64_t>(lists[i].count, std::max(1LL, std::llround(weights[i] / total * most)));
    if (config.data_version == 1) lists[i].count = count;
    lists[i] = thinned(std::move(lists[i]), count);
  }
  return lists;
}

std::vector<Samples> held_out_of(const std::vector<Ingredient>& ingredients, const TrainConfig& config) {
  std::vector<Samples> lists;
  std::vector<double> weights;
  for (const Ingredient& ingredient : ingredients) {
    lists.push_back(ingredient.held_out);
    weights.push_back(ingredient.weight);
  }
  return validation_samples(std::move(lists), weights, config);
}

std::vector<Samples> validation_of(std::vector<Samples> lists, const TrainConfig& config) {
  std::vector<double> weights;
  for (const Samples& list : lists) weights.push_back(static_cast<double>(list.count));
  return validation_samples(std::move(lists), weights, config);
}

/// `count` is that of the result.
Samples in_run_order(std::vector<Samples> lists, std::span<const SourcePlace> places, int64_t seed, bool shuffles,
                     int64_t count) {
  std::vector<double> weights;
  for (size_t i = 0; i < lists.size(); ++i) {
    lists[i] = repeated(std::move(lists[i]), seed + places[i].shuffle, shuffles, places[i].start);
    weights.push_back(places[i].weight);
  }
  Samples samples = blended(std::move(lists), weights);
  samples.count = count;
  return samples;
}

std::string summary_of(const std::vector<Ingredient>& ingredients, double epochs) {
  int64_t tokens = 0, examples = 0, targets = 0;
  for (const Ingredient& ingredient : ingredients) {
    tokens += ingredient.tokens;
    examples += ingredient.examples;
    targets += ingredient.targets;
  }
  const std::string chat = targets > 0    ? fmt::format(" ({} chat examples, {} tokens of answers)", examples, targets)
                           : examples > 0 ? fmt::format(" ({} examples)", examples)
                                          : "";
  return fmt::format("{} tokens of data{}, {:.2f} epochs", tokens, chat, epochs);
}

/// The exported model must be prompted as it was trained, and stop where its answers did.
void adopt_chat_template(ModelSource& source, const NamedFiles& templates, const TrainConfig& config) {
  if (!source.tokenizer) return;
  Tokenizer& tokenizer = *source.tokenizer;
  const bool differs = !templates.empty() && templates != chat_template_files(tokenizer);
  if (differs && !config.chat_template.empty()) {
    refuse("--chat-template {}: is not the one that the data was prepared with; drop it, or prepare the data again",
           config.chat_template);
  }
  if (differs || !own_chat_template(tokenizer)) {
    tokenizer = tokenizer.with_chat_templates(differs ? templates : chat_template_files(tokenizer));
  }
  source.end_of_turn = ChatTemplate(tokenizer, config.data_version).end_of_turn();
}

Samples with_loss_mask(Samples samples, const TrainingPlan& plan) {
  if (!plan.config.eod_mask_loss) return samples;
  const std::vector<int32_t> ends = plan.source.model.config.ids("eos_token_id");
  std::optional<int32_t> end = plan.source.tokenizer ? plan.source.tokenizer->end_of_text() : std::nullopt;
  if (!end && !ends.empty()) end = ends[0];
  if (!end) refuse("--eod-mask-loss: no end-of-text token is known; give --tokenizer, or the model an eos_token_id");
  return uncounted_after(std::move(samples), *end, *plan.config.seq);
}

bool is_mock(const TrainConfig& config) {
  return config.weights.empty() && config.data == std::vector{std::string(mock_data)};
}

/// Those of the paths that are trained on that have a validation split.
std::vector<std::string> paths_with_validation(const TrainConfig& config) {
  std::vector<std::string> paths;
  for (size_t i = 0; i < config.data.size() && !is_mock(config); ++i) {
    const fs::path path = config.data[i];
    if ((config.weights.empty() || config.weights[i] > 0) && !list_sources({&path, 1}, Splits::validation).empty())
      paths.push_back(config.data[i]);
  }
  return paths;
}

/// Unless the user has said what to validate on.
void adopt_validation_splits(TrainConfig& config) {
  if (config.has_begun || !config.validates() || !config.is_open("val-fraction") || !config.val_data.empty()) return;
  const std::vector<std::string> paths = paths_with_validation(config);
  if (paths.empty()) return;
  tell(fmt::format("validating on the validation split of {}", fmt::join(paths, ", ")));
  config.val_data = {own_validation_splits};
  config.val_fraction = 0;
}

/// --val-data, with `@splits` spelled out.
std::vector<std::string> validation_paths(const TrainConfig& config) {
  std::vector<std::string> paths = config.val_data;
  if (std::erase(paths, own_validation_splits) == 0) return paths;
  const std::vector<std::string> own = paths_with_validation(config);
  if (own.empty())
    refuse("--val-data {}: --data has no validation split; give other --val-data, or a --val-fraction",
           own_validation_splits);
  paths.insert(paths.end(), own.begin(), own.end());
  return paths;
}

DataPaths data_paths(const TrainConfig& config, const fs::path& scratch) {
  for (const std::vector<std::string>* paths : {&config.data, &config.val_data}) {
    check_is_no_data("--out", scratch, *paths);
    if (config.has_pair_rows()) continue;
    if (const fs::path cache = data_options({}, config, 1, Splits::all).cache; !cache.empty()) {
      check_is_no_data("--token-cache", cache, *paths);
    }
  }
  DataPaths paths{.threads = tokenizing_threads(config)};
  if (config.weights.empty() && !is_mock(config)) paths = {{config.data}, {}, {1}, paths.threads};
  for (size_t i = 0; i < config.weights.size(); ++i) {
    if (config.weights[i] > 0) {
      paths.training.push_back({config.data[i]});
      paths.weights.push_back(config.weights[i]);
    } else {
      list_sources(std::vector<fs::path>{config.data[i]});  // A misspelt path is still an error.
    }
  }
  if (config.data_version > 1) {
    for (const std::string& path : validation_paths(config)) paths.validation.push_back({path});
  } else if (!config.val_data.empty()) {
    paths.validation.push_back(config.val_data);
  }
  return paths;
}

/// Through the chat template if the data goes through it.
std::vector<std::vector<int32_t>> encode_val_prompts(TrainingPlan& plan, bool are_chats) {
  std::vector<std::vector<int32_t>> prompts;
  for (const std::string& text : plan.config.val_prompts) {
    const Tokenizer& tokenizer = plan.source.need_tokenizer();
    const std::vector<int32_t>& ids = prompts.emplace_back(
        are_chats ? encode_prompt_of(ChatTemplate(tokenizer), {{"prompt", text}}, "prompt", "--val-prompts")
                  : tokenizer.encode_prompt(text));
    if (ids.empty() || std::ssize(ids) > plan.source.model.max_positions)
      refuse("--val-prompts: one has {} tokens; give from 1 to {}", ids.size(), plan.source.model.max_positions);
    plan.config.prompt_tokens = std::max(plan.config.prompt_tokens.value_or(0), std::ssize(ids));
  }
  return prompts;
}

Ingredients open_tokens(TrainingPlan& plan, const DataPaths& paths, const fs::path& scratch, TrainingData& data) {
  const TrainConfig& config = plan.config;
  DataTraits traits;
  std::vector<Dataset> training, validation;
  for (const std::vector<std::string>& group : paths.training)
    training.emplace_back(data_options(group, config, paths.threads, Splits::training), plan.source, scratch, traits);
  for (const std::vector<std::string>& group : paths.validation)
    validation.emplace_back(data_options(group, config, paths.threads, Splits::held_out), plan.source, scratch, traits);
  traits.check_options(config);
  if (config.no_packing && !traits.has_chat && !config.inherited.contains("no-packing"))
    refuse("--no-packing: is for chat data, but --data is text; drop it, or keep documents apart with --doc-mask");
  if (traits.has_chat) adopt_chat_template(plan.source, traits.templates, config);
  data.val_prompts = encode_val_prompts(plan, traits.has_chat);
  if (!is_mock(config)) suit_plan_to_data(plan, training, validation);
  if (traits.has_chat) promise_whole_samples(plan, false);

  Ingredients ingredients;
  if (is_mock(config)) ingredients.training.push_back(mock_ingredient(plan.source.model.vocab, config));
  for (size_t i = 0; i < training.size(); ++i)
    ingredients.training.push_back(split_dataset(training[i], paths.weights[i], config));
  for (const Dataset& dataset : validation) {
    if (ingredients.validation.emplace_back(dataset.samples(0, dataset.size(), *config.seq)).count == 0)
      refuse("{}: has under 2 tokens; give more to validate on", dataset.name());
  }
  return ingredients;
}

Ingredients open_records(TrainingPlan& plan, const DataPaths& paths, const fs::path& scratch, TrainingData& data) {
  if (is_mock(plan.config))
    refuse("--data {}: has no records for --objective {}; give a file", mock_data, plan.config.objective);
  plan.source.need_tokenizer();
  adopt_chat_template(plan.source, {}, plan.config);
  data.val_prompts = encode_val_prompts(plan, true);
  using Kind = ExampleStore::Kind;
  data.examples = std::make_shared<Examples>(plan.config.objective == "dpo" ? Kind::pairs : Kind::prompts, scratch);
  return open_examples(plan, paths, data.examples);
}

}  // namespace

TrainingData open_training_data(TrainingPlan& plan, const fs::path& scratch) {
  TrainConfig& config = plan.config;
  plan.source.use_chat_template(config.chat_template);
  adopt_validation_splits(config);
  TrainingData data;
  const Ingredients opened =
      (config.has_pair_rows() ? open_records : open_tokens)(plan, data_paths(config, scratch), scratch, data);
  if (config.tokenizer.empty() && plan.source.tokenizer) {
    const bool is_models = fs::exists(plan.source.folder / "tokenizer.json") && !plan.source.folder.empty();
    config.tokenizer = is_models ? plan.source.folder.string() : "bytes";
  }
  if (!config.val_prompts.empty() && !config.validates() && !config.inherited.contains("val-prompts"))
    refuse(
        "--val-prompts: are answered at each validation, but the run has none; give --val-fraction or --val-data, or "
        "drop them");

  const std::vector<Ingredient>& ingredients = opened.training;
  const std::vector<Samples> validation =
      config.val_data.empty() ? held_out_of(ingredients, config) : validation_of(opened.validation, config);
  data.validation = with_loss_mask(joined(validation), plan);
  const std::vector<std::string> names = config.val_data.empty() ? blend_names(config) : source_names(config.val_data);
  for (size_t i = 0; names.size() == validation.size() && i < names.size(); ++i)
    data.validation_sources.emplace_back(names[i], validation[i].count);
  std::vector<Samples> lists;
  int64_t epoch = 0, examples = 0;
  for (const Ingredient& ingredient : ingredients) {
    data.fingerprint = epoch == 0 ? ingredient.fingerprint : random_bits(data.fingerprint, ingredient.fingerprint);
    data.sources.push_back({ingredient.fingerprint, std::ssize(lists), 0, ingredient.weight});
    lists.push_back(with_loss_mask(ingredient.training, plan));
    epoch += ingredient.training.count;
    examples += ingredient.examples;
  }
  const int64_t taken = resolve_length(plan, epoch, examples);
  data.training_from = [lists, seed = config.seed, shuffles = !config.no_shuffle,
                        count = config.epochs ? taken : endless](std::span<const SourcePlace> places) {
    return in_run_order(lists, places, seed, shuffles, count);
  };
  data.training = data.training_from(data.sources);
  data.summary = summary_of(ingredients, static_cast<double>(taken) / static_cast<double>(epoch));
  return data;
}

Samples random_samples(const TrainingPlan& plan, int64_t steps) {
  if (plan.config.has_pair_rows()) return random_pair_rows(plan);
  const TrainingSettings& settings = plan.settings;
  const auto read = [seed = settings.seed, vocab = plan.source.model.vocab](int64_t at, std::span<int32_t> into) {
    for (int32_t& id : into) id = static_cast<int32_t>(random_bits(seed, at++) % vocab);
  };
  Tokens tokens{read, steps * settings.batch * settings.seq + 1};
  if (plan.config.doc_mask) {
    // A sample has about three documents.
    tokens.next_document = [seed = settings.seed, length = settings.seq / 3 + 1](int64_t at) {
      while (random_bits(~seed, ++at) % length != 0) continue;
      return at;
    };
  }
  return repeated(text_samples(tokens, settings.seq), settings.seed, !plan.config.no_shuffle);
}

}  // namespace weft
