#include "weft/train/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "weft/base/error.h"
#include "weft/checkpoint/checkpoint.h"
#include "weft/train/placement.h"

namespace weft {
namespace {

constexpr int run_json_version = 1;

fs::path metrics_path(const fs::path& out) { return out / "metrics.jsonl"; }

/// Visits each whole record. A line that a crash cut short is not one.
void read_metrics(const fs::path& out, const std::function<void(const Json&, const std::string& line)>& visit) {
  std::ifstream file(metrics_path(out));
  for (std::string line; std::getline(file, line);) {
    const Json record = Json::parse(line, nullptr, false);
    if (record.contains("step") && record["step"].is_number()) visit(record, line);
  }
}

File reopen_metrics(const fs::path& out, int64_t last_step) {
  std::string kept;
  read_metrics(out, [&](const Json& record, const std::string& line) {
    if (record["step"] <= last_step) kept += line + "\n";
  });
  write_file(metrics_path(out), kept);
  return File::append_to(metrics_path(out));
}

int open_writable_folder(const fs::path& out) {
  std::error_code error;
  fs::create_directories(out, error);
  const bool usable = !error && ::access(out.c_str(), W_OK) == 0;
  const int descriptor = usable ? ::open(out.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
  if (descriptor >= 0) return descriptor;
  refuse("--out {}: cannot write there: {}; name another folder", out.string(),
         error ? error.message() : system_reason());
}

/// The ranks of a job that was killed hold its lock until they are gone, which takes a moment. A file system without
/// locks fails otherwise, and then the run goes on without one.
bool stays_locked(int descriptor) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return true;
}

}  // namespace

void check_writable(const fs::path& folder) {
  if (!fs::exists(folder) || ::access(folder.c_str(), W_OK) == 0) return;
  refuse("{}: cannot write there: {}; change its permissions, or copy the run to another --out", folder.string(),
         system_reason());
}

RunLock::RunLock(const fs::path& out, bool resume) : descriptor_(open_writable_folder(out)) {
  const bool taken = stays_locked(descriptor_);
  const bool holds_run = fs::exists(metrics_path(out)) || !checkpoint_steps(out).empty();
  if (!taken && (resume || !holds_run)) return;
  ::close(descriptor_);
  if (taken) refuse("--out {}: another job is writing there; stop it, or name another folder", out.string());
  refuse("--out {}: already holds a run; add --resume to go on with it, or name another folder", out.string());
}

RunLock::~RunLock() { ::close(descriptor_); }

MetricsLog::MetricsLog(const fs::path& out, int64_t last_step) : file_(reopen_metrics(out, last_step)), events_(out) {
  // Records have no time of day, so the earlier steps are laid end to end before this moment.
  const auto seconds = [](const Json& record) {
    return record.contains("step_s") && record["step_s"].is_number() ? record["step_s"].get<double>() : 0;
  };
  double age_s = 0;
  read_metrics(out, [&](const Json& record, const std::string& /*line*/) { age_s += seconds(record); });
  read_metrics(out,
               [&](const Json& record, const std::string& /*line*/) { events_.add(record, age_s -= seconds(record)); });
}

void MetricsLog::write(const Json& record) {
  file_.write(dump_json(record) + "\n");
  events_.add(record);
}

Json metrics_record(const StepMetrics& metrics) {
  Json record = {{"step", metrics.step},
                 {"loss", metrics.loss},
                 {"grad_norm", metrics.grad_norm},
                 {"lr", metrics.lr},
                 {"tokens", metrics.tokens},
                 {"targets", metrics.targets},
                 {"step_s", metrics.step_s},
                 {"tokens_per_s", metrics.tokens_per_s},
                 {"mfu", metrics.mfu}};
  if (metrics.experts.balance_loss) record["aux_loss"] = *metrics.experts.balance_loss;
  if (!metrics.experts.load.empty()) record["expert_load"] = metrics.experts.load;
  if (!metrics.skipped_samples.empty()) record["skipped_samples"] = metrics.skipped_samples;
  return record;
}

void MetricsLog::add(const StepMetrics& metrics) { write(metrics_record(metrics)); }

void MetricsLog::add_validation(int64_t step, double loss) { write({{"step", step}, {"val_loss", loss}}); }

void MetricsLog::sync(const fs::path& out) { File::append_to(metrics_path(out)).sync(); }

Json MetricsLog::summary(const fs::path& out) {
  Json summary = Json::object();
  read_metrics(out, [&](const Json& record, const std::string& /*line*/) {
    for (const auto& item : record.items()) {
      if (item.key() != "skipped_samples") summary[item.key()] = item.value();
      if (item.value().is_null()) summary.erase(item.key());
    }
  });
  return summary;
}

void write_run_json(const TrainingPlan& plan, double predicted_step_s, std::span<const RankUsage> ranks,
                    const Json& links, const Json& saves) {
  TrainConfig config = plan.config;
  Json usage = Json::array();
  for (const RankUsage& rank : ranks) {
    usage.push_back({{"planned_bytes", rank.planned_bytes},
                     {"peak_rss_bytes", rank.peak_rss_bytes},
                     {"arena_bytes", rank.arena_bytes},
                     {"live_bytes", rank.live_bytes},
                     {"sent_bytes_per_step", rank.sent_bytes_per_step},
                     {"compute_s_per_step", rank.compute_s_per_step}});
    usage.back().update(links.at(usage.size() - 1));
  }
  write_json(fs::path(config.out) / "run.json", {{"version", run_json_version},
                                                 {"config", options_to_json(train_options(config))},
                                                 {"predicted_step_s", predicted_step_s},
                                                 {"saves", saves},
                                                 {"ranks", usage},
                                                 {"mesh", mesh_json(plan)},
                                                 {"weights", weights_json(plan)}});
}

}  // namespace weft
