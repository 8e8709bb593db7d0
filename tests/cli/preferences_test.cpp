#include "cli/preferences.h"

#include "weft/base/error.h"

namespace weft {
namespace {

using Dpo = PreferenceTest;
using Grpo = PreferenceTest;
using testing::HasSubstr;

TEST_F(Dpo, TrainsAsPyTorchDoesOnEveryLayout) {
  for (const char* layout : {"", "--tp 2 --sp --pp 2", "--dp 3 --zero 3 --recompute full"})
    expect_pytorchs_run("dpo_llama3", layout);
  for (const char* mode : {"ring", "ulysses", "gather"})
    expect_pytorchs_run("dpo_qwen3", std::string("--cp 2 --cp-mode ") + mode);
  expect_pytorchs_run("dpo_mistral", "");
  expect_pytorchs_run("dpo_lfm2", "--cp 2");
}

TEST_F(Dpo, APromptIsComputedOnceWhereTheModelAllows) {
  write_records("data.jsonl", {{{"prompt", "0123456789"}, {"chosen", "a"}, {"rejected", "bc"}}});
  const std::string one = "--steps 1 --batch 1 --no-save --out ";
  EXPECT_EQ(weft(command("dpo_llama3") + one + "shared")["tokens"], 9 + 2 + 3);
  EXPECT_EQ(weft(command("dpo_lfm2") + one + "apart")["tokens"], 11 + 12);
}

TEST_F(Dpo, EveryFormOfAPairGivesTheSameNumbers) {
  const auto scores = [&](const std::string& file, const std::string& content, const std::string& flags = "") {
    here.write(file, content);
    fs::remove_all(here / "run");
    const Json result = weft(fmt::format(
        "train --model llama3 --objective dpo --data {} --steps 1 --batch 1 --no-save --out run {}", file, flags));
    return std::pair(result["logps/chosen"].get<double>(), result["logps/rejected"].get<double>());
  };
  const std::string user = R"({"role": "user", "content": "Q"})", yes = R"({"role": "assistant", "content": "yes"})",
                    no = R"({"role": "assistant", "content": "no"})";
  const auto plain = scores("a.jsonl", R"({"prompt": "Q", "chosen": "yes", "rejected": "no"})");
  EXPECT_NE(plain.first, plain.second);
  EXPECT_EQ(scores("a.jsonl", fmt::format(R"({{"prompt": [{}], "chosen": [{}], "rejected": [{}]}})", user, yes, no)),
            plain);
  EXPECT_EQ(scores("a.jsonl", fmt::format(R"({{"chosen": [{0}, {1}], "rejected": [{0}, {2}]}})", user, yes, no)),
            plain);
  EXPECT_EQ(scores("a.jsonl",
                   fmt::format(R"({{"prompt": "Q", "chosen": [{0}, {1}], "rejected": [{0}, {2}]}})", user, yes, no)),
            plain);
  EXPECT_EQ(scores("a.csv", "\xEF\xBB\xBFRejected;Question;Chosen\r\nno;Q;yes\r\n;;\r\n"), plain);
  EXPECT_EQ(scores("a.jsonl", R"({"chosen": "Q: yes", "rejected": "Q: no"})"),
            scores("a.jsonl", R"({"prompt": "Q: ", "chosen": "yes", "rejected": "no"})", "--chat-template none"));
}

TEST_F(Dpo, ResumesToTheBitWithItsReferenceKeptOrLost) {
  const std::string run = command("dpo_llama3") + "--steps 6 --optimizer muon --precision bf16 --out ";
  weft(run + "whole");
  for (const bool is_lost : {false, true}) {
    const std::string out = is_lost ? "lost" : "kept";
    weft(run + out + " --stop-after 2");
    if (is_lost) here.write(out + "/reference.bin", "cut short");
    const Outcome resumed = shell("weft " + run + out + " --resume");
    EXPECT_EQ(resumed.err.find("with the reference model") != std::string::npos, is_lost) << resumed.err;
    EXPECT_TRUE(same_weights("whole", out));
  }
}

TEST_F(Dpo, AnotherSeqKeepsThePlaceInThePairsAndAnotherObjectiveIsNoStart) {
  weft(command("dpo_llama3") + "--out run --stop-after 1");
  const Json result = weft(command("dpo_llama3") + "--out run --resume --seq 400 --allow-change seq");
  EXPECT_NEAR(result["loss"], expected["runs"]["dpo_llama3"]["steps"].back()["loss"], 2e-5);
  const std::string base = "train --model llama3 --steps 1 --batch 2 ";
  weft(base + "--data text.txt --seq 40 --out text");
  expect_refusal(base + "--data data.jsonl --objective dpo --out text --resume --allow-change objective data",
                 "whose reference would be --model");
  expect_refusal(base + "--data data.jsonl --out forgot", "train with --objective dpo");
}

TEST_F(Dpo, ASignalEndsTheScoringAndKeepsWhatIsDone) {
  write_records("many.jsonl", std::vector<Json>(20, {{"prompt", "a"}, {"chosen", "b"}, {"rejected", "c"}}));
  const std::string run =
      "weft train --model llama3 --objective dpo --data many.jsonl --batch 2 --epochs 1 --val-fraction 0 --threads 1 "
      "--dp 2 --out run --resume";
  // The pipe holds the run just before it scores, until the signal has come.
  const Outcome stopped = shell("mkdir run; mkfifo run/reference.bin; " + run +
                                " 2>log & timeout 60 sh -c \"exec 3>run/reference.bin; rm run/reference.bin; kill $!; "
                                "until grep -q stopping log; do sleep 0.01; done\"; wait; cat log");
  EXPECT_THAT(stopped.out, HasSubstr("scored 8 of them; add --resume"));
  EXPECT_THAT(shell(run).err, HasSubstr("scoring 12 pairs"));
  EXPECT_NEAR(metrics("run").front()["loss"], std::log(2), 1e-6);
}

TEST_F(Dpo, APromptUnderAnotherNameIsNotLostAndAnAnswerMayBeOneMessage) {
  const auto said = [](const char* role, const char* text) { return Json{{"from", role}, {"value", text}}; };
  write_records("a.jsonl", Json::array({{{"input", "Is it so?"}, {"chosen", "It is"}, {"rejected", "It was"}}}));
  write_records("b.jsonl", Json::array({{{"conversations", Json::array({said("human", "Is it so?")})},
                                         {"chosen", said("gpt", "It is")},
                                         {"rejected", said("gpt", "It was")}}}));
  const std::string run = "train --model llama3 --objective dpo --steps 1 --batch 1 --val-fraction 0 --no-save ";
  expect_refusal(run + "--data a.jsonl", "give --prompt-field input");
  EXPECT_EQ(weft(run + "--data a.jsonl --prompt-field input --out a")["grad_norm"],
            weft(run + "--data b.jsonl --out b")["grad_norm"]);
}

TEST_F(Dpo, TheReferenceOfTheFirstVersionIsRead) {
  weft(command("dpo_llama3") + "--out run --stop-after 1");
  fs::copy(fixture("stored/reference-1.bin"), here / "run/reference.bin", fs::copy_options::overwrite_existing);
  EXPECT_THAT(shell("weft " + command("dpo_llama3") + "--out run --resume").err,
              testing::Not(HasSubstr("reference model")));
  EXPECT_NEAR(metrics("run").back()["loss"], expected["runs"]["dpo_llama3"]["steps"].back()["loss"], 2e-5);
}

TEST_F(Dpo, TheReferenceIsTheStartingModelWithItsAdapter) {
  weft(command("dpo_llama3") + "--lora 2 --out first");
  EXPECT_NE(metrics("first").back()["rewards/margins"], 0);
  const Json again =
      weft(command("dpo_llama3") + "--adapter first/adapter --steps 1 --val-data data.jsonl --out second");
  EXPECT_NEAR(again["loss"], std::log(2), 1e-6);
  EXPECT_GT(again["val_rewards/margins"], 0);
}

TEST_F(Dpo, AnotherAdapterAtTheSamePathIsAnotherReference) {
  const std::string base = command("dpo_llama3"), run = base + "--adapter adapter --out run ";
  weft(base + "--lora 2 --out first");
  weft(base + "--lora 2 --steps 1 --out other");
  fs::copy(here / "first/adapter", here / "adapter");
  weft(run + "--stop-after 1");
  fs::copy(here / "other/adapter", here / "adapter",
           fs::copy_options::overwrite_existing | fs::copy_options::recursive);
  expect_refusal(run + "--resume", "adapter");
  // As if it had stopped before its first save.
  fs::remove_all(here / "run/checkpoints");
  fs::remove(here / "run/metrics.jsonl");
  weft(run + "--resume");
  EXPECT_NEAR(metrics("run").front()["loss"], std::log(2), 1e-6);
}

TEST_F(Dpo, SaysWhatItSkipsOrCutsAndRefusesWhatItCannotUse) {
  write_records("odd.jsonl", {{{"prompt", "a"}, {"chosen", std::string(30, 'b')}, {"rejected", "c"}},
                              {{"prompt", std::string(30, 'a')}, {"chosen", "b"}, {"rejected", "c"}},
                              {{"prompt", "a"}, {"chosen", nullptr}, {"rejected", "c"}}});
  const std::string run = "train --model llama3 --chat-template none --objective dpo --steps 1 --batch 1 --no-save ";
  EXPECT_THAT(shell("weft " + run + "--data odd.jsonl --seq 8").err,
              testing::AllOf(HasSubstr("line 3: records skipped"), HasSubstr("starts after --seq 8: 1"),
                             HasSubstr("pairs cut short")));
  here.write("bad.jsonl", R"({"prompt": "a", "chosen": "b", "rejectd": "c"})");
  expect_refusal(run + "--data bad.jsonl --out b", "bad.jsonl: line 1: the record has no field \"rejected\"");
  expect_refusal(run + "--data text.txt --out b", "text.txt: line 1");
  expect_refusal(run + "--data data.jsonl --beta 0", "nothing to learn");
  expect_refusal(run + "--data data.jsonl --generations 4", "--generations: is for --objective grpo");
  expect_refusal("train --model llama3 --data text.txt --beta 0.1", "--beta: is for --objective dpo or grpo");
}

TEST_F(Grpo, DrawsAndTrainsAsPyTorchDoesOnEveryLayout) {
  for (const char* layout : {"", "--tp 2 --sp --pp 2 --decode-batch 2", "--cp 2 --zero 3"})
    expect_pytorchs_run("grpo_llama3", layout);
  expect_pytorchs_run("grpo_lfm2", "--decode-batch 2");
  expect_pytorchs_run("grpo_qwen3_moe", "--dp 3 --ep 3 --zero 3");
}

TEST_F(Grpo, ResumesToTheBitAndLogsEachCompletionOnce) {
  const std::string run =
      command("grpo_llama3") + "--steps 5 --lora 2 --dora --beta 0.1 --precision bf16 --save-every 2 --out ";
  weft(run + "whole");
  EXPECT_NEAR(metrics("whole").front()["kl"], 0, 1e-3);
  EXPECT_GT(metrics("whole").back()["kl"], metrics("whole").front()["kl"]);
  weft(run + "parts --stop-after 3");
  shell("rm -r parts/checkpoints/*3; printf '{\"step\":2,\"exa' >>parts/rollouts.jsonl");
  weft(run + "parts --resume");
  EXPECT_TRUE(same_weights("whole", "parts"));
  EXPECT_EQ(rollouts("parts"), rollouts("whole"));
}

TEST_F(Grpo, ARewardThatFailsSavesTheRunAndShowsWhere) {
  const std::pair<std::string, std::string> faults[] = {{"raise ValueError('no good')", "line 5, in score"},
                                                        {"time.sleep(60)", "time.sleep(60)"},
                                                        {"return [1]", "returned 1 rewards for 6 completions"},
                                                        {"os._exit(0)", "Python has ended"}};
  for (const auto& [fault, message] : faults) {
    here.write("reward.py",
               fmt::format("import os, time\ncalls = []\ndef score(completions):\n  calls.append(print('noise'))\n"
                           "  if len(calls) == 3: {}\n  return map(len, completions)\n",
                           fault));
    fs::remove_all(here / "run");
    const Outcome outcome = shell("weft " + command("grpo_llama3") + "--ranks 2 --reward-timeout 2 --out run");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr(message), HasSubstr("the checkpoint of step 2 is kept")));
  }
  const std::string run =
      "train --model llama3 --data data.jsonl --objective grpo --completion-tokens 2 --out refused ";
  expect_refusal(run, "needs a --reward");
  expect_refusal(run + "--reward reward.py", "give FILE.py:NAME");
  expect_refusal(run + "--reward none.py:score", "there is no file none.py");
  expect_refusal(run + "--reward reward.py:scor", "has no function scor, only [score]");
  expect_refusal(run + "--reward exact", "has no column answer");
  expect_refusal(run + "--reward reward.py:score --seq 3", "leaves no room");
  here.write("refused/rollouts.jsonl", "The user's own");
  expect_refusal(run + "--reward reward.py:score", "rollouts.jsonl");
}

