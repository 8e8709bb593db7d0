#include "weft/plan/estimate.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace weft {
namespace {

/// No kernel gains from more rows.
constexpr int64_t most_useful_tokens = 1 << 18;

/// Calls `action` with each part of one probe, and the same part of the other.
template <typename Action>
void for_parts(Probe& probe, const Probe& other, const Action& action) {
  for (size_t kind = 0; kind < probe.layers.size(); ++kind) action(probe.layers[kind], other.layers[kind]);
  action(probe.embedding, other.embedding);
  action(probe.head, other.head);
}

double whole_pass_s(const Probe& probe, const LayerKinds& kinds) {
  double seconds = probe.embedding.pass_s + probe.head.pass_s;
  for (const size_t kind : kinds.of_layer) seconds += probe.layers[kind].pass_s;
  return seconds;
}

}  // namespace

Estimator::Estimator(const PlanRequest& request, const LayerKinds& kinds)
    : request_(request), kinds_(kinds), stages_(request, kinds) {}

Estimator::ProbeKey Estimator::key_of(const Candidate& candidate) const {
  const LayoutOptions& layout = candidate.layout;
  const int64_t micro_batch = std::min(candidate.micro_batch, ceil_div(request_.settings.batch, layout.dp));
  const bool is_piped = layout.pp > 1 && request_.ranks > request_.machine.ranks_per_host &&
                        request_.machine.launch.piped_member_s > request_.machine.launch.member_s;
  return {{layout.tp, layout.cp, layout.ep, layout.cp > 1 ? layout.cp_mode : ContextMode::ring, micro_batch,
           candidate.recompute, is_piped, layout.spare_tp()},
          layout.dp,
          layout.zero};
}

/// Experts that are split get the tokens of several ranks, which is as good as a larger micro-batch.
int64_t Estimator::samples_at_an_expert(const Pass& pass) const {
  return std::min(pass.micro_batch * pass.ep, std::max(pass.micro_batch, most_useful_tokens / request_.settings.seq));
}

bool Estimator::is_bounded_by(const Pass& pass, const Pass& other) const {
  const bool splits_further = pass.tp % other.tp == 0 && pass.ep % other.ep == 0 && pass.cp % other.cp == 0 &&
                              (other.cp == 1 || other.cp_mode == pass.cp_mode) && pass.spare_tp % other.spare_tp == 0 &&
                              pass.tp / pass.spare_tp % (other.tp / other.spare_tp) == 0;
  // Spare tensor ranks share out the tokens.
  return splits_further && pass.micro_batch <= other.micro_batch &&
         samples_at_an_expert(pass) * other.spare_tp <= samples_at_an_expert(other) * pass.spare_tp &&
         pass.recompute >= other.recompute && (pass.is_piped || !other.is_piped);
}

const Probe& Estimator::probe(const ProbeKey& key) {
  if (const auto known = probes_.find(key); known != probes_.end()) return known->second;
  const Pass& pass = key.pass;
  const LayoutOptions& given = request_.given.layout;
  const bool sequence_parallel = pass.tp > 1 && (request_.open.sequence_parallel || given.sequence_parallel);
  LayoutOptions layout{key.dp,  pass.tp,           pass.cp,  pass.cp_mode,
                       pass.ep, sequence_parallel, key.zero, key.zero > 0 ? given.zero_group : 0};
  layout.exact = given.exact;
  if (pass.spare_tp > 1) layout.expert_tp = pass.tp / pass.spare_tp;
  const size_t recompute = recompute_modes[pass.recompute].serves(sequence_parallel) ? pass.recompute : 0;
  Probe taken = take_probe(request_, kinds_, {layout, pass.micro_batch, recompute}, pass.is_piped);
  const Probe& kept = probes_[key] = std::move(taken);
  const auto is_same = [&](const auto& plain) { return plain.first == pass; };
  if (key.zero < 2 && std::ranges::none_of(plain_, is_same)) plain_.emplace_back(pass, &kept);
  return kept;
}

void Estimator::sharpen(const Candidate& candidate) {
  const ProbeKey own = key_of(candidate);
  const Pass& pass = own.pass;
  const auto round_up = [](int64_t size) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size))); };
  const int64_t size = round_up(samples_at_an_expert(pass));
  // Each role alone, and then all of them without what ZeRO adds.
  const ProbeKey wider[] = {
      {{.tp = pass.tp, .micro_batch = size, .recompute = pass.recompute, .spare_tp = pass.spare_tp}},
      {{.ep = pass.ep, .micro_batch = round_up(pass.micro_batch), .recompute = pass.recompute}, pass.ep},
      {{.cp = pass.cp, .cp_mode = pass.cp_mode, .micro_batch = size, .recompute = pass.recompute}},
      {pass, own.dp, std::min(own.zero, 1)}};
  for (const ProbeKey& key : wider) {
    const auto is_same = [&](const auto& plain) { return plain.first == key.pass; };
    if (std::ranges::any_of(plain_, is_same)) continue;
    probe(key);
    return;
  }
  probe(own);
}

