#include "weft/compile/pipeline/schedule.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <tuple>

#include "support/scratch.h"
#include "weft/compile/pipeline/check.h"
#include "weft/compile/pipeline/drawing.h"
#include "weft/compile/pipeline/schedule_file.h"
#include "weft/compile/pipeline/timeline.h"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

Timeline timeline_of(const Schedule& schedule, StageTimes share = {}, double latency = 0) {
  return simulate_schedule(schedule, equal_stage_times(schedule, share), latency);
}

double idle_time(const Schedule& schedule, StageTimes share) {
  const Timeline timeline = timeline_of(schedule, share);
  return timeline.bubble * timeline.span;
}

/// Runs the lists without the checker's help, and says whether each call ran once, after all that it needs.
bool runs_to_the_end(const Schedule& schedule) {
  std::set<std::tuple<char, int, int>> done;
  const auto can_run = [&](const StageCall& call) {
    const auto has = [&](char work, int stage) {
      return stage < 0 || stage == schedule.stages || done.contains({work, stage, call.micro_batch});
    };
    if (call.work == Work::forward) return has('F', call.stage - 1);
    if (call.work == Work::weight_gradient) return has('B', call.stage);
    return has('F', call.stage) && has('B', call.stage + 1);
  };
  std::vector<size_t> next(schedule.ranks.size());
  size_t pieces = 0;
  for (size_t before = -1; std::exchange(before, pieces) != pieces;) {
    for (size_t rank = 0; rank < next.size(); ++rank) {
      const std::vector<StageCall>& calls = schedule.ranks[rank];
      for (size_t& i = next[rank]; i < calls.size() && can_run(calls[i]); ++i) {
        for (const char work : work_letters(calls[i].work)) done.insert({work, calls[i].stage, calls[i].micro_batch});
        pieces += work_letters(calls[i].work).size();
      }
    }
  }
  return pieces == done.size() && pieces == size_t{3} * schedule.stages * schedule.micro_batches;
}

class RandomSchedules {
 public:
  int between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }

  ScheduleOptions options_for(const std::string& name) {
    ScheduleOptions options = {name == "dualpipe" ? 2 * between(1, 4) : between(1, 7), between(1, 20)};
    if (name == "interleaved") options.vpp = between(1, 4);
    for (int stage = 0; stage < stage_count(name, options.pp, options.vpp); ++stage) {
      options.times.push_back({1.0 * between(1, 9), 1.0 * between(0, 9), 1.0 * between(0, 9)});
    }
    options.latency = between(0, 2);
    options.weight_share = between(0, 10) / 10.0;
    return options;
  }

 private:
  std::mt19937 random_{4};
};

/// For pipelines of p ranks with enough micro-batches, and times in which the weight gradient is the shortest.
template <typename Check>
void for_each_setting(Check check) {
  for (const int p : {2, 4, 6}) {
    for (const int m : {2 * p, 4 * p}) {
      for (const StageTimes t : {StageTimes{1, 1, 1}, {5, 4, 3}, {4, 5, 2}}) {
        SCOPED_TRACE(fmt::format("p {}, m {}, times {} {} {}", p, m, t.forward, t.input_gradient, t.weight_gradient));
        check(p, m, t.forward, t.input_gradient, t.weight_gradient);
      }
    }
  }
}

TEST(ScheduleFormulas, OneStageARankIdlesAndHoldsAsPublished) {
  for_each_setting([](int p, int m, double f, double b, double w) {
    const std::map<std::string, std::pair<double, int>> idle_and_peak = {
        {"afab", {(p - 1) * (f + b + w), m}},
        {"1f1b", {(p - 1) * (f + b + w), p}},
        {"zb-h1", {(p - 1) * (f + b - w), p}},
        {"zb-h2", {(p - 1) * (f + b - 2 * w), 2 * p - 1}}};
    for (const auto& [name, expected] : idle_and_peak) {
      const Schedule schedule = make_schedule(name, {p, m});
      EXPECT_NEAR(idle_time(schedule, {f, b, w}), expected.first, 1e-9) << name;
      for (const double share : {0.0, 1.0}) EXPECT_EQ(peak_activations(schedule, share), expected.second) << name;
    }
  });
}

