#include "weft/train/grpo/rollouts.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>
#include <utility>

#include "weft/base/hash.h"
#include "weft/base/random.h"
#include "weft/data/chat/prompts.h"
#include "weft/train/job/joined_job.h"
#include "weft/transfer/gather.h"

namespace weft {
namespace {

struct Spread {
  double mean = NAN, deviation = 0;
};

/// Passes over NaN. The deviation is the sample's.
Spread spread_of(std::vector<double> values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  if (values.empty()) return {};
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / std::max(1.0, count - 1))};
}

template <typename Value>
std::vector<double> values_of(std::span<const Rollout> rollouts, const Value& value) {
  std::vector<double> values;
  for (const Rollout& rollout : rollouts) values.push_back(static_cast<double>(std::invoke(value, rollout)));
  return values;
}

}  // namespace

Rollouts::Rollouts(const TrainingPlan& plan, const ExampleStore& store, Generator& generator,
                   Communicator& communicator)
    : plan_(plan), store_(store), generator_(generator), communicator_(communicator) {
  if (plan.config.reward.empty()) refuse("--objective grpo: needs a --reward; give FILE.py:NAME, or exact");
  on_all_ranks(communicator, [&] {
    if (communicator.rank() == 0) rewards_.emplace(plan.config.reward, plan.config.reward_timeout, store.record(0));
  });
}

void Rollouts::draw(const Samples& prompts, int64_t first, int64_t count, int64_t step) {
  const TrainConfig& config = plan_.config;
  first_row_ = first * config.rows_per_example();
  prompts_.resize(std::min(count, prompts.count - first));
  rollouts_.clear();
  std::vector<CompletionRequest> requests;
  std::map<int64_t, uint64_t> keys;
  Sample sample(0);
  for (MarkedTokens& prompt : prompts_) {
    prompts.read(first++, sample);
    store_.read(sample.example, 0, INT32_MAX, prompt);
    // Little data may bring an example twice.
    uint64_t& key = keys.try_emplace(sample.example, random_bits(hash_bytes("draws", config.seed), step)).first->second;
    key = random_bits(key, sample.example);
    requests.push_back({prompt.ids, key, config.generations, config.completion_tokens});
    rollouts_.insert(rollouts_.end(), config.generations, {sample.example});
  }
  for (size_t index = 0; Completion & completion : generator_.complete(requests)) {
    Rollout& rollout = rollouts_[index++];
    rollout.text =
        decode_answer(*plan_.source.tokenizer,
                      std::span(completion.tokens).first(completion.tokens.size() - (completion.has_ended ? 1 : 0)));
    rollout.completion = std::move(completion);
  }
  const std::vector<double> lengths =
      values_of(rollouts_, [](const Rollout& one) { return one.completion.tokens.size(); });
  metrics_ = {{"completions/mean_length", spread_of(lengths).mean},
              {"completions/min_length", std::ranges::min(lengths)},
              {"completions/max_length", std::ranges::max(lengths)},
              {"completions/clipped_ratio",
               spread_of(values_of(rollouts_, [](const Rollout& one) { return !one.completion.has_ended; })).mean}};
  score();
  compare_within_groups();
  rows_ = make_rows();
}

Validation Rollouts::validate(const Samples& prompts) {
  draw(prompts, 0, prompts.count, 0);
  // With no reward at all, it is no better and no worse than any other such.
  Validation validation{std::isnan(metrics_[0].value) ? 0 : -metrics_[0].value};
  validation.text = fmt::format("reward {:.4f}", metrics_[0].value);
  validation.scalars.push_back({"val_loss", validation.loss});
  for (const auto& [name, value] : metrics_) validation.scalars.push_back({"val_" + name, value});
  return validation;
}

Json Rollouts::prompt_of(const Rollout& rollout) const {
  const Json record = store_.record(rollout.example);
  return record[prompt_key(record, plan_.config.prompt_field)];
}

Json Rollouts::reward_arguments() const {
  Json arguments = Json::object(), record;
  for (size_t index = 0; index < rollouts_.size(); ++index) {
    const Rollout& rollout = rollouts_[index];
    if (index % plan_.config.generations == 0) {
      record = store_.record(rollout.example);
      record["prompts"] = prompt_of(rollout);
      record.erase("prompt");
    }
    record["completions"] = rollout.text;
    record["completion_ids"] = rollout.completion.tokens;
    // A column that a record lacks has null.
    for (const auto& item : record.items()) {
      Json& column = arguments[item.key()];
      if (column.is_null()) column = std::vector<Json>(rollouts_.size());
      column[index] = item.value();
    }
  }
  return arguments;
}

