#include <gmock/gmock.h>

#include <set>

#include "plan/requests.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

double parameter_count(const Model& model) {
  double count = 0;
  for (const Parameter& parameter : model.parameters()) count += static_cast<double>(element_count(parameter.shape()));
  return count;
}

TEST(Simulator, OneRankTakesItsFlopsOverTheRate) {
  const Prediction prediction = predict(request_for(small_llama(), 1, 4), {.micro_batch = 2});
  EXPECT_NEAR(prediction.step.step_s * 1e9 / prediction.step_flops, 1, 1e-9);
}

TEST(Simulator, NoKernelPassesThePeak) {
  PlanRequest request = request_for(small_llama(), 1, 4);
  request.machine.peak_flops = 5e8;
  const Prediction prediction = predict(request, {});
  EXPECT_NEAR(prediction.step_flops / prediction.step.step_s / 5e8, 1, 1e-9);
}

TEST(Simulator, RanksShareTheFlopsOnEveryEvenLayout) {
  const PlanRequest request = request_for(small_llama(), 2, 4);
  for (const LayoutOptions& layout :
       {LayoutOptions{.dp = 2}, LayoutOptions{.tp = 2, .sequence_parallel = true}, LayoutOptions{.cp = 2},
        LayoutOptions{.cp = 2, .cp_mode = ContextMode::ulysses}}) {
    const Prediction prediction = predict(request, {layout});
    EXPECT_NEAR(2 * prediction.step.step_s * 1e9 / prediction.step_flops, 1, 0.002);
  }
}

Model small_mixtral(int64_t experts = 8) {
  return make_model(Config::parse(R"({"model_type": "mixtral", "vocab_size": 64, "hidden_size": 32,
      "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2,
      "num_experts_per_tok": 2})",
                                  "test")
                        .with_count("num_local_experts", experts));
}

TEST(Simulator, ExpertsCostOnlyTheRowsThatAreRoutedToThem) {
  PlanRequest request = request_for(small_mixtral(), 4, 4);
  request.machine.expert_skew = {{{1, 1}}};
  const Prediction prediction = predict(request, {{.dp = 4, .ep = 4}});
  EXPECT_NEAR(4 * prediction.step.step_s * 1e9 / prediction.step_flops, 1, 1e-6);
}

TEST(Simulator, TheBusiestExpertRankSetsTheTime) {
  PlanRequest request = request_for(small_mixtral(), 4, 4);
  const auto step_s = [&](int ep) { return predict(request, {{.dp = 4, .ep = ep}}).step.step_s; };
  const double even_s = step_s(1), experts_s = 6.0 * 64 * 2 * 3 * 32 * 64 / 1e9;
  EXPECT_NEAR((step_s(4) - even_s) / experts_s, 0.25, 0.001);
  request.machine.expert_skew = {{{4, 3}}};
  EXPECT_NEAR((step_s(4) - even_s) / experts_s, 2 + 1.5 * 5 / 9, 1e-6) << "half of that load overflows";
  EXPECT_EQ(step_s(1), even_s);
}

TEST(Simulator, TheHostLaunchesEachExpertsMatmulOnceItHasTheCounts) {
  // Long attention puts the host far ahead, so without the wait no launch would show.
  PlanRequest request = request_for(small_mixtral(), 1, 1);
  request.machine.kernels["attention"].rate = 1;
  request.machine.kernels["matmul"].rate = request.machine.peak_flops = 1e24;
  request.machine.launch.kernel_s = 1;
  const auto launching_s = [&](int64_t experts) {
    request.model = small_mixtral(experts);
    return predict(request, {}).step.use.launching;
  };
  EXPECT_NEAR(launching_s(16) - launching_s(8), 8 * 9, 1e-3) << "three matmuls forward and six backward, for each";
}

TEST(Simulator, AThinMatmulIsNotAlsoSlowedAsASmallOne) {
  Machine machine = plain_machine();
  machine.device = "gpu";
  machine.kernels["matmul"] = {.rate = 1, .by_size = {{{1e3, 0.1}, {1e6, 1}}}, .by_depth = {{{1, 1e-3}, {100, 1}}}};
  const auto seconds = [&](double size, double depth, int64_t launches) {
    return work_seconds({.family = families::matmul, .size = size, .depth = depth, .launches = launches}, machine);
  };
  EXPECT_DOUBLE_EQ(seconds(1e3, 100, 1), 1e4);
  EXPECT_DOUBLE_EQ(seconds(1e3, 1, 1), seconds(1e6, 100, 1));
  EXPECT_DOUBLE_EQ(seconds(1e6, 100, 1000), 1000 * seconds(1e3, 100, 1));
}

TEST(Simulator, TheBusiestExpertRankGetsEachTokenOnceAtMost) {
  Machine machine = plain_machine();
  machine.inside_host.bandwidth = 1;
  machine.expert_skew = {{{4, 4}}};
  const auto busy_s = [&](int64_t choices) {
    return transfer_time({TransferPattern::all_to_all, 1, {4}, false, choices}, machine).busy_s;
  };
  EXPECT_DOUBLE_EQ(busy_s(0), 1);
  EXPECT_DOUBLE_EQ(busy_s(1), 4);
  EXPECT_DOUBLE_EQ(busy_s(2), 16.0 / 7);
}

