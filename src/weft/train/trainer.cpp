#include "weft/train/trainer.h"

#include <cmath>

#include "weft/base/hash.h"
#include "weft/base/random.h"
#include "weft/compile/optimizer.h"
#include "weft/train/tensor_io.h"

namespace weft {

Trainer::Trainer(const TrainingPlan& plan, Tokens tokens, Communicator& communicator, bool poison)
    : plan_(plan),
      tokens_(std::move(tokens)),
      order_{tokens_.whole_samples(plan.settings.seq), plan.settings.seed, !plan.config.no_shuffle},
      communicator_(communicator),
      rank_(plan.training.module, *plan.config.threads, communicator),
      adamw_step_(rank_.executor.buffer(std::string(adamw_step_name))),
      loss_(rank_.executor.buffer(std::string(step_loss_name))),
      squared_norm_(rank_.executor.buffer(std::string(squared_norm_name))) {
  if (poison) rank_.executor.poison();
  for (const Call& call : plan.training.schedule) feeders_.try_emplace(call.block, rank_.executor, call.block);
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
  const auto weight = static_cast<float>(1 / static_cast<double>(settings.batch * settings.seq));
  const uint64_t dropout_key = hash_bytes("dropout", settings.seed);
  for (const Call& call : plan_.training.schedule) {
    feeders_.at(call.block).feed(tokens_, weight, [&](int64_t row) {
      const int64_t position = (step - 1) * settings.batch + call.first_sample + row;
      return Sample{order_.at(position), static_cast<uint32_t>(random_bits(dropout_key, position))};
    });
    executor.run(call.block, call.first_sample == 0 ? Accumulation::begin : Accumulation::go_on);
  }

  const double lr = learning_rate(plan_.config, step);
  const auto correction = [&](double beta) { return static_cast<float>(1 - std::pow(beta, step)); };
  const AdamWStep scalars{static_cast<float>(lr), correction(settings.adamw.beta1), correction(settings.adamw.beta2)};
  executor.write(adamw_step_, std::as_bytes(std::span(&scalars, 1)));
  executor.run(blocks::update);
  return {executor.read_scalar(loss_), std::sqrt(executor.read_scalar(squared_norm_)), lr};
}

void Trainer::save(const fs::path& run, int64_t step, std::span<const std::string> buffers, const Json& state,
                   const NamedFiles& files) {
  write_pieces(run, step, communicator_.rank(), own_pieces(rank_.executor, plan_.training.module, buffers));
  communicator_.barrier();
  if (communicator_.rank() == 0) commit_checkpoint(run, step, communicator_.size(), state, files);
  communicator_.barrier();
}

std::vector<std::string> Trainer::state_buffers() const {
  std::vector<std::string> names;
  for (const auto& [name, buffer] : plan_.training.module.buffers()) {
    if (buffer.kind == BufferKind::weight || buffer.kind == BufferKind::optimizer) names.push_back(name);
  }
  return names;
}

}  // namespace weft
