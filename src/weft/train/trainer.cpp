#include "weft/train/trainer.h"

#include <cmath>

#include "weft/base/hash.h"
#include "weft/base/random.h"
#include "weft/compile/balance.h"
#include "weft/compile/optimizer.h"
#include "weft/runtime/launcher.h"
#include "weft/train/tensor_io.h"

namespace weft {

Trainer::Trainer(const TrainingPlan& plan, Samples samples, Communicator& communicator, bool poison)
    : plan_(plan),
      samples_(std::move(samples)),
      communicator_(communicator),
      rank_(plan.training.pipeline, *plan.config.threads, communicator),
      micro_batch_samples_(micro_batch_block(plan.layout, plan.settings).samples),
      adamw_step_(rank_.executor.buffer(std::string(adamw_step_name))),
      loss_(rank_.executor.buffer(total_name(loss_name))),
      squared_norm_(rank_.executor.buffer(std::string(squared_norm_name))) {
  if (poison) rank_.executor.poison();
  for (const Call& call : rank_.executor.sequence(sequences::step)) {
    if (!call.samples.empty()) feeders_.try_emplace(call.samples, rank_.executor, call.samples, plan.layout.options());
  }
}

void Trainer::start() {
  if (plan_.source.weights) {
    load_pretrained(rank_.executor, *plan_.source.weights, stored_tensors(plan_.source.model));
  } else {
    rank_.executor.run(blocks::random_weights);
  }
  rank_.executor.run(blocks::zero_moments);
}

void Trainer::restore(const Checkpoint& checkpoint) { load_buffers(rank_.executor, checkpoint, state_buffers()); }

StepOutcome Trainer::step(int64_t step) {
  const TrainingSettings& settings = plan_.settings;
  Executor& executor = rank_.executor;
  const double lr = learning_rate(plan_.config, step);
  const auto correction = [&](double beta) { return static_cast<float>(1 - std::pow(beta, step)); };
  const AdamWStep scalars{static_cast<float>(lr), correction(settings.adamw.beta1), correction(settings.adamw.beta2)};
  executor.write(adamw_step_, std::as_bytes(std::span(&scalars, 1)));

  const int64_t targets = samples_.counted_in((step - 1) * settings.batch, settings.batch);
  const auto weight = static_cast<float>(1 / static_cast<double>(std::max<int64_t>(1, targets)));
  const uint64_t dropout_key = hash_bytes("dropout", settings.seed);
  executor.begin_accumulation();
  // Feeding a micro-batch again for each of its passes costs little, and keeps its inputs out of the slots.
  int fed = -1;
  for (const ProgramCall& call : executor.sequence(sequences::step)) {
    if (!call.samples.empty() && std::exchange(fed, call.micro_batch) != call.micro_batch) {
      feeders_.at(call.samples).feed(samples_, weight, [&](int64_t row) {
        const int64_t position = (step - 1) * settings.batch + call.micro_batch * micro_batch_samples_ + row;
        return FedRow{position, static_cast<uint32_t>(random_bits(dropout_key, position)), position + settings.batch};
      });
    }
    executor.run(call);
  }
  return {executor.read_scalar(loss_), std::sqrt(executor.read_scalar(squared_norm_)), lr, targets};
}

ExpertMetrics Trainer::expert_metrics() {
  ExpertMetrics metrics;
  const Model& model = plan_.source.model;
  if (model.experts == 0) return metrics;
  Executor& executor = rank_.executor;
  const Operand& load = executor.buffer(total_name(expert_load_name));
  std::vector<float> row(model.experts);
  for (size_t at = 0; at < load.bytes(); at += std::span(row).size_bytes()) {
    executor.read(load, std::as_writable_bytes(std::span(row)), at);
    metrics.load.emplace_back(row.begin(), row.end());
  }
  if (model.balance_weight > 0) {
    metrics.balance_loss = executor.read_scalar(executor.buffer(total_name(balance_loss_name))) / model.balance_weight;
  }
  return metrics;
}

void Trainer::save(const fs::path& run, int64_t step, std::span<const std::string> buffers, const Json& state,
                   const NamedFiles& files) {
  write_pieces(run, step, communicator_.rank(), own_pieces(rank_.executor, rank_.module, buffers));
  communicator_.barrier();
  if (communicator_.rank() == 0) commit_checkpoint(run, step, communicator_.size(), state, files);
  communicator_.barrier();
}

std::vector<std::string> Trainer::state_buffers() const {
  std::vector<std::string> names;
  for (const auto& [name, buffer] : rank_.module.buffers()) {
    if (buffer.kind == BufferKind::weight || buffer.kind == BufferKind::optimizer) names.push_back(name);
  }
  return names;
}

void run_trainers(const TrainingPlan& plan, const Samples& samples, bool poison,
                  const std::function<void(Trainer&)>& body) {
  run_ranks({static_cast<int>(*plan.config.ranks), plan.config.transfer.options()}, [&](Communicator& communicator) {
    Trainer trainer(plan, samples, communicator, poison);
    body(trainer);
  });
}

}  // namespace weft
