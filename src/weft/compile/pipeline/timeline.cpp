#include "weft/compile/pipeline/timeline.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/compile/pipeline/check.h"

namespace weft {
namespace {

void add_totals(Timeline& timeline) {
  for (const std::vector<CallTime>& calls : timeline.ranks) {
    timeline.end = std::max(timeline.end, calls.back().end);
    const double span = calls.back().end - calls.front().start;
    if (span <= timeline.span) continue;
    // Adding up the gaps, not the calls, gives exactly 0 for a rank that never waits.
    double idle = 0;
    for (size_t i = 1; i < calls.size(); ++i) idle += calls[i].start - calls[i - 1].end;
    timeline.span = span;
    timeline.bubble = idle / span;
  }
}

}  // namespace

Timeline simulate_schedule(const Schedule& schedule, std::span<const StageTimes> times, double latency) {
  if (times.size() != schedule.stages) fail("{} stages were given {} times", schedule.stages, times.size());
  Timeline timeline;
  timeline.ranks.resize(schedule.ranks.size());
  for (const auto& [at, source] : check_schedule(schedule, "the schedule")) {
    std::vector<CallTime>& calls = timeline.ranks[at.rank];
    double start = calls.empty() ? 0 : calls.back().end;
    if (source && source->rank != at.rank) {
      start = std::max(start, timeline.ranks[source->rank][source->index].end + latency);
    }
    const StageCall& call = schedule.ranks[at.rank][at.index];
    calls.push_back({start, start + times[call.stage].of(call.work)});
  }
  add_totals(timeline);
  return timeline;
}

std::vector<StageTimes> equal_stage_times(const Schedule& schedule, const StageTimes& share) {
  const double part = static_cast<double>(schedule.ranks.size()) / schedule.stages;
  const StageTimes stage = {share.forward * part, share.input_gradient * part, share.weight_gradient * part};
  return std::vector<StageTimes>(schedule.stages, stage);
}

double peak_activations(const Schedule& schedule, double weight_share) {
  double peak = 0;
  for (const std::vector<StageCall>& calls : schedule.ranks) {
    HeldActivations held;
    for (const StageCall& call : calls) {
      held.apply(call.work);
      peak = std::max(peak, held.size(weight_share));
    }
  }
  return peak * static_cast<double>(schedule.ranks.size()) / schedule.stages;
}

}  // namespace weft
