#include "weft/train/train.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "observed_train.h"

namespace weft {

void print_training_result(const Json& result, bool json) {
  if (result.is_null()) return;
  if (json) return fmt::print("{}\n", dump_json(result));
  if (result.contains("loss")) {
    fmt::print("step {}, loss {:.4f}\n", result["step"].get<int64_t>(), result["loss"].get<double>());
  }
  if (result.contains("best_checkpoint")) fmt::print("best: {}\n", result["best_checkpoint"].get<std::string>());
  for (const char* folder : {"model", "adapter"}) {
    if (result.contains(folder)) fmt::print("{}: {}\n", folder, result[folder].get<std::string>());
  }
}

Command train_command() { return observed_train_command({}); }

Command observed_train_command(const MakeObserver& observer) {
  const auto config = std::make_shared<TrainConfig>();
  const auto run = [config, observer](bool json) { print_training_result(train(*config, observer), json); };
  return {"train", "Pretrain or fine-tune a model.", train_options(*config), run, true};
}

}  // namespace weft
