#include "weft/train/log/metrics_log.h"

#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>

#include "weft/base/json.h"

namespace weft {
namespace {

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

}  // namespace

fs::path metrics_path(const fs::path& out) { return out / "metrics.jsonl"; }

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

void MetricsLog::add(const Json& record) {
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
  for (const auto& [name, value] : metrics.scalars) record[name] = value;
  if (!metrics.expert_load.empty()) record["expert_load"] = metrics.expert_load;
  if (!metrics.skipped_samples.empty()) record["skipped_samples"] = metrics.skipped_samples;
  return record;
}

Json metrics_record(int64_t step, const NamedScalars& scalars) {
  Json record = {{"step", step}};
  for (const auto& [name, value] : scalars) record[name] = value;
  return record;
}

void MetricsLog::sync(const fs::path& out) { File::append_to(metrics_path(out)).sync(); }

std::optional<double> MetricsLog::first_loss(const fs::path& out) {
  std::optional<double> loss;
  read_metrics(out, [&](const Json& record, const std::string& /*line*/) {
    if (!loss && record.value("loss", Json()).is_number()) loss = record["loss"].get<double>();
  });
  return loss;
}

Json MetricsLog::summary(const fs::path& out) {
  Json summary = Json::object();
  read_metrics(out, [&](const Json& record, const std::string& /*line*/) {
    if (summary.value("step", Json()) != record["step"]) summary.clear();
    for (const auto& item : record.items()) {
      if (item.key() != "skipped_samples") summary[item.key()] = item.value();
      if (item.value().is_null()) summary.erase(item.key());
    }
  });
  return summary;
}

}  // namespace weft
