#include "cli/weft_process.h"

namespace weft {
namespace {

using testing::HasSubstr;

class Plan : public WeftTest {
 protected:
  /// Two ranks whose link is so slow that only a pipeline pays.
  Plan() {
    here.write("slow.toml", R"(version = 1
ranks_per_host = 2
peak_flops = 1e10
memory_bytes = 1e9
kernels.matmul.rate = 1e10
kernels.attention.rate = 5e9
kernels.stream.rate = 5e9
links.inside_host = {bandwidth = 1e7, interference = 1}
)");
  }

  const std::string job = "--model tiny --machine slow.toml --ranks 2 --batch 4 --seq 16";
};

TEST_F(Plan, RanksLayoutsAndItsFiguresAgree) {
  const Json result = weft("plan --model tiny --machine h100 --ranks 2 --batch 2 --seq 256 --tokens 512e3 --top 3");
  EXPECT_EQ(result["search"]["complete"], true);
  EXPECT_GE(result["search"]["simulated"], 3);
  ASSERT_EQ(result["candidates"].size(), 3);
  double previous = 0;
  for (const Json& candidate : result["candidates"]) {
    const double step_s = candidate["step_s"];
    EXPECT_GE(step_s, std::exchange(previous, step_s));
    EXPECT_DOUBLE_EQ(candidate["tokens_per_s"].get<double>() * step_s, 512);
    EXPECT_DOUBLE_EQ(candidate["days"].get<double>() * 86400, 1000 * step_s);
    EXPECT_EQ(candidate["fits"], true);
    uint64_t bytes = 0;
    for (const Json& kind : candidate["memory"]) bytes += kind.get<uint64_t>();
    EXPECT_EQ(candidate["peak_bytes"], bytes);
  }
  EXPECT_THAT(shell("weft plan --model tiny --machine a100").out, HasSubstr("simulated"));
}

TEST_F(Plan, TakesTheSkewOfRoutingFromARun) {
  const std::string plan =
      "plan --model mixtral-8x7b --machine h100 --memory 1000GiB --ranks 8 --batch 8 --seq 4096 --dp 8 --ep 8 --zero 1 "
      "--recompute none";
  here.write("metrics.jsonl", R"({"step": 1, "expert_load": [[9, 1, 1, 1, 1, 1, 1, 1]]})");
  const auto step_s = [&](const std::string& more) {
    return weft(plan + more)["candidates"][0]["step_s"].get<double>();
  };
  EXPECT_THAT(shell("weft " + plan).out, HasSubstr("usual skew"));
  const double usual_s = step_s("");
  EXPECT_LT(step_s(" --expert-load even"), usual_s);
  EXPECT_GT(step_s(" --expert-load ."), usual_s);
  expect_refusal("plan --model tiny --machine h100 --expert-load even", "the model has no experts");
}

TEST_F(Plan, ItsCommandRunsTheLayoutWithItsPredictionAndMemory) {
  const std::string name = "it's $(a) \"text\";.txt";
  fs::copy(here / "text.txt", here / name);
  const Json best =
      weft("plan " + job + R"( --steps 2 --no-save --out=-run --data 'it'\''s $(a) "text";.txt')")["candidates"][0];
  EXPECT_EQ(best["layout"]["pp"], 2);
  const std::string command = best["command"];
  const Outcome outcome = shell(command);
  ASSERT_EQ(outcome.status, 0) << command << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("predicted: "));
  const Json run = read_json(here / "-run/run.json");
  EXPECT_EQ(run["config"]["data"], Json::array({name}));
  EXPECT_DOUBLE_EQ(run["predicted_step_s"], best["step_s"]);
  for (const auto& option : best["layout"].items())
    EXPECT_EQ(run["config"][option.key()], option.value()) << option.key();
  EXPECT_EQ(weft("explain" + command.substr(command.find(" --")))["memory"]["total"], best["peak_bytes"]);
}

TEST_F(Plan, ExplainCountsTheSameBytesOnGpus) {
  for (const char* layout : {"--tp 2 --sp --pp 1 --dp 2 --zero 3", "--pp 4 --pipeline zb-h2 --recompute full",
                             "--pp 4 --pipeline zb-h1 --lora 4", "--cp 2 --pp 1 --precision fp8"}) {
    const Json plan =
        weft(fmt::format("plan --model tiny --machine h100 --ranks 4 --batch 16 --seq 256 --top 1 {}", layout));
    const Json& best = plan["candidates"][0];
    const std::string command = best["command"];
    const std::string explain = "explain" + command.substr(command.find(" --"));
    Json memory = best["memory"];
    memory["total"] = best["peak_bytes"];
    EXPECT_EQ(weft(explain + " --memory " + best["peak_bytes"].dump())["memory"], memory) << command;
    EXPECT_EQ(weft(explain + " --machine h100")["machine"]["limit_bytes"], plan["limit_bytes"]);
  }
}

TEST_F(Plan, LeavesAGpuHeadroom) {
  const std::string gpu = "device = 'gpu'\n" + read_file(here / "slow.toml");
  here.write("gpu.toml", gpu);
  here.write("shared.toml", "reserved_bytes = 2e8\n" + gpu);
  const std::string plan = "plan --model tiny --batch 1 --seq 16 --ranks 1 --dp 1 --tp 1 --pp 1 --machine ";
  EXPECT_EQ(weft(plan + "gpu.toml")["limit_bytes"], 1e9 * 31 / 32);
  EXPECT_EQ(weft(plan + "shared.toml")["limit_bytes"], 8e8);
  EXPECT_EQ(weft(plan + "gpu.toml --memory 1GB")["limit_bytes"], 1e9);
}

TEST_F(Plan, ExplainTakesTheDeviceAndTheLimitFromAProfile) {
  const std::string explain = "explain --model tiny --batch 4 --seq 16 ";
  EXPECT_EQ(weft(explain + "--machine h100")["memory"], weft(explain + "--device cuda")["memory"]);
  const std::string layout = " --pp 2 --micro-batch 1 --pipeline 1f1b";
  EXPECT_EQ(weft("explain " + job + layout)["machine"]["step_s"],
            weft("plan " + job + layout)["candidates"][0]["step_s"]);
  EXPECT_THAT(shell("weft explain " + job).out, HasSubstr("a rank may take"));
  expect_refusal(explain + "--machine h10", "did you mean h100?");
  expect_refusal(explain + "--machine h100 --device cpu", "implies cuda");
  expect_refusal(explain + "--machine slow.toml --dp 4", "no [links.between_hosts]");
  expect_refusal("explain --model gpt2-124m --batch 1 --seq 16 --machine slow.toml", "--machine slow.toml: has");
}

TEST_F(Plan, ItsRangeWidensWithHostsAndWithoutAFit) {
  const auto width = [&](const std::string& more) {
    const Json best = weft("plan --model tiny --batch 128 --seq 16 --tp 1 --pp 1 --cp 1 " + more)["candidates"][0];
    const double low = best["step_s_range"][0], high = best["step_s_range"][1], step_s = best["step_s"];
    EXPECT_LT(low, step_s);
    EXPECT_GT(high, step_s);
    EXPECT_NEAR(best["days_range"][1].get<double>() / best["days"].get<double>(), high / step_s, 1e-9);
    return (high - low) / step_s;
  };
  const double on_one_host = width("--machine h100 --ranks 8");
  EXPECT_LT(on_one_host, width("--machine h100 --ranks 128"));
  EXPECT_LT(on_one_host, width("--machine slow.toml --ranks 2"));
}

TEST_F(Plan, HardwareWithoutABackEndGetsNoDevice) {
  here.write("npu.toml", "device = 'gpu'\nhas_back_end = false\n" + read_file(here / "slow.toml"));
  const std::string plan = "plan --model tiny --machine npu.toml --memory 8GiB --ranks 2 --batch 4 --seq 16";
  const std::string text = shell("weft " + plan).out;
  EXPECT_THAT(text, HasSubstr("no back end"));
  EXPECT_THAT(text, testing::Not(HasSubstr("cuda")));
  const Json best = weft(plan)["candidates"][0];
  const std::string command = best["command"], options = command.substr(command.find(" --"));
  EXPECT_EQ(weft("explain" + options)["memory"]["total"], best["peak_bytes"]);
  expect_refusal("train --data text.txt" + options, "no back end");
  expect_refusal(plan + " --device cuda", "no back end");
}

TEST_F(Plan, ComparesSizesOnOneJob) {
  const std::string plan = "plan --model tiny --machine h100 --seq 256 --tp 1 --pp 1 --cp 1 --tokens 1e9 --ranks ";
  const Json sizes = weft(plan + "2 4")["sizes"];
  ASSERT_EQ(sizes.size(), 2);
  EXPECT_EQ(sizes[1], weft(plan + "4 --top 1"));
  EXPECT_EQ(sizes[0]["batch"], sizes[1]["batch"]);
  const Json& best = sizes[0]["candidates"][0];
  EXPECT_DOUBLE_EQ(best["gpu_hours"], 2 * 24 * best["days"].get<double>());
  EXPECT_THAT(shell("weft " + plan + "2 4").out, HasSubstr("time  GPU-hours"));
  expect_refusal(plan + "2 4 --trace-file trace.json", "several sizes");
  expect_refusal(plan + "2 3 --dp 2", "--ranks 3: is not");
}

TEST_F(Plan, ChoosesABatchAndSaysWhatItAssumed) {
  const std::string plan = "plan --model tiny --machine h100 --seq 256 --ranks 2 --dp 2 --steps 5";
  const Json chosen = weft(plan);
  EXPECT_EQ(chosen["batch"], 128);
  EXPECT_EQ(chosen["assumed"], Json({"batch", "precision", "optimizer", "memory"}));
  EXPECT_THAT(shell("weft " + plan).out, HasSubstr("not given: --batch 128 --precision bf16 --optimizer adamw"));
  EXPECT_THAT(chosen["candidates"][0]["command"].get<std::string>(), HasSubstr("--batch 128 "));
  // Training would lower a batch of 8 that its command leaves out.
  EXPECT_THAT(weft(plan + " --batch 8")["candidates"][0]["command"].get<std::string>(), HasSubstr("--batch 8 "));
}

TEST_F(Plan, ARampCountsItsOwnTokensAndTime) {
  const std::string plan = "plan --model tiny --machine slow.toml --seq 16 --micro-batch 1 --top 1 ";
  const auto seconds = [&](const std::string& more) {
    return 86400 * weft(plan + more)["candidates"][0]["days"].get<double>();
  };
  const std::string ramp = "--batch 8 --batch-ramp 10 2 ";
  EXPECT_EQ(weft(plan + ramp + "--steps 15")["tokens"], (10 * 2 + 5 * 8) * 16);
  EXPECT_EQ(weft(plan + ramp + "--tokens 960")["steps"], 15);
  EXPECT_EQ(weft(plan + ramp + "--tokens 33")["steps"], 2);
  EXPECT_NEAR(seconds(ramp + "--steps 15") / (seconds("--batch 2 --steps 10") + seconds("--batch 8 --steps 5")), 1,
              0.01);
  const std::string piped = "--pp 2 --pipeline 1f1b --steps 15 ";
  EXPECT_DOUBLE_EQ(seconds(piped + ramp), seconds(piped + "--batch 8"));
}

TEST_F(Plan, TheMfuOfARampCountsNoBlankSample) {
  for (const char* layout : {"--dp 2", "--pp 2"}) {
    const std::string run = layout[2] == 'd' ? "dp" : "pp";
    weft(
        fmt::format("train --model tiny --data text.txt --seq 16 --batch 4 --batch-ramp 1 1 --steps 2 --no-save "
                    "--no-shuffle --threads 1 --out {} {}",
                    run, layout));
    const std::vector<Json> steps = metrics(run);
    const auto work = [&](size_t at) {
      return steps.at(at)["mfu"].get<double>() * steps.at(at)["step_s"].get<double>();
    };
    EXPECT_NEAR(work(1) / work(0), 4, 1e-6) << layout;
  }
}

TEST_F(Plan, LayoutAutoFillsInOnlyWhatIsNotGiven) {
  const std::string train = "train " + job + " --threads 1 --data text.txt --steps 1 --no-save --layout auto";
  weft(train + " --out free --trace");
  EXPECT_EQ(read_json(here / "free/run.json")["config"]["pp"], 2);
  EXPECT_FALSE(read_json(here / "free/trace-predicted.json")["traceEvents"].empty());
  here.write("run.toml", "pp = 1\nmicro_batch = 1\n");
  weft(train + " run.toml --out held");
  const Json config = read_json(here / "held/run.json")["config"];
  EXPECT_EQ(config["pp"], 1);
  EXPECT_EQ(config["micro_batch"], 1);
}

TEST_F(Plan, SaysByHowMuchNothingFitsAndHowManyRanksWouldDo) {
  here.write("wide.json",
             R"({"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 1048576, "hidden_size": 8192,
                 "num_attention_heads": 32, "intermediate_size": 11008})");
  const std::string plan = "plan --model wide.json --machine a100 --batch 8 --seq 32 --ranks ";
  const Json result = weft(plan + "1");
  const Json& closest = result["candidates"].at(0);
  EXPECT_EQ(closest["fits"], false);
  EXPECT_EQ(result["shortfall"]["bytes"],
            closest["peak_bytes"].get<uint64_t>() - result["limit_bytes"].get<uint64_t>());
  const int fewest = result["shortfall"]["fewest_ranks"];
  EXPECT_EQ(weft(plan + std::to_string(fewest) + " --top 1")["candidates"][0]["fits"], true);
  EXPECT_EQ(weft(plan + std::to_string(fewest - 1))["candidates"][0]["fits"], false);
  EXPECT_THAT(shell("weft " + plan + "1").out, HasSubstr(fmt::format("The fewest ranks that would do are {}", fewest)));
}

