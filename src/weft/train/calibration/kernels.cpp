// A kernel's speed depends on what the kernels before it have left in the cache. So each is timed where it belongs: in
// whole training steps, of made-up models that span the shapes of real ones.
#include "weft/train/calibration/kernels.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <list>
#include <numeric>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/compile/passes/update.h"
#include "weft/compile/training.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/runtime/executor.h"
#include "weft/train/calibration/rate_fit.h"
#include "weft/transfer/gather.h"

namespace weft {
namespace {

struct CalibrationShape {
  std::string_view family;
  int64_t layers, embed, mlp, heads, kv_heads, vocab, batch, seq;
};

/// No two sizes may always go together, or the fit could not tell their effects apart: few rows come with small and
/// with large weights, and each usual size of a head with short and with long sequences.
constexpr CalibrationShape calibration_shapes[] = {
    {"llama", 3, 64, 160, 2, 2, 300, 4, 48},      {"llama", 3, 192, 512, 3, 1, 300, 6, 96},
    {"llama", 2, 384, 768, 4, 4, 300, 1, 32},     {"llama", 2, 384, 832, 6, 2, 300, 1, 112},
    {"llama", 1, 320, 896, 5, 5, 2000, 4, 224},   {"gpt2", 2, 192, 768, 3, 3, 1000, 2, 384},
    {"llama", 1, 640, 1664, 10, 2, 8000, 1, 320}, {"llama", 1, 1024, 2560, 8, 4, 300, 1, 160},
    {"llama", 1, 128, 320, 2, 2, 300, 1, 3072},   {"llama", 1, 192, 448, 6, 2, 300, 1, 1280},
    {"llama", 1, 256, 512, 2, 2, 300, 1, 1024},   {"mixtral", 1, 224, 448, 7, 7, 300, 4, 160},
    {"mixtral", 1, 256, 320, 4, 2, 300, 1, 192},
};

/// More threads get more samples, as they would in a real job.
int64_t calibration_batch_factor(int threads) { return std::max(1, threads / 4); }

Pipeline compile_calibration_shape(const CalibrationShape& shape, int threads, Precision precision) {
  const std::string fields = fmt::format(
      R"({{"model_type": "{0}", "num_hidden_layers": {1}, "hidden_size": {2}, "intermediate_size": {3},
           "num_attention_heads": {4}, "num_key_value_heads": {6}, "n_layer": {1}, "n_embd": {2}, "n_head": {4},
           "vocab_size": {5}, "num_local_experts": 8, "num_experts_per_tok": 2}})",
      shape.family, shape.layers, shape.embed, shape.mlp, shape.heads, shape.vocab, shape.kv_heads);
  const Model model = make_model(Config::parse(fields, "a model of weft bench"));
  const int64_t batch = shape.batch * calibration_batch_factor(threads);
  return compile_training(model, Layout({}, model.parameters()),
                          {.batch = batch, .seq = shape.seq, .micro_batch = batch, .precision = precision})
      .pipeline;
}

/// A third of the way up. Other work on the machine only ever adds time, and may do so for half of a short calibration.
double undisturbed(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return numbers[(numbers.size() - 1) / 3];
}

double thread_cpu_s() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

class CalibrationModel {
 public:
  CalibrationModel(const CalibrationShape& shape, int threads, Precision precision, Device& device)
      : pipeline_(compile_calibration_shape(shape, threads, precision)),
        program_(compile_program(pipeline_.modules[0], 0)),
        executor_(program_, device, alone_) {
    executor_.run(graphs::random_weights);
    if (precision == Precision::mixed) executor_.run(graphs::round_weights);
    executor_.run(graphs::initial_state);
    const auto fill = [&](std::string_view input, auto value_at) {
      const Operand& buffer = executor_.buffer(fmt::format("{}.{}", graphs::micro_batch, input));
      std::vector<decltype(value_at(0))> values(buffer.box.size());
      for (int32_t at = 0; at < std::ssize(values); ++at) values[at] = value_at(at);
      executor_.write(buffer, std::as_bytes(std::span(values)));
    };
    const auto seq = static_cast<int32_t>(shape.seq);
    fill("tokens", [&](int32_t at) { return static_cast<int32_t>(random_bits(1, at) % shape.vocab); });
    fill("targets", [&](int32_t at) { return static_cast<int32_t>(random_bits(1, at + 1) % shape.vocab); });
    fill("weights", [&](int32_t /*at*/) { return 1.0F / static_cast<float>(seq); });
    fill("ordinals", [&](int32_t at) { return at % seq + 1; });
    fill("positions", [&](int32_t at) { return at % seq; });
    fill("keys", [](int32_t at) { return at; });
    const AdamWStep scalars{1e-5F, 1, 1};
    executor_.write(executor_.buffer(std::string(optimizer_step_name)), std::as_bytes(std::span(&scalars, 1)));
    // The first step takes the page faults.
    step();
  }

