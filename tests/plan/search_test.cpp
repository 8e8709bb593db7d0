#include "weft/plan/search.h"

#include "plan/requests.h"
#include "support/scratch.h"
#include "weft/plan/choices.h"

namespace weft {
namespace {

PlanRequest request_on_slow_links(int64_t ranks) {
  PlanRequest request = request_for(small_llama(), ranks, 8);
  request.machine.kernels["matmul"].by_rows = {{{16, 0.5}, {256, 1}}};
  request.machine.kernels["stream"].rate = 1e9;
  request.machine.inside_host = {.latency_s = 1e-5, .bandwidth = 2e7, .interference = 1};
  return request;
}

/// Every candidate that the search could reach.
std::vector<Prediction> predict_all(const PlanRequest& request) {
  const Choices choices(request, 4);
  std::vector<Candidate> starts;
  for (const Candidate& mesh : choices.meshes()) std::ranges::copy(choices.starts(mesh), std::back_inserter(starts));
  std::vector<Prediction> predictions;
  for (size_t i = 0; i < starts.size(); ++i) {
    for (const Candidate& candidate : choices.schedules(starts[i])) predictions.push_back(predict(request, candidate));
    if (!predictions.back().fits) std::ranges::copy(choices.leaner(starts[i]), std::back_inserter(starts));
  }
  return predictions;
}

TEST(Search, FindsWhatTryingEverythingFinds) {
  PlanRequest request = request_on_slow_links(2);
  request.open.cp = request.open.recompute = false;
  for (const uint64_t limit : {uint64_t{1} << 30, uint64_t{11} << 20}) {
    request.memory_limit = limit;
    double fastest = INFINITY;
    for (const Prediction& prediction : predict_all(request)) {
      if (prediction.fits) fastest = std::min(fastest, prediction.step.step_s);
    }
    const std::vector<Prediction> found = search_layouts(request, 3);
    ASSERT_TRUE(found[0].fits);
    EXPECT_NEAR(found[0].step.step_s / fastest, 1, 0.02);
    EXPECT_TRUE(std::ranges::is_sorted(found, {}, [](const Prediction& one) { return one.step.step_s; }));
  }
}

TEST(Search, KeepsWhatIsGiven) {
  PlanRequest request = request_on_slow_links(4);
  request.given = {{.tp = 2, .zero = 2}, 1, 2};
  request.open.tp = request.open.sequence_parallel = request.open.zero = false;
  request.open.micro_batch = request.open.recompute = false;
  const std::vector<Prediction> found = search_layouts(request, 3);
  EXPECT_EQ(found.size(), 3);
  for (const Prediction& prediction : found) {
    const auto& [layout, micro_batch, recompute] = prediction.candidate;
    EXPECT_EQ(std::tuple(layout.tp, layout.sequence_parallel, layout.zero, micro_batch, recompute),
              std::tuple(2, false, 2, 1, 2));
    EXPECT_EQ(layout.dp * layout.tp * layout.pp * layout.cp, 4);
  }
}

TEST(Search, RecomputesOnlyIfNothingElseFits) {
  PlanRequest request = request_on_slow_links(1);
  request.settings.seq = 512;
  const Prediction roomy = search_layouts(request, 1)[0];
  EXPECT_EQ(roomy.candidate.recompute, 0);
  request.memory_limit = predict(request, {.recompute = 2}).memory.total();
  const Prediction tight = search_layouts(request, 1)[0];
  EXPECT_TRUE(tight.fits);
  EXPECT_EQ(tight.candidate.recompute, 2);
}

TEST(Search, IfNothingFitsItShowsTheClosestAndFindsTheFewestRanks) {
  PlanRequest request = request_on_slow_links(1);
  request.memory_limit = 6 << 20;
  const std::vector<Prediction> found = search_layouts(request, 3);
  ASSERT_EQ(found.size(), 1);
  EXPECT_FALSE(found[0].fits);
  EXPECT_EQ(found[0].memory.total(), predict(request, {.recompute = 2}).memory.total());

  const LayoutOptions layout = fit_on_more_ranks(request).value().layout;
  request.ranks = layout.dp * layout.tp * layout.pp * layout.cp;
  EXPECT_TRUE(search_layouts(request, 1)[0].fits);
  --request.ranks;
  EXPECT_FALSE(search_layouts(request, 1)[0].fits);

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
