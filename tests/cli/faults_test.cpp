// Signals, lost ranks and bad disks, met by real processes.
#include <unistd.h>

#include <csignal>

#include "cli/weft_process.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

class Faults : public WeftTest {
 protected:
  static constexpr const char* training =
      "train --model gpt2 --data text.txt --seq 12 --batch 5 --dropout 0.2 --schedule constant --warmup 2 --threads 1";

  /// Starts an endless job, and runs `mishap` once it has a checkpoint. That sees the launcher as $job, its ranks as
  /// $1, $2 and so on, and the function `step`. The status is the job's, or 99 if a rank outlives it.
  Outcome strike(const std::string& flags, const std::string& mishap, const std::string& wrapper = "") const {
    return shell(fmt::format(R"sh(
        {} setsid env --default-signal=INT weft {} --steps 9999999 --out run {} & job=$!
        step() {{ grep -c grad_norm run/metrics.jsonl; }}
        lives() {{ grep -qs '^State:.[^Z]' /proc/$1/status; }}
        await() {{ until eval "$1"; do lives $job || exit 98; sleep 0.01; done; }}
        await 'ls -d run/checkpoints/step-* >/dev/null 2>&1'
        set -- $(cat /proc/$job/task/$job/children)
        {}
        wait $job; status=$?
        for rank; do
          tries=0
          while lives $rank; do [ $((tries += 1)) -lt 1000 ] || exit 99; sleep 0.01; done
        done
        exit $status)sh",
                             wrapper, training, flags, mishap));
  }

  int64_t logged_steps() const { return std::stoll(shell("grep -c grad_norm run/metrics.jsonl").out); }

  /// The run goes on from a checkpoint, and ends as one that nothing has happened to.
  void expect_nothing_lost(const std::string& layout) const {
    const int64_t steps = logged_steps() + 2;
    const std::string run = fmt::format("{} {} --steps {}", training, layout, steps);
    weft(run + " --out run --resume");
    EXPECT_THAT(read_file(here / "stderr"), HasSubstr("resuming from"));
    weft(run + " --out whole");
    EXPECT_TRUE(same_weights("run", "whole"));
    const std::vector<Json> records = metrics("run");
    ASSERT_EQ(records.size(), steps);
    for (int64_t step = 1; step <= steps; ++step) EXPECT_EQ(records[step - 1]["step"], step);
    shell("rm -r run whole");
  }

  /// Permissions bind root only once it has given up the right to override them.
  static std::string without_privilege() {
    return geteuid() == 0 ? "setpriv --inh-caps=-dac_override --bounding-set=-dac_override" : "";
  }
};

TEST_F(Faults, ASignalSavesTheStepThatItMeetsWhoeverGetsIt) {
  const std::pair<std::string, std::string> cases[] = {{"--ranks 1", "kill -TERM $job"},
                                                       {"--ranks 2", "kill -TERM $job"},
                                                       {"--ranks 4 --pp 2 --zero 1", "kill -INT -$job"},
                                                       {"--ranks 2", "kill -TERM $2"}};
  for (const auto& [layout, mishap] : cases) {
    const Outcome outcome = strike(layout + " --save-every 7 --json", mishap);
    ASSERT_EQ(outcome.status, 0) << mishap << outcome.err;
    EXPECT_EQ(Json::parse(outcome.out)["stopped"], true);
    EXPECT_THAT(outcome.err, HasSubstr(fmt::format("saved run/checkpoints/step-{};", logged_steps())));
    EXPECT_FALSE(fs::exists(here / "run/model"));
    expect_nothing_lost(layout);
  }
}

TEST_F(Faults, ASignalSavesEvenIfItHasEndedTheReaderOfTheLog) {
  shell(
      fmt::format("mkfifo log; weft {} --ranks 2 --steps 9999999 --eval-every 1 --save-every 0 --out run 2>log & "
                  "grep -q validation log; kill $!; wait",
                  training));
  EXPECT_EQ(weft("export run --out model")["step"], logged_steps());
}

