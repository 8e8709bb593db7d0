#include "weft/train/state/branch.h"

#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/checkpoint/manifest.h"
#include "weft/train/log/metrics_log.h"

namespace weft {
namespace {

fs::path origin_folder(const TrainConfig& config) {
  const fs::path folder = fs::weakly_canonical(fs::absolute(config.resume_from));
  return folder.has_filename() ? folder : folder.parent_path();
}

std::string manifest_hash(const fs::path& folder) {
  return fmt::format("{:016x}", hash_bytes(read_file(folder / manifest_file)));
}

}  // namespace

Checkpoint open_origin(const TrainConfig& config, const Verifiers& verifiers) {
  std::optional<Checkpoint> checkpoint;
  std::string fault;
  try {
    checkpoint.emplace(config.resume_from).verify(verifiers.own, verifiers.count);
  } catch (const InputError& error) {
    fault = error.what();
  }
  fault = verifiers.first_fault(fault);
  if (!checkpoint || !fault.empty()) refuse("--resume-from: {}", fault);
  checkpoint->trust();
  return std::move(*checkpoint);
}

void begin_branch(RunState& state, const TrainConfig& config) {
  if (state.step >= config.steps) {
    refuse("--resume-from {}: is at step {} of {}, so none is left; give more --steps", config.resume_from, state.step,
           config.steps);
  }
  if (config.stop_after && *config.stop_after <= state.step) {
    refuse("--stop-after {}: the branch starts after step {}; raise it", *config.stop_after, state.step);
  }
  const fs::path folder = origin_folder(config);
  state.origin = {folder.string(), manifest_hash(folder)};
  // That checkpoint stays the other run's, which may remove it.
  state.best.reset();
}

void check_is_same_branch(const RunState& state, const TrainConfig& config) {
  if (config.resume_from.empty()) return;
  const fs::path folder = origin_folder(config);
  // The other run may have removed it since, and the branch needs it no more.
  const bool is_there = fs::exists(folder / manifest_file);
  if (state.origin &&
      (is_there ? state.origin->hash == manifest_hash(folder) : state.origin->folder == folder.string()))
    return;
  refuse("--out {}: holds {}, not a branch of {}; name another folder, or drop --resume-from to go on with that run",
         config.out, state.origin ? "a branch of " + state.origin->folder : "a run of its own", config.resume_from);
}

void copy_origin_metrics(const TrainConfig& config, int64_t step) {
  const fs::path folder = origin_folder(config), run = folder.parent_path().parent_path();
  if (checkpoint_folder(run, step) != folder || !fs::exists(metrics_path(run))) return;
  write_file(metrics_path(config.out), read_file(metrics_path(run)));
  const MetricsLog cut_back(config.out, step);
}

}  // namespace weft