TEST_F(Plan, NamesAnOptionThatMakesRoomWhereOnlySlowLayoutsFit) {
  // ZeRO moves all weights for every micro-batch, and the limit allows only the smallest.
  const std::string plan = "plan --model llama3-8b --machine rtx4090 --ranks 16 --dp 16 --batch 64 --seq 2048 --top 1";
  const Json cramped = weft(plan + " --memory 18GiB");
  const Json& faster = cramped["faster_with"];
  EXPECT_EQ(faster["flags"], "--optimizer-dtype int8");
  EXPECT_LT(faster["step_s"], cramped["candidates"][0]["step_s"].get<double>() / 3);
  const Json roomier = weft(plan + " --memory 18GiB --optimizer-dtype int8")["candidates"][0];
  EXPECT_EQ(roomier["fits"], true);
  EXPECT_EQ(roomier["step_s"], faster["step_s"]);
  EXPECT_EQ(roomier["command"], faster["command"]);
  EXPECT_THAT(shell("weft " + plan + " --memory 18GiB").out,
              HasSubstr("slow layouts fit. With --optimizer-dtype int8"));
  EXPECT_EQ(weft(plan + " --memory 21GiB")["faster_with"], nullptr) << "the micro-batch is the whole batch already";
}

TEST_F(Plan, OffloadsOnlyWhatTheHostHasRoomFor) {
  const auto plan = [&](double host_bytes, const char* flags) {
    here.write("gpus.toml", fmt::format(R"(version = 2
device = "gpu"
ranks_per_host = 2
peak_flops = 1e12
memory_bytes = 1e10
host_memory_bytes = {}
kernels = {{matmul.rate = 1e12, attention.rate = 1e12, stream.rate = 1e12}}
links.inside_host.bandwidth = 1e9
)",
                                        host_bytes));
    return fmt::format("plan --model tiny --machine gpus.toml --dp 2 --batch 2 --seq 16 --offload optimizer {}", flags);
  };
  const Json unchecked = weft(plan(0, "--zero 0"));
  EXPECT_TRUE(unchecked["host_limit_bytes"].is_null());
  const double whole = unchecked["candidates"][0]["host_bytes"];
  const Json lacking = weft(plan(1.5 * whole, "--zero 0"));
  EXPECT_EQ(lacking["candidates"][0]["fits"], false);
  EXPECT_EQ(lacking["shortfall"]["bytes"], 0);
  EXPECT_NEAR(lacking["shortfall"]["host_bytes"], whole / 4, 1);
  EXPECT_THAT(shell("weft " + plan(1.5 * whole, "--zero 0")).out, HasSubstr("more of the host's memory"));
  const Json candidates = weft(plan(1.5 * whole, ""))["candidates"];
  for (const Json& candidate : candidates) {
    EXPECT_EQ(candidate["fits"], true);
    EXPECT_GT(candidate["layout"]["zero"], 0);
  }
}

