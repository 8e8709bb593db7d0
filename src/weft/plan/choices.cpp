#include "weft/plan/choices.h"

#include <algorithm>
#include <array>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/compile/layout/layout_check.h"
#include "weft/models/teacher.h"

namespace weft {
namespace {

/// A ring is written out round by round, so a long one takes long to compile.
constexpr int most_searched_cp = 64, longest_searched_ring = 8;
/// Beyond two context ranks, each should have enough tokens for its matmuls.
constexpr int least_context_tokens = 1024;
constexpr int most_pipeline_ranks = 1024;
/// No kernel gains from a larger micro-batch.
constexpr int64_t most_micro_batch_tokens = 1 << 17;

/// The divisors of `number` that a choice may take.
std::vector<int> divisors(int number, bool is_open, int given) {
  std::vector<int> found;
  for (int divisor = 1; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    found.push_back(divisor);
    if (divisor * divisor != number) found.push_back(number / divisor);
  }
  std::ranges::sort(found);
  std::erase_if(found, [&](int divisor) { return !is_open && divisor != given; });
  return found;
}

int doublings(int64_t one, int64_t other) {
  int count = 0;
  for (int64_t size = std::min(one, other); size < std::max(one, other); size *= 2) ++count;
  return count;
}

}  // namespace

int steps_between(const Candidate& one, const Candidate& other) {
  const LayoutOptions &a = one.layout, &b = other.layout;
  const int tensor = std::max(doublings(a.tp, b.tp), a.spare_tp() != b.spare_tp() ? 1 : 0);
  // The micro-batch may keep its samples, or a rank's share of their tokens.
  const int samples = std::min(doublings(one.micro_batch, other.micro_batch),
                               doublings(one.micro_batch * b.tp * b.cp, other.micro_batch * a.tp * a.cp));
  return tensor + doublings(a.pp, b.pp) + doublings(a.cp, b.cp) + doublings(a.ep, b.ep) + samples +
         (a.cp > 1 && b.cp > 1 && a.cp_mode != b.cp_mode ? 1 : 0) + (a.zero != b.zero ? 1 : 0);
}

Choices::Choices(const PlanRequest& request, int64_t layers)
    : request_(request), open_(request.open), layers_(layers) {}

int Choices::strain_of(const LayoutOptions& layout) const {
  const bool splits_too_finely =
      layout.cp > 2 && (layout.cp > most_searched_cp || request_.settings.seq / layout.cp < least_context_tokens);
  if ((open_.cp && splits_too_finely) || (open_.pp && layout.pp > layers_)) return 2;
  if (!recompute_modes[request_.given.recompute].serves(layout.sequence_parallel)) return 2;
  return open_.dp && layout.dp > request_.settings.batch ? 1 : 0;
}

std::vector<LayoutOptions> Choices::with_attention_and_experts(LayoutOptions layout) const {
  if (open_.sequence_parallel) layout.sequence_parallel = layout.tp > 1;
  if (open_.zero && layout.zero_group > 0) layout.zero = 1;
  std::vector<ContextMode> modes = {layout.cp_mode};
  if (open_.cp_mode && layout.cp > 1) modes = {ContextMode::ring, ContextMode::ulysses, ContextMode::gather};
  if (open_.cp_mode && layout.cp > longest_searched_ring) std::erase(modes, ContextMode::ring);
  if (open_.cp_mode && layout.cp > 1 && layout.exact) modes = {ContextMode::ulysses};
  std::vector<LayoutOptions> layouts;
  for (const ContextMode mode : modes) {
    layout.cp_mode = mode;
    for (const LayoutOptions& whole : with_experts(layout)) layouts.push_back(whole);
  }
  return layouts;
}

std::vector<LayoutOptions> Choices::with_experts(LayoutOptions layout) const {
  const Model& model = request_.model;
  if (model.experts == 0 && (!model.teacher || model.teacher->experts == 0)) return {layout};
  std::vector<LayoutOptions> layouts;
  const int given_ep = layout.ep;
  const auto add_groups = [&](int unit) {
    const int ranks = layout.dp * layout.cp * std::max(1, layout.spare_tp());
    for (const int ep : open_.ep ? divisors(ranks, true, 0) : std::vector{given_ep}) {
      layout.ep = ep;
      if (ep % unit == 0) layouts.push_back(layout);
    }
  };
  add_groups(1);
  // Whole experts, dealt to all the tensor ranks: any that were left over would only repeat their state.
  if (open_.expert_tp && layout.sequence_parallel && layout.tp > 1) {
    layout.expert_tp = 1;
    add_groups(layout.tp);
  }
  return layouts;
}

std::vector<Candidate> Choices::meshes() const {
  const ModelUnits units = count_units(all_parameters(request_.model));
  const int ranks = static_cast<int>(request_.ranks);
  const LayoutOptions& given = request_.given.layout;
  std::array<std::vector<Candidate>, 3> by_strain;
  std::string refusal;
  LayoutOptions layout = given;
  for (const int tp : divisors(ranks, open_.tp, given.tp)) {
    for (const int pp : divisors(ranks / tp, open_.pp, given.pp)) {
      for (const int cp : divisors(ranks / tp / pp, open_.cp, given.cp)) {
        std::tie(layout.tp, layout.pp, layout.cp, layout.dp) = std::tuple(tp, pp, cp, ranks / tp / pp / cp);
        if ((!open_.dp && layout.dp != given.dp) || cp > request_.settings.seq || pp > most_pipeline_ranks) continue;
        for (const LayoutOptions& whole : with_attention_and_experts(layout)) {
          try {
            check_layout_options(whole, units);
            by_strain[strain_of(whole)].push_back({whole, request_.given.micro_batch, request_.given.recompute});
          } catch (const InputError& error) {
            if (refusal.empty()) refusal = error.what();
          }
        }
      }
    }
  }
  for (std::vector<Candidate>& meshes : by_strain) {
    if (!meshes.empty()) return std::move(meshes);
  }
  if (!refusal.empty()) throw InputError(refusal);
  refuse("--ranks {}: cannot be dealt to --dp, --tp, --pp and --cp as they are given; leave one of them out", ranks);
}

std::vector<Candidate> Choices::starts(const Candidate& mesh) const {
  const LayoutOptions& layout = mesh.layout;
  std::vector<int64_t> sizes = {open_.micro_batch ? 1 : mesh.micro_batch};
  const int64_t samples = ceil_div(request_.settings.batch, layout.dp);
  const int64_t most = most_micro_batch_tokens / ceil_div(request_.settings.seq, layout.cp);
  for (int64_t size = 2; open_.micro_batch && size < 2 * samples && size <= most; size *= 2) {
    // The smallest size that makes as many micro-batches.
    const int64_t even = ceil_div(samples, ceil_div(samples, size));
    if (even != sizes.back()) sizes.push_back(even);
  }
  std::vector<Candidate> starts;
  for (const int64_t size : sizes) {
    starts.push_back({layout, size, mesh.recompute});
    for (int zero = layout.zero + 1; chooses_zero(layout) && zero <= 3; ++zero) {
      starts.push_back({layout, size, mesh.recompute});
      starts.back().layout.zero = zero;
    }
  }
  return starts;
}

std::vector<Candidate> Choices::schedules(const Candidate& start) const {
  const LayoutOptions& layout = start.layout;
  std::vector<Candidate> found;
  const auto add = [&](const std::string& name, std::optional<int> vpp) {
    const int stages = stage_count(name, layout.pp, vpp);
    // The embedding and the head may each have a stage to themselves.
    const bool suits = layout.cut.empty() ? found.empty() || stages <= layers_ + 2 : std::ssize(layout.cut) == stages;
    if (!suits) return;
    found.push_back(start);
    found.back().layout.pipeline = name;
    found.back().layout.vpp = vpp;
  };
  const bool chooses = open_.pipeline && open_.vpp && layout.pp > 1;
  if (chooses) {
    for (const char* name : {"1f1b", "zb-h1", "zb-h2", "zb-v", "dualpipe-v"}) add(name, std::nullopt);
  }
  if (chooses || (open_.vpp && layout.pp > 1 && lower_case(layout.pipeline) == "interleaved")) {
    for (const int vpp : {2, 3, 4, 6, 8}) add("interleaved", vpp);
  }
  if (!found.empty()) return found;
  found.push_back(start);
  if (open_.pipeline && !open_.vpp) found.back().layout.pipeline = "interleaved";
  return found;
}

std::optional<Candidate> Choices::leaner(Candidate candidate) const {
  while (open_.recompute && ++candidate.recompute < std::size(recompute_modes)) {
    if (recompute_modes[candidate.recompute].serves(candidate.layout.sequence_parallel)) return candidate;
  }
  return std::nullopt;
}

Candidate Choices::leanest(Candidate mesh) const {
  if (open_.micro_batch) mesh.micro_batch = 1;
  if (open_.recompute) mesh.recompute = std::size(recompute_modes) - 1;
  if (chooses_zero(mesh.layout)) mesh.layout.zero = 3;
  return schedules(mesh).front();
}

}  // namespace weft
