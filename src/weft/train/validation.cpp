#include "weft/train/validation.h"

#include <fmt/core.h>

#include <algorithm>
#include <numbers>
#include <numeric>

#include "weft/compile/training.h"
#include "weft/transfer/gather.h"

namespace weft {

Evaluator::Evaluator(Executor& executor, Communicator& communicator, const LayoutOptions& layout,
                     const Objective& objective, const ModelSource& source)
    : executor_(executor), communicator_(communicator), tokenizer_(source.tokenizer) {
  if (!executor.sequence(sequences::evaluate).empty()) feeder_.emplace(executor, graphs::evaluate, layout);
  // The names do not depend on the sizes, but an objective may need whole pairs.
  scalars_ = declared_scalars(objective, source.model, {std::string(graphs::evaluate), 2, 2});
}

Evaluator::Sums Evaluator::run(const Samples& samples, int64_t first, int64_t count,
                               const std::function<void(int64_t)>& after_batch) {
  const int64_t end = first + count;
  Sums sums{.targets = samples.counted_in(first, count)};
  for (const DeclaredScalar& scalar : scalars_) sums.scalars.push_back({scalar.name});
  // Only the ranks with the last stage have the sums, and they all have the same.
  const bool reads = executor_.program().rank == 0;
  const auto buffer_name = [](std::string_view name) { return fmt::format("{}.{}", graphs::evaluate, name); };
  for (int64_t at = first; feeder_ && at < end; at += feeder_->samples()) {
    feeder_->feed(samples, 1, [&](int64_t row) { return FedRow{at + row < end ? at + row : endless}; });
    for (const ProgramCall& call : executor_.sequence(sequences::evaluate)) executor_.run(call);
    for (NamedScalar& sum : sums.scalars) {
      if (!executor_.program().buffers.contains(buffer_name(sum.name))) continue;
      // Under --exact, each sample has a term of its own.
      const Operand& buffer = executor_.buffer(buffer_name(sum.name));
      std::vector<float> terms(buffer.box.size());
      executor_.read(buffer, std::as_writable_bytes(std::span(terms)));
      sum.value = std::accumulate(terms.begin(), terms.end(), sum.value);
    }
    if (after_batch) after_batch(at);
  }
  for (size_t i = 0; i < scalars_.size(); ++i) {
    const std::vector<double> parts = gather_values(reads ? sums.scalars[i].value : 0, communicator_);
    sums.scalars[i].value = std::accumulate(parts.begin(), parts.end(), 0.0) / scalars_[i].weight;
  }
  if (!tokenizer_) return sums;
  int64_t bytes = 0;
  if (feeder_ && reads && executor_.program().buffers.contains(buffer_name(loss_name))) {
    Sample sample(feeder_->seq());
    for (int64_t index = first; index < end; ++index) {
      samples.read(index, sample);
      for (int64_t at = 0; at < sample.seq(); ++at) bytes += target_bytes(*tokenizer_, sample, at);
    }
  }
  sums.bytes = std::ranges::max(gather_values(bytes, communicator_));
  return sums;
}

Evaluator::Sums& Evaluator::Sums::operator+=(const Sums& other) {
  if (scalars.empty()) return *this = other;
  for (size_t i = 0; i < scalars.size(); ++i) scalars[i].value += other.scalars[i].value;
  targets += other.targets;
  bytes += other.bytes;
  return *this;
}

double Evaluator::Sums::mean_loss() const {
  return std::ranges::find(scalars, loss_name, &NamedScalar::name)->value / static_cast<double>(targets);
}

NamedScalars Evaluator::Sums::means() const {
  NamedScalars means = scalars;
  for (NamedScalar& mean : means) mean.value /= static_cast<double>(targets);
  // Only a cross-entropy is a number of bits, and that comes with an accuracy.
  if (bytes > 0 && std::ranges::count(scalars, accuracy_name, &NamedScalar::name) > 0) {
    const double bits = mean_loss() * static_cast<double>(targets) / std::numbers::ln2;
    means.push_back({std::string(bits_per_byte_name), bits / static_cast<double>(bytes)});
  }
  return means;
}

int64_t target_bytes(const Tokenizer& tokenizer, const Sample& sample, int64_t at) {
  return sample.counts[at] != 0 ? tokenizer.text_bytes(sample.targets[at], sample.inputs[at]) : 0;
}

Validation run_validation(const TrainingPlan& plan, const TrainingData& data, Executor& executor,
                          Communicator& communicator) {
  Evaluator evaluator(executor, communicator, plan.layout.options(), plan.settings.objective, plan.source);
  Evaluator::Sums all;
  NamedScalars of_sources;
  if (data.validation_sources.size() < 2) {
    all = evaluator.run(data.validation, 0, data.validation.count);
  } else {
    for (int64_t first = 0; const auto& [name, count] : data.validation_sources) {
      const Evaluator::Sums sums = evaluator.run(data.validation, first, count);
      if (sums.targets > 0) of_sources.push_back({"val_loss/" + name, sums.mean_loss()});
      all += sums;
      first += count;
    }
  }
  Validation validation{all.mean_loss(), all.means()};
  validation.text = fmt::format("loss {:.4f}", validation.loss);
  for (auto& [name, mean] : validation.scalars) {
    if (name == accuracy_name || name == bits_per_byte_name || name == "rewards/accuracies")
      validation.text += fmt::format("  {} {:.4f}", name, mean);
    name.insert(0, "val_");
  }
  validation.scalars.insert(validation.scalars.end(), of_sources.begin(), of_sources.end());
  return validation;
}

}  // namespace weft
