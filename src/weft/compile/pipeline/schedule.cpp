#include "weft/compile/pipeline/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/compile/pipeline/check.h"
#include "weft/compile/pipeline/patterns.h"
#include "weft/compile/pipeline/schedule_file.h"
#include "weft/compile/pipeline/search.h"
#include "weft/compile/pipeline/timeline.h"

namespace weft {
namespace {

constexpr int default_vpp = 2;

struct BuiltInSchedule {
  std::string_view name;
  Schedule (*make)(const ScheduleOptions&);
  /// Stages as a multiple of pp. Empty where vpp gives it.
  std::optional<int> chunks = 1;
  bool needs_even_pp = false;
};

template <Schedule (*pattern)(int, int)>
Schedule from_counts(const ScheduleOptions& options) {
  return pattern(options.pp, options.micro_batches);
}

Schedule from_counts_and_vpp(const ScheduleOptions& options) {
  return interleaved_chunks(options.pp, options.micro_batches, options.vpp.value_or(default_vpp));
}

constexpr std::array<BuiltInSchedule, 9> built_in_schedules = {{
    {"afab", from_counts<all_forward_all_backward>},
    {"1f1b", from_counts<one_forward_one_backward>},
    {"interleaved", from_counts_and_vpp, std::nullopt},
    {"zb-h1", from_counts<zero_bubble_h1>},
    {"zb-h2", from_counts<zero_bubble_h2>},
    {"zb-v", from_counts<zero_bubble_v>, 2},
    {"dualpipe", from_counts<dual_pipe>, 1, true},
    {"dualpipe-v", from_counts<dual_pipe_v>, 2},
    {"auto", search_schedule},
}};

/// Null for a file.
const BuiltInSchedule* find_built_in(const std::string& name, std::optional<int> vpp) {
  const auto found = std::ranges::find(built_in_schedules, lower_case(name), &BuiltInSchedule::name);
  const BuiltInSchedule* built_in = found == built_in_schedules.end() ? nullptr : &*found;
  if (built_in == nullptr && !fs::exists(name)) {
    const std::vector<std::string> names = schedule_names();
    const std::string nearest = nearest_word(name, names);
    refuse("--pipeline: '{}' is neither a schedule nor a file; {}", name,
           nearest.empty() ? fmt::format("the schedules are {}", fmt::join(names, ", "))
                           : fmt::format("did you mean {}?", nearest));
  }
  if (vpp && (built_in == nullptr || built_in->chunks)) {
    refuse("--vpp has no effect on --pipeline {}; leave it out, or use --pipeline interleaved", name);
  }
  return built_in;
}

int built_in_stages(const BuiltInSchedule& built_in, int pp, std::optional<int> vpp, int micro_batches) {
  if (built_in.needs_even_pp && pp % 2 != 0) {
    refuse("--pipeline {} pairs the ranks, and --pp {} is odd; use an even --pp, or dualpipe-v, which takes any",
           built_in.name, pp);
  }
  const int64_t stages = int64_t{pp} * built_in.chunks.value_or(vpp.value_or(default_vpp));
  check_schedule_size(stages, micro_batches, fmt::format("--pipeline {}", built_in.name));
  return static_cast<int>(stages);
}

Schedule read_schedule_for(const std::string& path, int pp) {
  Schedule schedule = read_schedule(path);
  if (schedule.ranks.size() != pp) {
    refuse("{0}: the schedule is for --pp {1}, not {2}; use --pp {1} or another schedule", path, schedule.ranks.size(),
           pp);
  }
  return schedule;
}

void check_activations(const Schedule& schedule, const std::string& name, const ScheduleOptions& options) {
  const double peak = peak_activations(schedule, options.weight_share);
  if (!options.max_activations || within_limit(peak, *options.max_activations)) return;
  refuse("--pipeline {} holds {:g} activations, above --max-activations {:g}; raise the limit or use --pipeline auto",
         name, peak, *options.max_activations);
}

}  // namespace

std::vector<std::string> schedule_names() {
  std::vector<std::string> names;
  names.reserve(built_in_schedules.size());
  for (const BuiltInSchedule& built_in : built_in_schedules) names.emplace_back(built_in.name);
  return names;
}

int stage_count(const std::string& name, int pp, std::optional<int> vpp) {
  const BuiltInSchedule* built_in = find_built_in(name, vpp);
  return built_in != nullptr ? built_in_stages(*built_in, pp, vpp, 1) : read_schedule_for(name, pp).stages;
}

Schedule make_schedule(const std::string& name, const ScheduleOptions& options) {
  Schedule schedule;
  if (const BuiltInSchedule* built_in = find_built_in(name, options.vpp)) {
    built_in_stages(*built_in, options.pp, options.vpp, options.micro_batches);
    schedule = built_in->make(options);
    check_schedule(schedule, name);
  } else {
    schedule = read_schedule_for(name, options.pp);
  }
  if (schedule.micro_batches != options.micro_batches) {
    refuse(
        "{}: the schedule is for {} micro-batches, but a step has {}; change the file, or their number (in training, "
        "with --micro-batch)",
        name, schedule.micro_batches, options.micro_batches);
  }
  check_activations(schedule, name, options);
  return schedule;
}

}  // namespace weft
