// The tools of a long run: branches, cooldowns, skipped steps and data, and stopping early.
#include "cli/weft_process.h"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class LongRun : public WeftTest {
 protected:
  std::vector<Json> column(const std::string& run, const std::string& key) const {
    std::vector<Json> values;
    for (const Json& record : metrics(run, key)) values.push_back(record[key]);
    return values;
  }

  std::vector<Json> skipped_steps(const std::string& run) const {
    std::vector<Json> steps;
    for (const Json& record : metrics(run, "skipped_samples")) steps.push_back(record["step"]);
    return steps;
  }

  std::string listing(const std::string& folder) const {
    return shell("find " + folder + " -type f | sort | xargs cksum").out;
  }

  const std::string base = "train --model llama3 --data text.txt --seq 8 --batch 2 ";
};

TEST_F(LongRun, ABranchWithACooldownHasTheBitsOfARunThatWasPlannedSo) {
  const std::string start = base + "--lr 0.003 --warmup 2 --dropout 0.1 ";
  const std::string cooldown = "--steps 30 --schedule wsd --wsd-steps 10 --wsd-shape minus-sqrt --min-lr 0 ";
  weft(start + "--steps 24 --schedule constant --save-every 20 --out trunk");
  weft(start + cooldown + "--out planned");
  const std::string trunk = listing("trunk");
  const std::string branch = base + cooldown + "--resume-from trunk/checkpoints/step-20 --resume ";
  weft(branch + "--out branch");
  EXPECT_TRUE(same_weights("branch", "planned"));
  for (const char* key : {"loss", "lr", "grad_norm"}) EXPECT_EQ(column("branch", key), column("planned", key));

  // The same command goes on from the branch's own checkpoint, even once the trunk is gone.
  weft(branch + "--out relaunched --stop-after 25");
  EXPECT_EQ(listing("trunk"), trunk);
  fs::remove_all(here / "trunk");
  EXPECT_THAT(shell("weft " + branch + "--out relaunched").err, HasSubstr("from relaunched/checkpoints/step-25"));
  EXPECT_TRUE(same_weights("relaunched", "planned"));
}

TEST_F(LongRun, ABranchNeverTakesAnotherRunsFolder) {
  weft(base + "--steps 3 --save-every 1 --out trunk");
  const std::string from = base + "--resume-from trunk/checkpoints/step-";
  weft(from + "1/ --out one --dp 2 --stop-after 2");
  const std::string before = listing("trunk one");
  expect_refusal(from + "1 --out one", "already holds a run");
  expect_refusal(from + "2 --out one --resume", "holds a branch of");
  expect_refusal(from + "2 --out trunk --resume", "is the run that --resume-from branches from");
  expect_refusal(base + "--resume-from one/checkpoints/step-2 --out trunk --resume", "holds a run of its own");
  expect_refusal(from + "3 --out new", "give more --steps");
  expect_refusal(from + "9 --out new", "there is no such folder");
  expect_refusal(from + "1 --out new --seed 5", "add --allow-change seed");
  expect_refusal(base + "--resume-from trunk --out new", "such as trunk/checkpoints/step-3");
  EXPECT_EQ(listing("trunk one"), before);
  weft(from + "1 --out new --seed 5 --allow-change seed");
}

TEST_F(LongRun, AnOutlierChangesNothingOnAnyLayoutOrAcrossAResume) {
  // A step takes 8 letters, and the 21st predicts some that the model has learned never to expect.
  here.write("spike.txt", std::string(164, 'a') + "XYZW" + std::string(80, 'a'));
  const std::string run =
      "train --model llama3 --data spike.txt --seq 4 --batch 2 --no-shuffle --val-fraction 0 --lr 0.03 --warmup 0 "
      "--schedule constant --max-skips 0 --skip-outliers 8 ";
  weft(run + "--steps 23 --out whole");
  ASSERT_THAT(skipped_steps("whole"), ElementsAre(21));
  weft(run + "--steps 20 --out before");
  weft(run + "--steps 21 --out after");
  EXPECT_TRUE(same_weights("before", "after"));
  weft(run + "--steps 21 --skip-outliers 0 --out unguarded");
  EXPECT_FALSE(same_weights("before", "unguarded"));

  weft(run + "--steps 23 --out before --resume");
  EXPECT_TRUE(same_weights("before", "whole"));
  bf16_units.clear();
  for (const char* layout : {"--precision fp32 --pp 2 --tp 2", "--precision bf16 --dp 2 --zero 1 --optimizer muon"}) {
    shell("rm -rf split");
    weft(run + layout + " --steps 20 --out split");
    weft(run + layout + " --steps 21 --out split --resume");
    EXPECT_THAT(skipped_steps("split"), ElementsAre(21)) << layout;
    EXPECT_EQ(largest_difference(here / "split/model", here / "split/model-step-20"), 0) << layout;
  }
}

