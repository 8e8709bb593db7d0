// The batch, the optimizer and the learning rate. Megatron counts samples, and Weft steps of a whole batch.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "weft/base/shape.h"
#include "weft/commands/megatron/parts.h"

namespace weft::megatron {
namespace {

/// The batch of each step that starts with at least `from` samples consumed.
struct BatchStage {
  double from;
  int64_t batch;
};

/// Reads "0:16 2.4B:320", whose thresholds are tokens.
std::vector<BatchStage> listed_stages(Flags& flags) {
  const std::string name = "step-batch-size-schedule";
  std::string text;
  for (const std::string& word : flags.list(name)) text += word + " ";
  std::erase_if(text, [](char letter) { return letter == '"' || letter == '\''; });
  std::ranges::replace(text, ',', ' ');
  std::istringstream entries(text);
  std::vector<BatchStage> stages;
  for (std::string entry; entries >> entry;) {
    const size_t colon = std::clamp<size_t>(entry.find(':'), 1, entry.size());
    const size_t prefix = std::string_view("KMBTkmbt").find(entry[colon - 1]);
    const bool has_prefix = prefix != std::string_view::npos;
    const double tokens = parse_number(entry.substr(0, colon - (has_prefix ? 1 : 0))).value_or(-1) *
                          (has_prefix ? std::pow(1000, prefix % 4 + 1) : 1);
    const double batch = colon < entry.size() ? parse_number(entry.substr(colon + 1)).value_or(0) : 0;
    if (tokens < 0 || tokens > 1e15 || batch < 1 || batch > 1 << 24 || batch != std::floor(batch)) {
      flags.refuse_flag(name, "give entries of tokens and a batch, as in \"0:16 2.4B:320\"");
    }
    stages.push_back({std::floor(tokens / sequence_length(flags)), static_cast<int64_t>(batch)});
  }
  std::ranges::sort(stages, {}, &BatchStage::from);
  if (stages.empty() || stages[0].from != 0) flags.refuse_flag(name, "must start at 0 tokens, as in \"0:16 2.4B:320\"");
  if (std::ranges::max(stages, {}, &BatchStage::batch).batch != stages.back().batch ||
      flags.size("global-batch-size", stages.back().batch) != stages.back().batch) {
    flags.refuse_flag(name, "must end with its largest batch, which is also any --global-batch-size");
  }
  return stages;
}

/// Reads "START INCREMENT SAMPLES".
std::vector<BatchStage> ramp_stages(Flags& flags, int64_t batch) {
  std::vector<int64_t> ramp;
  Option{.target = &ramp, .least = 1, .most = 1e15}.set(flags.list("rampup-batch-size"), "--rampup-batch-size");
  if (ramp.size() != 3 || ramp[0] > batch || (batch - ramp[0]) % ramp[1] != 0 ||
      (batch - ramp[0]) / ramp[1] > 1 << 16) {
    flags.refuse_flag("rampup-batch-size", "give a start, an increment that leads to --global-batch-size, and samples");
  }
  const int64_t increments = (batch - ramp[0]) / ramp[1];
  std::vector<BatchStage> stages = {{0, ramp[0]}};
  for (int64_t done = 1; done <= increments; ++done) {
    stages.push_back({static_cast<double>(ramp[2]) * done / increments, ramp[0] + done * ramp[1]});
  }
  return stages;
}

/// Sets the batch, its ramp and the steps.
void translate_batches(Flags& flags, Json& run) {
  const int64_t micro_batch = flags.size("micro-batch-size");
  std::vector<BatchStage> stages;
  if (flags.has("step-batch-size-schedule")) {
    stages = listed_stages(flags);
  } else {
    stages = {{0, flags.size("global-batch-size", micro_batch * run["dp"].get<int64_t>())}};
    if (flags.has("rampup-batch-size")) stages = ramp_stages(flags, stages[0].batch);
  }
  if (flags.has("train-iters") == flags.has("train-samples")) {
    flags.refuse_flag("train-iters", "give either this or --train-samples");
  }
  const auto samples = static_cast<double>(flags.whole("train-samples").value_or(INT64_MAX));
  std::vector<int64_t> ramp;
  int64_t steps = 0;
  double consumed = 0;
  const auto steps_until = [&](double end, int64_t batch) {
    return static_cast<int64_t>(std::ceil(std::max(0.0, end - consumed) / batch));
  };
  for (size_t stage = 0; stage + 1 < stages.size(); ++stage) {
    const int64_t count = steps_until(std::min(samples, stages[stage + 1].from), stages[stage].batch);
    if (count > 0) ramp.insert(ramp.end(), {count, stages[stage].batch});
    steps += count;
    consumed += static_cast<double>(count * stages[stage].batch);
  }
  const int64_t batch = stages.back().batch;
  if (flags.has("train-iters")) {
    steps = *flags.whole("train-iters");
  } else {
    steps = stages.size() == 1 ? static_cast<int64_t>(samples) / batch : steps + steps_until(samples, batch);
  }
  run.update({{"steps", steps}, {"batch", batch}, {"micro-batch", micro_batch}});
  if (!ramp.empty()) run["batch-ramp"] = ramp;
}

/// As pairs of a first and a last step.
void translate_skips(Flags& flags, Json& run) {
  if (!flags.has("iterations-to-skip")) return;
  std::vector<int64_t> steps, ranges;
  Option{.target = &steps, .least = 1}.set(flags.list("iterations-to-skip"), "--iterations-to-skip");
  std::ranges::sort(steps);
  for (const int64_t step : steps) {
    if (ranges.empty() || step > ranges.back() + 1) ranges.insert(ranges.end(), {step, step});
    ranges.back() = step;
  }
  if (!ranges.empty()) run["skip-data"] = ranges;
  flags.note("iterations-to-skip", "Weft passes over their samples, and still makes all of the run's updates");
}

/// The flag STEM-iters or STEM-samples, as the run is counted, in whole batches.
std::optional<double> length_in_steps(Flags& flags, const std::string& stem, const Json& run) {
  const bool by_samples = flags.has("train-samples");
  const std::string name = stem + (by_samples ? "-samples" : "-iters");
  const std::string other = stem + (by_samples ? "-iters" : "-samples");
  if (flags.number(other).value_or(0) > 0) flags.refuse_flag(other, "the run is counted otherwise; give --" + name);
  const std::optional<double> length = flags.number(name, 1e15);
  if (!length) return std::nullopt;
  return *length / (by_samples ? run["batch"].get<double>() : 1);
}

void translate_learning_rate(Flags& flags, Json& run) {
  if (!flags.has("lr")) flags.refuse_flag("lr", "is missing; give it, as Megatron also asks");
  const std::string style =
      flags.choice("lr-decay-style", {"linear", "cosine", "constant", "inverse-square-root", "wsd"});
  const double decay =
      length_in_steps(flags, "lr-decay", run).value_or(length_in_steps(flags, "train", run).value_or(1));
  const double warmup = length_in_steps(flags, "lr-warmup", run).value_or(0);
  const std::optional<double> fraction = flags.number("lr-warmup-fraction", 1);
  if (fraction && warmup > 0) flags.refuse_flag("lr-warmup-fraction", "another flag also sets the warm-up; drop one");
  run.update({{"lr", *flags.number("lr")},
              {"min-lr", flags.number("min-lr").value_or(0)},
              {"schedule", style == "inverse-square-root" ? "inverse-sqrt" : style},
              {"warmup", std::llround(fraction ? *fraction * decay : warmup)},
              {"decay-steps", std::max(1LL, std::llround(decay))}});
  if (style == "wsd") {
    const std::optional<double> fall = length_in_steps(flags, "lr-wsd-decay", run);
    if (!fall) flags.refuse_flag("lr-decay-style", "needs --lr-wsd-decay-iters or --lr-wsd-decay-samples");
    const std::string shape = flags.choice("lr-wsd-decay-style", {"exponential", "linear", "cosine", "minus_sqrt"});
    if (shape == "exponential") {
      flags.refuse_flag("lr-wsd-decay-style",
                        "Weft lacks Megatron's default, exponential; give linear, cosine or minus_sqrt");
    }
    run["wsd-shape"] = shape == "minus_sqrt" ? "minus-sqrt" : shape;
    run["wsd-steps"] = std::max(1LL, std::llround(*fall));
  }
  if (const std::optional<double> peak = flags.number("decoupled-lr")) {
    run["embedding-lr"] = *peak;
    run["embedding-min-lr"] = flags.number("decoupled-min-lr").value_or(run["min-lr"].get<double>());
  }
}

void translate_optimizer(Flags& flags, Json& run) {
  flags.choice("optimizer-selection", {"fused_adamw", "fused_torch_adamw"});
  run["betas"] = {flags.number("adam-beta1").value_or(0.9), flags.number("adam-beta2").value_or(0.999)};
  run["eps"] = flags.number("adam-eps").value_or(1e-8);
  run["weight-decay"] = flags.number("weight-decay").value_or(0.01);
  run["clip"] = flags.number("clip-grad").value_or(1);
  if (!flags.choice("optimizer", {"adam", "adamw", "muon", "dist_muon"}).ends_with("muon")) return;
  if (flags.number("muon-momentum") != 0.95 || !flags.on("muon-nesterov") ||
      flags.number("muon-extra-scale-factor") != 0.2) {
    flags.refuse_flag("optimizer",
                      "Weft's Muon has other constants than Megatron's defaults, and takes AdamW's learning rate; give "
                      "--muon-momentum 0.95 --muon-nesterov --muon-extra-scale-factor 0.2");
  }
  run["optimizer"] = "muon";
}

}  // namespace

void translate_schedule(Flags& flags, Json& run) {
  translate_batches(flags, run);
  translate_skips(flags, run);
  translate_learning_rate(flags, run);
  translate_optimizer(flags, run);
  run["precision"] = flags.on("bf16") ? "bf16" : "fp32";
  if (flags.has("fp8-format")) {
    if (flags.choice("fp8-format", {"e4m3", "hybrid"}) == "hybrid")
      flags.note("fp8-format", "Weft's gradients are in E4M3 too, with a scale for each 128 values");
    run["precision"] = "fp8";
  }
  run["seed"] = flags.whole("seed", 0).value_or(1234);
}

}  // namespace weft::megatron
