#pragma once

#include <span>

#include "weft/base/json.h"

namespace weft {

struct Model;
struct TrainingPlan;

struct ParameterCounts {
  /// Embeddings include the head and learned positions.
  int64_t all = 0, trained = 0, embedding = 0;
};
ParameterCounts count_parameters(const Model& model);

struct RankUsage {
  int64_t planned_bytes = 0;
  int64_t peak_rss_bytes = 0;
  int64_t arena_bytes = 0;
  int64_t live_bytes = 0;
  int64_t sent_bytes_per_step = 0;
  /// The mean time of a step in which the rank neither transferred nor waited.
  double compute_s_per_step = 0;
};

/// `tokens` are those trained on so far, and `links` has more fields for each rank.
void write_run_json(const TrainingPlan& plan, int64_t tokens, std::span<const RankUsage> ranks, const Json& links,
                    const Json& saves);

}  // namespace weft
