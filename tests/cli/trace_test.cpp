#include <set>

#include "weft_process.h"

namespace weft {
namespace {

class Trace : public WeftTest {
 protected:
  /// The events of a traced run.
  Json trace(const std::string& options) {
    weft("train --model llama_tied --data text.txt --seq 32 --batch 4 --no-save --out run --trace " + options);
    return read_json(here / "run/trace.json").at("traceEvents");
  }
};

std::vector<Json> slices_of(const Json& events, int rank, const std::string& category) {
  std::vector<Json> found;
  for (const Json& event : events) {
    if (event["pid"] == rank + 1 && event.value("cat", "") == category) found.push_back(event);
  }
  return found;
}

double end_of(const Json& slice) { return slice["ts"].get<double>() + slice["dur"].get<double>(); }

std::vector<int64_t> traced_steps(const Json& events, int rank) {
  std::vector<int64_t> steps;
  for (const Json& slice : slices_of(events, rank, "step")) steps.push_back(slice["args"]["step"]);
  return steps;
}

TEST_F(Trace, HasEveryRanksComputeTransfersAndWaitsOnTracksThatNeverOverlap) {
  const Json events = trace("--steps 7 --pp 2 --dp 2 --zero 3 --micro-batch 1 --eval-every 4 --eval-batches 1");
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_THAT(traced_steps(events, rank), testing::ElementsAre(3, 4, 5));
    for (const char* category : {"pass", "compute", "transfer", "wait", "in_flight"}) {
      EXPECT_THAT(slices_of(events, rank, category), testing::Not(testing::IsEmpty())) << category;
    }
  }
  std::map<std::pair<int, int>, double> ends;
  std::set<std::pair<int, int>> named;
  for (const Json& event : events) {
    const std::pair<int, int> track(event["pid"], event["tid"]);
    if (event["name"] == "thread_name") named.insert(track);
    if (event["ph"] != "X") continue;
    ASSERT_TRUE(named.contains(track)) << event;
    ASSERT_GE(event["dur"], 0) << event;
    ASSERT_GE(event["ts"], std::exchange(ends[track], end_of(event))) << event;
  }
}

TEST_F(Trace, ItsStepsAreTheMetricsAndItsMemoryIsThePlans) {
  const Json events = trace("--steps 5 --tp 2 --sp");
  for (const Json& step : slices_of(events, 0, "step")) {
    const double seconds = metrics("run").at(step["args"]["step"].get<int>() - 1)["step_s"];
    double compute = 0;
    for (const Json& kernel : slices_of(events, 0, "compute")) {
      if (kernel["ts"] >= step["ts"] && end_of(kernel) <= end_of(step)) compute += kernel["dur"].get<double>();
    }
    EXPECT_GT(compute, 0);
    EXPECT_LT(compute, seconds * 1e6);
  }
  double most = 0;
  for (const Json& event : events) {
    if (event["ph"] != "C" || event["pid"] != 1) continue;
    most = std::max(most, event["args"]["state"].get<double>() + event["args"]["activations"].get<double>());
  }
  // The plan rounds each tensor up to a cache line.
  const double live = read_json(here / "run/run.json")["ranks"][0]["live_bytes"];
  EXPECT_THAT(most, testing::AllOf(testing::Le(live), testing::Gt(0.98 * live)));
}

TEST_F(Trace, NoMessageArrivesBeforeItIsSentEvenIfTheClocksDiffer) {
  if (shell("unshare --time --fork --monotonic 1000 true").status != 0)
    GTEST_SKIP() << "time namespaces are not allowed";
  const std::string train =
      "weft train --model llama_tied --data text.txt --seq 32 --batch 4 --steps 3 --no-save --pp 2 "
      "--out run --trace";
  const Outcome outcome = shell(fmt::format(
      "LSAN_OPTIONS=detect_leaks=0 mpirun --allow-run-as-root --oversubscribe --bind-to none -n 1 {0} : -n 1 unshare "
      "--time --fork --monotonic 1000 {0}",
      train));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json events = read_json(here / "run/trace.json")["traceEvents"];
  const auto first = [&](int rank, const std::string& category, const std::string& name) {
    const std::vector<Json> slices = slices_of(events, rank, category);
    return slices.at(std::ranges::find(slices, name, [](const Json& slice) -> std::string { return slice["name"]; }) -
                     slices.begin());
  };
  // An offset is known to half a round trip, which on a busy machine may be some turns of the scheduler.
  constexpr double doubt = 100e3;
  for (const int sender : {0, 1}) {
    EXPECT_LT(first(sender, "transfer", "send")["ts"], end_of(first(1 - sender, "wait", "receive")) + doubt);
  }
}

TEST_F(Trace, ShortAndResumedRunsHaveOneAndTheWeightsDoNotChange) {
  const std::string train = "train --model llama_tied --data text.txt --seq 32 --batch 4 --steps 5 --ranks 2 ";
  weft(train + "--out plain");
  EXPECT_FALSE(fs::exists(here / "plain/trace.json"));
  weft(train + "--out run --trace --stop-after 1");
  EXPECT_THAT(traced_steps(read_json(here / "run/trace.json")["traceEvents"], 1), testing::ElementsAre(1));
  weft(train + "--out run --trace --resume");
  EXPECT_THAT(traced_steps(read_json(here / "run/trace.json")["traceEvents"], 1), testing::ElementsAre(3, 4, 5));
  EXPECT_TRUE(same_weights("run", "plain"));
}

}  // namespace
}  // namespace weft
