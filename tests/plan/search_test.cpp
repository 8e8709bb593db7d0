#include "weft/plan/search.h"

#include "plan/search_cases.h"
#include "support/scratch.h"
#include "weft/plan/estimate.h"

namespace weft {
namespace {

PlanRequest request_on_slow_links(int64_t ranks) {
  PlanRequest request = request_for(small_llama(), ranks, 8);
  request.machine.kernels["matmul"].by_rows = {{{16, 0.5}, {256, 1}}};
  request.machine.kernels["stream"].rate = 1e9;
  request.machine.inside_host = {.latency_s = 1e-5, .bandwidth = 2e7, .interference = 1};
  return request;
}

constexpr size_t full = std::size(recompute_modes) - 1;

TEST(Search, FindsWhatTryingEverythingFinds) {
  // Some that are quick to exhaust. bench/search.cpp runs them all.
  for (const uint32_t seed : {4, 9}) {
    const PlanRequest request = random_request(seed);
    const auto [found, progress] = search_layouts(request, 3);
    ASSERT_TRUE(found[0].fits) << seed;
    EXPECT_NEAR(found[0].step.step_s / fastest_of_all(request), 1, 0.02) << seed;
    EXPECT_TRUE(std::ranges::is_sorted(found, {}, [](const Prediction& one) { return one.step.step_s; }));
    EXPECT_FALSE(progress.least_open_step_s.has_value()) << seed;
  }
}

TEST(Search, DoesTheSameHoweverManyAreShown) {
  const PlanRequest request = request_on_slow_links(2);
  const SearchResult one = search_layouts(request, 1), many = search_layouts(request, 9);
  EXPECT_EQ(one.best.size(), 1);
  EXPECT_GT(many.best.size(), 3);
  EXPECT_EQ(one.best[0].step.step_s, many.best[0].step.step_s);
  EXPECT_EQ(one.progress.simulated, many.progress.simulated);
}

TEST(Estimate, CountsEachKindOfLayer) {
  // A dense layer before those with experts, and local layers in turn with global ones.
  for (const auto& [family, expected] :
       {std::pair<size_t, std::vector<size_t>>{2, {0, 1, 1, 1, 1, 1}}, {3, {0, 1, 0, 1, 0, 1}}}) {
    PlanRequest request = request_for(small_model(family, 6, 64), 2, 4);
    request.settings.seq = 1024;
    const LayerKinds kinds = find_layer_kinds(request.model, request.settings.seq);
    EXPECT_EQ(kinds.of_layer, expected);
    Estimator estimator(request, kinds);
    for (const Candidate& candidate : {Candidate{{.dp = 2}}, Candidate{{.pp = 2}}}) {
      const Prediction truth = predict(request, candidate);
      EXPECT_LE(estimator.bound(candidate).step_s, 1.001 * truth.step.step_s);
      const Estimate estimate = estimator.estimate(candidate);
      EXPECT_NEAR(estimate.step_s / truth.step.step_s, 1, 0.01) << family;
      EXPECT_THAT(estimate.bytes / truth.memory.total(), testing::AllOf(testing::Gt(0.9), testing::Lt(1.01))) << family;
    }
  }
}

TEST(Estimate, SplitsWhatOnlySomeLayersHave) {
  // Its probes begin with no layer at all, and so with neither heads nor experts.
  const PlanRequest request = request_for(small_model(2, 4, 64), 2, 4);
  const LayerKinds kinds = find_layer_kinds(request.model, request.settings.seq);
  for (const bool exact : {false, true}) {
    Candidate candidate{{.cp = 2, .cp_mode = ContextMode::ulysses, .ep = 2}};
    PlanRequest own = request;
    own.given.layout.exact = candidate.layout.exact = exact;
    EXPECT_NEAR(Estimator(own, kinds).estimate(candidate).step_s / predict(own, candidate).step.step_s, 1, 0.02)
        << exact;
  }
}

TEST(Search, AnswersWellThoughItsEstimatesOfPipelinesLackMuchMemory) {
  PlanRequest request = request_for(small_model(0, 8, 64), 4, 8);
  request.open.cp = request.open.tp = false;
  request.machine.inside_host.bandwidth = request.machine.between_hosts->bandwidth = 5e6;
  request.memory_limit = uint64_t{1} << 30;
  // Probes have no pipeline, so they never see this.
  request.memory_model = [&](const Pipeline& pipeline, std::span<const Program> programs) {
    std::vector<MemoryUse> uses = tensor_memory(pipeline, programs);
    for (MemoryUse& use : uses) use.program += pipeline.modules.size() > 1 ? request.memory_limit : 0;
    return uses;
  };
  const Prediction found = search_layouts(request, 1).best[0];
  request.open.pp = false;
  EXPECT_TRUE(found.fits);
  EXPECT_EQ(found.step.step_s, search_layouts(request, 1).best[0].step.step_s);
}

TEST(Search, DealsWholeExpertsToTheTensorRanksIfThatIsFaster) {
  PlanRequest request = request_for(small_model(1, 2, 64), 2, 2);
  // Half an expert is too narrow for these kernels.
  request.machine.kernels["grouped_linear"] = {.rate = 1e9, .by_columns = {{{192, 0.1}, {384, 1}}}};
  request.given.layout.tp = 2;
  request.open.tp = request.open.micro_batch = false;
  const Prediction best = search_layouts(request, 1).best[0];
  EXPECT_EQ(std::pair(best.candidate.layout.expert_tp, best.candidate.layout.ep), std::pair(1, 2));
  EXPECT_EQ(best.step.step_s, fastest_of_all(request));
  request.open.expert_tp = false;
  EXPECT_GT(search_layouts(request, 1).best[0].step.step_s, best.step.step_s);
}

TEST(Search, KeepsWhatIsGiven) {
  PlanRequest request = request_on_slow_links(4);
  request.given = {{.tp = 2, .zero = 2}, 1, full};
  request.open.tp = request.open.sequence_parallel = request.open.zero = false;
  request.open.micro_batch = request.open.recompute = false;
  const std::vector<Prediction> found = search_layouts(request, 3).best;
  EXPECT_EQ(found.size(), 3);
  for (const Prediction& prediction : found) {
    const auto& [layout, micro_batch, recompute] = prediction.candidate;
    EXPECT_EQ(std::tuple(layout.tp, layout.sequence_parallel, layout.zero, micro_batch, recompute),
              std::tuple(2, false, 2, 1, full));
    EXPECT_EQ(layout.dp * layout.tp * layout.pp * layout.cp, 4);
  }
}

TEST(Search, RecomputesOnlyIfNothingElseFits) {
  PlanRequest request = request_on_slow_links(1);
  request.settings.seq = 512;
  const Prediction roomy = search_layouts(request, 1).best[0];
  EXPECT_EQ(roomy.candidate.recompute, 0);
  request.memory_limit = predict(request, {.recompute = full}).memory.total();
  const Prediction tight = search_layouts(request, 1).best[0];
  EXPECT_TRUE(tight.fits);
  EXPECT_EQ(tight.candidate.recompute, full);
}

TEST(Search, GathersAgainBeforeItRecomputesMore) {
  PlanRequest request = request_on_slow_links(4);
  request.settings.seq = 512;
  request.given.layout = {.tp = 4, .sequence_parallel = true};
  request.open.tp = request.open.sequence_parallel = request.open.micro_batch = false;
  request.memory_limit = predict(request, request.given).memory.total() - 1;
  EXPECT_EQ(recompute_modes[search_layouts(request, 1).best[0].candidate.recompute].name, "gathers");
}

TEST(Search, IfNothingFitsItShowsTheClosestAndFindsTheFewestRanks) {
  PlanRequest request = request_on_slow_links(1);
  request.memory_limit = 6 << 20;
  const std::vector<Prediction> found = search_layouts(request, 3).best;
  ASSERT_EQ(found.size(), 1);
  EXPECT_FALSE(found[0].fits);
  EXPECT_EQ(found[0].memory.total(), predict(request, {.recompute = full}).memory.total());

  const LayoutOptions layout = fit_on_more_ranks(request).value().layout;
  request.ranks = layout.dp * layout.tp * layout.pp * layout.cp;
  EXPECT_TRUE(search_layouts(request, 1).best[0].fits);
  --request.ranks;
  EXPECT_FALSE(search_layouts(request, 1).best[0].fits);

  request.open.tp = request.open.pp = request.open.cp = request.open.zero = false;
  EXPECT_EQ(fit_on_more_ranks(request).has_value(), false);
}

TEST(Search, PassesOnTheRefusalOfWhatIsGiven) {
  PlanRequest request = request_on_slow_links(8);
  request.given.layout.tp = 8;
  request.open.tp = false;
  EXPECT_THAT(refusal([&] { search_layouts(request, 1); }),
              testing::HasSubstr("more than the model's 4 attention heads"));
}

}  // namespace
}  // namespace weft
