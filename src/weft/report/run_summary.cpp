#include "weft/report/run_summary.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <sstream>

#include "weft/base/error.h"
#include "weft/report/curves.h"
#include "weft/report/timeline.h"

namespace weft {
namespace {

Json read_run_json(const fs::path& path) {
  Json run = read_json(path);
  const auto is_list_of_objects = [&](const char* key) {
    return run.contains(key) && run[key].is_array() &&
           std::all_of(run[key].begin(), run[key].end(), [](const Json& row) { return row.is_object(); });
  };
  if (run.contains("version") && run["version"] != 1) {
    refuse("{}: has version {}, and this Weft reads 1; update Weft", path.string(), dump_json(run["version"]));
  }
  if (!run.contains("config") || !run["config"].is_object() || !is_list_of_objects("ranks")) {
    refuse("{}: lacks the `config` and `ranks` that `weft train` writes", path.string());
  }
  return run;
}

/// The first few of the last step's. The file can be large, so only its end is read.
Json read_last_rollouts(const fs::path& path) {
  constexpr size_t most_shown = 16;
  const File file = File::open(path);
  const uint64_t size = file.size();
  std::string tail(std::min<uint64_t>(size, 4 << 20), '\0');
  file.read_at(size - tail.size(), tail.data(), tail.size());
  Json rollouts = Json::array();
  std::istringstream lines(tail);
  for (std::string line; std::getline(lines, line);) {
    Json record = Json::parse(line, nullptr, false);
    if (!record.contains("step") || !record.contains("completion")) continue;
    if (!rollouts.empty() && rollouts[0]["step"] != record["step"]) rollouts.clear();
    for (const char* key : {"completion_ids", "log_probs"}) record.erase(key);
    if (rollouts.size() < most_shown) rollouts.push_back(std::move(record));
  }
  return rollouts;
}

bool is_run_folder(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / "metrics.jsonl", unreadable) || fs::exists(folder / "run.json", unreadable);
}

}  // namespace

std::vector<fs::path> find_runs(const fs::path& folder) {
  if (is_run_folder(folder)) return {folder};
  std::vector<fs::path> runs;
  if (fs::is_directory(folder)) {
    for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied), end;
         entry != end; ++entry) {
      const bool is_hidden = entry->path().filename().string().starts_with('.');
      const bool is_run = !is_hidden && is_run_folder(*entry);
      if (is_run) runs.push_back(*entry);
      if (is_run || is_hidden) entry.disable_recursion_pending();
    }
  }
  if (runs.empty()) {
    refuse("{}: {}; name the --out folder of `weft train`, or a folder of those", folder.string(),
           fs::is_directory(folder) ? "has neither metrics.jsonl nor run.json, and nor has a folder in it"
                                    : (fs::exists(folder) ? "is not a folder" : "does not exist"));
  }
  // So that 64 comes before 128.
  std::ranges::sort(runs, [](const fs::path& a, const fs::path& b) { return ::strverscmp(a.c_str(), b.c_str()) < 0; });
  return runs;
}

Json summarize_run(const fs::path& folder) {
  Json summary = {{"name", folder.string()}, {"notes", Json::array()}};
  const auto note = [&](const std::string& text) { summary["notes"].push_back(text); };
  const auto add = [&](const char* key, const char* file, const auto& read) {
    try {
      Json part = fs::exists(folder / file) ? read(folder / file) : Json();
      summary[key] = std::move(part);
    } catch (const InputError& error) {
      note(fmt::format("{}; the page does without that file", error.what()));
    }
  };
  add("run", "run.json", read_run_json);
  add("metrics", "metrics.jsonl", [&](const fs::path& path) { return read_curves(path, note); });
  add("rollouts", "rollouts.jsonl", read_last_rollouts);
  add("measured", "trace.json", read_timeline);
  add("predicted", "trace-predicted.json", read_timeline);
  return summary;
}

}  // namespace weft
