// What changes from step to step by plan. Steps count from 1, and the options are resolved.
#pragma once

#include "weft/config/train_config.h"

namespace weft {

/// Below --batch only in the ramp.
int64_t batch_at(const TrainConfig& config, int64_t step);
/// Of the steps up to and including this one.
int64_t samples_through(const TrainConfig& config, int64_t step);
/// Those that --skip-data passes over before this step takes its own.
int64_t samples_passed_at(const TrainConfig& config, int64_t step);

/// The fewest steps that take --tokens.
int64_t steps_for_tokens(const TrainConfig& config);
/// The steps that a value of --warmup, or its absence, stands for.
double warmup_steps(const TrainConfig& config, std::optional<double> warmup);

double learning_rate(const TrainConfig& config, int64_t step);
/// Of the embeddings and the head.
double embedding_rate(const TrainConfig& config, int64_t step);

/// Fills in the lowest rates, and refuses options of the rates or of the steps that contradict others.
void resolve_rates(TrainConfig& config);

}  // namespace weft
