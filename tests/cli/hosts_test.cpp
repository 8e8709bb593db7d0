// Jobs that mpirun starts, or that meet through a launcher's variables. All of them stay on loopback.
#include "support/launcher_variables.h"
#include "weft_process.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Joined : public WeftTest {
 protected:
  static constexpr const char* training = "train --model llama_tied --data text.txt --seq 32 --batch 4 --eval-every 2";
  static constexpr const char* mpirun = "mpirun --allow-run-as-root --oversubscribe --bind-to none";

  // Open MPI leaks, which would fail these tests under AddressSanitizer.
  Joined() { setenv("LSAN_OPTIONS", "detect_leaks=0", 1); }

  std::string variables() const { return variables_.exports(); }

  /// Two ranks under torchrun's variables. The last line of `out` has their exit codes.
  Outcome run_pair(const std::string& both, const std::string& second = "") const {
    return shell(
        fmt::format("{0} RANK=1 weft {1} {2} {3} & RANK=0 weft {1} {2}; first=$?; wait $!; echo exits $first $?",
                    variables(), training, both, second));
  }

  void expect_both_refuse(const std::string& both, const std::string& second, const std::string& message) const {
    const Outcome outcome = run_pair(both, second);
    EXPECT_THAT(outcome.out, HasSubstr("exits 2 2")) << second;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }

  std::string route_of(const std::string& run) const {
    return read_json(here / run / "run.json")["ranks"][1]["links"][0]["route"];
  }

  /// Signals rank 1, whose process id is in the file `victim`, once the job trains.
  static std::string strike(const char* signal) {
    return fmt::format("until [ -s run/metrics.jsonl ]; do sleep 0.05; done; kill -{} $(cat victim);", signal);
  }

 private:
  LauncherVariables variables_;
};

TEST_F(Joined, AllRoutesGiveTheSameWeights) {
  for (const std::string route : {"shm", "net", "mpi"}) {
    weft(fmt::format("{0} --steps 3 --dp 3 --pp 2 --zero 3 --transport {1} --out {1}", training, route));
    EXPECT_EQ(route_of(route), route);
    EXPECT_TRUE(same_weights("shm", route)) << route;
  }
}

TEST_F(Joined, MpirunsRanksShareMemoryOnOneHostAndPrintOneResult) {
  weft(fmt::format("{} --steps 3 --tp 2 --out local", training));
  for (const auto& [transport, route] : {std::pair("auto", "shm"), std::pair("net", "net")}) {
    const Outcome outcome = shell(fmt::format("{} -n 2 weft {} --steps 3 --tp 2 --transport {} --out {} --json", mpirun,
                                              training, transport, route));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(Json::parse(outcome.out)["step"], 3);
    EXPECT_EQ(route_of(route), route);
    EXPECT_TRUE(same_weights("local", route));
  }
}

TEST_F(Joined, TorchrunsVariablesMakeAJobThatStopsAndResumes) {
  weft(fmt::format("{} --steps 4 --ranks 2 --zero 1 --out local", training));
  EXPECT_THAT(run_pair("--steps 4 --zero 1 --out run --stop-after 2").out, HasSubstr("exits 0 0"));
  EXPECT_EQ(route_of("run"), "shm");
  expect_both_refuse("--steps 4 --out run", "", "already holds a run");
  EXPECT_THAT(run_pair("--steps 4 --zero 1 --out run --resume --transport net").out, HasSubstr("exits 0 0"));
  EXPECT_TRUE(same_weights("local", "run"));
}

TEST_F(Joined, ASignalToOneRankSavesOnAll) {
  const Outcome outcome =
      shell(fmt::format("{0} RANK=1 weft {1} --steps 1000000 --out run & echo $! >victim; RANK=0 weft {1} --steps "
                        "1000000 --out run & {2} wait $! && wait $(cat victim)",
                        variables(), training, strike("TERM")));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(weft("export run --out model")["step"], metrics("run").size());
}

TEST_F(Joined, DamageThatOneRankFindsMakesAllPassOver) {
  weft(fmt::format("{} --steps 4 --ranks 2 --zero 1 --save-every 2 --out local", training));
  for (const std::string file : {"rank-0.safetensors", "rank-1.safetensors"}) {
    shell("rm -rf run; cp -r local run; rm -r run/model");
    std::string shard = read_file(here / "run/checkpoints/step-4" / file);
    shard[shard.size() - 5000] ^= 1;
    here.write("run/checkpoints/step-4/" + file, shard);
    const Outcome outcome = run_pair("--steps 4 --zero 1 --out run --resume");
    EXPECT_THAT(outcome.out, HasSubstr("exits 0 0"));
    EXPECT_THAT(outcome.err, AllOf(HasSubstr(file + ": is damaged"), HasSubstr("from run/checkpoints/step-2")));
    EXPECT_TRUE(same_weights("local", "run"));
  }
  expect_both_refuse("--steps 4 --out run --resume --max-restarts 1", "", "only ranks that Weft starts itself");
}