TEST_F(Faults, ASecondSignalEndsAJobThatCannotSave) {
  const Outcome outcome =
      strike("--ranks 2 --save-every 3", "kill -STOP $2; while kill $job; do sleep 0.2; lives $job || break; done");
  EXPECT_EQ(outcome.status, 128 + SIGTERM);
  expect_nothing_lost("--ranks 2");
}

TEST_F(Faults, UnderSlurmASecondSigtermLetsTheSaveFinish) {
  const Outcome outcome =
      strike("--ranks 2 --save-every 3", "kill -STOP $2; kill $job; sleep 0.2; kill $job; sleep 0.2; kill -CONT $2",
             "SLURM_STEP_ID=0");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(weft("export run --out model")["step"], logged_steps());
}

TEST_F(Faults, AKilledLauncherLeavesNoProcessAndNoSharedMemory) {
  // Memory that has no name goes with the last process.
  const Outcome outcome = strike("--ranks 3 --save-every 1", "cat /proc/$job/maps /proc/$1/maps; kill -KILL $job");
  EXPECT_EQ(outcome.status, 128 + SIGKILL);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("memfd:"), testing::Not(ContainsRegex("/dev/shm|SYSV"))));
  expect_nothing_lost("--ranks 3");
}

TEST_F(Faults, AStoppedRankIsNamedWithItsPlace) {
  const Outcome outcome = strike("--ranks 3 --save-every 5 --peer-timeout 1", "kill -STOP $2");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("rank 1 has shown no life for 1 s"),
                                 ContainsRegex("rank 1 was .*, in step [0-9]+"), HasSubstr("is kept")));
  expect_nothing_lost("--ranks 3");
}

TEST_F(Faults, AJobComesBackAsOftenAsItMay) {
  const std::string kill_twice = R"(
      for restart in 1 2; do
        kill -KILL $(cut -d' ' -f1 /proc/$job/task/$job/children)
        await "[ \$(grep -c 'resuming from' stderr) = $restart ]"
      done
      kill -KILL $(cut -d' ' -f1 /proc/$job/task/$job/children))";
  for (const std::string layout : {"--ranks 1", "--ranks 2 --tp 2"}) {
    const Outcome outcome = strike(layout + " --save-every 2 --max-restarts 2", kill_twice);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("restart 2 of 2"), HasSubstr("error: rank 0 died of signal 9")));
    expect_nothing_lost(layout);
  }
}

TEST_F(Faults, TheWatchdogBringsBackASingleRankThatIsStuck) {
  // While it reports, a rank may take any time, so it is stopped again until that meets it at work.
  const Outcome outcome = strike("--save-every 2 --max-restarts 1 --stuck-timeout 1", R"(
      until grep -q 'restart 1' stderr; do kill -CONT $1; sleep 0.05; kill -STOP $1; sleep 1.5; done
      await "grep -q 'resuming from' stderr"
      kill $job)");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, ContainsRegex("rank 0 has been stuck for 1 s, .*, in step [0-9]+"));
  expect_nothing_lost("");
}

TEST_F(Faults, AFullDiskEndsTheRunAndKeepsTheCheckpoints) {
  // One rank's file of a coming checkpoint is the device that is always full.
  const Outcome outcome = strike("--ranks 2 --save-every 1", R"(
      kill -STOP $1 $2
      draft=run/checkpoints/.draft-$(($(step) + 5))
      mkdir $draft && ln -s /dev/full $draft/rank-1.safetensors
      kill -CONT $1 $2)");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("rank-1.safetensors: cannot write: No space left on device; free some"),
                                 HasSubstr("is kept")));
  EXPECT_THAT(shell("ls -A run/checkpoints").out, testing::Not(HasSubstr("draft")));
  expect_nothing_lost("--ranks 2");
}

TEST_F(Faults, AFileSystemThatFillsUpLosesNothing) {
  const std::string mount = "mkdir -p small; unshare -Urm sh -c 'mount -t tmpfs -o size=1m none small && {}'";
  if (shell(fmt::format(fmt::runtime(mount), "true")).status != 0) GTEST_SKIP() << "this user may mount nothing";
  const Outcome outcome = shell(fmt::format(
      fmt::runtime(mount),
      fmt::format("weft {} --steps 99 --save-every 1 --keep-checkpoints 99 --out small/run; echo $?; cp -r small/run .",
                  training)));
  EXPECT_EQ(outcome.out, "1\n");
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("No space left on device"), HasSubstr("is kept")));
  expect_nothing_lost("");
}