TEST_F(Grpo, LearnsFromTheBuiltInRewardAndSumsSeveral) {
  // The model soon finds that an empty answer is right.
  write_records("data.jsonl", {{{"prompt", "a"}, {"answer", ""}}, {{"prompt", "b"}, {"answer", nullptr}}});
  here.write("reward.py", "def short(completion_ids): return [-len(ids) / 10 for ids in completion_ids]");
  const Json result = weft(
      "train --model llama3 --data data.jsonl --val-data data.jsonl --objective grpo --reward exact reward.py:short "
      "--batch 2 --generations 32 "
      "--completion-tokens 2 --steps 25 --lr 0.03 --no-save --threads 1 --out run");
  EXPECT_LT(metrics("run").front()["rewards/exact/mean"], 0.3);
  EXPECT_GT(result["val_rewards/exact/mean"], 0.7);
  EXPECT_NEAR(result["reward"],
              result["rewards/exact/mean"].get<double>() / 2 + result["rewards/short/mean"].get<double>(), 1e-9);
  EXPECT_EQ(result["val_loss"], -result["val_reward"].get<double>());
}

TEST_F(Grpo, TakesRewardsAndColumnsAsTheyCome) {
  write_records("data.jsonl", {{{"prompt", "a"}, {"answer", 1}}, {{"prompt", "b"}, {"solution", 2}}});
  write_records("bare.jsonl", Json::array({{{"prompt", "c"}}}));
  here.write("one.py", "async def score(completions): return [1] * len(completions)");
  here.write("two.py",
             "def score(completions): return [2] * len(completions)\n"
             "def chat(completions): return [len(one[0]['content']) for one in completions]");
  const std::string run =
      "train --model llama3 --data data.jsonl --val-data bare.jsonl --objective grpo --batch 2 "
      "--generations 2 --completion-tokens 4 --threads 1 ";
  EXPECT_THAT(shell("weft " + run + "--steps 1 --reward exact --out exact").err,
              testing::AllOf(HasSubstr("none was given to any completion"), HasSubstr("validation reward")));
  EXPECT_EQ(metrics("exact").front()["targets"], 4 * metrics("exact").front()["completions/mean_length"].get<double>());
  const Json result = weft(run + "--steps 1 --reward one.py:score two.py:score --out run");
  EXPECT_EQ(result["rewards/score/mean"], 1);
  EXPECT_EQ(result["rewards/score_2/mean"], 2);
  // The earlier reward of 3 is no measure for this one.
  EXPECT_THAT(weft(run + "--steps 2 --reward one.py:score --resume --out run")["best_checkpoint"].get<std::string>(),
              testing::EndsWith("2"));
  EXPECT_THAT(shell("weft " + run + "--steps 1 --reward two.py:chat --out chat").err,
              HasSubstr("Each completion is a string"));
}

