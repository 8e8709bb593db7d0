#include "weft/plan/search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "weft/base/error.h"
#include "weft/plan/choices.h"
#include "weft/plan/corrections.h"
#include "weft/plan/estimate.h"

namespace weft {
namespace {

/// A budget is this many nodes of the forward pass, over those that one candidate has to compile.
constexpr size_t nodes_to_probe = 200'000, nodes_to_predict = 50'000;
constexpr size_t least_probes = 100, most_probes = 1000, least_predictions = 12, most_predictions = 200;
/// Once the winner is known, it looks for the best of this many meshes, with at most a quarter of each budget.
constexpr size_t listed_meshes = 5;
constexpr size_t most_lean_probes = 12, most_lean_predictions = 2;
/// As steps_between counts.
constexpr int neighbour_steps = 2, farthest_steps = 32;
/// How far a bound or an estimate may lie above the truth.
constexpr double time_slack = 1.03, memory_slack = 1.03;
constexpr int64_t most_ranks_tried = 1 << 20;

using MeshKey = std::tuple<int, int, int, int, int>;
MeshKey mesh_key(const Candidate& candidate) {
  const LayoutOptions& layout = candidate.layout;
  return {layout.tp, layout.pp, layout.cp, layout.ep, layout.spare_tp()};
}

auto whole_key(const Candidate& candidate) {
  const LayoutOptions& layout = candidate.layout;
  return std::tuple(mesh_key(candidate), layout.cp_mode, layout.zero, layout.pipeline, layout.vpp,
                    candidate.micro_batch, candidate.recompute);
}

using Region = bool (*)(const LayoutOptions&);
bool anywhere(const LayoutOptions& /*layout*/) { return true; }

/// Good layouts lie in these regions, with poor ones between: ZeRO alone, ZeRO with experts, and a pipeline without
/// ZeRO's transfers in every pass. Each comes with a layout that people would try first.
std::array<std::pair<Candidate, Region>, 3> usual_layouts(const PlanRequest& request) {
  const auto with_experts = [&](int64_t pp, int zero) {
    const int64_t ep = std::min({request.model.experts, request.machine.ranks_per_host, request.ranks / pp});
    return Candidate{{.ep = std::max(1, static_cast<int>(ep)), .zero = zero, .pp = static_cast<int>(pp)}};
  };
  return {{{{{.zero = 3}}, [](const LayoutOptions& layout) { return layout.pp == 1 && layout.ep == 1; }},
           {with_experts(1, 3), [](const LayoutOptions& layout) { return layout.pp == 1 && layout.ep > 1; }},
           {with_experts(std::min<int64_t>(8, request.ranks), 1),
            [](const LayoutOptions& layout) { return layout.pp > 1 && layout.zero < 2; }}}};
}

/// How closely a candidate has been looked at. A start stands for all of its schedules.
enum class Look : uint8_t { start, bounded, estimated };

struct Lead {
  Candidate candidate;
  Look look = Look::start;
  double bytes = 0;
  /// Whether its leaner form is in the queue already.
  bool has_leaner = false;
};

/// By the least time that each may take.
using Leads = std::multimap<double, Lead>;

struct Budget {
  size_t probes = 0, predictions = 0;
};

Budget budget_for(const LayerKinds& kinds) {
  const size_t nodes = std::max<size_t>(1, kinds.nodes), samples = kinds.samples.size();
  // The embedding, the head and the update count as a layer in each of a probe's runs.
  const size_t probed_layers = (samples + 1) * (samples + 2) / 2 - 1;
  const size_t probed_nodes = std::max<size_t>(1, nodes * probed_layers / std::max<size_t>(1, kinds.of_layer.size()));
  return {std::clamp(nodes_to_probe / probed_nodes, least_probes, most_probes),
          std::clamp(nodes_to_predict / nodes, least_predictions, most_predictions)};
}

class LayoutSearch {
 public:
  explicit LayoutSearch(const PlanRequest& request)
      : request_(request),
        limit_(static_cast<double>(request.memory_limit)),
        kinds_(find_layer_kinds(request.model, request.settings.seq)),
        estimator_(request, kinds_),
        choices_(request, std::max<int64_t>(1, kinds_.layers())),
        meshes_(choices_.meshes()),
        budget_(budget_for(kinds_)) {}

  SearchResult fastest(size_t count) {
    const std::vector<Candidate> starts = choices_.starts(meshes_.front());
    if (const auto only = choices_.schedules(starts.front()); meshes_.size() * starts.size() * only.size() == 1) {
      std::optional<Candidate> next = only.front();
      unless_refused([&] {
        while (next && !fits(*next)) next = choices_.leaner(*next);
      });
    } else {
      explore();
    }
    if (fitting_.empty()) try_leanest(INFINITY);
    SearchProgress progress{estimated_, predicted_.size()};
    if (!leads_.empty() && leads_.begin()->first < bar(1))
      progress.least_open_step_s = leads_.begin()->first / time_slack;
    if (!fitting_.empty()) return {best_few(count), progress};
    if (!closest_) throw InputError(refusal_);
    return {{*closest_}, progress};
  }

