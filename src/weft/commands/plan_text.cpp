#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/text.h"
#include "weft/commands/plan.h"
#include "weft/train/job/command_line.h"
#include "weft/train/job/prediction.h"

namespace weft {
namespace {

std::string short_count(double count) {
  for (const auto& [unit, letter] : {std::pair{1e12, "T"}, {1e9, "B"}, {1e6, "M"}, {1e3, "k"}}) {
    if (count >= 0.9995 * unit) return fmt::format("{:.3g}{}", count / unit, letter);
  }
  return fmt::format("{:.3g}", count);
}

std::string range_text(const Json& range, double unit_s) {
  const std::string low = short_duration(unit_s * range[0].get<double>());
  const std::string high = short_duration(unit_s * range[1].get<double>());
  const size_t unit = low.find(' ');
  return fmt::format("{} to {}", high.ends_with(low.substr(unit)) ? low.substr(0, unit) : low, high);
}

std::string candidate_text(const Json& candidate, size_t place, const Json& tokens) {
  const double step_s = candidate["step_s"];
  std::string text =
      fmt::format("\n{}. {}\n   {} tokens/s, MFU {:.1f}%, {} a step ({})", place, layout_words(candidate["layout"]),
                  short_count(candidate["tokens_per_s"]), 100 * candidate["mfu"].get<double>(), short_duration(step_s),
                  range_text(candidate["step_s_range"], 1));
  if (!tokens.is_null()) {
    text += fmt::format("\n   run:    {} ({}) for {} tokens", short_duration(86400 * candidate["days"].get<double>()),
                        range_text(candidate["days_range"], 86400), short_count(tokens));
  }
  if (!candidate["gpu_hours"].is_null()) text += fmt::format(", {} GPU-hours", short_count(candidate["gpu_hours"]));
  std::vector<std::string> memory, time;
  for (const auto& kind : candidate["memory"].items()) {
    memory.push_back(fmt::format("{} {}", kind.key(), format_bytes(kind.value())));
  }
  for (const auto& part : candidate["time_s"].items()) {
    std::string name = part.key();
    std::ranges::replace(name, '_', ' ');
    const double percent = 100 * part.value().get<double>() / step_s;
    if (percent >= 0.5) time.push_back(fmt::format("{} {:.0f}%", name, percent));
  }
  const uint64_t host = candidate["host_bytes"];
  return text + fmt::format("\n   time:   {}\n   memory: {} ({}){}\n   {}\n", fmt::join(time, ", "),
                            format_bytes(candidate["peak_bytes"]), fmt::join(memory, ", "),
                            host > 0 ? ", and " + format_bytes(host) + " on the host" : "",
                            candidate["command"].get<std::string>());
}

std::string search_text(const Json& search, const Json& best) {
  if (search["estimated"] == 0) return "";
  const std::string done = fmt::format("\nThe search estimated {} layouts and simulated {}", search["estimated"].dump(),
                                       search["simulated"].dump());
  if (search["complete"] == true) return done + "; its bounds rule out the rest.\n";
  return fmt::format("{}, and then its budget ended. {}; fix some options to narrow it.\n", done,
                     best["fits"] == true ? fmt::format("Another may take as little as {} a step",
                                                        short_duration(search["least_open_step_s"]))
                                          : "Another may fit");
}

std::string shortfall_text(const Json& shortfall, bool is_gpu) {
  std::vector<std::string> needs;
  if (shortfall["bytes"] > 0) needs.push_back(format_bytes(shortfall["bytes"]) + " more on its fullest rank");
  if (shortfall["host_bytes"] > 0)
    needs.push_back(format_bytes(shortfall["host_bytes"]) + " more of the host's memory for each rank");
  std::string text =
      fmt::format("\nNo layout was found that fits: the leanest, above, needs {}.\n", fmt::join(needs, ", and "));
  if (const Json& remedy = shortfall["remedy"]; !remedy.is_null()) {
    text += fmt::format("It fits with {}:\n   {}\n", remedy["flags"].get<std::string>(),
                        remedy["command"].get<std::string>());
  }
  if (shortfall["fewest_ranks"].is_null()) {
    return text + "More ranks would not help with the options that are given; leave some out, or lower --seq.\n";
  }
  return text + fmt::format("The fewest ranks that would do are {}{}:\n   {}\n", shortfall["fewest_ranks"].dump(),
                            is_gpu ? "" : ", with as much memory each", shortfall["command"].get<std::string>());
}

std::string faster_text(const Json& faster, const Json& best) {
  if (faster.is_null()) return "";
  const double step_s = faster["step_s"];
  return fmt::format("\nOnly slow layouts fit. With {}, a step takes {}, which is {:.1f} times as fast:\n   {}\n",
                     faster["flags"].get<std::string>(), short_duration(step_s), best["step_s"].get<double>() / step_s,
                     faster["command"].get<std::string>());
}

/// What holds for all sizes.
std::string job_text(const Json& result) {
  const Json& machine = result["machine"];
  std::string text = machine["measured"] == true ? "Predicted from measurements of this machine.\n"
                     : machine["fitted"] == true
                         ? "All figures are simulated, from a profile that was fitted to runs.\n"
                         : "All figures are simulated, from a profile that was not fitted to runs.\n";
  text += "The ranges are those within which most runs fell, for such a profile and as many hosts.\n";
  if (machine["has_back_end"] == false) {
    text += "Weft has no back end for this hardware: `weft explain` takes the options below, but they cannot train.\n";
  } else if (machine["device"] == "gpu") {
    text += "--device cuda has not yet run on a GPU.\n";
  }
  if (machine["precision"] != result["precision"]) {
    text += fmt::format("The times are rough, since the profile's rates are those of {}.\n",
                        machine["precision"].get<std::string>());
  }
  std::vector<std::string> assumed;
  for (const Json& option : result["assumed"]) {
    const std::string name = option;
    assumed.push_back(name == "memory" ? fmt::format("--memory {}MiB", result["limit_bytes"].get<uint64_t>() >> 20)
                                       : fmt::format("--{} {}", name, value_words(result[name]).front()));
  }
  if (!assumed.empty()) text += fmt::format("Assumed, since not given: {}.\n", fmt::join(assumed, " "));
  if (result["assumes_skew"] == true) text += "Routing is taken to have a usual skew; --expert-load takes a run's.\n";
  return text + fmt::format("A step has {} tokens. The times leave out validation, saves and failures.\n",
                            short_count(result["batch"].get<double>() * result["seq"].get<double>()));
}

std::string size_text(const Json& result) {
  const Json& machine = result["machine"];
  std::string text = fmt::format("\n{} rank{} of {} in {}, up to {} each\n", result["ranks"].dump(),
                                 result["ranks"] == 1 ? "" : "s", machine["name"].get<std::string>(),
                                 result["precision"].get<std::string>(), format_bytes(result["limit_bytes"]));
  if (result["candidates"][0]["host_bytes"] > 0) {
    const Json& limit = result["host_limit_bytes"];
    text += limit.is_null() ? "The host's memory is not checked, since the profile has no host_memory_bytes.\n"
                            : fmt::format("Each may offload up to {}.\n", format_bytes(limit));
  }
  size_t place = 0;
  for (const Json& candidate : result["candidates"]) text += candidate_text(candidate, ++place, result["tokens"]);
  text += search_text(result["search"], result["candidates"][0]);
  text += faster_text(result["faster_with"], result["candidates"][0]);
  return result.contains("shortfall") ? text + shortfall_text(result["shortfall"], machine["device"] == "gpu") : text;
}

std::string sizes_table(const Json& sizes) {
  const auto row = [](const auto&... cells) { return fmt::format("{:>7}{:>10}{:>8}{:>15}{:>11}  {}\n", cells...); };
  std::string text = "\n" + row("ranks", "tokens/s", "MFU", "time", "GPU-hours", "range");
  for (const Json& size : sizes) {
    const Json& best = size["candidates"][0];
    if (best["fits"] == false) {
      text += fmt::format("{:>7}  nothing fits\n", size["ranks"].dump());
      continue;
    }
    text += row(size["ranks"].dump(), short_count(best["tokens_per_s"]),
                fmt::format("{:.1f}%", 100 * best["mfu"].get<double>()),
                best["days"].is_null() ? "-" : short_duration(86400 * best["days"].get<double>()),
                best["gpu_hours"].is_null() ? "-" : short_count(best["gpu_hours"]),
                best["days"].is_null() ? "-" : range_text(best["days_range"], 86400));
  }
  return text;
}

}  // namespace

std::string plan_text(const Json& result) {
  if (!result.contains("sizes")) return job_text(result) + size_text(result);
  std::string text = job_text(result["sizes"][0]) + sizes_table(result["sizes"]);
  for (const Json& size : result["sizes"]) text += size_text(size);
  return text;
}

}  // namespace weft
