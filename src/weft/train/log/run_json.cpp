#include "weft/train/log/run_json.h"

#include <nlohmann/json.hpp>

#include "weft/train/job/placement.h"

namespace weft {
namespace {

constexpr int run_json_version = 1;

}  // namespace

ParameterCounts count_parameters(const Model& model) {
  ParameterCounts counts;
  for (const Parameter& parameter : model.parameters()) {
    const int64_t count = element_count(parameter.shape());
    counts.all += count;
    if (!parameter.frozen) counts.trained += count;
    if (parameter.dim_names[0] == "vocab" || parameter.dim_names[0] == "position") counts.embedding += count;
  }
  return counts;
}

void write_run_json(const TrainingPlan& plan, int64_t tokens, std::span<const RankUsage> ranks, const Json& links,
                    const Json& saves) {
  TrainConfig config = plan.config;
  Json usage = Json::array();
  for (const RankUsage& rank : ranks) {
    usage.push_back({{"planned_bytes", rank.planned_bytes},
                     {"peak_rss_bytes", rank.peak_rss_bytes},
                     {"arena_bytes", rank.arena_bytes},
                     {"live_bytes", rank.live_bytes},
                     {"sent_bytes_per_step", rank.sent_bytes_per_step},
                     {"compute_s_per_step", rank.compute_s_per_step}});
    usage.back().update(links.at(usage.size() - 1));
  }
  const ParameterCounts parameters = count_parameters(plan.source.model);
  const double token_flops = plan.training.step_flops / static_cast<double>(plan.settings.batch * plan.settings.seq);
  write_json(fs::path(config.out) / "run.json", {{"version", run_json_version},
                                                 {"config", options_to_json(train_options(config))},
                                                 {"parameters", parameters.all},
                                                 {"trained_parameters", parameters.trained},
                                                 {"embedding_parameters", parameters.embedding},
                                                 {"flops_per_token", token_flops},
                                                 {"flops", token_flops * static_cast<double>(tokens)},
                                                 {"predicted_step_s", plan.prediction.step_s},
                                                 {"saves", saves},
                                                 {"ranks", usage},
                                                 {"mesh", mesh_json(plan)},
                                                 {"weights", weights_json(plan)}});
}

}  // namespace weft