const Probe& Estimator::floor_of(const Pass& pass) {
  const auto [entry, is_new] = floors_.try_emplace(pass, Floor{{std::vector<PartCosts>(kinds_.count)}});
  if (is_new) {
    const uint64_t size = std::bit_ceil(static_cast<uint64_t>(samples_at_an_expert(pass)));
    probe({{.micro_batch = static_cast<int64_t>(size), .recompute = pass.recompute}});
  }
  auto& [floor, seen] = entry->second;
  for (; seen < plain_.size(); ++seen) {
    const Pass& other = plain_[seen].first;
    const Probe& known = *plain_[seen].second;
    if (!is_bounded_by(pass, other)) continue;
    const double share = static_cast<double>(pass.micro_batch * other.tp * other.cp) /
                         static_cast<double>(other.micro_batch * pass.tp * pass.cp);
    const bool is_slower = share * whole_pass_s(known, kinds_) > whole_pass_s(floor, kinds_);
    for_parts(floor, known, [&](PartCosts& least, const PartCosts& part) {
      if (is_slower) std::tie(least.forward_s, least.pass_s) = std::pair(share * part.forward_s, share * part.pass_s);
      if (other.recompute != pass.recompute) return;
      least.saved = std::max(least.saved, share * part.saved);
      least.late = std::max(least.late, share * part.late);
    });
  }
  return floor;
}

Probe Estimator::least_costs(const Candidate& candidate) {
  const ProbeKey key = key_of(candidate);
  const LayoutOptions& layout = candidate.layout;
  const Probe& alone = probe({});
  Probe least = floor_of(key.pass);
  least.program = alone.program;

  // The experts take spare tensor ranks first, and then data and context ranks.
  const int group = layout.dp * layout.cp, ep = layout.ep / std::gcd(layout.ep, layout.spare_tp());
  const auto held = [&](double whole, int from_stage) {
    return whole / layout.tp / (layout.zero >= from_stage ? group : ep);
  };
  // The ranks that share one expert.
  const int64_t members = std::max(1, (layout.zero_group > 0 ? layout.zero_group : group) / ep);
  const int64_t hosts = std::min(members, (members - 1) * layout.tp / request_.machine.ranks_per_host + 1);
  for_parts(least, alone, [&](PartCosts& part, const PartCosts& whole) {
    part.weights = held(whole.weights, 3);
    part.gradients = held(whole.gradients, 2);
    part.optimizer = held(whole.optimizer, 1);
    part.host = held(whole.host, 1);
    part.update_s = held(whole.update_s, 1);
  });
  // From stage 2 on, ZeRO moves gradients for every micro-batch, and from stage 3 on, weights twice.
  for (size_t kind = 0; layout.zero >= 2 && kind < kinds_.count; ++kind) {
    const PartCosts& whole = alone.layers[kind];
    const double moved = (whole.gradients + (layout.zero >= 3 ? 2 * whole.weights : 0)) / layout.tp / ep;
    const TransferWork work{
        TransferPattern::all_gather, moved * (1 - 1 / static_cast<double>(members)), {members, hosts}};
    const LinkTime time = transfer_time(work, request_.machine);
    least.layers[kind].pass_s = std::max(least.layers[kind].pass_s + time.stolen_s, time.busy_s);
  }
  const auto known = probes_.find(key);
  if (known == probes_.end()) return least;
  // Among few layers, the head's work hides transfers that it could not hide among many.
  Probe own = known->second;
  for (const int64_t layer : kinds_.samples) {
    const size_t kind = kinds_.of_layer[layer];
    const double hidden = least.layers[kind].pass_s - known->second.layers[kind].pass_s;
    if (layout.zero < 2 || hidden <= 0) continue;
    own.layers[kind].pass_s = least.layers[kind].pass_s;
    own.head.pass_s = std::max(own.head.forward_s, own.head.pass_s - hidden);
  }
  return own;
}

Estimate Estimator::bound_for_any_schedule(const Candidate& candidate) {
  return stages_.under_any_schedule(candidate, least_costs(candidate));
}

double Estimator::least_host_bytes(const Candidate& candidate) {
  const Probe least = least_costs(candidate);
  double bytes = 0;
  for (const size_t kind : kinds_.of_layer) bytes += least.layers[kind].host;
  return bytes / candidate.layout.pp;
}

Estimate Estimator::bound(const Candidate& candidate) { return stages_.least(candidate, least_costs(candidate)); }

Estimate Estimator::estimate(const Candidate& candidate) {
  probe(key_of(candidate));
  return stages_.played(candidate, least_costs(candidate));
}

}  // namespace weft
