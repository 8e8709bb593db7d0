#include "bench_step.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/commands/step_profile.h"

namespace weft {
namespace {

std::string counted_columns(const Json& owner) {
  if (!owner.contains("counted")) return "";
  const Json& counted = owner["counted"];
  const int64_t jobs = counted["jobs"];
  return fmt::format("{:>7}{:>11.0f}{:>8.2f}%{:>10.1f}", jobs,
                     counted["tasks"].get<double>() / std::max<double>(1, jobs),
                     100 * counted["serial_share"].get<double>(), counted["simulated_speedup"].get<double>());
}

void print_step_profile(const Json& profile) {
  const auto figure = [](const Json& owner, const char* key, double unit) { return owner[key].get<double>() / unit; };
  size_t width = 0;
  for (const Json& row : profile["ops"]) width = std::max(width, row["op"].get<std::string>().size() + 2);
  const bool counted = profile.contains("counted");
  fmt::print("{:<{}}{:<16}{:>6}{:>10}{:>7}{:>16}{:>10}{}\n", "op", width, "shape", "calls", "ms", "share", "rate",
             "of limit", counted ? "   jobs  tasks/job   serial  speed-up" : "");
  for (const Json& row : profile["ops"]) {
    const bool multiplies = row.contains("flops");
    fmt::print("{:<{}}{:<16}{:>6}{:>10.2f}{:>6.1f}%{:>8.1f} {:<7}{:>10}{}\n", row["op"].get<std::string>(), width,
               row["shape"].get<std::string>(), row["calls"].get<int64_t>(), figure(row, "seconds", 1e-3),
               figure(row, "share", 0.01), figure(row, multiplies ? "flops" : "bytes_per_s", 1e9),
               multiplies ? "GFLOP/s" : "GB/s",
               row["of_limit"].is_null() ? "-" : fmt::format("{:.0f}%", figure(row, "of_limit", 0.01)),
               counted_columns(row));
  }
  fmt::print("{:<{}}{:>10.2f}{:>15.1f} GFLOP/s{:>9.1f}%{}\n", "step", width + 22, figure(profile, "step_s", 1e-3),
             figure(profile, "flops", 1e9), figure(profile, "of_peak", 0.01), counted_columns(profile));
  fmt::print(
      "\nMedians of {} steps in {} on {}: {:.0f} tokens/s. The limits, measured between the steps: {:.1f} GFLOP/s "
      "and {:.1f} GB/s.\n",
      profile["steps"].get<int64_t>(), profile["precision"].get<std::string>(),
      profile["device"] == "cpu" ? profile["threads"].dump() + " threads" : "a GPU, which is awaited after each op",
      figure(profile, "tokens_per_s", 1), figure(profile, "peak_flops", 1e9),
      figure(profile, "memory_bytes_per_s", 1e9));
  if (!counted) return;
  fmt::print(
      "The last four columns are counted for {} threads, not timed on them. The speed-up is simulated: barriers and "
      "memory cost nothing in it.\n",
      profile["counted"]["threads"].get<int64_t>());
}

}  // namespace

Options step_options(TrainConfig& config) {
  constexpr std::string_view names[] = {"model",     "set",     "seq",        "batch",     "micro-batch",
                                        "doc-mask",  "dropout", "aux-loss",   "lora",      "precision",
                                        "recompute", "device",  "base-dtype", "optimizer", "optimizer-dtype"};
  Options options = train_options(config);
  std::erase_if(options, [&](const Option& option) { return std::ranges::count(names, option.name) == 0; });
  for (Option& option : options) {
    option.required = false;
    option.help = "For step, as in `weft train`.";
    if (option.name == "precision")
      option.help += " machine measures only this one if it is given, else fp32 and the one of auto.";
  }
  return options;
}

void bench_step(const TrainConfig& config, double seconds, std::optional<int64_t> counted_threads, bool json) {
  if (config.model.empty()) refuse("weft bench step: --model is missing; give a preset, a config.json or a folder");
  if (counted_threads && config.on_gpu())
    refuse("--tasks-for: counts the tasks of a CPU's threads; drop it, or --device");
  const Json profile = profile_step(config, seconds, counted_threads);
  json ? fmt::print("{}\n", dump_json(profile)) : print_step_profile(profile);
}

}  // namespace weft
