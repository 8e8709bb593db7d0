#include "weft/config/rates.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "weft/base/error.h"
#include "weft/optim/lr_schedule.h"

namespace weft {
namespace {

/// A step of the ramp moves the schedule by its share of a whole batch.
double whole_batches_through(const TrainConfig& config, int64_t step) {
  return static_cast<double>(samples_through(config, step)) / static_cast<double>(config.batch);
}

double scheduled_rate(const TrainConfig& config, int64_t step, double highest, double lowest) {
  const double peak = *config.warmup > 0 ? *config.warmup : whole_batches_through(config, 1);
  const double end =
      config.decay_steps ? static_cast<double>(*config.decay_steps) : whole_batches_through(config, config.steps);
  const double wsd_length = config.wsd_steps ? static_cast<double>(*config.wsd_steps) : std::ceil(end / 5);
  return LrSchedule{config.schedule, highest, lowest, peak, end, wsd_length, config.wsd_shape}.at(
      whole_batches_through(config, step));
}

void check_ramp(const TrainConfig& config) {
  const std::vector<int64_t>& ramp = config.batch_ramp;
  if (ramp.empty()) return;
  if (ramp.size() % 2 != 0) refuse("--batch-ramp: has an odd count of numbers; give pairs of steps and their batch");
  if (config.epochs) refuse("--batch-ramp: does not go with --epochs; give --steps");
  for (size_t at = 1; at < ramp.size(); at += 2) {
    if (ramp[at] > config.batch) refuse("--batch-ramp: {} is above --batch {}; lower it", ramp[at], config.batch);
  }
}

void check_skipped_data(const std::vector<int64_t>& ranges) {
  if (ranges.size() % 2 != 0) refuse("--skip-data: has an odd count of numbers; give pairs of a first and a last step");
  for (size_t at = 0; at < ranges.size(); at += 2) {
    if (ranges[at] > ranges[at + 1])
      refuse("--skip-data {} {}: ends before it starts; swap them", ranges[at], ranges[at + 1]);
    if (at > 0 && ranges[at] <= ranges[at - 2])
      refuse("--skip-data: step {} follows step {}; give ranges that start in rising order", ranges[at],
             ranges[at - 2]);
  }
}

}  // namespace

int64_t samples_through(const TrainConfig& config, int64_t step) {
  int64_t samples = 0;
  for (size_t at = 0; at < config.batch_ramp.size(); at += 2) {
    const int64_t steps = std::min(step, config.batch_ramp[at]);
    samples += steps * config.batch_ramp[at + 1];
    step -= steps;
  }
  return samples + step * config.batch;
}

int64_t batch_at(const TrainConfig& config, int64_t step) {
  return samples_through(config, step) - samples_through(config, step - 1);
}

int64_t samples_passed_at(const TrainConfig& config, int64_t step) {
  for (size_t at = 0; at < config.skip_data.size(); at += 2) {
    if (config.skip_data[at] == step)
      return samples_through(config, config.skip_data[at + 1]) - samples_through(config, step - 1);
  }
  return 0;
}

int64_t steps_for_tokens(const TrainConfig& config) {
  const auto is_short = [&](int64_t steps) {
    return static_cast<double>(samples_through(config, steps)) * static_cast<double>(*config.seq) < *config.tokens;
  };
  int64_t too_few = 0, enough = INT32_MAX;
  if (is_short(enough))
    refuse("--tokens {:g}: would take over {} steps; raise --batch or --seq", *config.tokens, enough);
  while (enough - too_few > 1) {
    const int64_t middle = std::midpoint(too_few, enough);
    (is_short(middle) ? too_few : enough) = middle;
  }
  return enough;
}

double warmup_steps(const TrainConfig& config, std::optional<double> warmup) {
  if (!warmup) return static_cast<double>(default_warmup(config.steps));
  // Transformers rounds up too.
  return *warmup < 1 ? std::ceil(whole_batches_through(config, config.steps) * *warmup) : *warmup;
}

double learning_rate(const TrainConfig& config, int64_t step) {
  return scheduled_rate(config, step, *config.lr, *config.min_lr);
}

double embedding_rate(const TrainConfig& config, int64_t step) {
  if (!config.embedding_lr) return learning_rate(config, step);
  return scheduled_rate(config, step, *config.embedding_lr, *config.embedding_min_lr);
}

void resolve_rates(TrainConfig& config) {
  check_ramp(config);
  check_skipped_data(config.skip_data);
  if (config.tokens && (!config.is_open("steps") || config.epochs))
    refuse("--tokens: stands in for --steps and --epochs; give only one");
  if (config.tokens && config.has_pair_rows())
    refuse("--tokens: cannot be counted ahead under --objective {}; give --steps or --epochs", config.objective);
  if (config.warmup > 1 && config.warmup != std::floor(*config.warmup)) {
    refuse("--warmup {}: is no whole number of steps; give one, or a share below 1", *config.warmup);
  }
  if (config.skip_outliers > 0 && config.skip_outliers <= 1) {
    refuse("--skip-outliers {}: would skip usual steps; give a factor above 1, such as 5", config.skip_outliers);
  }
  if (config.lr) {
    config.min_lr = config.min_lr.value_or(*config.lr / 10);
    if (config.min_lr > config.lr) refuse("--min-lr {}: is above --lr {}; lower it", *config.min_lr, *config.lr);
  }
  if (config.wsd_steps && config.schedule != "wsd") refuse("--wsd-steps: is for --schedule wsd; give that, or drop it");
  if (config.wsd_shape != "linear" && config.schedule != "wsd")
    refuse("--wsd-shape: is for --schedule wsd; give that, or drop it");
  if (!config.embedding_lr) {
    if (config.embedding_min_lr) refuse("--embedding-min-lr: needs --embedding-lr; give that, or drop it");
    return;
  }
  config.embedding_min_lr = config.embedding_min_lr.value_or(*config.embedding_lr / 10);
  if (*config.embedding_min_lr > *config.embedding_lr) {
    refuse("--embedding-min-lr {}: is above --embedding-lr {}; lower it", *config.embedding_min_lr,
           *config.embedding_lr);
  }
}

}  // namespace weft
