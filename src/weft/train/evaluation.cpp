#include "weft/train/evaluation.h"

#include "weft/base/error.h"
#include "weft/train/memory.h"
#include "weft/train/plan.h"
#include "weft/train/rank.h"
#include "weft/train/tensor_io.h"

namespace weft {

Evaluation evaluate_tokens(Executor& executor, const Tokens& tokens) {
  Feeder feeder(executor, blocks::evaluate);
  const Operand& loss = executor.buffer(fmt::format("{}.loss", blocks::evaluate));
  const int64_t targets = tokens.size - 1;
  double sum = 0;
  for (int64_t first = 0; first * feeder.seq() < targets; first += feeder.samples()) {
    feeder.feed(tokens, 1, [&](int64_t row) { return Sample{first + row}; });
    executor.run(blocks::evaluate);
    sum += executor.read_scalar(loss);
  }
  return {sum / static_cast<double>(targets), targets};
}

Evaluation evaluate(const InputConfig& config) {
  ModelSource source = open_model(config, Weights::required);
  const int64_t longest = source.resolve_seq(config.seq);
  const int64_t threads = config.threads.value_or(default_cpu_threads(1));
  const Tokens tokens = open_tokens(config.data, config.field, threads, source, fs::temp_directory_path());
  if (tokens.size < 2) refuse("{}: has {} tokens, so nothing to predict; give more text", config.data[0], tokens.size);

  const int64_t seq = std::min(longest, tokens.size - 1);
  const Module module = compile_evaluation(source.model, Layout({}, source.model.parameters()),
                                           default_micro_batch(ceil_div(tokens.size - 1, seq), seq), seq);
  check_fit(config.model, job_bytes(compile_program(module, 0), 1), "try a lower --seq or a smaller model");
  Communicator alone;
  Rank rank(module, threads, alone);
  load_pretrained(rank.executor, *source.weights, stored_tensors(source.model));
  return evaluate_tokens(rank.executor, tokens);
}

}  // namespace weft
