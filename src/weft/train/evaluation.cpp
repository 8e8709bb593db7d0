#include "weft/train/evaluation.h"

#include <cmath>

#include "weft/base/error.h"
#include "weft/train/memory.h"
#include "weft/train/plan.h"
#include "weft/train/rank.h"
#include "weft/train/tensor_io.h"

namespace weft {

Evaluation evaluate_tokens(Executor& executor, Communicator& communicator, const Tokens& tokens,
                           const LayoutOptions& layout) {
  const std::span<const ProgramCall> calls = executor.sequence(sequences::evaluate);
  const auto loss = executor.program().buffers.find(fmt::format("{}.loss", blocks::evaluate));
  const bool has_loss = loss != executor.program().buffers.end();
  const int64_t targets = tokens.size - 1;
  double sum = 0;
  if (!calls.empty()) {
    Feeder feeder(executor, blocks::evaluate, layout);
    for (int64_t first = 0; first * feeder.seq() < targets; first += feeder.samples()) {
      feeder.feed(tokens, 1, [&](int64_t row) { return Sample{first + row}; });
      for (const ProgramCall& call : calls) executor.run(call);
      if (has_loss) sum += executor.read_scalar(loss->second);
    }
  }
  // Only the ranks with the last stage have a sum, and they all have the same.
  double total = 0;
  for (const double part : gather_values(executor.program().rank == 0 ? sum : 0, communicator)) total += part;
  return {total / static_cast<double>(targets), targets};
}

Evaluation evaluate(const InputConfig& config) {
  ModelSource source = open_model(config, Weights::required);
  const int64_t longest = source.resolve_seq(config.seq);
  const int64_t threads = config.threads.value_or(default_cpu_threads(1));
  const Tokens tokens = open_tokens(config.data, config, threads, source, fs::temp_directory_path());
  if (tokens.size < 2) refuse("{}: has {} tokens, so nothing to predict; give more text", config.data[0], tokens.size);

  const int64_t seq = std::min(longest, tokens.size - 1);
  const Pipeline pipeline =
      compile_evaluation(source.model, default_micro_batch(ceil_div(tokens.size - 1, seq), seq), seq);
  check_fit(config, source, pipeline, "try a lower --seq or a smaller model");
  Communicator alone;
  Rank rank(pipeline, threads, alone);
  load_pretrained(rank.executor, *source.weights, stored_tensors(source.model));
  const Evaluation result = evaluate_tokens(rank.executor, alone, tokens, {});
  if (!std::isfinite(result.loss)) {
    fail("{}: the loss is not finite; the weights are damaged, or come from a run that diverged", config.model);
  }
  return result;
}

}  // namespace weft