TEST_F(LongRun, SkippedDataIsPassedOverOnce) {
  // At this learning rate, a loss tells which samples a step took.
  const std::string run = base + "--lr 0 --val-fraction 0 ";
  weft(run + "--steps 8 --save-every 2 --keep-every 2 --out all");
  const std::vector<Json> all = column("all", "loss");
  const std::string skipping = run + "--steps 5 --out some --resume ";
  weft(skipping + "--resume-from all/checkpoints/step-2 --skip-data 3 4 5 5 --stop-after 3");
  weft(skipping);
  EXPECT_THAT(column("some", "loss"), ElementsAre(all[0], all[1], all[4], all[5], all[7]));
  expect_refusal(skipping + "--skip-data 2 2", "is already past step 2");
  expect_refusal(run + "--steps 5 --skip-data 6 7 --out new", "but the run has 5");
  expect_refusal(run + "--skip-data 3 --out new", "give pairs");

  // A run that counts epochs keeps its samples too.
  weft(run + "--epochs 0.1 --skip-data 1 3 --stop-after 2 --out epochs");
  weft(run + "--out epochs --resume");
  EXPECT_GT(column("epochs", "targets").back(), 0);
}

TEST_F(LongRun, PatienceEndsTheRunAndTheBestCheckpointIsExported) {
  here.write("a.txt", std::string(200, 'a'));
  // The more of that text the model learns, the worse it predicts another.
  const std::string run =
      "train --model llama3 --data a.txt --val-data text.txt --eval-batches 1 --seq 8 --batch 2 --lr 0.03 --warmup 0 "
      "--steps 40 --eval-every 4 --resume ";
  const Json result = weft(run + "--patience 2 --export best --dp 2 --out whole");
  EXPECT_EQ(result["step"], 12);
  EXPECT_EQ(result["stopped_early"], true);
  EXPECT_FALSE(result.contains("stopped"));
  EXPECT_EQ(weft(run + "--patience 2 --no-save --dp 2 --out unsaved")["stopped_early"], true);
  weft("export whole/checkpoints/step-4 --out best");
  EXPECT_EQ(largest_difference(here / "whole/model", here / "best"), 0);

  weft(run + "--patience 2 --stop-after 9 --out parts");
  for (int launch = 0; launch < 2; ++launch) EXPECT_EQ(weft(run + "--out parts")["step"], 12);
  EXPECT_GT(largest_difference(here / "parts/model", here / "best"), 1e-3);
  EXPECT_EQ(weft(run + "--patience 3 --out parts")["step"], 16);
  expect_refusal(base + "--patience 2 --val-fraction 0", "--patience: needs validation");
  expect_refusal(base + "--export best --no-save", "--no-save forbids");
}

TEST_F(LongRun, TokensAndAShareOfWarmupBecomeSteps) {
  weft(base + "--tokens 150 --warmup 0.25 --lr 0.003 --stop-after 4 --out run");
  EXPECT_EQ(weft(base + "--resume --out run")["tokens"], 160);
  EXPECT_EQ(column("run", "lr").at(2), 0.003);
  EXPECT_EQ(weft(base + "--resume --tokens 176 --out run")["step"], 11);
  expect_refusal(base + "--resume --tokens 999 --batch 4 --allow-change batch --out run", "--tokens: cannot count");
  expect_refusal(base + "--tokens 99 --steps 3", "give only one");
  expect_refusal(base + "--tokens 99 --objective dpo", "cannot be counted ahead");
  expect_refusal(base + "--warmup 2.5", "or a share below 1");
}

}  // namespace
}  // namespace weft