TEST(ScheduleFormulas, InterleavingDividesTheIdleTimeByTheChunks) {
  for_each_setting([](int p, int m, double f, double b, double w) {
    for (const int v : {2, 3}) {
      EXPECT_DOUBLE_EQ(peak_activations(make_schedule("interleaved", {p, m, v}), 1), p * (1 + (p - 1.0) / (p * v)));
      for (const int count : {m, m + 1, m + p - 1}) {
        const Schedule schedule = make_schedule("interleaved", {p, count, v});
        EXPECT_NEAR(idle_time(schedule, {f, b, w}), (p - 1) * (f + b + w) / v, 1e-9) << count;
      }
    }
  });
}

TEST(ScheduleFormulas, ZeroBubbleVNeverIdlesOnEqualTimesInTheMemoryOf1F1B) {
  for (int p = 1; p <= 7; ++p) {
    for (const int m : {2 * p - 1, 2 * p, 3 * p + 1}) {
      const Schedule schedule = make_schedule("zb-v", {p, m});
      EXPECT_EQ(timeline_of(schedule).bubble, 0) << p << " " << m;
      EXPECT_EQ(peak_activations(schedule, 1), p);
    }
  }
}

// The formula has a forward and a backward overlap and end together. Here the forward's result leaves first.
TEST(ScheduleFormulas, DualPipeIdlesNoMoreThanPublishedAndHoldsOneMoreThanItsStages) {
  for_each_setting([](int p, int m, double f, double b, double w) {
    const double published = (p / 2.0 - 1) * ((f + b + w) + b - 2 * w);
    const Schedule both_ways = make_schedule("dualpipe", {p, m});
    EXPECT_LE(idle_time(both_ways, {f, b, w}), published + 1e-9);
    EXPECT_EQ(peak_activations(both_ways, 1), p + 1);
    // On half the ranks, a rank's share is two stages.
    const Schedule folded = make_schedule("dualpipe-v", {p / 2, m});
    EXPECT_LE(idle_time(folded, {2 * f, 2 * b, 2 * w}), published + 1e-9);
    EXPECT_EQ(2 * peak_activations(folded, 1), p + 1);
  });
}

TEST(Schedules, DualPipeFeedsBothEnds) {
  const Schedule schedule = make_schedule("dualpipe", {4, 8});
  EXPECT_EQ(call_name(schedule.ranks[0][0]), "F0.0");
  EXPECT_EQ(call_name(schedule.ranks[3][0]), "F0.1");
}

TEST(Schedules, NeverDeadlockOnRandomCounts) {
  RandomSchedules random;
  for (const std::string& name : schedule_names()) {
    for (int i = 0; i < 30; ++i) {
      const ScheduleOptions options = random.options_for(name);
      SCOPED_TRACE(fmt::format("{}, pp {}, {} micro-batches", name, options.pp, options.micro_batches));
      const Schedule schedule = make_schedule(name, options);
      EXPECT_EQ(schedule.stages, options.times.size());
      EXPECT_EQ(schedule.ranks.size(), options.pp);
      EXPECT_TRUE(runs_to_the_end(schedule));
    }
  }
}

TEST(Schedules, RefuseWhatTheyCannotDoAndSayWhatWorks) {
  const auto refused = [](const std::string& name, const ScheduleOptions& options) {
    return refusal([&] { make_schedule(name, options); });
  };
  EXPECT_THAT(refused("dualpipe", {3, 6}), HasSubstr("use an even --pp, or dualpipe-v"));
  EXPECT_THAT(refused("zb-v", {2, 4, 2}), HasSubstr("--vpp has no effect"));
  EXPECT_THAT(refused("dualpip", {2, 4}), HasSubstr("did you mean dualpipe?"));
  EXPECT_THAT(refused("1f1b", {2, 0}), HasSubstr("at least 1"));
  EXPECT_THAT(refused("interleaved", {1 << 16, 4, 1 << 16}), HasSubstr("product at most"));
  EXPECT_THAT(refused("zb-h2", {.pp = 4, .micro_batches = 8, .max_activations = 6}), HasSubstr("holds 7 activations"));
  EXPECT_THAT(refused("auto", {.pp = 4, .micro_batches = 8, .max_activations = 0.5}), HasSubstr("give 1 or more"));
}

