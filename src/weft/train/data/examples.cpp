#include "weft/train/data/examples.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/train/data/data_defaults.h"
#include "weft/train/job/objective.h"

namespace weft {
namespace {

using Example = ExampleStore::Example;

struct ExampleList {
  std::string name;
  uint64_t fingerprint = 0;
  std::vector<int64_t> indices;
};

/// Of a prompt and its longer answer, or with the longest completion.
int64_t needed_inputs(const Example& example, const TrainConfig& config) {
  return std::ranges::max(example.lengths) - 1 + (config.objective == "grpo" ? config.completion_tokens : 0);
}

int64_t row_inputs(const Example& example, const TrainConfig& config) {
  const auto [first, second] = example.lengths;
  if (config.objective == "grpo") return 2 * needed_inputs(example, config) - (*config.shares_prompts ? first - 1 : 0);
  return std::min<int64_t>(first - 1, *config.seq) + std::min<int64_t>(second - 1, *config.seq) -
         (*config.shares_prompts ? example.shared : 0);
}

void drop_too_long(ExampleList& list, std::span<const Example> all, const TrainConfig& config) {
  const bool has_pairs = config.objective == "dpo";
  int64_t longest = 0, cut = 0;
  const size_t skipped = std::erase_if(list.indices, [&](int64_t index) {
    const int64_t needed = needed_inputs(all[index], config);
    longest = std::max(longest, needed);
    const bool is_skipped = (has_pairs ? all[index].least_inputs : needed) > *config.seq;
    cut += !is_skipped && needed > *config.seq ? 1 : 0;
    return is_skipped;
  });
  const std::string cause = has_pairs ? fmt::format("an answer starts after --seq {}", *config.seq)
                                      : fmt::format("--seq {} leaves no room for --completion-tokens {}", *config.seq,
                                                    config.completion_tokens);
  if (list.indices.empty())
    refuse("{}: has no example to use, as {}; --seq {} holds them all", list.name, cause, longest);
  if (skipped > 0)
    warn(fmt::format("{}: examples skipped, as {}: {}; --seq {} holds them all", list.name, cause, skipped, longest));
  if (cut > 0)
    warn(fmt::format("{}: pairs cut short, as they are longer than --seq {}: {}; --seq {} holds them all", list.name,
                     *config.seq, cut, longest));
}

void suit_plan_to_examples(TrainingPlan& plan, std::span<ExampleList> lists, size_t for_training,
                           std::span<const Example> all) {
  TrainConfig& config = plan.config;
  if (!config.has_begun && !plan.asked.seq) {
    int64_t longest = config.cp;
    for (const Example& example : all) longest = std::max(longest, needed_inputs(example, config));
    config.seq = std::min(longest, plan.source.model.max_positions);
  }
  config.shares_prompts = std::nullopt;
  resolve_prompt_sharing(config, plan.source.model);
  int64_t row = config.cp, prompt = config.prompt_tokens.value_or(1), count = 0;
  for (ExampleList& list : lists) {
    drop_too_long(list, all, config);
    if (&list < lists.data() + for_training) count += std::ssize(list.indices);
    for (const int64_t index : list.indices) {
      row = std::max(row, row_inputs(all[index], config));
      prompt = std::max<int64_t>(prompt, all[index].lengths[0]);
    }
  }
  config.row_tokens = round_up(row, 16);
  if (config.objective == "grpo") config.prompt_tokens = prompt;
  if (!config.has_begun) suit_options_to_examples(plan, count);
  plan_again(plan);
}

Ingredient split_examples(const ExampleList& list, const std::shared_ptr<const Examples>& examples,
                          const TrainConfig& config) {
  const int64_t count = std::ssize(list.indices);
  const auto start_of_last = [&](double fraction) {
    return list.indices.end() -
           (fraction == 0 ? 0 : std::clamp<int64_t>(std::llround(fraction * static_cast<double>(count)), 1, count));
  };
  const std::vector kept(list.indices.begin(), start_of_last(config.held_out_fraction()));
  const std::vector held_out(start_of_last(config.held_out_fraction()), start_of_last(config.test_fraction));
  if (kept.empty() || (config.validates() && config.val_data.empty() && held_out.empty()))
    refuse("{}: has too few examples to hold some out; give more, or --val-fraction 0", list.name);
  Ingredient ingredient{.training = example_samples(examples, kept, config),
                        .held_out = example_samples(examples, held_out, config),
                        .fingerprint = list.fingerprint,
                        .examples = std::ssize(kept)};
  for (const int64_t index : kept)
    ingredient.tokens += examples->store.examples()[index].lengths[0] + examples->store.examples()[index].lengths[1];
  return ingredient;
}

}  // namespace

Ingredients open_examples(TrainingPlan& plan, const DataPaths& paths, const std::shared_ptr<Examples>& examples) {
  const TrainConfig& config = plan.config;
  const std::vector<Example>& all = examples->store.examples();
  std::vector<ExampleList> lists;
  for (const auto& [groups, splits] :
       {std::pair(&paths.training, Splits::training), {&paths.validation, Splits::held_out}}) {
    for (const std::vector<std::string>& group : *groups) {
      const DataOptions options{.paths = {group.begin(), group.end()},
                                .fields = {.prompt = config.prompt_field, .may_drop = config.may_drop},
                                .threads = static_cast<int>(paths.threads),
                                .splits = splits};
      const int64_t first = std::ssize(all);
      ExampleList& list = lists.emplace_back(
          ExampleList{fmt::format("{}", fmt::join(group, " ")),
                      examples->store.add(options, *plan.source.tokenizer, plan.source.model.vocab)});
      for (int64_t index = first; index < std::ssize(all); ++index) list.indices.push_back(index);
      if (list.indices.empty()) refuse("{}: has no example; give records with a prompt", list.name);
      examples->fingerprint = random_bits(examples->fingerprint, list.fingerprint);
    }
  }
  if (config.objective == "dpo") examples->reference.assign(all.size(), {NAN, NAN});
  suit_plan_to_examples(plan, lists, paths.training.size(), all);
  Ingredients ingredients;
  for (size_t index = 0; index < lists.size(); ++index) {
    if (index < paths.training.size()) {
      ingredients.training.emplace_back(split_examples(lists[index], examples, config)).weight = paths.weights[index];
    } else {
      ingredients.validation.push_back(example_samples(examples, lists[index].indices, config));
    }
  }
  return ingredients;
}

Samples example_samples(const std::shared_ptr<const Examples>& examples, std::vector<int64_t> indices,
                        const TrainConfig& config) {
  const auto chosen = std::make_shared<const std::vector<int64_t>>(std::move(indices));
  const int64_t seq = *config.seq;
  const MarkedTokens room{std::vector<int32_t>(seq + 1), std::vector<uint8_t>(seq + 1)};
  const auto read = [=, shares = *config.shares_prompts,
                     sides = std::make_shared<std::array<MarkedTokens, 2>>(std::array{room, room})](int64_t index,
                                                                                                    Sample& into) {
    into.example = (*chosen)[index];
    if (examples->store.kind() == ExampleStore::Kind::prompts) return;
    for (size_t side = 0; side < 2; ++side) {
      examples->store.read(into.example, side, seq + 1, (*sides)[side]);
      (*sides)[side].cut_to(seq);
    }
    lay_out_pair((*sides)[0], (*sides)[1], shares ? examples->store.examples()[into.example].shared : 0, into);
    into.values = examples->reference[into.example];
    into.target_share = 1.0F / static_cast<float>(std::ranges::count(into.counts, 1));
  };
  return {.count = std::ssize(*chosen),
          .read = read,
          .counted = [](int64_t /*index*/) { return 1; },
          .label = [=](int64_t index) { return std::to_string(examples->store.examples()[(*chosen)[index]].record); }};
}

Samples random_pair_rows(const TrainingPlan& plan) {
  const TrainConfig& config = plan.config;
  // Of the prompt, and of each answer.
  const int64_t length = std::max<int64_t>(1, std::min(*config.seq / 2, plan.settings.seq / 4));
  const auto read = [length, seed = config.seed, vocab = plan.source.model.vocab, shares = *config.shares_prompts](
                        int64_t index, Sample& into) {
    std::array<MarkedTokens, 2> sides;
    for (int64_t side = 0; side < 2; ++side) {
      for (int64_t at = 0; at < 2 * length; ++at) {
        sides[side].ids.push_back(
            static_cast<int32_t>(random_bits(random_bits(seed, index), at < length ? at : at + side * length) % vocab));
        sides[side].trained.push_back(at < length ? 0 : 1);
      }
      into.values[side] = static_cast<float>(random_uniform(~seed, 2 * index + side) - 0.5);
    }
    lay_out_pair(sides[0], sides[1], shares ? shared_inputs(sides[0], sides[1]) : 0, into);
  };
  return {endless, read, [length](int64_t /*index*/) { return 2 * length; }};
}

}  // namespace weft
