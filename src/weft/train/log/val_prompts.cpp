#include "weft/train/log/val_prompts.h"
#include "weft/data/chat/prompts.h"

#include <fmt/core.h>
#include <algorithm>

namespace weft {
namespace {

class PromptAnswerer final : public RunObserver {
 public:
  PromptAnswerer(const RunView& run, Generator& generator) : run_(run), generator_(generator) {}

  void after_validation(int64_t /*step*/, double /*loss*/) override {
    const TrainingPlan& plan = run_.plan;
    std::vector<CompletionRequest> requests;
    for (const std::vector<int32_t>& prompt : run_.data.val_prompts) {
      const int64_t room = plan.source.model.max_positions + 1 - std::ssize(prompt);
      requests.push_back({prompt, requests.size(), 1, std::min(room, plan.config.completion_tokens)});
    }
    const std::vector<Completion> answers = generator_.complete(requests);
    for (size_t index = 0; index < answers.size() && run_.communicator.rank() == 0; ++index)
      run_.progress.note(fmt::format("> {}\n{}", plan.config.val_prompts[index],
                                     decode_answer(*plan.source.tokenizer, answers[index].tokens)));
  }

 private:
  const RunView& run_;
  Generator& generator_;
};

}  // namespace

std::unique_ptr<RunObserver> answer_val_prompts(const RunView& run, Generator& generator) {
  return std::make_unique<PromptAnswerer>(run, generator);
}

}  // namespace weft