TEST(ScheduleTimeline, ChargesLatencyOnlyBetweenRanks) {
  const std::vector<StageTimes> times = {{1, 2, 3}, {10, 20, 30}};
  const Timeline apart = simulate_schedule(make_schedule("1f1b", {2, 1}), times, 100);
  EXPECT_EQ(apart.ranks[1][0].start, 101);
  EXPECT_EQ(apart.ranks[0][1].start, 261);
  EXPECT_DOUBLE_EQ(apart.bubble, 260.0 / 266);
  EXPECT_EQ(simulate_schedule(make_schedule("interleaved", {1, 1}), times, 100).end, 66);
}

TEST(ScheduleTimeline, HoldsAShareOfTheActivationsUntilTheWeightGradient) {
  const Schedule schedule = {1, 2, {{{Work::forward, 0, 0}, {Work::input_gradient, 0, 0}, {Work::forward, 0, 1}}}};
  EXPECT_EQ(peak_activations(schedule, 0.25), 1.25);
}

double step_time(const Schedule& schedule, const ScheduleOptions& options) {
  const Timeline timeline = simulate_schedule(schedule, options.times, options.latency);
  return options.ranks_meet ? timeline.end : timeline.span;
}

TEST(ScheduleSearch, KeepsItsLimitAndLosesToNoFixedScheduleThatFits) {
  RandomSchedules random;
  for (int i = 0; i < 30; ++i) {
    ScheduleOptions options = random.options_for("auto");
    options.ranks_meet = i % 2 == 0;
    const double limit = random.between(2, 4 * options.pp) / 2.0;
    const Schedule within_1f1b = make_schedule("auto", options);
    EXPECT_TRUE(within_limit(peak_activations(within_1f1b, options.weight_share), options.pp));
    options.max_activations = limit;
    const Schedule found = make_schedule("auto", options);
    EXPECT_TRUE(within_limit(peak_activations(found, options.weight_share), limit));
    for (const std::string name : {"afab", "1f1b", "zb-h1", "zb-h2"}) {
      const Schedule fixed = make_schedule(name, {options.pp, options.micro_batches});
      if (peak_activations(fixed, options.weight_share) > limit) continue;
      EXPECT_LE(step_time(found, options), step_time(fixed, options)) << name << " " << i;
    }
  }
}

TEST(ScheduleSearch, AlmostNeverIdlesOnTwiceTheMemoryOf1F1B) {
  const StageTimes times = {10, 10, 6};
  const ScheduleOptions options = {8, 32, {}, std::vector(8, times), 0.3, 16, 0.4, false};
  EXPECT_GT(timeline_of(make_schedule("zb-h2", options), times, 0.3).bubble, 0.06);
  EXPECT_LT(timeline_of(make_schedule("auto", options), times, 0.3).bubble, 0.005);
}

TEST(ScheduleSearch, UsesEachStagesOwnTimes) {
  ScheduleOptions options = {.pp = 4, .micro_batches = 12, .max_activations = 8};
  const Schedule for_equal_times = make_schedule("auto", options);
  options.times = {{1, 1, 6}, {4, 4, 1}, {3, 4, 1}, {2, 2, 3}};
  EXPECT_LT(step_time(make_schedule("auto", options), options), step_time(for_equal_times, options));
}

TEST(WaitOrder, PutsEachEventAfterAllThatItAwaits) {
  const std::vector<EventWait> waits = {{{0, 0}, {1, 1}}, {{0, 0}, {2, 0}}, {{2, 0}, {1, 1}}};
  const WaitOrder result = order_events(std::vector{1, 2, 1, 0}, waits);
  EXPECT_THAT(result.order, ElementsAre(RankEvent{1, 0}, RankEvent{1, 1}, RankEvent{2, 0}, RankEvent{0, 0}));
  EXPECT_TRUE(result.cycle.empty());
}

