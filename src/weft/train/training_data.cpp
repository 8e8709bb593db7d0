#include "weft/train/training_data.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/data/chat/chat_template.h"
#include "weft/data/mock_tokens.h"
#include "weft/data/readers/sources.h"
#include "weft/train/dataset.h"
#include "weft/train/memory.h"
#include "weft/train/rates.h"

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

/// All of --data, or one source of a blend.
struct Ingredient {
  Samples training, held_out;
  int64_t tokens = 0;
  uint64_t fingerprint = 0;
  /// Of chat, and their trained tokens.
  int64_t examples = 0, targets = 0;
  double weight = 1;
};

Ingredient text_ingredient(const Dataset& dataset, int64_t kept, const TrainConfig& config) {
  const int64_t seq = *config.seq;
  if (config.weights.empty() && kept <= config.batch * seq) {
    refuse(
        "{}: has {} tokens to train on, but one step of --batch {} and --seq {} takes {}; give more data, or lower "
        "those",
        dataset.name(), kept, config.batch, seq, config.batch * seq + 1);
  }
  if (kept <= seq) {
    refuse("{}: has {} tokens to train on, but one sample of --seq {} takes {}; lower that, or give it the weight 0",
           dataset.name(), kept, seq, seq + 1);
  }
  return {.training = dataset.samples(0, (kept - 1) / seq * seq + 1, seq),
          .tokens = kept,
          .fingerprint = dataset.stream().fingerprint()};
}

Ingredient chat_ingredient(const Dataset& dataset, int64_t kept, const TrainConfig& config) {
  if (kept == 0)
    refuse("{}: has no example left once some are held out; give more, or --val-fraction 0", dataset.name());
  const Packing packing = dataset.pack(0, kept, *config.seq, config.no_shuffle);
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
  const bool holds_out = config.validates() && config.val_data.empty();
  const int64_t kept = holds_out ? dataset.start_of_last(config.val_fraction) : dataset.size();
  Ingredient ingredient = (dataset.stream().is_chat() ? chat_ingredient : text_ingredient)(dataset, kept, config);
  ingredient.held_out = dataset.samples(kept, dataset.size(), *config.seq);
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

/// Each source gives up to its share of the samples that validation may take.
Samples held_out_of(const std::vector<Ingredient>& ingredients, int64_t most) {
  double total = 0;
  for (const Ingredient& ingredient : ingredients) total += ingredient.weight;
  std::vector<Samples> lists;
  for (const Ingredient& ingredient : ingredients) {
    Samples& list = lists.emplace_back(ingredient.held_out);
    const int64_t share = std::llround(ingredient.weight / total * static_cast<double>(most));
    list.count = std::min(list.count, std::max<int64_t>(1, share));
  }
  return joined(std::move(lists));
}

Samples in_run_order(const std::vector<Ingredient>& ingredients, const TrainConfig& config) {
  std::vector<Samples> lists;
  std::vector<double> weights;
  for (const Ingredient& ingredient : ingredients) {
    lists.push_back(repeated(ingredient.training, config.seed + lists.size(), !config.no_shuffle));
    weights.push_back(ingredient.weight);
  }
  return blended(std::move(lists), weights);
}

/// Returns how many samples the run takes. The last step may have room for more.
int64_t resolve_epochs(TrainConfig& config, int64_t epoch) {
  if (!config.epochs) return samples_through(config, config.steps);
  const int64_t samples = std::max<int64_t>(1, std::llround(*config.epochs * static_cast<double>(epoch)));
  const int64_t steps = ceil_div(samples, config.batch);
  if (steps > INT32_MAX) refuse("--epochs {}: makes {} steps; lower it, or raise --batch", *config.epochs, steps);
  if (config.given.contains("steps") && config.steps != steps) {
    refuse("--epochs {}: makes {} steps, but --steps is {}; drop one", *config.epochs, steps, config.steps);
  }
  config.steps = steps;
  config.warmup = config.warmup.value_or(default_warmup(steps));
  return samples;
}

std::string summary_of(const std::vector<Ingredient>& ingredients, double epochs) {
  int64_t tokens = 0, examples = 0, targets = 0;
  for (const Ingredient& ingredient : ingredients) {
    tokens += ingredient.tokens;
    examples += ingredient.examples;
    targets += ingredient.targets;
  }
  const std::string chat =
      examples > 0 ? fmt::format(" ({} chat examples, {} tokens of answers)", examples, targets) : "";
  return fmt::format("{} tokens of data{}, {:.2f} epochs", tokens, chat, epochs);
}

/// The exported model must be prompted as it was trained.
void keep_plain_template(std::optional<Tokenizer>& tokenizer) {
  if (!tokenizer || own_chat_template(*tokenizer)) return;
  tokenizer = tokenizer->with_chat_template(plain_chat_template(*tokenizer));
}

}  // namespace

TrainingData open_training_data(TrainingPlan& plan, const fs::path& scratch) {
  TrainConfig& config = plan.config;
  for (const std::vector<std::string>* paths : {&config.data, &config.val_data}) {
    check_is_no_data("--out", scratch, *paths);
    if (const fs::path cache = data_options({}, config, 1).cache; !cache.empty()) {
      check_is_no_data("--token-cache", cache, *paths);
    }
  }
  const int64_t threads = tokenizing_threads(config);
  plan.source.use_chat_template(config.chat_template);
  DataKinds kinds;
  const auto open = [&](const std::vector<std::string>& paths) {
    return Dataset(data_options(paths, config, threads), plan.source, scratch, kinds);
  };

  std::vector<Ingredient> ingredients;
  if (config.weights.empty()) {
    const bool is_mock = config.data.size() == 1 && config.data[0] == mock_data;
    ingredients.push_back(is_mock ? mock_ingredient(plan.source.model.vocab, config)
                                  : split_dataset(open(config.data), 1, config));
  }
  for (size_t i = 0; i < config.weights.size(); ++i) {
    if (config.weights[i] > 0) {
      ingredients.push_back(split_dataset(open({config.data[i]}), config.weights[i], config));
    } else {
      list_sources(std::vector<fs::path>{config.data[i]});  // A misspelt path is still an error.
    }
  }

  const int64_t most_validated = config.eval_batches * config.batch;
  TrainingData data{in_run_order(ingredients, config), held_out_of(ingredients, most_validated)};
  if (!config.val_data.empty()) {
    const Dataset dataset = open(config.val_data);
    data.validation = dataset.samples(0, dataset.size(), *config.seq);
    if (data.validation.count == 0) refuse("{}: has under 2 tokens; give more to validate on", config.val_data[0]);
    data.validation.count = std::min(data.validation.count, most_validated);
  }
  kinds.check_options(config);
  if (kinds.has_chat) {
    keep_plain_template(plan.source.tokenizer);
    promise_whole_samples(plan, false);
  }
  if (config.tokenizer.empty() && plan.source.tokenizer) {
    const bool is_models = fs::exists(plan.source.folder / "tokenizer.json") && !plan.source.folder.empty();
    config.tokenizer = is_models ? plan.source.folder.string() : "bytes";
  }

  int64_t epoch = 0;
  for (const Ingredient& ingredient : ingredients) {
    data.fingerprint = epoch == 0 ? ingredient.fingerprint : random_bits(data.fingerprint, ingredient.fingerprint);
    epoch += ingredient.training.count;
  }
  const int64_t taken = resolve_epochs(config, epoch);
  if (config.epochs) data.training.count = taken;
  data.summary = summary_of(ingredients, static_cast<double>(taken) / static_cast<double>(epoch));
  return data;
}

Samples random_samples(const TrainingPlan& plan, int64_t steps) {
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
