// Training through the CUDA device's code, beside the same run on the CPU.
#include <map>
#include <set>

#include "cli/pytorch_results.h"
#include "cuda/test_gpu.h"
#include "support/launcher_variables.h"

namespace weft {
namespace {

class CudaRun : public PyTorchParity {
 protected:
  CudaRun() { use_test_module(); }

  static std::string training(const std::string& model, const std::string& options) {
    return fmt::format(
        "train --model {} --tokenizer bytes --data text.txt --seq 12 --batch 4 --lr 1e-3 --eps 1e-3 --warmup 0 "
        "--val-fraction 0.1 --eval-batches 1 --threads 1 {} {}",
        model, options, options.find("--precision") == std::string::npos ? "--precision fp32" : "");
  }

  /// The CPU runs on one rank.
  void expect_the_cpus_run(const std::string& model, const std::string& options, const std::string& layout,
                           double tolerance = 1e-5) const {
    weft(training(model, options + " --out cpu"));
    weft(training(model, fmt::format("{} --device cuda {} --out gpu", options, layout)));
    for (const char* key : {"loss", "grad_norm", "val_loss"}) {
      const std::vector<Json> expected = metrics("cpu", key);
      const std::vector<Json> found = metrics("gpu", key);
      ASSERT_EQ(found.size(), expected.size());
      ASSERT_FALSE(found.empty());
      for (size_t i = 0; i < found.size(); ++i) {
        EXPECT_NEAR(found[i][key].get<double>() / expected[i][key].get<double>(), 1, tolerance) << key << " " << i;
      }
    }
    // A step moves a weight by up to 1e-3.
    EXPECT_LT(largest_difference(here / "gpu/model", here / "cpu/model"), std::min(tolerance, 5e-4));
  }