TEST(WaitOrder, LeavesOutOfTheCycleARankThatOnlyWaitsForIt) {
  const std::vector<EventWait> waits = {{{0, 0}, {1, 1}}, {{1, 0}, {2, 1}}, {{2, 0}, {1, 1}}};
  const WaitOrder result = order_events(std::vector{1, 2, 2}, waits);
  EXPECT_THAT(result.cycle, ElementsAre(waits[1], waits[2]));
  EXPECT_TRUE(result.order.empty());
}

bool is_accepted(const Schedule& schedule) {
  return refusal([&] { check_schedule(schedule, "broken"); }).find("broken: ") != 0;
}

TEST(ScheduleCheck, CatchesEveryCallThatIsDroppedRepeatedOrMovedToAnotherRank) {
  for (const std::string& name : schedule_names()) {
    const Schedule good = make_schedule(name, {2, 3});
    for (int i = 0; i < good.ranks[0].size(); ++i) {
      Schedule repeated = good;
      repeated.ranks[0].push_back(good.ranks[0][i]);
      Schedule dropped = good;
      dropped.ranks[0].erase(dropped.ranks[0].begin() + i);
      Schedule moved = dropped;
      moved.ranks[1].push_back(good.ranks[0][i]);
      for (const Schedule& broken : {repeated, dropped, moved}) EXPECT_FALSE(is_accepted(broken)) << name << " " << i;
    }
  }
}

TEST(ScheduleCheck, AcceptsAForwardInANewPlaceExactlyIfTheListsStillRun) {
  RandomSchedules random;
  std::map<bool, int> outcomes;
  for (const std::string& name : schedule_names()) {
    const Schedule good = make_schedule(name, {4, 6});
    for (int i = 0; i < 60; ++i) {
      Schedule changed = good;
      std::vector<StageCall>& calls = changed.ranks[random.between(0, 3)];
      const auto place = [&] { return calls.begin() + random.between(0, static_cast<int>(calls.size()) - 1); };
      const auto from = place();
      const StageCall call = *from;
      if (call.work != Work::forward) continue;
      calls.erase(from);
      calls.insert(place(), call);
      ASSERT_EQ(is_accepted(changed), runs_to_the_end(changed)) << schedule_text(changed);
      ++outcomes[is_accepted(changed)];
    }
  }
  EXPECT_GT(std::min(outcomes[false], outcomes[true]), 30);
}

std::string file_refusal(const std::string& text) {
  const Scratch scratch;
  return refusal([&] { read_schedule(scratch.write("own.txt", text)); });
}

TEST(ScheduleFile, SpellsOutACycleCallByCall) {
  EXPECT_THAT(file_refusal("weft-schedule 1\n0: F0.0 BW0.0 F0.1 BW0.1\n1: F1.0 F1.1 BW1.0 BW1.1\n"),
              HasSubstr("own.txt: these calls wait for each other in a cycle:\n"
                        "  BW0.0 (rank 0, call 2) waits for BW1.0 (rank 1, call 3), which comes after F1.1\n"
                        "  F1.1 (rank 1, call 2) waits for F0.1 (rank 0, call 3), which comes after BW0.0\n"));
}