  std::optional<Candidate> any_that_fits() {
    try_leanest(limit_ * memory_slack);
    return fitting_.empty() ? std::nullopt : std::optional(fitting_.front().candidate);
  }

 private:
  /// A refusal rules out one candidate. It is passed on only if it has ruled out all.
  template <typename Action>
  void unless_refused(const Action& action) {
    try {
      action();
    } catch (const InputError& error) {
      if (refusal_.empty()) refusal_ = error.what();
    }
  }

  void explore() {
    const auto winner_s = [&] { return bar(1); };
    const Budget whole = budget_, quarter{whole.probes / 4, whole.predictions / 4};
    const auto more = [&](const Budget& extra) {
      return Budget{estimator_.probes() + extra.probes, predicted_.size() + extra.predictions};
    };
    add_starts();
    // Among many candidates, bounds would use up the budget before there is a good answer.
    for (const auto& [start, region] : usual_layouts(request_)) {
      budget_ = more(quarter);
      descend(region, start);
    }
    budget_ = whole;
    descend(anywhere);
    // Bounds may point to a far better region. Simulations are scarce, so the descent chooses the next ones.
    follow_leads([](const Lead& lead) { return lead.look != Look::estimated; }, winner_s);
    budget_.probes += quarter.probes;
    descend(anywhere);
    // Only this can prove that nothing better is left.
    follow_leads([](const Lead& /*lead*/) { return true; }, winner_s);

    budget_ = {std::min(budget_.probes, more(quarter).probes), more(quarter).predictions};
    const auto may_be_listed = [&](const Lead& lead) {
      return !best_of_mesh_.contains(mesh_key(lead.candidate)) &&
             (lead.look != Look::estimated || corrections_.expected(lead.candidate, {0, lead.bytes}).bytes <= limit_);
    };
    follow_leads(may_be_listed, [&] { return bar(listed_meshes); });
  }

  void add_starts() {
    for (const Candidate& mesh : meshes_) {
      for (const Candidate& start : choices_.starts(mesh)) {
        unless_refused([&] {
          if (may_fit_host(start)) add({start});
        });
      }
    }
  }

  /// Neither a schedule nor recompute changes that.
  bool may_fit_host(const Candidate& candidate) {
    return !request_.settings.offloads_optimizer ||
           estimator_.least_host_bytes(candidate) <= static_cast<double>(request_.host_limit()) * memory_slack;
  }

  /// What a lead has to beat, to be worth following for a place among the first `count` meshes.
  double bar(size_t count) const {
    if (best_of_mesh_.size() < count) return INFINITY;
    std::vector<double> times;
    for (const auto& [mesh, seconds] : best_of_mesh_) times.push_back(seconds);
    std::ranges::sort(times);
    return std::max(times[count - 1], times[0] * time_slack);
  }

  /// Queues it by the least time that it may take, or its leaner form if it cannot fit. Returns false, and leaves it
  /// out, if that time is still `known_s`.
  bool add(Lead lead, double known_s = -1) {
    const Candidate& candidate = lead.candidate;
    const Estimate least = lead.look == Look::start     ? estimator_.bound_for_any_schedule(candidate)
                           : lead.look == Look::bounded ? estimator_.bound(candidate)
                                                        : estimator_.estimate(candidate);
    if (least.bytes > limit_ * memory_slack) {
      add_leaner(candidate, std::min(lead.look, Look::bounded));
      return true;
    }
    if (least.step_s <= known_s) return false;
    lead.bytes = least.bytes;
    if (lead.look == Look::estimated) {
      const Estimate expected = corrections_.expected(candidate, least);
      if (expected.bytes <= limit_) newly_expected_s_ = std::min(newly_expected_s_, expected.step_s);
    }
    leads_.emplace(least.step_s, std::move(lead));
    return true;
  }

  void add_leaner(const Candidate& candidate, Look look) {
    if (const std::optional<Candidate> next = choices_.leaner(candidate)) add({*next, look});
  }

  /// What is not wanted, or is beyond the budget, stays in the queue. `is_direct` skips the probes that bound many.
  void follow_leads(const std::function<bool(const Lead&)>& is_wanted, const std::function<double()>& bar_s,
                    bool is_direct = false) {
    // A closer look may put a lead before those that were passed.
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      double below_s = bar_s();
      for (auto at = leads_.begin(); at != leads_.end() && at->first < below_s && may_simulate();) {
        bool is_done = is_wanted(at->second);
        if (is_done) unless_refused([&] { is_done = follow(at->second, at->first, is_direct); });
        at = is_done ? leads_.erase(at) : std::next(at);
        if (is_done) below_s = bar_s();
        has_moved |= is_done;
      }
    }
  }

