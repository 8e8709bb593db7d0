#include "weft/train/explain.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "command.h"

namespace weft {

Command explain_command() {
  struct ExplainConfig : TrainConfig {
    std::string tensor;
    bool graph = false;
  };
  const auto config = std::make_shared<ExplainConfig>();
  Options options = train_options(*config);
  make_optional(options, "data");
  options.push_back({"tensor", "PATTERN", &config->tensor,
                     "Trace the shardings of these tensors, such as `*.layers.0.*`, in place of the weights'."});
  options.push_back({"graph", "", &config->graph, "Also print a micro-batch's whole graph."});
  const auto run = [config](bool json) {
    const TrainingPlan plan = plan_training(*config, Purpose::look_at);
    const Module& module = plan.training.module;
    Json explanation = explain(plan, config->tensor);
    const std::string graph =
        config->graph ? to_string(module.mesh(), module.blocks().at(std::string(blocks::micro_batch))) : "";
    if (!json) return fmt::print("{}{}{}", explanation_text(explanation), config->graph ? "\nGraph\n" : "", graph);
    if (config->graph) explanation["graph"] = graph;
    fmt::print("{}\n", dump_json(explanation));
  };
  return {"explain",
          "Show what a layout does, for any number of ranks and without weights or data: memory, shardings with their "
          "origins, and collectives with their bytes and causes.",
          options, run, true};
}

}  // namespace weft