TEST(Simulator, APipelineIdlesAsTheTextbookSays) {
  const PlanRequest request = request_for(small_llama(8, 1), 4, 8);
  const Prediction plain = predict(request, {{.pp = 4}});
  EXPECT_NEAR(plain.step.use.pipeline / plain.step.step_s, 3.0 / (8 + 3), 0.002);
  const Prediction interleaved = predict(request, {{.pp = 4, .pipeline = "interleaved"}});
  EXPECT_NEAR(interleaved.step.use.pipeline / interleaved.step.step_s, 1.5 / (8 + 1.5), 0.002);
}

TEST(Simulator, ARingSendsTheGradientsTwiceAndOverlapHidesThem) {
  PlanRequest request = request_for(small_llama(), 4, 4);
  request.machine.inside_host.bandwidth = 1e8;
  const double expected = 2 * 0.75 * 4 * parameter_count(request.model) / 1e8;
  EXPECT_NEAR(predict(request, {{.dp = 4}}).step.use.transfers / expected, 1, 1e-3);
  request.settings.overlap = Overlap::reordered;
  EXPECT_LT(predict(request, {{.dp = 4}}).step.use.transfers, 0.2 * expected);
  request.machine.inside_host.interference = 1;
  EXPECT_NEAR(predict(request, {{.dp = 4}}).step.use.transfers / expected, 1, 1e-3);
}

TEST(Simulator, AGroupUsesOneLinkForEachOfItsMembersOnAHost) {
  Machine machine = plain_machine();
  machine.between_hosts = {.latency_s = 1e-3, .bandwidth = 1e6};
  const auto time = [&](TransferPattern pattern, const std::vector<int>& ranks) {
    return transfer_time({pattern, 1e6, spread_of(ranks, 4)}, machine);
  };
  EXPECT_NEAR(time(TransferPattern::all_gather, {0, 1, 2, 3}).busy_s, 0, 1e-9);
  EXPECT_DOUBLE_EQ(time(TransferPattern::all_gather, {0, 4}).busy_s, 1);
  EXPECT_DOUBLE_EQ(time(TransferPattern::all_gather, {0, 1, 2, 3, 4, 5, 6, 7}).busy_s, 0.25);
  EXPECT_DOUBLE_EQ(time(TransferPattern::all_gather, {0, 1, 2, 3, 4, 5, 6, 7}).latency_s, 7e-3);
  EXPECT_DOUBLE_EQ(time(TransferPattern::all_to_all, {0, 1, 2, 3, 4, 5, 6, 7}).busy_s, 4.0 / 7);
}

TEST(Simulator, NarrowSumsCrossHostsInFp32OnWeftsOwnRoutesWhereThatSendsLess) {
  Machine machine = plain_machine();
  machine.between_hosts = {.bandwidth = 1};
  const auto busy_s = [&](int64_t members, bool is_narrow) {
    return transfer_time({TransferPattern::reduce_scatter, 1, {members, 2}, is_narrow}, machine).busy_s;
  };
  EXPECT_DOUBLE_EQ(busy_s(16, false), 0.125);
  EXPECT_DOUBLE_EQ(busy_s(16, true), 0.25);
  EXPECT_DOUBLE_EQ(busy_s(4, true), 2.0 / 3);
  machine.device = "gpu";
  EXPECT_DOUBLE_EQ(busy_s(16, true), 0.125);
}

TEST(Simulator, AnAllToAllOfSmallPiecesTakesAHopWithinItsHost) {
  Machine machine = plain_machine();
  machine.inside_host.latency_s = 1;
  machine.between_hosts = {.latency_s = 10, .bandwidth = 1};
  const auto latency_s = [&](int64_t members, double piece) {
    const double bytes = piece * static_cast<double>(members - 1);
    return transfer_time({TransferPattern::all_to_all, bytes, {members, 2}}, machine).latency_s;
  };
  EXPECT_DOUBLE_EQ(latency_s(8, 4096), 11);
  EXPECT_DOUBLE_EQ(latency_s(8, 4097), 10);
  EXPECT_DOUBLE_EQ(latency_s(4, 4096), 10);
}

TEST(Simulator, OnlyWhatLeavesARackTakesTheSlowestLink) {
  Machine machine = plain_machine();
  machine.hosts_per_rack = 2;
  machine.inside_rack = {.latency_s = 1e-6, .bandwidth = 100};
  machine.between_hosts = {.latency_s = 1e-3, .bandwidth = 1};
  const auto time = [&](TransferPattern pattern, const std::vector<int>& ranks) {
    return transfer_time({pattern, 1, spread_of(ranks, 4)}, machine);
  };
  using enum TransferPattern;
  EXPECT_DOUBLE_EQ(time(direct, {0, 4}).busy_s, 0.01);
  EXPECT_DOUBLE_EQ(time(direct, {0, 4}).latency_s, 1e-6);
  EXPECT_DOUBLE_EQ(time(direct, {4, 8}).busy_s, 1);
  EXPECT_DOUBLE_EQ(time(direct, {0, 8}).latency_s, 1e-3);
  EXPECT_DOUBLE_EQ(time(all_gather, {0, 4, 8, 12}).busy_s, 0.5);
  EXPECT_DOUBLE_EQ(time(all_gather, {0, 8, 16, 24}).busy_s, 1);
  EXPECT_DOUBLE_EQ(time(all_to_all, {0, 4, 8, 12}).busy_s, 2.0 / 3);
}

