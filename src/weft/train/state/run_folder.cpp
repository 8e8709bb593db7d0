#include "weft/train/state/run_folder.h"

#include <unistd.h>

#include "weft/base/error.h"
#include "weft/base/folders.h"
#include "weft/checkpoint/export.h"
#include "weft/runtime/trace.h"
#include "weft/train/log/metrics_log.h"

namespace weft {
namespace {

constexpr const char* export_names[] = {"model", "adapter"};

FileLock lock_folder(const fs::path& out) {
  std::error_code error;
  fs::create_directories(out, error);
  if (error || ::access(out.c_str(), W_OK) != 0) {
    refuse("--out {}: cannot write there: {}; name another folder", out.string(),
           error ? error.message() : system_reason());
  }
  // The ranks of a job that was killed hold its lock until they are gone, which takes a moment.
  std::optional<FileLock> lock = FileLock::take(out / ".lock", std::chrono::seconds(2));
  if (!lock) refuse("--out {}: another job is writing there; stop it, or name another folder", out.string());
  return std::move(*lock);
}

void check_exports(const TrainConfig& config) {
  const fs::path out = config.out;
  for (const std::string name : export_names) {
    if (name == "adapter" && !config.lora && config.adapter.empty()) continue;
    check_export_folder(out / name);
    if (!is_same_path(out / name, config.model) && !is_same_path(out / name, config.adapter)) continue;
    refuse("--out {}: would replace {}, which the run starts from; name another folder", config.out,
           (out / name).string());
  }
}

}  // namespace

FileLock claim_run_folder(const TrainConfig& config) {
  const fs::path out = config.out;
  if (const fs::path origin = config.resume_from;
      !origin.empty() && (is_same_path(origin, out) || is_same_path(origin / "..", out / "checkpoints"))) {
    refuse("--out {}: is the run that --resume-from branches from; name a new folder", config.out);
  }
  FileLock lock = lock_folder(out);
  check_replaceable(metrics_path(out), R"("step_s":)");
  check_replaceable(out / "run.json", "\"version\": 1,\n  \"config\": {\n    \"model\": ");
  for (const char* name : {"trace.json", "trace-predicted.json"}) {
    if (config.trace) check_replaceable(out / name, trace_signature);
  }
  const bool has_checkpoint = !checkpoint_steps(out).empty();
  if (config.objective == "grpo" && !has_checkpoint) check_replaceable(out / "rollouts.jsonl", R"(,"example":)");
  if (config.objective == "dpo" && !has_checkpoint) check_replaceable(out / "reference.bin", "weft-reference ");
  if (!config.resume && (has_checkpoint || fs::exists(metrics_path(out)))) {
    refuse("--out {}: already holds a run; add --resume to go on with it, or name another folder", config.out);
  }
  if (!has_checkpoint && (config.resume ? fs::exists(out / "model") : !config.no_save && is_export(out / "model"))) {
    refuse(
        "--out {}: has a finished model but no checkpoint, and a fresh start would replace it; name another folder, "
        "with that model as --model to train it further",
        config.out);
  }
  if (config.no_save) return lock;
  if (const fs::path folder = out / "checkpoints"; fs::exists(folder) && ::access(folder.c_str(), W_OK) != 0) {
    refuse("{}: cannot write there: {}; change its permissions, or copy the run to another --out", folder.string(),
           system_reason());
  }
  check_exports(config);
  return lock;
}

void set_aside_exports(const fs::path& out) {
  const std::vector<int64_t> steps = checkpoint_steps(out);
  for (const char* name : export_names) {
    if (steps.empty() || !is_export(out / name)) continue;
    fs::path aside = out / fmt::format("{}-step-{}", name, steps.back());
    while (fs::exists(aside)) aside += "-again";
    move_path(out / name, aside);
    tell(fmt::format("{}: is now {}, since the run goes on", (out / name).string(), aside.string()));
  }
}

}  // namespace weft