TEST_F(Grpo, CheckAndPlanKnowBothObjectives) {
  for (const std::string name : {"dpo_llama3", "grpo_llama3"})
    EXPECT_TRUE(weft("check" + command(name).substr(5) + "--tp 2 --pp 2")["same"]);
  EXPECT_TRUE(weft("check --model mixtral --objective grpo --completion-tokens 4 --seq 9 --dp 2 --ep 2")["same"]);
  const auto step_s = [&](const std::string& flags) {
    return weft("plan --model tiny --machine h100 --ranks 1 --batch 4 --seq 128 --top 1 " +
                flags)["candidates"][0]["step_s"]
        .get<double>();
  };
  EXPECT_GT(step_s("--objective dpo"), step_s(""));
  EXPECT_GT(step_s("--objective grpo --generations 2 --completion-tokens 100"), 5 * step_s("--objective dpo"));
}

using ValPrompts = WeftTest;

TEST_F(ValPrompts, ValidationPrintsTheAnswersThatTheModelWouldGive) {
  const std::string run =
      "train --model llama3 --data text.txt --seq 12 --batch 2 --steps 4 --eval-every 2 --val-fraction 0.2 --lr 0.03 "
      "--tp 2 --pp 2 ";
  const Outcome outcome = shell("weft " + run + "--val-prompts The warp --completion-tokens 5 --out asked");
  const std::string answer = weft("generate --model asked/model --prompt warp --temperature 0 --tokens 5")["text"];
  EXPECT_THAT(outcome.err, HasSubstr("> warp\n" + without_controls(answer)));
  weft(run + "--out silent");
  EXPECT_TRUE(same_weights("asked", "silent"));
}

}  // namespace
}  // namespace weft