  /// How often the doubles logged each call.
  std::map<std::string, int> calls_of(const std::string& arguments) const {
    const Outcome outcome = shell("rm -rf log runs; WEFT_EMULATED_LOG=log weft " + arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    std::map<std::string, int> calls;
    std::istringstream lines(read_file(here / "log"));
    for (std::string line; std::getline(lines, line);) ++calls[line];
    return calls;
  }
};

struct RunCase {
  const char* name;
  const char* model;
  const char* layout;
  const char* options = "--steps 2";
  double tolerance = 1e-5;
};

std::ostream& operator<<(std::ostream& out, const RunCase& run) { return out << run.name; }

class CudaParity : public CudaRun, public testing::WithParamInterface<RunCase> {};

TEST_P(CudaParity, MatchesTheCpu) {
  expect_the_cpus_run(GetParam().model, GetParam().options, GetParam().layout, GetParam().tolerance);
}

// In the later steps graphs are captured and replayed.
INSTANTIATE_TEST_SUITE_P(
    GpuAlone, CudaParity,
    testing::Values(RunCase{"Llama", "llama3", "--ranks 1", "--steps 3"},
                    RunCase{"Gpt2", "gpt2", "--ranks 1", "--steps 3 --dropout 0.1"},
                    RunCase{"Mixtral", "mixtral", "--ranks 1", "--steps 3 --aux-loss 0.1"},
                    RunCase{"GptOss", "gpt_oss", "--ranks 1", "--steps 2"},
                    RunCase{"DeepSeek", "deepseek_v3", "--ranks 1", "--steps 2 --router-bias-rate 0.01"},
                    RunCase{"GraniteHybrid", "granite_hybrid", "--ranks 1", "--steps 2"},
                    RunCase{"Gemma4", "gemma4", "--ranks 1", "--steps 2"},
                    RunCase{"GemmaMuon", "gemma3", "--ranks 1", "--steps 2 --optimizer muon"},
                    RunCase{"Distill", "llama3", "--ranks 1", "--steps 2 --objective distill --teacher qwen3"},
                    RunCase{"LlamaInt4Base", "llama3", "--ranks 1", "--steps 2 --lora 2 --base-dtype int4"},
                    RunCase{"LlamaInt8Moments", "llama3", "--ranks 1", "--steps 3 --optimizer-dtype int8", 1e-4},
                    RunCase{"LlamaBf16", "llama3", "--ranks 1", "--steps 2 --precision bf16", 1e-2}),
    testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(
    GpuPair, CudaParity,
    testing::Values(
        RunCase{"LlamaTp", "llama3", "--ranks 2 --tp 2"},
        RunCase{"Gpt2Tp", "gpt2", "--ranks 2 --tp 2", "--steps 2 --dropout 0.1"},
        RunCase{"DistillTp", "llama3", "--ranks 2 --tp 2", "--steps 2 --objective distill --teacher mixtral"},
        RunCase{"MixtralTp", "mixtral", "--ranks 2 --tp 2"}, RunCase{"Qwen3NextRing", "qwen3_next", "--ranks 2 --cp 2"},
        RunCase{"LlamaRing", "llama3", "--ranks 2 --cp 2"}, RunCase{"MixtralEp", "mixtral", "--ranks 2 --ep 2"},
        RunCase{"MixtralFurtherRounds", "mixtral", "--ranks 4 --ep 4"},
        RunCase{"Gpt2Interleaved", "gpt2", "--ranks 2 --pp 2 --pipeline interleaved --micro-batch 1"},
        RunCase{"LlamaBf16Sp", "llama3", "--ranks 2 --tp 2 --sp", "--steps 2 --precision bf16", 1e-2}),
    testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(
    GpuFour, CudaParity,
    testing::Values(RunCase{"MixtralEpStages", "mixtral",
                            "--ranks 4 --ep 2 --pp 2 --pipeline zb-h1 --micro-batch 1 --recompute selective"},
                    RunCase{"LlamaZero3", "llama3", "--ranks 3 --zero 3"},
                    RunCase{"LlamaTpPp", "llama3", "--ranks 4 --tp 2 --pp 2 --micro-batch 1"}),
    testing::PrintToStringParamName());

using GpuAloneRun = CudaRun;

TEST_F(GpuAloneRun, TrainsWhatPyTorchTrains) {
  for (const char* model : {"qwen3", "mistral"}) {
    fs::remove_all(here / "run");
    expect_pytorchs_run(model, "--device cuda --ranks 1");
  }
}

TEST_F(GpuAloneRun, TakesBf16AndCudnnUnaskedForDocumentsWithDropout) {
  std::string run = training("llama3", "--precision auto --doc-mask --dropout 0.1 --steps 1 --eval-every 0 --no-save");
  run.replace(run.find("--seq 12"), 8, "--seq 16");
  weft(run + " --out cpu");
  const Outcome outcome = shell("weft " + run + " --device cuda --ranks 1 --out gpu");
  EXPECT_THAT(outcome.err, testing::HasSubstr("precision bf16, since a GPU"));
  EXPECT_NEAR(metrics("gpu").at(0)["loss"].get<double>() / metrics("cpu").at(0)["loss"].get<double>(), 1, 1e-2);
  EXPECT_THAT(outcome.err, testing::Not(testing::HasSubstr("slower kernel")));
}

TEST_F(CudaRun, Fp8TakesEachGenerationsScalesAndFollowsTheCpu) {
  here.write("wide.json", R"({"model_type": "llama", "vocab_size": 257, "hidden_size": 144, "intermediate_size": 32,
      "num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 16, "initializer_range": 0.1})");
  const std::string run = training("wide.json", "--precision fp8 --steps 1 --eval-every 0 --no-save");
  const double norm = weft(run + " --out cpu")["grad_norm"];
  for (const char* capability : {"90", "100"}) {
    const Outcome outcome = shell(fmt::format(
        "rm -rf log gpu; WEFT_EMULATED_LOG=log WEFT_EMULATED_CAPABILITY={} weft {} --device cuda --ranks 1 --out gpu",
        capability, run));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, testing::Not(testing::HasSubstr("some fp8")));
    EXPECT_THAT(read_file(here / "log"), testing::HasSubstr(" fp8 "));
    EXPECT_NEAR(metrics("gpu").at(0)["grad_norm"].get<double>() / norm, 1, 0.01) << capability;
  }
  EXPECT_THAT(shell("WEFT_EMULATED_CAPABILITY=80 weft " + run + " --device cuda").err,
              testing::HasSubstr("from Hopper on"));
}

TEST_F(GpuAloneRun, ExpertsInFp8FollowTheCpu) {
  const std::string run = training("mixtral", "--precision fp8 --steps 1 --eval-every 0 --no-save");
  const double norm = weft(run + " --out cpu")["grad_norm"];
  EXPECT_NEAR(weft(run + " --device cuda --ranks 1 --out gpu")["grad_norm"].get<double>() / norm, 1, 0.01);
}

// A GPU skips nothing, so it checks what a CPU skips.
TEST_F(GpuAloneRun, LongPromptsAndPaddingGiveTheCpusResult) {
  here.write("chats.jsonl", fmt::format(R"({{"prompt": "{}", "answer": "Yes, it is."}})", std::string(90, 'w')));
  const std::string run =
      "train --model llama3 --data chats.jsonl --prompt-field prompt --response-field answer --seq 208 --batch 1 "
      "--epochs 1 --precision fp32 --lr 0.01 --eps 0.01 --out ";
  weft(run + "cpu");
  weft(run + "gpu --device cuda --ranks 1");
  EXPECT_LT(largest_difference(here / "gpu/model", here / "cpu/model"), 1e-6);
}

TEST_F(CudaRun, ASlowKernelIsStatedOnceForAllRanks) {
  const std::string err = shell("weft " + training("llama3", "--device cuda --ranks 2 --steps 1 --no-save")).err;
  const std::string line = "warning: attention runs on Weft's slower kernel, since cuDNN's takes only bf16";
  EXPECT_THAT(err, testing::HasSubstr(line));
  EXPECT_EQ(err.find(line), err.rfind(line));
}

TEST_F(GpuAloneRun, ResumesToTheBitFromASaveMadeDuringAStep) {
  const std::string run = training("llama3", "--device cuda --ranks 1 --steps 3 --save-every 1");
  weft(run + " --out whole");
  fs::copy(here / "whole", here / "resumed", fs::copy_options::recursive);
  fs::remove_all(here / "resumed/model");
  std::set<fs::path> saved(fs::directory_iterator(here / "resumed/checkpoints"), {});
  ASSERT_EQ(saved.size(), 3);
  for (const fs::path& later : std::vector(std::next(saved.begin()), saved.end())) fs::remove_all(later);
  weft(run + " --out resumed --resume");
  EXPECT_TRUE(same_weights("whole", "resumed"));
}

TEST_F(GpuAloneRun, EvaluatesGeneratesAndChecksAsTheCpuDoes) {
  here.write("short.txt", read_file(here / "text.txt").substr(0, 40));
  const std::string eval = "eval --model llama3 --tokenizer bytes --data short.txt --seq 12";
  EXPECT_NEAR(weft(eval + " --device cuda")["loss"].get<double>(), weft(eval)["loss"].get<double>(), 1e-5);
  const std::string generate = "generate --model llama3 --tokenizer bytes --prompt abc --tokens 5 --temperature 0";
  EXPECT_EQ(weft(generate + " --device cuda")["tokens"], weft(generate)["tokens"]);
  EXPECT_EQ(shell("weft check --model llama3 --seq 8 --batch 2 --device cuda --ranks 1").status, 0);
}

TEST_F(CudaRun, AStaticStepIsGraphsAndTheHostWaitsOnlyForItsTwoResults) {
  const std::string run = training("llama3", "--device cuda --ranks 1 --micro-batch 2 --no-save --eval-every 0");
  std::map<std::string, int> before = calls_of(run + " --steps 2");
  std::map<std::string, int> after = calls_of(run + " --steps 3");
  EXPECT_EQ(after["wait"] - before["wait"], 2);
  EXPECT_EQ(after["graph"] - before["graph"], 2) << "one for each micro-batch, with the update in the last";
  EXPECT_EQ(after["upload"] - before["upload"], 1 + 2 * 6) << "the update's scalars, and each input of a micro-batch";
}

TEST_F(CudaRun, TheGpuHasWorkWhileTheHostFetchesTheExpertsCounts) {
  for (const auto& [ranks, recompute, fetches] : {std::tuple(1, "none", 1), {2, "none", 2}, {2, "full", 4}}) {
    // The routing is even enough that nothing overflows.
    const auto calls = [ranks = ranks, recompute = recompute](int micro_batches) {
      return training("mixtral", fmt::format("--device cuda --ranks {0} --ep {0} --micro-batch 2 --batch {1} --steps 1 "
                                             "--recompute {2} --no-save --eval-every 0",
                                             ranks, 2 * ranks * micro_batches, recompute));
    };
    std::map<std::string, int> one = calls_of(calls(1)), two = calls_of(calls(2));
    EXPECT_GT(one["drain"], 0) << "for the loss";
    EXPECT_EQ(two["drain"], one["drain"]) << ranks << " " << recompute;
    EXPECT_EQ(two["wait"] - one["wait"], 2 * ranks * fetches) << "for each of two layers, on each rank";
  }
}

TEST_F(CudaRun, EachStepOfARingInBf16GoesThroughCudnn) {
  std::string run = training("llama3", "--precision bf16 --steps 1 --eval-every 0 --no-save");
  run.replace(run.find("--seq 12"), 8, "--seq 16");
  weft(run + " --out cpu");
  auto calls = calls_of(run + " --device cuda --ranks 2 --cp 2 --out gpu");
  // Two layers, two ranks and two steps of the ring.
  EXPECT_EQ(calls["cudnnBackendExecute forward"], 8);
  EXPECT_EQ(calls["cudnnBackendExecute backward"], 8);
  for (const char* key : {"loss", "grad_norm"})
    EXPECT_NEAR(metrics("gpu", key).at(0)[key].get<double>() / metrics("cpu", key).at(0)[key].get<double>(), 1, 1e-2);
}

TEST_F(GpuAloneRun, RecomputeChangesNoBitThoughBiasesAreEpilogues) {
  for (const std::string mode : {"none", "selective", "full"})
    weft(training("gpt2",
                  fmt::format("--device cuda --ranks 1 --precision bf16 --steps 2 --recompute {0} --out {0}", mode)));
  EXPECT_TRUE(same_weights("none", "selective"));
  EXPECT_TRUE(same_weights("none", "full"));
}

TEST_F(CudaRun, RanksDefaultToTheGpusAndMfuToTheirPeak) {
  const Outcome outcome =
      shell("WEFT_EMULATED_GPUS=2 weft " +
            training("llama3", "--device cuda --steps 1 --no-save --eval-every 0 --layout auto --out a"));
  EXPECT_THAT(outcome.err, testing::HasSubstr("ranks 2, each on its Emulated GPU"));
  weft(training("llama3", "--device cuda --ranks 1 --precision bf16 --steps 1 --no-save --eval-every 0 --out b"));
  const auto flops_a_peak = [&](const char* run) {
    return metrics(run)[0]["mfu"].get<double>() * metrics(run)[0]["step_s"].get<double>();
  };
  // The double is an H100, whose data sheet gives 67 TFLOP/s in fp32 and 989 in bf16.
  EXPECT_NEAR(flops_a_peak("a") * 2 * 67 / (flops_a_peak("b") * 989), 1, 0.01);
}

TEST_F(CudaRun, JoinsAJobThatALauncherStarted) {
  const std::string run = training("llama3", "--device cuda --tp 2 --steps 1 --no-save --eval-every 0");
  const auto job = [&](const std::string& machine) {
    const LauncherVariables variables;
    return shell(fmt::format("{0} {1} RANK=1 weft {2} & {1} RANK=0 weft {2}; status=$?; wait; exit $status",
                             variables.exports(), machine, run));
  };
  const Outcome shared = job("WEFT_EMULATED_GPUS=1");
  EXPECT_EQ(shared.status, 2);
  EXPECT_THAT(shared.err, testing::HasSubstr("ranks 0 and 1 would share a GPU"));
  const Outcome apart = job("");
  EXPECT_EQ(apart.status, 0) << apart.err;
  EXPECT_THAT(job("LOCAL_RANK=5").err, testing::HasSubstr("ranks 0 and 1 would share a GPU"));
}

TEST_F(CudaRun, ARankThatWaitsInNcclNoticesThatItsPeerHasDied) {
  const LauncherVariables variables;
  const std::string run = training("llama3", "--device cuda --tp 2 --steps 100000 --no-save --eval-every 0 --out run");
  // Stopped first, so that the other is sure to be waiting for it.
  const Outcome outcome =
      shell(fmt::format("{0} RANK=1 weft {1} & peer=$!; (until [ -s run/metrics.jsonl ]; do sleep 0.05; done; sleep "
                        "0.1; kill -STOP $peer; sleep 1; "
                        "kill -KILL $peer) & RANK=0 timeout -s KILL 60 weft {1}",
                        variables.exports(), run));
  EXPECT_EQ(outcome.status, 1) << outcome.err;
  EXPECT_THAT(outcome.err, testing::ContainsRegex("error: .*rank 1"));
}

TEST_F(CudaRun, SaysWhatIsMissingAndNeverFallsBackToTheCpu) {
  const std::pair<std::string, std::string> cases[] = {
      {"WEFT_CUDA_MODULE=absent.so", "run `make cuda`"},
      {"WEFT_CUDA_MODULE=text.txt", "cannot load the module"},
      {"WEFT_EMULATED_DRIVER=0", "no NVIDIA driver"},
      {"WEFT_EMULATED_DRIVER=11040", "the driver supports CUDA 11.4"},
      {"WEFT_EMULATED_GPUS=0", "no GPU is visible"},
      {"WEFT_EMULATED_CAPABILITY=75", "compute capability 7.5"},
      {"WEFT_EMULATED_MEMORY=1000000000", "too little device memory"},
      {"WEFT_EMULATED_MEMORY=9000000000 WEFT_EMULATED_TAKEN=8999999000", "too little"}};
  for (const auto& [variables, message] : cases) {
    for (const std::string& command :
         {training("llama3", "--ranks 1"), training("llama3", "--ranks 2"),
          std::string("generate --model llama3 --tokenizer bytes --prompt a --tokens 1")}) {
      const Outcome outcome = shell(fmt::format("rm -rf runs; {} weft {} --device cuda", variables, command));
      EXPECT_EQ(outcome.status, 2) << variables << " " << command;
      EXPECT_THAT(outcome.err, testing::HasSubstr(message)) << command;
    }
  }
  expect_refusal(training("llama3", "--device cuda --ranks 9"),
                 "each of 9 ranks needs a GPU, but this machine shows 8");
  expect_refusal(training("llama3", "--device cuda --memory 81GiB"), "a GPU here has only");
}

TEST_F(CudaRun, RefusesTheModuleOfAnotherBuild) {
  std::string module = read_file(WEFT_EMULATED_MODULE);
  const std::string printed = shell("weft --version").out;
  const std::string version = printed.substr(printed.find_first_of("0123456789"), 5) + "-";
  for (size_t at = 0; (at = module.find(version, at)) != std::string::npos;) module[at] = 'x';
  here.write("other.so", module);
  const Outcome outcome = shell("WEFT_CUDA_MODULE=other.so weft " + training("llama3", "--device cuda"));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, testing::HasSubstr("belongs to Weft x"));
}

TEST_F(CudaRun, ALostPeerEndsTheJob) {
  const Outcome outcome =
      shell("WEFT_EMULATED_LOST_PEER=1 weft " + training("llama3", "--device cuda --ranks 2 --tp 2 --steps 3"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, testing::HasSubstr("NCCL failed in a transfer"));
}

}  // namespace
}  // namespace weft