TEST_F(Plan, ItsTraceEndsWithItsStep) {
  const double step_s = weft("plan " + job + " --pp 2 --trace-file trace.json")["candidates"][0]["step_s"];
  const Json trace = read_json(here / "trace.json");
  double end = 0;
  for (const Json& event : trace["traceEvents"]) end = std::max(end, event.value("ts", 0.0) + event.value("dur", 0.0));
  EXPECT_NEAR(end, step_s * 1e6, 1);
}

TEST_F(Plan, RefusesWhatItCannotPlan) {
  const std::string plan = "plan --model tiny --machine ";
  expect_refusal(plan + "h10", "did you mean h100?");
  expect_refusal(plan + "text.txt", "text.txt:1:");
  expect_refusal(plan + "slow.toml --ranks 4", "no [links.between_hosts]");
  expect_refusal(plan + "h100 --ranks 8 --tp 3", "--ranks 8: is not");
  expect_refusal(plan + "h100 --ranks 8 --dp 2 --tp 1 --pp 1 --cp 1", "leave one of them out");
  expect_refusal(plan + "h100 --ranks 2 --pp 2 --pipeline 1f1 --vpp 2", "did you mean 1f1b?");
  expect_refusal(plan + "h100 --precision fp32", "implies bf16");
  expect_refusal(plan + "h100 --threads 2", "is a profile of GPUs");
  expect_refusal(plan + "h100 --tokens 1e9 --steps 5", "give only one");
  expect_refusal(plan + "h100 --trace-file absent/trace.json", "cannot write the trace");
  expect_refusal("train --model tiny --data text.txt --machine h100", "but --device is cpu");
}

}  // namespace
}  // namespace weft
