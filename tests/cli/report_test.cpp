#include "weft_process.h"

namespace weft {
namespace {

using testing::HasSubstr;

class Report : public WeftTest {
 protected:
  static constexpr const char* training =
      "train --data text.txt --seq 32 --batch 4 --steps 6 --eval-every 3 --no-save ";

  /// What the page holds for its scripts.
  Json data_of(const std::string& page) const {
    const std::string text = read_file(here / page), start = R"(id="runs">)";
    const size_t begin = text.find(start) + start.size();
    return Json::parse(text.substr(begin, text.find("</script>", begin) - begin));
  }
};

class ReportInBrowser : public Report {
 protected:
  void SetUp() override {
    if (shell("command -v chromium-headless-shell").status != 0) GTEST_SKIP() << "install chromium-headless-shell";
  }

  /// What report_probe.js saw. No script may fail, and nothing may be fetched.
  Json open(const std::string& page) const {
    const std::string probe = read_file(fs::path(WEFT_ROOT) / "tests/cli/report_probe.js");
    here.write("probed.html", read_file(here / page) + "<script>{" + probe + "}</script>");
    const Outcome outcome = shell(
        "chromium-headless-shell --no-sandbox --disable-gpu --disable-background-networking --user-data-dir=browser "
        "--host-resolver-rules='MAP * ~NOTFOUND' --enable-logging=stderr --window-size=1280,900 --dump-dom "
        "\"file://$PWD/probed.html\"");
    EXPECT_THAT(outcome.err, testing::Not(testing::AnyOf(HasSubstr("Uncaught"), HasSubstr("Content Security Policy"))));
    const size_t begin = outcome.out.find("SEEN "), end = outcome.out.find(" END", begin);
    if (end == std::string::npos || outcome.out.find("<main>") != std::string::npos)
      fail("the probe failed: {}", outcome.err);
    std::string text;
    for (size_t at = begin + 5; at < end; at += outcome.out[at] == '%' ? 3 : 1) {
      text += outcome.out[at] == '%' ? static_cast<char>(std::stoi(outcome.out.substr(at + 1, 2), nullptr, 16))
                                     : outcome.out[at];
    }
    return Json::parse(text);
  }