  bool may_simulate() const { return predicted_.size() < budget_.predictions; }

  struct Favourite {
    Candidate candidate;
    double step_s = INFINITY;
    /// Unless it was simulated.
    std::optional<Leads::iterator> lead;
  };

  /// What is expected to be fastest, of all that was estimated or simulated and should fit.
  Favourite favourite(Region counts) {
    Favourite best;
    for (const Prediction& known : fitting_) {
      if (counts(known.candidate.layout) && known.step.step_s < best.step_s)
        best = {known.candidate, known.step.step_s};
    }
    for (auto at = leads_.begin(); at != leads_.end() && at->first < best.step_s; ++at) {
      Lead& lead = at->second;
      if (lead.look != Look::estimated || !counts(lead.candidate.layout)) continue;
      const Estimate expected = corrections_.expected(lead.candidate, {at->first, lead.bytes});
      if (expected.bytes > limit_) {
        if (!std::exchange(lead.has_leaner, true)) unless_refused([&] { add_leaner(lead.candidate, Look::bounded); });
      } else if (expected.step_s < best.step_s) {
        best = {lead.candidate, expected.step_s, at};
      }
    }
    return best;
  }

  /// Goes from the favourite to any neighbour that seems faster, and simulates only where it finds none. Until there
  /// is a favourite, it looks ever further around `start`.
  void descend(Region region, const Candidate& start = {}) {
    for (int steps = 0; may_simulate();) {
      const Favourite centre = favourite(region);
      const bool is_found = std::isfinite(centre.step_s);
      const size_t estimated = estimated_;
      newly_expected_s_ = INFINITY;
      const auto is_near = [&](const Lead& lead) {
        return lead.look != Look::estimated && region(lead.candidate.layout) &&
               steps_between(lead.candidate, is_found ? centre.candidate : start) <= steps;
      };
      follow_leads(
          is_near, [&] { return newly_expected_s_ < centre.step_s ? 0 : centre.step_s; }, true);
      if (newly_expected_s_ < centre.step_s) {
        steps = 0;
      } else if (estimated_ > estimated) {
        continue;
      } else if (centre.lead && steps > 0) {
        auto node = leads_.extract(*centre.lead);
        unless_refused([&] { simulate(node.mapped(), node.key()); });
        steps = 0;
      } else if (++steps > (is_found ? neighbour_steps : farthest_steps)) {
        return;
      }
    }
  }

  /// Takes the next closer look. Returns false if the budget does not allow it.
  bool follow(Lead& lead, double step_s, bool is_direct) {
    const Candidate& candidate = lead.candidate;
    if (lead.look == Look::estimated) {
      simulate(lead, step_s);
      return true;
    }
    // The probes that were taken since may have raised its bound.
    if (add(lead, step_s)) return true;
    const bool has_probe = estimator_.has_probe(candidate);
    if (lead.look == Look::start) {
      for (const Candidate& one : choices_.schedules(candidate)) unless_refused([&] { add({one, Look::bounded}); });
    } else if (!has_probe && estimator_.probes() >= budget_.probes) {
      return false;
    } else if (has_probe || is_direct) {
      ++estimated_;
      add({candidate, Look::estimated});
    } else {
      estimator_.sharpen(candidate);
      add(lead);
    }
    return true;
  }

  void simulate(const Lead& lead, double step_s) {
    const Prediction& prediction = predict_once(lead.candidate);
    corrections_.learn({step_s, lead.bytes}, prediction);
    const auto bytes = static_cast<double>(prediction.memory.total());
    // Where a full memory slows the kernels, recompute may win although this fits.
    const bool wants_room = !prediction.fits || request_.machine.by_arena.at(bytes) < request_.machine.by_arena.at(1);
    if (wants_room && !lead.has_leaner) add_leaner(lead.candidate, Look::bounded);
  }

  const Prediction& predict_once(const Candidate& candidate) {
    if (const auto known = predicted_.find(whole_key(candidate)); known != predicted_.end()) return known->second;
    const Prediction& prediction = predicted_.emplace(whole_key(candidate), predict(request_, candidate)).first->second;
    if (prediction.fits) {
      fitting_.push_back(prediction);
      double& best = best_of_mesh_.try_emplace(mesh_key(candidate), INFINITY).first->second;
      best = std::min(best, prediction.step.step_s);
    } else if (!closest_ || missing_bytes(prediction) < missing_bytes(*closest_)) {
      closest_ = prediction;
    }
    return prediction;
  }

