#include "weft/infer/evaluation.h"

#include <cmath>

#include "weft/base/error.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/infer/example_scores.h"
#include "weft/load/dataset.h"
#include "weft/load/tensor_io.h"
#include "weft/train/job/gpus.h"
#include "weft/train/job/memory.h"
#include "weft/train/job/training_plan.h"
#include "weft/train/rank.h"
#include "weft/train/validation.h"

namespace weft {

namespace {

/// The place is tried before the work, and a slip must not replace the data.
void check_scores_path(const fs::path& path) {
  if (fs::is_directory(path)) refuse("--scores {}: is a folder; name a file, such as scores.jsonl", path.string());
  if (path.has_parent_path() && !fs::is_directory(path.parent_path()))
    refuse("--scores {}: its folder does not exist; make it first", path.string());
  check_replaceable(path, R"({"example":0,"tokens":)");
}

std::vector<float> evaluated_tokens(Executor& executor, std::string_view name) {
  const Operand& buffer = executor.buffer(fmt::format("{}.{}", graphs::evaluate, name));
  std::vector<float> values(buffer.box.size());
  executor.read(buffer, std::as_writable_bytes(std::span(values)));
  return values;
}

Evaluation evaluation_of(const Evaluator::Sums& sums) {
  Evaluation result{.loss = sums.mean_loss(), .tokens = sums.targets, .bytes = sums.bytes};
  for (const auto& [name, mean] : sums.means()) {
    if (name == accuracy_name) result.accuracy = mean;
    if (name == bits_per_byte_name) result.bits_per_byte = mean;
  }
  return result;
}

}  // namespace

Evaluation evaluate(InputConfig config, const std::string& scores) {
  if (!scores.empty()) {
    check_scores_path(scores);
    config.doc_mask = true;
  }
  resolve_precision(config);
  ModelSource source = open_model(config, Weights::required);
  if (config.seq) source.resolve_seq(config.seq);
  const int64_t threads = config.threads.value_or(default_cpu_threads(1));
  source.use_chat_template(config.chat_template);
  DataTraits traits;
  const Dataset dataset(data_options(config.data, config, threads, Splits::all), source, fs::temp_directory_path(),
                        traits);
  traits.check_options(config);
  const int64_t tokens = dataset.size();
  if (tokens < 2) refuse("{}: has {} tokens, so nothing to predict; give more text", config.data[0], tokens);

  const int64_t seq = std::min(config.seq.value_or(source.seq_holding(dataset.examples().longest)), tokens - 1);
  std::optional<ExampleScores> examples;
  if (!scores.empty()) examples.emplace(dataset, seq, source.tokenizer);
  const Samples samples = examples ? examples->samples() : dataset.samples(0, dataset.size(), seq);
  const Pipeline pipeline =
      compile_evaluation(source.model, default_micro_batch(samples.count, seq, 1, config.on_gpu() ? gpu_row_factor : 1),
                         seq, config.compiled_precision());
  const std::vector<Program> programs =
      compile_to_fit(config, source, pipeline, "try a lower --seq or a smaller model");
  Communicator alone;
  Rank rank(pipeline, programs, open_device(config, alone), alone);
  load_pretrained(rank.executor, source);
  const auto score_batch = [&](int64_t first) {
    if (!examples) return;
    examples->add(first, evaluated_tokens(rank.executor, log_probs_name),
                  evaluated_tokens(rank.executor, is_likeliest_name));
  };
  const Evaluation result = evaluation_of(
      Evaluator(rank.executor, alone, {}, next_token, source).run(samples, 0, samples.count, score_batch));
  if (!std::isfinite(result.loss)) {
    fail("{}: the loss is not finite; the weights are damaged, or come from a run that diverged", config.model);
  }
  if (examples) write_file(scores, examples->text());
  return result;
}

}  // namespace weft
