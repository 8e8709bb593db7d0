#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "command.h"
#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/report/comparison.h"
#include "weft/report/page.h"
#include "weft/report/run_summary.h"
#include "weft/runtime/stop_signals.h"

namespace weft {
namespace {

struct ReportConfig {
  std::vector<std::string> runs;
  std::string out;
  bool watch = false;
};

fs::path page_path(const ReportConfig& config) {
  if (config.out.empty()) return config.runs.size() == 1 ? fs::path(config.runs[0]) / "report.html" : "report.html";
  // The ending also keeps a slip from overwriting one of the run's own files.
  const std::string ending = lower_case(fs::path(config.out).extension().string());
  if ((ending != ".html" && ending != ".htm") || fs::is_directory(config.out)) {
    refuse("--out {}: is not the name of a page; name a file that ends in .html", config.out);
  }
  return config.out;
}

class Reporter {
 public:
  explicit Reporter(const ReportConfig& config) : config_(config), path_(page_path(config)) {}

  const fs::path& path() const { return path_; }

  /// Returns the comparison of the runs.
  Json write(double reload_s) {
    Json runs = Json::array();
    for (const std::string& folder : config_.runs) {
      for (const fs::path& run : find_runs(folder)) {
        runs.push_back(summarize_run(run));
        for (const Json& note : runs.back()["notes"]) warn_once(note);
      }
    }
    Json comparison = compare_runs(runs);
    try {
      if (path_.has_parent_path()) fs::create_directories(path_.parent_path());
      check_replaceable(path_, "<title>Weft report</title>");
      write_file(path_, report_page(runs, comparison, reload_s));
    } catch (const std::runtime_error& error) {
      refuse("{}; name another place with --out", error.what());
    }
    return comparison;
  }

  /// Until a signal comes. Reading takes at most a tenth of the time, since the runs may be on this machine.
  void watch() {
    using Clock = std::chrono::steady_clock;
    using namespace std::chrono_literals;
    constexpr double reload_s = 10;
    const StopSignals signals("");
    auto due = Clock::now();
    for (bool is_first = true; !signals.received(); std::this_thread::sleep_for(50ms)) {
      const auto begin = Clock::now();
      if (begin < due) continue;
      try {
        write(reload_s);
      } catch (const std::runtime_error& error) {
        if (is_first) throw;
        warn_once(error.what());
      }
      if (std::exchange(is_first, false)) tell(fmt::format("keeping {} current; stop with Ctrl-C", path_.string()));
      due = begin + std::max<Clock::duration>(1s, 10 * (Clock::now() - begin));
    }
  }

 private:
  void warn_once(const std::string& text) {
    if (warnings_.insert(text).second) warn(text);
  }

  const ReportConfig& config_;
  fs::path path_;
  std::set<std::string> warnings_;
};

}  // namespace

Command report_command() {
  const auto config = std::make_shared<ReportConfig>();
  const Options options = {
      {.name = "runs",
       .placeholder = "RUN",
       .target = &config->runs,
       .help = "The folders of one or more runs, which may still be going, or folders that hold runs.",
       .required = true,
       .positional = true},
      {"out", "FILE", &config->out, "The page. Default: report.html in the folder, or here if several are named."},
      {"watch", "", &config->watch, "Keep the page current until Ctrl-C. A browser that shows it reloads it."},
  };
  const auto run = [config](bool json) {
    Reporter reporter(*config);
    if (config->watch) reporter.watch();
    Json result = {{"report", reporter.path().string()}};
    result.update(reporter.write(0));
    fmt::print("{}\n", json ? dump_json(result) : reporter.path().string());
  };
  return {"report", "Write one HTML page about a run, or one that compares several.", options, run};
}

}  // namespace weft
