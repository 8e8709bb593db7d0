#include "weft/report/comparison.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

namespace weft {
namespace {

/// Null if a file lacks it.
Json found_at(const Json& summary, const char* path) { return summary.value(Json::json_pointer(path), Json()); }

Json compared_options(const Json& summary) {
  Json options = found_at(summary, "/run/config");
  if (!options.is_object()) return Json::object();
  for (const Json& setting : options.value("set", Json::array())) {
    const std::string text = setting.is_string() ? setting.get<std::string>() : "";
    if (const size_t at = text.find('='); at != std::string::npos)
      options["set " + text.substr(0, at)] = text.substr(at + 1);
  }
  for (const char* key : {"set", "out", "resume"}) options.erase(key);
  return options;
}

std::vector<std::string> differing_options(const std::vector<Json>& runs) {
  std::vector<std::string> names;
  for (const Json& run : runs) {
    for (const auto& item : run.items()) {
      const std::string& name = item.key();
      // An option that a run's version of Weft lacked is no difference.
      const auto differs = [&](const Json& other) {
        return other.contains(name) ? other[name] != item.value() : !other.empty() && name.starts_with("set ");
      };
      if (std::ranges::count(names, name) == 0 && std::ranges::any_of(runs, differs)) names.push_back(name);
    }
  }
  return names;
}

Json results_of(const Json& summary) {
  const Json last = found_at(summary, "/metrics/last"), steps = found_at(summary, "/run/config/steps");
  Json results = last.is_object() ? last : Json{{"step", 0}};
  results["finished"] = steps.is_number() && results["step"] >= steps;
  if (const Json count = found_at(summary, "/run/parameters"); count.is_number()) results["parameters"] = count;
  // run.json has the total only once a run has ended.
  if (const Json flops = found_at(summary, "/run/flops_per_token"); flops.is_number())
    results["flops"] = flops.get<double>() * results.value("tokens", 0.0);
  return results;
}

/// The first result that all runs have; or all finished runs, if there are any.
std::string ranking_result(const Json& runs, bool tokenizers_differ) {
  const bool any_finished =
      std::any_of(runs.begin(), runs.end(), [](const Json& run) { return run["finished"] == true; });
  const auto all_have = [&](const char* result) {
    return std::all_of(runs.begin(), runs.end(), [&](const Json& run) {
      return run.contains(result) || (any_finished && run["finished"] == false);
    });
  };
  if (tokenizers_differ && all_have("val_bits_per_byte")) return "val_bits_per_byte";
  return all_have("val_loss") ? "val_loss" : "loss";
}

/// A run that diverged, or is still going, does not beat one that has finished.
Json best_of_each_size(const Json& runs, const std::string& result) {
  const auto standing = [&](const Json& run) { return std::pair(run["finished"] == false, run[result].get<double>()); };
  std::map<double, const Json*> best;
  for (const Json& run : runs) {
    if (!run.contains("parameters") || !run.contains(result)) continue;
    const Json*& leader = best[run["parameters"].get<double>()];
    if (leader == nullptr || standing(run) < standing(*leader)) leader = &run;
  }
  Json names = Json::array();
  for (const auto& [parameters, run] : best) names.push_back((*run)["name"]);
  return names;
}

}  // namespace

Json compare_runs(const Json& summaries) {
  std::vector<Json> options;
  for (const Json& summary : summaries) options.push_back(compared_options(summary));
  const std::vector<std::string> names = differing_options(options);
  Json runs = Json::array();
  for (size_t i = 0; i < summaries.size(); ++i) {
    Json run = {{"name", summaries[i]["name"]}, {"options", Json::object()}};
    const Json results = results_of(summaries[i]);
    for (const auto& item : results.items()) {
      if (!run.contains(item.key())) run[item.key()] = item.value();
    }
    for (const std::string& name : names) run["options"][name] = options[i].value(name, Json());
    runs.push_back(run);
  }
  const std::string result = ranking_result(runs, std::ranges::count(names, "tokenizer") > 0);
  return {{"options", names}, {"ranked_by", result}, {"runs", runs}, {"best", best_of_each_size(runs, result)}};
}

}  // namespace weft