  /// Returns the mean time of the steps that it took.
  double take_turn(Communicator& communicator) {
    // A model that is small enough to stay in the cache must first be back in it.
    constexpr double short_step_s = 0.03;
    // Ranks keep in step, as in a job, where they all need the memory's bandwidth at the same moments.
    const auto slowest = [&](double seconds) { return std::ranges::max(gather_values(seconds, communicator)); };
    if (slowest(last_step_s_) < short_step_s) step();
    double seconds = 0;
    int steps = 0;
    for (; slowest(seconds) < short_step_s; ++steps) {
      executor_.time_instructions(times_.emplace_back(step_instructions(program_)));
      seconds += step_s_.emplace_back(step());
    }
    return seconds / steps;
  }

  /// The kernels' times are scaled to add up to the step's, which has its share of interruptions.
  void add_timings(std::vector<KernelTiming>& timings) const {
    const size_t first = timings.size();
    double total_s = 0;
    for (const ProgramCall& call : executor_.sequence(sequences::step)) {
      for (const Instruction& instruction : program_.instructions_of(call)) {
        std::vector<double> seconds;
        const size_t index = timings.size() - first;
        for (const auto& step : times_) seconds.push_back(step[index].end_s - step[index].begin_s);
        timings.push_back({instruction.is_kernel() ? kernel_work(instruction) : std::vector<KernelWork>(),
                           std::max(1e-8, undisturbed(seconds))});
        total_s += timings.back().seconds;
      }
    }
    const double step_s = undisturbed(step_s_);
    for (KernelTiming& timing : std::span(timings).subspan(first)) {
      timing.weight = timing.seconds / total_s;
      timing.seconds = timing.weight * step_s;
    }
  }

 private:
  double step() {
    const double begin_s = Executor::clock_s();
    executor_.begin_accumulation();
    for (const ProgramCall& call : executor_.sequence(sequences::step)) executor_.run(call);
    return last_step_s_ = Executor::clock_s() - begin_s;
  }

  Communicator alone_;
  Pipeline pipeline_;
  Program program_;
  Executor executor_;
  std::vector<std::vector<InstructionTime>> times_;
  std::vector<double> step_s_;
  double last_step_s_ = 0;
};

/// The deviation at which the simulator expects the slowest of these ranks to be as slow as it was.
double implied_spread(const std::vector<double>& seconds) {
  if (seconds.size() < 2) return 0;
  const auto ranks = static_cast<double>(seconds.size());
  const double mean = std::accumulate(seconds.begin(), seconds.end(), 0.0) / ranks;
  return std::min(1.0, (std::ranges::max(seconds) / mean - 1) / std::sqrt(2 * std::log(ranks)));
}

}  // namespace

uint64_t kernel_calibration_bytes(int threads) {
  return (uint64_t{750} + 200 * calibration_batch_factor(threads)) << 20;
}

void calibrate_kernels(Communicator& communicator, int threads, Precision precision, double seconds, Turns& turns,
                       Machine& machine) {
  const double end_s = Executor::clock_s() + seconds;
  const Topology& topology = communicator.topology();
  const std::unique_ptr<Device> device = make_cpu_device({threads, topology.core_place, topology.core_sharers});
  std::list<CalibrationModel> models;
  turns.take(communicator, [&] {
    for (const CalibrationShape& shape : calibration_shapes) models.emplace_back(shape, threads, precision, *device);
    communicator.barrier();
  });

  // The models take turns, so that a slow second does not pass for a slow shape.
  std::vector<double> deviations, core_shares;
  for (bool goes_on = true; goes_on;) {
    const double begin_s = Executor::clock_s();
    for (CalibrationModel& model : models) {
      turns.take(communicator, [&] {
        const double turn_s = Executor::clock_s(), cpu_s = thread_cpu_s();
        const double step_s = model.take_turn(communicator);
        core_shares.push_back((thread_cpu_s() - cpu_s) / (Executor::clock_s() - turn_s));
        // A peak that other work has lowered would make every share of it too high.
        if (&model == &models.front())
          machine.peak_flops = std::max(machine.peak_flops, device->peak_flops(factor_type_of(precision)));
        deviations.push_back(implied_spread(gather_values(step_s, communicator)));
      });
    }
    const double next_end_s = 2 * Executor::clock_s() - begin_s;
    goes_on = gather_values(end_s - next_end_s, communicator)[0] > 0;
  }
  machine.spread = undisturbed(deviations);
  const double core_share = std::ranges::min(gather_values(undisturbed(core_shares), communicator));
  if (constexpr double enough = 0.85; core_share < enough && communicator.rank() == 0) {
    warn(
        fmt::format("other programs took {:.0f}% of a core meanwhile, so predictions will be too slow; run `weft "
                    "bench` when the machine is idle",
                    100 * (1 - core_share)));
  }

  std::vector<KernelTiming> timings;
  for (const CalibrationModel& model : models) model.add_timings(timings);
  std::vector<float> own;
  for (const KernelTiming& timing : timings) own.push_back(static_cast<float>(timing.seconds));
  Group(communicator).all_reduce(own.data(), own.data(), std::ssize(own)).wait();
  for (size_t i = 0; i < timings.size(); ++i) timings[i].seconds = own[i] / static_cast<double>(communicator.size());
  machine.kernel_s = std::ranges::min_element(timings, {}, &KernelTiming::seconds)->seconds;
  fit_kernel_rates(timings, machine);
}

}  // namespace weft