  static std::string text_of(const Json& view) { return view["text"]; }
};

TEST_F(ReportInBrowser, DrawsEveryPartOfATracedRunFromItsRealFigures) {
  weft(std::string(training) + "--model llama_tied --out run --tp 2 --pp 2 --trace");
  EXPECT_EQ(weft("report run")["report"], "run/report.html");
  const Json seen = open("run/report.html");
  const Json& charts = seen["first"]["charts"];
  EXPECT_THAT(seen["first"]["notes"], testing::IsEmpty());
  EXPECT_THAT(seen["switched"]["notes"], testing::IsEmpty());
  const std::string loss = "Loss, with validation dashed";
  for (const std::string name :
       {loss.c_str(), "Throughput, in tokens a second", "Gradient norm", "Learning rate", "Timeline",
        "Memory over the step", "Time by kernel", "Compute by rank", "Bytes sent on each link"}) {
    EXPECT_GT(charts.at(name)["coloured"], 100) << name;
  }
  for (const Json& record : metrics("run")) {
    const int index = record["step"].get<int>() - 1;
    EXPECT_EQ(charts[loss]["data"][1][index], Json({{"x", record["step"]}, {"y", record["loss"]}}));
    EXPECT_NEAR(seen["switched"]["charts"][loss]["data"][1][index]["x"], record["tokens"], 1e-6);
  }
  EXPECT_THAT(charts["Timeline"]["labels"], testing::IsSupersetOf({"rank 3, measured", "rank 2, predicted"}));
  for (const std::string& name : {loss, std::string("Timeline")}) {
    EXPECT_THAT(seen["zooms"].at(name)[0].get<double>(), testing::AllOf(testing::Gt(0.15), testing::Lt(0.3))) << name;
    EXPECT_EQ(seen["zooms"][name][1], 1) << name;
  }
  const Json ranks = read_json(here / "run/run.json")["ranks"];
  const auto slowest = std::max_element(ranks.begin(), ranks.end(), [](const Json& one, const Json& other) {
    return one["compute_s_per_step"] < other["compute_s_per_step"];
  });
  for (const std::string& part : {fmt::format("Rank {} on", slowest - ranks.begin()), std::string("0 → 2"),
                                  std::string("model.layers.*.mlp.down_proj.weight"), std::string("mlptp")}) {
    EXPECT_THAT(text_of(seen["first"]), HasSubstr(part));
  }
}

TEST_F(ReportInBrowser, ShowsRewardsAndTheLastCompletionsAsText) {
  here.write("data.jsonl", R"({"prompt": "<u>Q", "answer": "1"})");
  weft(
      "train --model llama3 --data data.jsonl --objective grpo --reward exact --completion-tokens 3 --steps 2 --batch "
      "1 --out run");
  weft("report run");
  const Json seen = open("run/report.html");
  EXPECT_EQ(seen["foreign"], 0);
  EXPECT_THAT(text_of(seen["first"]), testing::AllOf(HasSubstr("Completions of step 2"), HasSubstr("<u>Q")));
  for (const char* name : {"reward", "completions/mean_length"})
    EXPECT_TRUE(seen["first"]["charts"].contains(name)) << name;
}

TEST_F(ReportInBrowser, ComparesRunsInAnyStateAndKeepsTheirTextAsText) {
  const std::string markup = "<img src=x onerror=injected=1><u>{{runs}}&amp;\"<!--<script>";
  fs::create_directories(here / "<");
  fs::rename(here / "llama_tied", here / ("</script>" + markup));
  weft(fmt::format("{} --model '</script>{}' --out '{}' --lr 0.01", training, markup, "run" + markup));
  // As the first release left a run that was still going.
  here.write("early/metrics.jsonl",
             "{\"step\":1,\"loss\":5.5,\"tokens\":8}\n{\"step\":2,\"loss\":null}\n{\"step\":3,\"lo");
  here.write("early/run.json",
             R"({"version": 1, "config": {"model": "tiny", "steps": 9, "ranks": 2, "dp": 2, "lr": 0.5},
                                   "predicted_step_s": 1, "ranks": [{"planned_bytes": 1}, {"planned_bytes": 1}]})");
  here.write("starting/metrics.jsonl", "");
  weft(fmt::format("report '{}' early starting", "run" + markup));
  const Json seen = open("report.html");
  EXPECT_EQ(seen["foreign"], 0);
  EXPECT_THAT(text_of(seen["first"]), testing::AllOf(HasSubstr("run" + markup), HasSubstr("</script>" + markup),
                                                     testing::ContainsRegex("\t--lr\t.*\t0.01\t.*\t0.5\t"),
                                                     HasSubstr("of 9"), HasSubstr("no trace")));
  ASSERT_EQ(seen["tabs"].size(), 3);
  for (const Json& tab : seen["tabs"]) EXPECT_THAT(tab["notes"], testing::IsEmpty());
  EXPECT_THAT(text_of(seen["tabs"][1]), testing::AllOf(HasSubstr("dp 1"), HasSubstr("did not record")));
  EXPECT_THAT(text_of(seen["tabs"][2]), HasSubstr("no run.json"));
}

/// The run has finished 10 steps of 100 tokens, unless it has fewer.
void write_swept_run(const Scratch& here, int width, double lr, double val_loss, int steps = 10) {
  const std::string folder = fmt::format("sweep/{}/{}/", width, lr);
  const Json config = {
      {"steps", 10}, {"lr", lr}, {"seq", 4}, {"out", folder}, {"set", {"x=1", fmt::format("width={}", width)}}};
  here.write(folder + "run.json", dump_json({{"config", config},
                                             {"ranks", Json::array()},
                                             {"parameters", width * width},
                                             {"flops_per_token", 6 * width * width}}));
  here.write(
      folder + "metrics.jsonl",
      dump_json({{"step", steps}, {"loss", 9 - val_loss}, {"tokens", 100 * steps}, {"rewards/<u>margins", 0.5}}) +
          "\n" + dump_json({{"step", steps}, {"val_loss", val_loss}}) + "\n");
}

void write_sweep(const Scratch& here) {
  write_swept_run(here, 128, 0.1, 1, 5);
  write_swept_run(here, 128, 0.2, 2);
  write_swept_run(here, 64, 0.1, 3);
  write_swept_run(here, 64, 0.2, 4);
}

TEST_F(Report, ComparesAFolderOfRunsAndFindsTheBestOfEachSize) {
  write_sweep(here);
  const Json result = weft("report sweep");
  EXPECT_EQ(result["report"], "sweep/report.html");
  EXPECT_EQ(result["options"], Json({"lr", "set width"}));
  EXPECT_EQ(result["ranked_by"], "val_loss");
  EXPECT_EQ(result["best"], Json({"sweep/64/0.1", "sweep/128/0.2"}));
  const Json& run = result["runs"].at(1);
  EXPECT_EQ(run["options"], Json({{"lr", 0.2}, {"set width", "64"}}));
  EXPECT_EQ(std::tuple(run["val_loss"], run["flops"], run["rewards/<u>margins"]),
            std::tuple(4, 6 * 64 * 64 * 1000, 0.5));
}

TEST_F(ReportInBrowser, PlotsASweepAgainstFlopsAndAnyScalarAgainstSteps) {
  write_sweep(here);
  weft("report sweep");
  const Json seen = open("sweep/report.html"), &charts = seen["first"]["charts"];
  EXPECT_EQ(seen["foreign"], 0);
  EXPECT_THAT(seen["first"]["notes"], testing::IsEmpty());
  EXPECT_EQ(charts.at("Loss against FLOPs")["data"][3][0], Json({{"x", 6 * 128 * 128 * 1000}, {"y", 2}}));
  EXPECT_EQ(charts.at("rewards/<u>margins")["data"][0][0], Json({{"x", 10}, {"y", 0.5}}));
  EXPECT_THAT(text_of(seen["first"]),
              testing::ContainsRegex("best of each size[^/]*/64/0.1\t4.1k[^/]*/128/0.2\t16.4k"));
}

TEST_F(Report, WatchingFollowsNewRunsAndLeavesAPageThatStandsStill) {
  write_sweep(here);
  const Outcome outcome = shell(R"(mkdir late && echo '{"step": 77, "loss": 1}' >late/metrics.jsonl
    timeout 60 weft report sweep --watch & watcher=$!
    await() { until grep -qs "$1" sweep/report.html || ! kill -0 $watcher; do sleep 0.05; done; }
    await '"reload_s":10' && mv late sweep && await sweep/late && kill $watcher && wait $watcher)");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(read_file(here / "sweep/report.html"), HasSubstr(R"("reload_s":0)"));
}

TEST_F(Report, ALongRunStaysSmallAndKeepsItsSpike) {
  std::string lines = "\xEF\xBB\xBF";
  for (int step = 1; step <= 20000; ++step) {
    lines += fmt::format("{{\"step\": {}, \"loss\": {}}}\r\n", step, step == 12345 ? 99 : 2);
  }
  here.write("run/metrics.jsonl", lines);
  weft("report run --out pages/long.html");
  const Json points = data_of("pages/long.html")[0]["metrics"]["curves"]["loss"];
  EXPECT_LE(points.size(), 1500);
  EXPECT_EQ(points.back()[0], 20000);
  EXPECT_EQ(std::count_if(points.begin(), points.end(), [](const Json& point) { return point[3] == 99; }), 1);
}

TEST_F(Report, NamesWhatIsDamagedAndShowsTheRest) {
  weft(std::string(training) + "--model llama_tied --out run --trace");
  here.write("run/trace.json", read_file(here / "run/trace.json").substr(0, 5000));
  here.write("run/run.json", R"({"version": 2})");
  here.write("run/metrics.jsonl", "oops\n" + read_file(here / "run/metrics.jsonl"));
  const Outcome outcome = shell("weft report run");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err,
              testing::AllOf(HasSubstr("run/trace.json: is cut short"), HasSubstr("run/run.json: has version 2"),
                             HasSubstr("run/metrics.jsonl:1: is no record")));
  const Json run = data_of("run/report.html")[0];
  EXPECT_EQ(run["notes"].size(), 3);
  EXPECT_EQ(run["metrics"]["curves"]["loss"].size(), 6);
}

TEST_F(Report, RefusesWhatIsNoRunAndOverwritesOnlyPages) {
  here.write("run/metrics.jsonl", "");
  expect_refusal("report", "RUN is missing");
  expect_refusal("report run nowhere", "nowhere: does not exist");
  expect_refusal("report llama_tied", "llama_tied: has neither metrics.jsonl nor run.json");
  expect_refusal("report run --out run/metrics.jsonl", "name a file that ends in .html");
  expect_refusal("report run --out text.txt/page.html", "name another place with --out");
}

}  // namespace
}  // namespace weft
