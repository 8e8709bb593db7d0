#include "weft/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "weft/base/hash.h"
#include "weft/base/random.h"
#include "weft/compile/passes/backward.h"
#include "weft/compile/passes/update.h"
#include "weft/config/rates.h"
#include "weft/load/tensor_io.h"
#include "weft/runtime/launcher.h"
#include "weft/train/job/gpus.h"

namespace weft {
namespace {

const ProgramCall* first_call_that_writes(const Executor& executor, std::span<const std::string> names) {
  std::set<std::optional<int>> buffers;
  for (const std::string& name : names) buffers.insert(executor.buffer(name).buffer);
  for (const ProgramCall& call : executor.sequence(sequences::step)) {
    for (const Instruction& instruction : executor.program().instructions_of(call)) {
      const auto is_named = [&](const Operand& output) { return buffers.contains(output.buffer); };
      if (std::ranges::any_of(instruction.outputs, is_named)) return &call;
    }
  }
  return nullptr;
}

}  // namespace

Trainer::Trainer(const TrainingPlan& plan, Samples samples, Communicator& communicator, bool poison,
                 std::unique_ptr<Device> device)
    : plan_(plan),
      samples_(std::move(samples)),
      communicator_(communicator),
      rank_(plan.training.pipeline, plan.programs, device ? std::move(device) : open_device(plan.config, communicator),
            communicator, plan.settings.offloads_optimizer ? open_cpu(plan.config, communicator) : nullptr),
      micro_batch_samples_(micro_batch_spec(plan.layout, plan.settings).samples),
      row_(plan.config.has_pair_rows() ? plan.settings.seq : 0),
      optimizer_step_(rank_.executor.buffer(std::string(optimizer_step_name))),
      loss_(rank_.executor.buffer(total_name(loss_name))),
      squared_norm_(rank_.executor.buffer(std::string(squared_norm_name))) {
  if (const std::string name(embedding_step_name); rank_.module.buffers().contains(name)) {
    embedding_step_ = &rank_.executor.buffer(name);
  }
  if (plan.settings.limits_norm) norm_limit_ = &rank_.executor.buffer(std::string(squared_limit_name));
  step_values_.resize(plan.settings.optimizer->step_value_count());
  if (plan.settings.generation) {
    std::vector<int32_t> stops = plan.source.stop_tokens();
    stops.push_back(plan.source.end_of_turn.value_or(-1));
    generator_.emplace(rank_.executor, communicator, *plan.settings.generation, stops);
  }
  if (poison) rank_.executor.poison();
  update_ = first_call_that_writes(rank_.executor, state_buffers());
  for (const Call& call : rank_.executor.sequence(sequences::step)) {
    if (!call.samples.empty())
      feeders_.try_emplace(call.samples, rank_.executor, call.samples, plan.layout.options(), plan.config.data_version);
  }
}

void Trainer::start() {
  const ModelSource& source = plan_.source;
  if (!source.weights) rank_.executor.run(graphs::random_frozen_weights);
  if (!source.weights || source.model.lora) rank_.executor.run(graphs::random_weights);
  load_pretrained(rank_.executor, source);
  load_teacher(rank_.executor, source);
  round_weights();
  rank_.executor.run(graphs::initial_state);
}

void Trainer::restore(const Checkpoint& checkpoint, const RunCounts& counts) {
  const ModelSource& source = plan_.source;
  if (source.teacher && !source.teacher->weights) rank_.executor.run(graphs::random_frozen_weights);
  if (source.model.lora) load_pretrained(rank_.executor, source);
  load_teacher(rank_.executor, source);
  // After a change of the optimizer, its state starts anew.
  rank_.executor.run(graphs::initial_state);
  std::vector<std::string> names = state_buffers();
  std::erase_if(names, [&](const std::string& name) {
    return rank_.module.buffers().at(name).kind == BufferKind::optimizer && !checkpoint.contains(name) &&
           !plan_.config.allow_change.empty();
  });
  load_buffers(rank_.executor, checkpoint, names);
  round_weights();
  counts_ = counts;
}

void Trainer::round_weights() {
  if (plan_.settings.precision == Precision::mixed) rank_.executor.run(graphs::round_weights);
}

StepOutcome Trainer::step(int64_t step, const std::function<void()>& before_update) {
  const TrainingSettings& settings = plan_.settings;
  Executor& executor = rank_.executor;
  const double lr = learning_rate(plan_.config, step);
  const int64_t updates = step - counts_.skipped_steps;
  const auto write_step = [&](const Operand& buffer, double rate) {
    settings.optimizer->step_values(rate, updates, step_values_);
    executor.write(buffer, std::as_bytes(std::span(step_values_)));
  };
  write_step(optimizer_step_, lr);
  if (embedding_step_ != nullptr) write_step(*embedding_step_, embedding_rate(plan_.config, step));
  const float squared_limit = counts_.norms.squared_limit(plan_.config.skip_outliers);
  if (norm_limit_ != nullptr) executor.write(*norm_limit_, std::as_bytes(std::span(&squared_limit, 1)));

  // In a step of the ramp, the rows past its batch are blank.
  batch_ = batch_at(plan_.config, step);
  const int64_t place = counts_.samples + samples_passed_at(plan_.config, step);
  if (rollouts_) rollouts_->draw(samples_, place, batch_, step);
  counts_.samples = place;
  const Samples& rows = rollouts_ ? rollouts_->rows() : samples_;
  const int64_t first = place * plan_.config.rows_per_example(), count = batch_ * plan_.config.rows_per_example();
  const int64_t targets = rows.counted_in(first, count);
  const auto weight = static_cast<float>(1 / static_cast<double>(std::max<int64_t>(1, targets)));
  const uint64_t dropout_key = hash_bytes("dropout", settings.seed);
  executor.begin_accumulation();
  // Feeding a micro-batch again for each of its passes costs little, and keeps its inputs out of the stashes.
  int fed = -1;

  for (const ProgramCall& call : executor.sequence(sequences::step)) {
    if (!call.samples.empty() && skips_blank() && call.micro_batch * micro_batch_samples_ >= count) continue;
    if (!call.samples.empty() && std::exchange(fed, call.micro_batch) != call.micro_batch) {
      feeders_.at(call.samples).feed(rows, weight, [&](int64_t row) {
        const int64_t position = first + call.micro_batch * micro_batch_samples_ + row;
        if (position >= first + count) return FedRow{endless};
        return FedRow{position, static_cast<uint32_t>(random_bits(dropout_key, position)), position + count};
      });
    }
    if (&call == update_ && before_update) before_update();
    executor.run(call);
  }
  const float squared_norm = executor.read_scalar(squared_norm_), norm = std::sqrt(squared_norm);
  // The same comparison as in the update.
  const bool has_updated = squared_norm < squared_limit;
  counts_.norms.add(norm);
  counts_.samples += batch_;
  const int64_t tokens = plan_.config.has_pair_rows() ? filled_tokens(rows, first, count) : batch_ * settings.seq;
  counts_.tokens += tokens;
  counts_.skipped_steps += has_updated ? 0 : 1;
  counts_.skipped_in_a_row = std::isfinite(norm) ? 0 : counts_.skipped_in_a_row + 1;
  return {executor.read_scalar(loss_),        norm, lr, targets, take_step_flops(), tokens,
          !has_updated && std::isfinite(norm)};
}

int64_t Trainer::filled_tokens(const Samples& rows, int64_t first, int64_t count) {
  int64_t tokens = 0;
  for (int64_t index = first; index < std::min(first + count, rows.count); ++index) {
    rows.read(index, row_);
    tokens += row_.length;
  }
  return tokens;
}

// Counting what is skipped, or attention across documents, would give an MFU that no machine can reach.
double Trainer::take_step_flops() {
  const CompiledTraining& training = plan_.training;
  const int64_t seq = plan_.settings.seq;
  double tokens = 0, targets = 0, fed = 0, others = training.step_flops - training.target_flops, flops = 0;
  for (auto& [graph, feeder] : feeders_) {
    for (const int64_t count : feeder.counts().positions) tokens += static_cast<double>(count);
    targets += static_cast<double>(feeder.counts().targets);
    fed += static_cast<double>(feeder.counts().samples * seq);
  }
  for (const auto& [window, undivided_flops] : training.attention_flops) {
    double keys = 0, undivided_keys = 0;
    for (auto& [graph, feeder] : feeders_) {
      for (int64_t position = 0; const int64_t count : feeder.counts().positions)
        keys += static_cast<double>(count * std::min(++position, window));
    }
    for (int64_t position = 1; position <= seq; ++position)
      undivided_keys += static_cast<double>(std::min(position, window));
    others -= undivided_flops;
    flops += undivided_flops * keys / (undivided_keys / static_cast<double>(seq));
  }
  for (auto& [graph, feeder] : feeders_) {
    std::ranges::fill(feeder.counts().positions, 0);
    feeder.counts().targets = feeder.counts().samples = 0;
  }
  const int64_t filled = std::clamp<int64_t>(samples_.count - (counts_.samples - batch_), 0, batch_);
  const double share = static_cast<double>(filled) / static_cast<double>(plan_.config.batch);
  return (flops + others * tokens + training.target_flops * targets) / std::max(1.0, fed) * share;
}

// In a pipeline other stages wait for each call, and a trace has a place for each.
bool Trainer::skips_blank() const { return plan_.layout.options().pp == 1 && !plan_.config.trace; }

std::vector<std::string> Trainer::last_samples() const {
  std::vector<std::string> labels;
  for (int64_t at = counts_.samples - batch_; at < std::min(counts_.samples, samples_.count); ++at) {
    labels.push_back(samples_.label(at));
  }
  return labels;
}

std::vector<std::string> Trainer::state_buffers() const {
  std::vector<std::string> names;
  for (const auto& [name, buffer] : rank_.module.buffers()) {
    if (buffer.is_saved) names.push_back(name);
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