  uint64_t missing_bytes(const Prediction& prediction) const {
    return request_.excess_bytes(prediction.memory) + request_.excess_host_bytes(prediction.memory);
  }

  bool fits(const Candidate& candidate) { return predict_once(candidate).fits; }

  /// Passes over what seems to need more than `most_bytes`.
  void try_leanest(double most_bytes) {
    std::multimap<double, Candidate> bounded, estimated;
    for (const Candidate& mesh : meshes_) {
      unless_refused([&] {
        const Candidate lean = choices_.leanest(mesh);
        if (!predicted_.contains(whole_key(lean))) bounded.emplace(estimator_.bound(lean).bytes, lean);
      });
    }
    size_t tried = 0;
    for (auto lean = bounded.begin(); lean != bounded.lower_bound(most_bytes) && tried++ < most_lean_probes; ++lean) {
      unless_refused([&] { estimated.emplace(estimator_.estimate(lean->second).bytes, lean->second); });
    }
    const size_t most = predicted_.size() + most_lean_predictions;
    for (auto lean = estimated.begin(); lean != estimated.lower_bound(most_bytes); ++lean) {
      if (fitting_.empty() && predicted_.size() < most) unless_refused([&] { predict_once(lean->second); });
    }
  }

  std::vector<Prediction> best_few(size_t count) {
    const auto by_time = [](const Prediction& prediction) { return prediction.step.step_s; };
    std::ranges::stable_sort(fitting_, {}, by_time);
    std::set<MeshKey> seen;
    std::vector<Prediction> best, variants;
    for (const Prediction& prediction : fitting_) {
      (seen.insert(mesh_key(prediction.candidate)).second ? best : variants).push_back(prediction);
    }
    best.insert(best.end(), variants.begin(), variants.end());
    best.resize(std::min(count, best.size()));
    std::ranges::stable_sort(best, {}, by_time);
    return best;
  }

  const PlanRequest& request_;
  double limit_;
  LayerKinds kinds_;
  Estimator estimator_;
  Choices choices_;
  std::vector<Candidate> meshes_;
  Budget budget_;

  Leads leads_;
  size_t estimated_ = 0;
  std::map<decltype(whole_key(Candidate())), Prediction> predicted_;
  std::map<MeshKey, double> best_of_mesh_;
  Corrections corrections_;
  /// The least time that is expected of the latest estimates that should fit.
  double newly_expected_s_ = INFINITY;
  std::vector<Prediction> fitting_;
  std::optional<Prediction> closest_;
  std::string refusal_;
};

}  // namespace

SearchResult search_layouts(const PlanRequest& request, size_t count) { return LayoutSearch(request).fastest(count); }

std::optional<Candidate> find_any_fit(const PlanRequest& request) { return LayoutSearch(request).any_that_fits(); }

std::optional<Candidate> fit_on_more_ranks(PlanRequest request) {
  OpenChoices& open = request.open;
  const LayoutOptions& given = request.given.layout;
  const int64_t fixed = (open.tp ? 1 : given.tp) * (open.pp ? 1 : given.pp) * (open.cp ? 1 : given.cp);
  const int64_t too_few = request.ranks;
  // Who gives every other role means to have no context ranks.
  if (!open.dp && !open.tp && !open.pp && too_few == fixed * given.dp) open.cp = false;
  open.dp = true;
  // Only memory counts here, so any link will do.
  if (!request.machine.between_hosts) request.machine.between_hosts = request.machine.inside_host;

  const auto attempt = [&](int64_t ranks) -> std::optional<Candidate> {
    request.ranks = ranks;
    try {
      return LayoutSearch(request).any_that_fits();
    } catch (const InputError&) {
      return std::nullopt;
    }
  };
  const int64_t host = request.machine.is_gpu() ? request.machine.ranks_per_host : 1;
  for (int64_t ranks = too_few + 1; ranks < host; ++ranks) {
    if (std::optional<Candidate> found = attempt(ranks)) return found;
  }
  // In units: doubles them until one fits, and then halves the gap.
  const int64_t unit = std::lcm(host, fixed * (open.ep ? 1 : given.ep / std::gcd(given.ep, open.cp ? 1 : given.cp)));
  int64_t low = too_few / unit, high = low;
  std::optional<Candidate> found;
  while (!found) {
    low = high;
    high = std::max<int64_t>(1, 2 * high);
    if (high * unit > most_ranks_tried) return std::nullopt;
    found = attempt(high * unit);
  }
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    std::optional<Candidate> fewer = attempt(middle * unit);
    (fewer ? high : low) = middle;
    if (fewer) found = std::move(fewer);
  }
  return found;
}

}  // namespace weft