void Rollouts::score() {
  std::string text;
  try {
    if (rewards_) text = dump_json(rewards_->score(reward_arguments()));
  } catch (const RewardError& error) {
    text = dump_json(error.what());
  }
  const Json lists = Json::parse(gather_texts(text, communicator_)[0]);
  if (lists.is_string()) throw RewardError(lists.get<std::string>());
  for (Rollout& rollout : rollouts_) rollout.reward = NAN;
  std::set<std::string> names;
  for (size_t function = 0; function < lists.size(); ++function) {
    std::vector<double> own;
    for (const Json& value : lists[function]) {
      double& sum = rollouts_[own.size()].reward;
      own.push_back(value.is_null() ? NAN : value.get<double>());
      if (!value.is_null()) sum = std::isnan(sum) ? own.back() : sum + own.back();
    }
    std::string name = reward_name(plan_.config.reward[function]);
    if (!names.insert(name).second) name += fmt::format("_{}", function + 1);
    metrics_.push_back({fmt::format("rewards/{}/mean", name), spread_of(own).mean});
  }
  const bool has_none = std::ranges::all_of(rollouts_, [](const Rollout& one) { return std::isnan(one.reward); });
  if (has_none && rewards_ && !std::exchange(has_warned_, true))
    warn(
        "--reward: none was given to any completion of a step or a validation; see that the data has the columns that "
        "it needs");
}

void Rollouts::compare_within_groups() {
  std::vector<double> deviations, are_even;
  for (size_t first = 0; first < rollouts_.size(); first += plan_.config.generations) {
    const std::span group = std::span(rollouts_).subspan(first, plan_.config.generations);
    const auto [mean, deviation] = spread_of(values_of(group, &Rollout::reward));
    for (Rollout& rollout : group) rollout.advantage = (rollout.reward - mean) / (deviation + 1e-4);
    deviations.push_back(deviation);
    are_even.push_back(deviation < 1e-8 ? 1 : 0);
  }
  metrics_.insert(metrics_.begin(), {{"reward", spread_of(values_of(rollouts_, &Rollout::reward)).mean},
                                     {"reward_std", spread_of(deviations).mean},
                                     {"frac_reward_zero_std", spread_of(are_even).mean}});
}

Samples Rollouts::make_rows() const {
  const int64_t group = plan_.config.generations, per_prompt = plan_.config.rows_per_example();
  // Null for one that is left out, and for the second of an odd group's last row.
  const auto rollout_at = [=, this](int64_t row, int64_t side) -> const Rollout* {
    const int64_t prompt = (row - first_row_) / per_prompt, number = (row - first_row_) % per_prompt * 2 + side;
    return number < group && !std::isnan(rollouts_[prompt * group + number].reward)
               ? &rollouts_[prompt * group + number]
               : nullptr;
  };
  const auto read = [=, this](int64_t row, Sample& into) {
    std::array<MarkedTokens, 2> sides;
    std::array<float, 2> values{};
    size_t used = 0;
    for (const Rollout* rollout : {rollout_at(row, 0), rollout_at(row, 1)}) {
      if (rollout == nullptr) continue;
      values[used] = static_cast<float>(rollout->advantage);
      auto& [ids, trained] = sides[used++] = prompts_[(row - first_row_) / per_prompt];
      ids.insert(ids.end(), rollout->completion.tokens.begin(), rollout->completion.tokens.end());
      trained.resize(ids.size(), 1);
    }
    lay_out_pair(sides[0], sides[1], *plan_.config.shares_prompts ? shared_inputs(sides[0], sides[1]) : 0, into);
    into.values = values;
  };
  const auto counted = [=](int64_t row) {
    int64_t tokens = 0;
    for (const Rollout* rollout : {rollout_at(row, 0), rollout_at(row, 1)})
      tokens += rollout == nullptr ? 0 : std::ssize(rollout->completion.tokens);
    return tokens;
  };
  return {first_row_ + std::ssize(prompts_) * per_prompt, read, counted};
}

}  // namespace weft