TEST(ScheduleFile, NamesThePlaceOfEachMistake) {
  EXPECT_THAT(file_refusal(""), HasSubstr("own.txt: the file has no calls"));
  EXPECT_THAT(file_refusal("0: F0.0 BW0.0"), HasSubstr("own.txt:1:1: expected `weft-schedule 1`"));
  EXPECT_THAT(file_refusal("weft-schedule 2"), HasSubstr("own.txt:1:15: the file has version 2"));
  const std::map<std::string, std::string> mistakes = {
      {"0: F0.0 X0.0", ":2:9: expected a call"},
      {"0: F0,0", ":2:6: expected a dot"},
      {"0: F0.-1", ":2:7: expected a micro-batch"},
      {"0: F0.99999999999", ":2:7: the number is too large"},
      {"0 F0.0", ":2:3: expected a colon"},
      {"0: F0.0\n\n0: BW0.0", ":4:1: rank 0 already has a line"},
      {"1: F0.0 BW0.0", ": rank 0 has no line"},
      {"0: F0.0 BW0.0\n1:", ": rank 1 has no calls"},
      {"0: F999999.999999", ": cannot schedule 1000000 stages"},
      {"0: F0.0 B0.0", ": W0.0 is missing"},
      {"0: F0.0 BW0.0 W0.0", ": W0.0 (rank 0, call 3) repeats the work of BW0.0"},
      {"0: F0.0 W0.0 B0.0", ": W0.0 (rank 0, call 2) needs what B0.0 (rank 0, call 3) leaves"},
      {"0: F0.0 F0.1 BW0.1 BW0.0", ": BW0.0 (rank 0, call 4) comes after BW0.1"},
      {"0: F1.0 F0.0 BW1.0 BW0.0", ": these calls wait for each other"},
  };
  for (const auto& [lines, message] : mistakes) {
    EXPECT_THAT(file_refusal("weft-schedule 1\n" + lines), HasSubstr("own.txt" + message));
  }
}

TEST(ScheduleFile, ReadsAnOrdinaryFileLikeACleanOne) {
  const Scratch scratch;
  const fs::path path = scratch.write(
      "own.txt", "\xEF\xBB\xBF# mine\r\nWeft-Schedule 1\r\n\r\n 1 :\tf1.0  bw1.0 # last\r\n0: F0.0 Bw0.0");
  EXPECT_EQ(read_schedule(path), make_schedule("1F1B", {2, 1}));
}

TEST(ScheduleFile, StandsInForTheScheduleThatWasSaved) {
  const Scratch scratch;
  for (const std::string& name : schedule_names()) {
    const Schedule schedule = make_schedule(name, {4, 12});
    const std::string path = scratch.write("own.txt", schedule_text(schedule));
    EXPECT_EQ(make_schedule(path, {4, 12}), schedule);
    EXPECT_EQ(stage_count(path, 4, {}), schedule.stages);
    EXPECT_THAT(refusal([&] { stage_count(path, 2, {}); }), HasSubstr("for --pp 4, not 2"));
    EXPECT_THAT(refusal([&] { make_schedule(path, {4, 8}); }), HasSubstr("for 12 micro-batches, but a step has 8"));
  }
}

TEST(ScheduleDrawing, ShowsEachCallAtItsTime) {
  const Schedule schedule = make_schedule("zb-h1", {2, 2});
  EXPECT_THAT(draw_schedule_text(schedule, timeline_of(schedule), 80, false),
              testing::StartsWith("0: F0 F1 ...B0 W0 B1 W1 \n"
                                  "1: ...F0 B0 F1 B1 W0 W1 \n"));
}

TEST(ScheduleDrawing, FillsANarrowTerminalExactlyAndColoursOnlyOnRequest) {
  const Schedule schedule = make_schedule("dualpipe", {12, 30});
  const Timeline timeline = timeline_of(schedule, {3, 2, 0}, 0.7);
  const std::string text = draw_schedule_text(schedule, timeline, 60, false);
  for (size_t rank = 0; rank < 12; ++rank) EXPECT_EQ(text.find('\n', rank * 61), rank * 61 + 60);
  EXPECT_THAT(text, Not(HasSubstr("\x1b")));
  EXPECT_THAT(draw_schedule_text(schedule, timeline, 60, true), HasSubstr("\x1b["));
}

TEST(ScheduleDrawing, GivesEachCallABoxInTheSvgAndEscapesTheTitle) {
  const Schedule schedule = make_schedule("zb-v", {2, 3});
  const std::string svg = draw_schedule_svg(schedule, timeline_of(schedule), "a<b&c");
  EXPECT_THAT(svg, HasSubstr(">a&#60;b&#38;c<"));
  for (const std::vector<StageCall>& calls : schedule.ranks) {
    for (const StageCall& call : calls) EXPECT_THAT(svg, HasSubstr("<title>" + call_name(call) + ","));
  }
}

}  // namespace
}  // namespace weft
