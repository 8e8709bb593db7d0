#include "weft/train/grpo/rollout_log.h"

#include <fstream>
#include <nlohmann/json.hpp>

namespace weft {
namespace {

File reopen_rollouts(const fs::path& path, int64_t done) {
  std::ifstream file(path);
  uint64_t kept = 0;
  // Only a line's start is parsed, since the file can be large. One that a crash cut short has no line break.
  for (std::string line; done > 0 && std::getline(file, line) && !file.eof(); kept += line.size() + 1) {
    const Json start = Json::parse(line.substr(0, line.find(',')) + "}", nullptr, false);
    if (!start.contains("step") || start["step"] > done) break;
  }
  File log = File::append_to(path);
  fs::resize_file(path, kept);
  return log;
}

class RolloutLog final : public RunObserver {
 public:
  RolloutLog(const RunView& run, const Rollouts& rollouts)
      : store_(run.data.examples->store),
        rollouts_(rollouts),
        file_(reopen_rollouts(fs::path(run.plan.config.out) / "rollouts.jsonl", run.done)) {}

  void after_step(const StepMetrics& metrics) override {
    std::string lines;
    for (const Rollout& rollout : rollouts_.all()) {
      lines += dump_json({{"step", metrics.step},
                          {"example", store_.examples()[rollout.example].record},
                          {"completion", rollout.text},
                          {"completion_ids", rollout.completion.tokens},
                          {"log_probs", rollout.completion.log_probs},
                          {"reward", rollout.reward},
                          {"advantage", rollout.advantage},
                          {"prompt", rollouts_.prompt_of(rollout)}}) +
               "\n";
    }
    file_.write(lines);
  }

 private:
  const ExampleStore& store_;
  const Rollouts& rollouts_;
  File file_;
};

}  // namespace

std::unique_ptr<RunObserver> log_rollouts(const RunView& run, const Rollouts& rollouts) {
  return std::make_unique<RolloutLog>(run, rollouts);
}

}  // namespace weft