TEST_F(Joined, RanksThatDifferRefuseAndSayHow) {
  here.write("other.txt", read_file(here / "text.txt").replace(100, 1, "#"));
  fs::copy(here / "llama_tied", here / "edited");
  edit_config("edited", {{"rms_norm_eps", 0.5}});
  expect_both_refuse("--steps 2 --lr 0.5", "--lr 0.25", "--lr: is 0.5 on rank 0, but 0.25 on rank 1");
  expect_both_refuse("--steps 2", "--data other.txt", "--data: is \"tokens with hash");
  expect_both_refuse("--steps 2", "--model edited", "rms_norm_eps");
  expect_both_refuse("--steps 2", "--model absent/folder/", "rank 1: ");
  expect_both_refuse("--steps 2", "--transport net", "--transport: differs");
  expect_both_refuse("--steps 2", "--ranks 3", "--ranks 3: but torchrun started 2");
  expect_both_refuse("--steps 2 --transport mpi", "", "without MPI");
}

TEST_F(Joined, OnlyARunThatSavesNeedsASharedFolder) {
  setenv("WEFT_TOKEN", "a secret", 1);
  expect_both_refuse("--steps 2 --out here", "--out there", "does not see rank 0's folder");
  EXPECT_THAT(run_pair("--steps 2 --no-save --out here", "--out there").out, HasSubstr("exits 0 0"));
  unsetenv("WEFT_TOKEN");
}

TEST_F(Joined, AProcessWithoutTheJobsSecretCannotJoin) {
  const Outcome outcome = shell(
      fmt::format("{0} RANK=0 weft {1} --steps 2 --out run & RANK=1 weft {1} --steps 2 --out own; stranger=$?; "
                  "RANK=1 weft {1} --steps 2 --out run; wait $!; echo exits $stranger $?; stat -c %a run/.job-secret",
                  variables(), training));
  EXPECT_THAT(outcome.out, HasSubstr("exits 2 0\n600\n"));
  EXPECT_THAT(outcome.err, HasSubstr("has another token than rank 1"));
}

TEST_F(Joined, ADeadRankIsNamedWithoutALauncher) {
  const Outcome outcome =
      shell(fmt::format("{0} RANK=1 weft {1} --steps 1000000 --out run & echo $! >victim; RANK=0 weft {1} --steps "
                        "1000000 --out run & {2} wait $!",
                        variables(), training, strike("KILL")));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("error: rank 1 has died"));
}

TEST_F(Joined, AFrozenRankIsNamedOverMpi) {
  here.write("rank.sh", fmt::format("[ $OMPI_COMM_WORLD_RANK = 1 ] && echo $$ >victim\n"
                                    "exec weft {} --steps 1000000 --transport mpi --peer-timeout 2 --out run\n",
                                    training));
  const Outcome outcome = shell(fmt::format("{} -n 2 sh rank.sh & {} wait $!", mpirun, strike("STOP")));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("rank 1 has shown no life for 2 s"));
}

TEST_F(Joined, ASlowRankIsNamedAndTheLinksAreRecordedWhileTheRunGoesOn) {
  const Outcome outcome = shell(fmt::format(
      R"sh(
      {0} RANK=1 weft {1} & slow=$!
      RANK=0 weft {1} 2>log &
      until [ -s run/metrics.jsonl ]; do kill -0 $slow || exit; sleep 0.05; done
      until grep -q 'rank 1 on .* is slow' log; do kill -STOP $slow || exit; sleep 0.05; kill -CONT $slow; sleep 0.01; done
      cp run/run.json live.json; kill $!; wait $! && wait $slow)sh",
      variables(),
      "train --model llama_tied --data text.txt --seq 32 --batch 4 --steps 1000000 --tp 2 --val-fraction 0 --out run"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json rank = read_json(here / "live.json")["ranks"][1];
  EXPECT_GT(rank["compute_s_per_step"], 0);
  EXPECT_GT(rank["links"][0]["sent_bytes_by_policy"]["bandwidth"], 0);
  EXPECT_GT(rank["links"][0]["sent_bytes_by_policy"]["latency"], 0);
}

TEST_F(Joined, BenchTransferReportsTimesAndLinks) {
  const Json report = weft("bench transfer --ranks 3 --largest 1");
  EXPECT_EQ(report["results"].size(), 10);
  EXPECT_EQ(report["results"][0]["op"], "send");
  EXPECT_EQ(report["ranks"][2]["links"].size(), 2);
  EXPECT_THAT(shell("weft bench transfer --largest 0 --transport mpi").out, HasSubstr("to rank 0 by mpi"));
  expect_refusal("bench transfer --ranks 1", "--ranks");
}

TEST_F(Joined, TheExampleRuns) {
  EXPECT_THAT(shell(fmt::format("{} -n 2 example_transfer", mpirun)).out,
              AllOf(HasSubstr("rank 0: sum 3, greeted by 1, notified of 42, cached 3"), HasSubstr("rank 1: sum 3")));
}

}  // namespace
}  // namespace weft