TEST(Simulator, TransfersOfTwoGroupsShareTheirLink) {
  using enum Activity::Kind;
  Machine machine = plain_machine();
  machine.inside_host.bandwidth = 1;
  const RankWorkload rank{{{collective, true, 0, 0}, {collective, false, 1, 1}, {await, false, 0}}, {{0, 3}}, {}, 2};
  const Workload workload{.transfers = {{.bytes = 10, .group = {2}}, {.bytes = 1, .group = {2}}}, .ranks = {rank}};
  EXPECT_DOUBLE_EQ(simulate_step(workload, machine, true).spans[0][1].end_s, 2);
}

TEST(Simulator, LaunchesShowOnlyIfKernelsAreShorter) {
  PlanRequest request = request_for(small_llama(), 1, 4);
  const double alone = predict(request, {}).step.step_s;
  request.machine.launch.kernel_s = 1e-6;
  EXPECT_LT(predict(request, {}).step.step_s, alone + 1e-5);
  request.machine.launch.kernel_s = 1;
  const auto [training, programs] = compile_candidate(request.model, request.settings, {});
  const SimulatedStep step = simulate_step(step_workload(programs, 4), request.machine, true);
  EXPECT_NEAR(step.step_s, static_cast<double>(step.spans[0].size()), 0.1);
}

TEST(Simulator, EveryScheduleEndsAndItsPartsAddUp) {
  PlanRequest request = request_for(small_llama(), 8, 14);
  request.machine.inside_host = {.latency_s = 1e-4, .bandwidth = 1e8, .interference = 0.3};
  request.machine.between_hosts = {.latency_s = 1e-3, .bandwidth = 1e7};
  request.machine.launch = {1e-4, 1e-4, 1e-5};
  request.machine.step_s = 0.01;
  request.settings.overlap = Overlap::chunked;
  for (const std::string& name : schedule_names()) {
    const SimulatedStep step = predict(request, {{.dp = 2, .tp = 2, .zero = 1, .pp = 2, .pipeline = name}, 2}).step;
    const TimeUse& use = step.use;
    EXPECT_NEAR(
        use.matmuls + use.attention + use.other_kernels + use.optimizer + use.transfers + use.pipeline + use.launching,
        step.step_s, 1e-9)
        << name;
  }
}

TEST(MixedPrecision, AParameterTakesEighteenBytesAndActivationsAboutHalf) {
  PlanRequest request = request_for(small_llama(), 2, 8);
  const Candidate candidate{{.dp = 2, .zero = 1}, 4};
  const MemoryUse full = predict(request, candidate).memory;
  request.settings.precision = Precision::mixed;
  const MemoryUse mixed = predict(request, candidate).memory;
  const double count = parameter_count(request.model);
  EXPECT_NEAR(static_cast<double>(mixed.weights) / count, 2, 0.01);
  EXPECT_NEAR(static_cast<double>(mixed.gradients) / count, 4, 0.01);
  EXPECT_NEAR(static_cast<double>(mixed.optimizer) / count, 12.0 / 2, 0.01);
  EXPECT_NEAR(static_cast<double>(mixed.activations) / static_cast<double>(full.activations), 0.51, 0.02);
}

TEST(MixedPrecision, WeightsAndActivationsTravelAsBf16AndGradientsAsF32) {
  const TrainingSettings settings{.batch = 4, .seq = 64, .overlap = Overlap::reordered, .precision = Precision::mixed};
  const LayoutOptions layout{.dp = 2, .tp = 2, .sequence_parallel = true, .zero = 3};
  const Program program = compile_candidate(small_llama(1), settings, {layout}).programs[0];
  std::map<std::string, std::set<DType>> types;
  for (const Instruction& instruction : program.graphs.at("micro_batch")) {
    const auto* collective = instruction.as<Collective>();
    if (collective == nullptr) continue;
    const std::string& cause = collective->cause;
    const std::string kind = cause.starts_with("writing gradient.")           ? "gradient"
                             : cause.starts_with("reading model.")            ? "weight"
                             : instruction.inputs[0].global.shape.size() == 3 ? "activation"
                                                                              : "statistic";
    types[kind].insert(instruction.inputs[0].global.dtype);
    types[kind].insert(instruction.outputs[0].global.dtype);
  }
  const std::set bf16{DType::bf16}, f32{DType::f32};
  EXPECT_EQ(types, (decltype(types){{"activation", bf16}, {"gradient", f32}, {"statistic", f32}, {"weight", bf16}}));
}

}  // namespace
}  // namespace weft