TEST_F(Faults, ALimitOnFileSizesGivesAnErrorInPlaceOfASignal) {
  const Outcome outcome = shell(fmt::format("ulimit -f 100; weft {} --steps 1 --out run", training));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("File too large"), HasSubstr("nothing was saved yet")));
}

TEST_F(Faults, AReadOnlyFolderEndsTheRunAndRefusesTheNext) {
  const Outcome outcome = strike("--ranks 2 --save-every 3", "chmod a-w run/checkpoints", without_privilege());
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("Permission denied"), HasSubstr("is kept")));
  for (const char* folder : {"run/checkpoints", "run"}) {
    const Outcome refused = shell(fmt::format("chmod a-w {}; {} weft {} --steps 9999999 --out run --resume", folder,
                                              without_privilege(), training));
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.err, HasSubstr(fmt::format("{}: cannot write there: Permission denied", folder)));
  }
  EXPECT_EQ(shell(without_privilege() + " weft export run --out model").status, 0);
  shell("chmod u+w run run/checkpoints");
  expect_nothing_lost("--ranks 2");
}

TEST_F(Faults, ACutShardAndAFlippedBitAreNamedAndPassedOver) {
  const std::string run = fmt::format("{} --ranks 2 --zero 1 --steps 6 --save-every 2", training);
  weft(run + " --out whole");
  shell("cp -r whole run; rm -r run/model; truncate -s -4 run/checkpoints/step-6/rank-1.safetensors");
  std::string shard = read_file(here / "run/checkpoints/step-4/rank-0.safetensors");
  shard[shard.size() - 1000] ^= 1;
  here.write("run/checkpoints/step-4/rank-0.safetensors", shard);
  weft(run + " --out run --resume");
  EXPECT_THAT(read_file(here / "stderr"), AllOf(HasSubstr("step-6/rank-1.safetensors: is cut off"),
                                                HasSubstr("step-4/rank-0.safetensors: is damaged"),
                                                HasSubstr("resuming from run/checkpoints/step-2")));
  EXPECT_TRUE(fs::exists(here / "run/checkpoints/damaged-step-6/rank-1.safetensors"));
  EXPECT_TRUE(same_weights("run", "whole"));
  EXPECT_EQ(metrics("run").size(), 6);
}

TEST_F(Faults, RestartsNeedCheckpointsAndLocalRanks) {
  expect_refusal(fmt::format("{} --max-restarts 1 --no-save", training), "which --no-save forbids");
  expect_refusal(fmt::format("{} --max-restarts 1 --transport mpi", training), "only ranks that Weft starts itself");
}

TEST_F(Faults, EachNoticeOfABatchSystemSaves) {
  for (const std::string notice : {"HUP", "USR1", "USR2", "XCPU"}) {
    fs::remove_all(here / "run");
    const Outcome outcome = strike("--save-every 50", "kill -" + notice + " $job", "env --default-signal=HUP");
    EXPECT_THAT(outcome.err, HasSubstr(fmt::format("saved run/checkpoints/step-{};", metrics("run").size()))) << notice;
  }
}

TEST_F(Faults, AHangUpUnderNohupIsIgnored) {
  const Outcome outcome = strike(
      "--save-every 50", "kill -HUP $job; at=$(step); await '[ $(step) -gt $((at + 200)) ]'; kill $job", "nohup");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(Faults, ATokenFileThatChangesDuringTheRunIsAnError) {
  for (const char* change : {"truncate -s 10 tokens.bin", "printf xx | dd of=tokens.bin conv=notrunc"}) {
    shell("rm -rf run tokens.*; weft prepare --data text.txt --out tokens");
    const Outcome outcome = strike("--data tokens --save-every 50", change);
    EXPECT_EQ(outcome.status, 1) << change;
    EXPECT_THAT(outcome.err, HasSubstr("tokens.bin"));
  }
}

}  // namespace
}  // namespace weft
