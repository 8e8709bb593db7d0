#include "weft/train/training_data.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/data/readers/sources.h"
#include "weft/train/dataset.h"

namespace weft {
namespace {

/// A resumed run would read its own files as data.
void check_out_is_no_data(const fs::path& out, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (!fs::is_directory(path)) continue;
    const fs::path inside = fs::canonical(out).lexically_relative(fs::canonical(path));
    // Readers pass over hidden folders, and ".." leads outside.
    const auto is_unread = [](const fs::path& part) { return part != "." && part.string().starts_with('.'); };
    if (std::any_of(inside.begin(), inside.end(), is_unread)) continue;
    refuse("--out {}: lies in the data folder {}; name a folder outside it", out.string(), path);
  }
}

/// All of --data, or one source of a blend.
struct Ingredient {
  double weight;
  Samples training, held_out;
  int64_t tokens;
  uint64_t fingerprint;
};

Ingredient split_dataset(const Dataset& dataset, double weight, const TrainConfig& config) {
  const int64_t seq = *config.seq;
  int64_t held_out = 0;
  if (config.validates() && config.val_data.empty()) {
    held_out = std::max<int64_t>(2, std::llround(config.val_fraction * static_cast<double>(dataset.size())));
  }
  const int64_t kept = std::max<int64_t>(0, dataset.size() - held_out);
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
  return {weight, dataset.samples(0, (kept - 1) / seq * seq + 1, seq), dataset.samples(kept, held_out, seq), kept,
          dataset.stream().fingerprint()};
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
  if (!config.epochs) return config.steps * config.batch;
  const int64_t samples = std::max<int64_t>(1, std::llround(*config.epochs * static_cast<double>(epoch)));
  const int64_t steps = ceil_div(samples, config.batch);
  if (steps > INT32_MAX) refuse("--epochs {}: makes {} steps; lower it, or raise --batch", *config.epochs, steps);
  if (config.has_steps && config.steps != steps) {
    refuse("--epochs {}: makes {} steps, but --steps is {}; drop one", *config.epochs, steps, config.steps);
  }
  config.steps = steps;
  config.warmup = config.warmup.value_or(default_warmup(steps));
  return samples;
}

}  // namespace

TrainingData open_training_data(TrainingPlan& plan, const fs::path& scratch) {
  TrainConfig& config = plan.config;
  check_out_is_no_data(scratch, config.data);
  check_out_is_no_data(scratch, config.val_data);
  // Ranks that Weft starts itself do not run yet, so all their threads can tokenize.
  const int64_t threads = *config.threads * (config.joined_free_bytes ? 1 : *config.ranks);
  const auto open = [&](const std::vector<std::string>& paths) {
    return Dataset(paths, config, threads, plan.source, scratch);
  };

  std::vector<Ingredient> ingredients;
  if (config.weights.empty()) ingredients.push_back(split_dataset(open(config.data), 1, config));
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
  if (config.tokenizer.empty() && plan.source.tokenizer) {
    const bool is_models = fs::exists(plan.source.folder / "tokenizer.json") && !plan.source.folder.empty();
    config.tokenizer = is_models ? plan.source.folder.string() : "bytes";
  }

  int64_t epoch = 0, tokens = 0;
  for (const Ingredient& ingredient : ingredients) {
    data.fingerprint = epoch == 0 ? ingredient.fingerprint : random_bits(data.fingerprint, ingredient.fingerprint);
    epoch += ingredient.training.count;
    tokens += ingredient.tokens;
  }
  const int64_t taken = resolve_epochs(config, epoch);
  if (config.epochs) data.training.count = taken;
  data.summary =
      fmt::format("{} tokens of data, {:.2f} epochs", tokens, static_cast<double>(taken) / static_cast<double>(epoch));
  return data;
}

}  // namespace weft
