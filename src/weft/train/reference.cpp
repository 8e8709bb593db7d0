#include "weft/train/reference.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "weft/base/hash.h"
#include "weft/objectives/pairs.h"
#include "weft/train/validation.h"

namespace weft {
namespace {

constexpr const char* reference_file = "reference.bin";

/// The format's version, and all that the numbers depend on but rounding.
std::string reference_header(const TrainingPlan& plan, const Examples& examples) {
  const TrainConfig& config = plan.config;
  const std::string start =
      fmt::format("{} {} {} {} {} {}{}", plan.source.weights_identity(), plan.source.weights ? 0 : config.seed,
                  plan.source.adapter ? plan.source.adapter_identity() : "", config.base_dtype, *config.seq,
                  examples.fingerprint, fmt::join(config.config_changes, " "));
  return fmt::format("weft-reference 1 {:016x}\n", hash_bytes(start));
}

std::vector<int64_t> unknown_pairs(const TrainingPlan& plan, const TrainingData& data, const Samples& training,
                                   int64_t first, int64_t end) {
  const auto& reference = data.examples->reference;
  std::vector<bool> is_known(reference.size());
  for (size_t index = 0; index < reference.size(); ++index) is_known[index] = !std::isnan(reference[index][0]);
  std::vector<int64_t> unknown;
  Sample sample(plan.settings.seq);
  const auto visit = [&](const Samples& samples, int64_t index) {
    samples.read(index, sample);
    if (!is_known[sample.example]) unknown.push_back(sample.example);
    is_known[sample.example] = true;
  };
  for (int64_t index = 0; index < data.validation.count; ++index) visit(data.validation, index);
  for (int64_t index = first; index < std::min(end, training.count); ++index) visit(training, index);
  return unknown;
}

}  // namespace

void fill_reference(Trainer& trainer, const TrainingPlan& plan, const TrainingData& data, int64_t first, int64_t end,
                    const fs::path& folder, const std::function<bool()>& wants_stop) {
  auto& reference = data.examples->reference;
  Communicator& communicator = trainer.communicator();
  const std::string header = reference_header(plan, *data.examples);
  const std::span bytes(reinterpret_cast<char*>(reference.data()), std::span(reference).size_bytes());
  std::ranges::fill(reference, std::array{NAN, NAN});
  if (communicator.rank() == 0 && !folder.empty() && fs::exists(folder / reference_file)) {
    const std::string kept = read_file(folder / reference_file);
    if (kept.starts_with(header) && kept.size() == header.size() + bytes.size())
      kept.copy(bytes.data(), bytes.size(), header.size());
  }
  Group everyone(communicator);
  everyone.broadcast(bytes.data(), std::ssize(bytes), 0).wait();
  const std::vector<int64_t> unknown = unknown_pairs(plan, data, trainer.samples(), first, end);
  if (unknown.empty()) return;

  if (communicator.rank() == 0) tell(fmt::format("scoring {} pairs with the reference model", unknown.size()));
  trainer.start();
  const double begin_s = Executor::clock_s();
  Executor& executor = trainer.rank().executor;
  const int64_t count = std::ssize(unknown);
  std::vector<float> scores(2 * count);
  const auto read_scores = [&](int64_t at) {
    for (int64_t answer = 0; answer < 2 && executor.program().rank == 0; ++answer) {
      const auto found =
          executor.program().buffers.find(fmt::format("{}.{}", graphs::evaluate, answer_log_prob_names[answer]));
      if (found == executor.program().buffers.end()) return;
      const std::span own =
          std::span(scores).subspan(answer * count + at, std::min(count - at, found->second.box.size()));
      executor.read(found->second, std::as_writable_bytes(own));
    }
  };
  Evaluator evaluator(executor, communicator, plan.layout.options(), plan.settings.objective, plan.source);
  const Samples pairs = example_samples(data.examples, unknown, plan.config);
  int64_t done = 0;
  for (float stopping = 0; done < count && stopping == 0;) {
    // It takes about as long as a step.
    const int64_t block = std::min(4 * plan.config.batch, count - done);
    evaluator.run(pairs, done, block, read_scores);
    done += block;
    stopping = wants_stop && wants_stop() ? 1 : 0;
    everyone.all_reduce(&stopping, &stopping, 1).wait();
  }
  everyone.all_reduce(scores.data(), scores.data(), std::ssize(scores)).wait();
  for (int64_t at = 0; at < done; ++at) reference[unknown[at]] = {scores[at], scores[count + at]};
  if (communicator.rank() > 0) return;
  tell(done == count ? fmt::format("scored them in {:.2f} s", Executor::clock_s() - begin_s)
                     : fmt::format("scored {} of them; add --resume to go on", done));
  if (!folder.empty()) write_file(folder / reference_file, header + std::string(bytes.begin(), bytes.end()));
}

}  // namespace weft
