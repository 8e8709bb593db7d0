#include <fstream>
#include <nlohmann/json.hpp>

#include "sharding/notation.h"
#include "support/scratch.h"
#include "weft/base/json.h"
#include "weft/stablehlo/shard.h"

namespace weft {
namespace {

using testing::HasSubstr;

std::string shard_program(std::string_view text, bool json = false, Emit emit = Emit::comments) {
  const Scratch scratch;
  return shard_stablehlo(scratch.write("p.mlir", text), Strategy::shardy, json, emit);
}

Json shard_to_json(std::string_view text) { return parse_json(shard_program(text, true), "the output"); }

std::string replaced(std::string text, std::string_view old, std::string_view fresh) {
  for (size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + fresh.size())) {
    text.replace(at, old.size(), fresh);
  }
  return text;
}

/// Wraps ops that make %r from %a, which is split as [{x}, {y}]. T is their type.
std::string main_with(std::string_view ops) {
  return replaced(R"(sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @main(%a: T {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}) -> T {
)" + std::string(ops) +
                      "\nreturn %r : T\n}\n",
                  "T", "tensor<8x8xf32>");
}

std::string collectives_of(std::string_view text) {
  const Json output = shard_to_json(text);
  std::string list;
  for (const Json& collective : output["collectives"]) {
    list += collective["kind"].get<std::string>() + collective["axes"].dump() + collective["bytes"].dump() + " ";
  }
  return list;
}

constexpr std::string_view mlp = R"(sdy.mesh @mesh = <["data"=2, "model"=4]>
func.func @main(%x: tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {}]>},
                %up: tensor<8x32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}]>},
                %down: tensor<32x8xf32>) -> tensor<16x8xf32> {
  %0 = stablehlo.dot %x, %up : (tensor<16x8xf32>, tensor<8x32xf32>) -> tensor<16x32xf32>
  %1 = stablehlo.dot %0, %down : (tensor<16x32xf32>, tensor<32x8xf32>) -> tensor<16x8xf32>
  return %1 : tensor<16x8xf32>
}
)";

TEST(ShardStablehlo, PrintsTheProgramWithShardingsAndCollectives) {
  const std::string text = shard_program(mlp);
  EXPECT_THAT(text, HasSubstr("%down: tensor<32x8xf32>) -> tensor<16x8xf32> {  // %down: [{model}, {}]\n"));
  EXPECT_THAT(text, HasSubstr("-> tensor<16x32xf32>  // %0: [{data}, {model}]\n"));
  EXPECT_THAT(text, testing::EndsWith("//   all_reduce over {model}, 384 B: stablehlo.dot on line 6 makes %1, which "
                                      "goes from [{data}, {}] partial {model} to [{data}, {}]\n// In all: 384 B\n"));
  EXPECT_EQ(shard_to_json(text), shard_to_json(mlp));
}

TEST(ShardStablehlo, ReadsWindowsFilesAndLocationsLikePlainOnes) {
  EXPECT_EQ(shard_program("\xEF\xBB\xBF" + replaced(std::string(mlp), "\n", "\r\n")), shard_program(mlp));
  const std::string located = replaced(std::string(mlp), "xf32>\n", "xf32> loc(#loc1)\n") + "#loc1 = loc(unknown)";
  EXPECT_EQ(shard_to_json(located), shard_to_json(mlp));
}

TEST(ShardStablehlo, ACauseCitesTheInnermostSourceLineOrElseThatOfTheCall) {
  const std::string program = main_with(R"(%0 = sdy.reshard %a <@mesh, [{"x"}, {}]> : T loc(#op)
%r = call @f(%0) : (T) -> T loc("main.py":30:1))") +
                              R"(func.func private @f(%b: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %1 = sdy.reshard %b <@mesh, [{}, {}]> : tensor<8x8xf32> loc("library")
  return %1 : tensor<8x8xf32>
}
#inner = loc("layer.py":12:4 to :9)
#op = loc("jit(f)/mul"(callsite("f"(#inner) at "main.py":29:1))))";
  const Json collectives = shard_to_json(program)["collectives"];
  ASSERT_EQ(collectives.size(), 2);
  EXPECT_THAT(collectives[0]["cause"].get<std::string>(), HasSubstr("line 3 (layer.py:12) reads %a"));
  EXPECT_THAT(collectives[1]["cause"].get<std::string>(), HasSubstr("line 8 (main.py:30) reads %b"));
}

TEST(ShardStablehlo, TotalsCountTheTripsOfLoops) {
  const std::string loop = main_with(R"(%two = stablehlo.constant dense<2> : tensor<i32>
%nine = stablehlo.constant dense<9> : tensor<i32>
%r, %i, %n = stablehlo.while(%v = %a, %j = %two, %end = %nine) : T, tensor<i32>, tensor<i32> cond {
  %more = stablehlo.compare @test : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.return %more : tensor<i1>
} do {
  %0 = sdy.reshard %v <@mesh, [{"x"}, {}]> : T
  %1 = stablehlo.add %v, %v : T
  %next = stablehlo.@step : tensor<i32>
  stablehlo.return %1, %next, %end : T, tensor<i32>, tensor<i32>
})");
  const std::tuple<std::string_view, std::string_view, std::string_view, int> cases[] = {
      {"LT, %j, %end", "add %j, %two", "96 B x 4:", 384},     {"LE, %j, %nine", "add %end, %j", "96 B:", 96},
      {"GE, %j, %two", "subtract %j, %two", "96 B:", 96},     {"GT, %j, %end", "add %j, %two", "96 B x 0:", 0},
      {"LT, %j, %end", "multiply %j, %two", "96 B x ?:", 96}, {"LT, %j, %end", "add %j, %j", "96 B x ?:", 96},
  };
  for (const auto& [test, step, line, total] : cases) {
    const std::string program = replaced(replaced(loop, "@test", test), "@step", step);
    EXPECT_THAT(shard_program(program), HasSubstr(line)) << test << step;
    EXPECT_EQ(shard_to_json(program)["total_bytes"], total) << test << step;
  }
}

TEST(ShardStablehlo, SplitsTheBatchOfOpsThatNeedTheirLastDimensionWhole) {
  EXPECT_EQ(collectives_of(main_with("%r = chlo.erfc %a : T -> T")), "");
  for (const std::string_view op :
       {"%r, %i = chlo.top_k(%a, k = 8) : T -> (T, tensor<8x8xi32>)",
        "%r = stablehlo.pad %a, %z, low = [0, 1], high = [0, -1] : (T, tensor<f32>) -> T"}) {
    EXPECT_EQ(collectives_of(main_with("%z = stablehlo.constant dense<0.0> : tensor<f32>\n" + std::string(op))),
              R"(all_gather["y"]96 )")
        << op;
  }
}

TEST(ShardStablehlo, EmitsShardingsAsAttributesThatSayTheSame) {
  const std::string text = shard_program(mlp, false, Emit::mlir);
  EXPECT_THAT(text, HasSubstr(R"(%down: tensor<32x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"model"}, {}]>})"));
  EXPECT_THAT(text, HasSubstr(R"(%up {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"data"}, {"model"}]>]>} :)"));
  EXPECT_EQ(shard_to_json(text), shard_to_json(mlp));
}

TEST(ShardStablehlo, EmitsTheProgramOfOneDevice) {
  const std::string text = shard_program(mlp, false, Emit::partitioned);
  EXPECT_THAT(text, HasSubstr("stablehlo.dot %0, %1 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>"));
  EXPECT_THAT(text, HasSubstr("replica_groups = dense<[[0, 1, 2, 3], [4, 5, 6, 7]]>"));
  EXPECT_EQ(collectives_of(text), collectives_of(mlp));
}

TEST(ShardStablehlo, NamesWhatCannotBePartitioned) {
  const std::string plain = main_with("%r = stablehlo.tanh %a : T");
  const std::pair<std::string, std::string_view> cases[] = {
      {main_with(R"(%r = "my.op"(%a) : (T) -> T)"), "3:6: my.op cannot be partitioned: it is unknown"},
      {main_with("%r = stablehlo.custom_call @InspectSharding(%a) {has_side_effect = true} : (T) -> T"),
       "@InspectSharding cannot be partitioned: every device would repeat"},
      {main_with(R"(%0 = sdy.reshard %a <@mesh, [{}, {}], unreduced={"y"}> : T
%r = stablehlo.tanh %0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {}], unreduced={"y"}>]>} : T)"),
       "4:6: stablehlo.tanh cannot be partitioned: unreduced axes"},
      {replaced(plain, R"("y"=4)", R"("y"=3)"), "%a cannot be partitioned as [{x}, {y}]"},
      {replaced(plain, R"("y"=4)", R"("y"=4, "z"=65536)"), "a mesh of over 65536 devices"},
      {replaced(plain, R"("y"=4])", R"("y"=1], device_ids=[1, 0])"), "a mesh with device_ids"},
      {R"(sdy.mesh @other = <["x"=8]>)" + plain, "a program on 2 meshes"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT(refusal([&] { shard_program(test.first, false, Emit::partitioned); }), HasSubstr(test.second));
  }
}

TEST(ShardStablehlo, AgreesWithShardy) {
  const Json cases = read_json(fixture("shardy.json"));
  ASSERT_FALSE(cases.empty());
  for (const Json& test : cases) {
    const Json values = shard_to_json(test["program"].get<std::string>())["values"];
    for (const auto& answer : test["shardings"].items()) {
      const std::string& name = answer.key();
      const Json& found = values.at(values.contains(name) ? name : name.substr(0, name.find('@')));
      EXPECT_GT(std::ranges::count(answer.value(), found), 0) << test["topic"] << ": " << name << " is " << found;
    }
  }
}

TEST(ShardStablehlo, AnUnknownOpIsABarrierWithAWarning) {
  testing::internal::CaptureStderr();
  const Json output = shard_to_json(main_with(R"(%r = "my.op"(%a) : (T) -> T)"));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("p.mlir:3:6: my.op is unknown"));
  EXPECT_EQ(output["values"]["%r"].dump(), "[[],[]]");
  EXPECT_EQ(output["collectives"][0]["kind"], "all_gather");
}

TEST(ShardStablehlo, AnOpJoinsByGivingItsRule) {
  const std::string program = main_with(R"(%r = stablehlo.custom_call @f(%a) {sdy.sharding_rule =
      #sdy.op_sharding_rule<([i, j])->([k, i]) {i=8, j=8, k=8} reduction={j}, custom>} : (T) -> T)");
  EXPECT_EQ(shard_to_json(program)["values"]["%r"].dump(), R"([[],["x"]])");
  EXPECT_EQ(collectives_of(program), R"(all_reduce["y"]192 )");
}

TEST(ShardStablehlo, UnreducedAxesPutOffTheReduction) {
  const std::string program = main_with(R"(
%0 = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : (T, T) -> T
%1 = sdy.sharding_constraint %0 <@mesh, [{"x"}, {}], unreduced={"y"}> : T
%2 = stablehlo.add %1, %1 : T
%3 = sdy.sharding_constraint %2 <@mesh, [{"x"}, {}], unreduced={"y"}> : T
%r = sdy.reshard %3 <@mesh, [{"x"}, {"y"}]> : T)");
  EXPECT_EQ(shard_to_json(program)["unreduced"]["%2"].dump(), R"(["y"])");
  EXPECT_EQ(collectives_of(program), R"(all_gather["x"]32 reduce_scatter["y"]96 )");
}

TEST(ShardStablehlo, AManualComputationListsItsOwnCollectives) {
  const std::string program = main_with(R"(
%r = sdy.manual_computation(%a) in_shardings=[<@mesh, [{?}, {"y"}]>] out_shardings=[<@mesh, [{?}, {}]>]
    manual_axes={"y"} (%part: tensor<8x2xf32>) {
  %all = "stablehlo.all_gather"(%part) <{all_gather_dim = 1 : i64,
      replica_groups = dense<[[0, 1, 2, 3], [4, 5, 6, 7]]> : tensor<2x4xi64>}> : (tensor<8x2xf32>) -> T
  sdy.return %all : T
} : (T) -> T)");
  EXPECT_EQ(shard_to_json(program)["values"]["%all"].dump(), R"([["x"],[]])");
  EXPECT_EQ(collectives_of(program), R"(all_gather["y"]96 )");
}

TEST(ShardStablehlo, AxesCrossBetweenMeshesOnlyIfTheyAreAlike) {
  const std::string program = main_with(R"(%r = sdy.sharding_constraint %a <@other, [{?}, {?}]> : T)");
  EXPECT_EQ(shard_to_json(R"(sdy.mesh @other = <["x"=2, "y"=4]>)" + program)["values"]["%r"].dump(),
            R"([["x"],["y"]])");
  EXPECT_EQ(shard_to_json(R"(sdy.mesh @other = <["x"=8]>)" + program)["values"]["%r"].dump(), "[[],[]]");
}

TEST(ShardStablehlo, NamesThePlaceAndCauseOfAFault) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"%r = stablehlo.tanh %b : T", "p.mlir:3:21: %b is not defined"},
      {"%r = stablehlo.tanh %a", "3:6: stablehlo.tanh has no type"},
      {"%r = stablehlo.add %a : T", "3:6: stablehlo.add takes 2 operands"},
      {"%r = stablehlo.tanh %a : tensor<8x8xf32", "5:1: expected '>' to close the '<' at 3:32"},
      {"%r = stablehlo.tanh %a : tensor<?x8xf32>", "3:33: this size is dynamic"},
      {"%r = stablehlo.tanh %a : T oops", "3:42: did not expect 'oops'"},
      {"%a = stablehlo.tanh %a : T", "3:1: %a is defined twice"},
      {"%r = stablehlo.transpose %a, dims = [0, 0] : (T) -> T", "3:6: stablehlo.transpose does not fit"},
      {"%r = call @main(%a) : (T) -> T", "calls nest without end"},
      {"%r = call @absent(%a) : (T) -> T", "3:6: there is no function @absent"},
      {R"(%r = sdy.reshard %a <@mesh, [{"x"}, {"x"}]> : T)", "3:21: %r: the axis x is used twice"},
      {R"(%r = sdy.reshard %a <@mesh, [{"x"}]> : T)", "%r: the sharding has 1 dimensions"},
      {R"(%r = sdy.reshard %a <@mesh, [{"y":(1)3}, {}]> : T)", "the sub-axis y:(1)3 does not divide y"},
      {R"(%r = sdy.reshard %a <@mesh, [{"z"}, {}]> : T)", R"(3:31: the mesh has no axis "z"; use one of ["x", "y"])"},
      {R"(%r = sdy.reshard %a <@grid, [{}, {}]> : T)", "3:22: there is no mesh @grid"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT(refusal([&] { shard_program(main_with(test.first)); }), HasSubstr(test.second)) << test.first;
  }
  EXPECT_THAT(refusal([] { shard_program(""); }), HasSubstr("1:1: there is no function @main"));
  EXPECT_THAT(refusal([] { shard_program("ML\xefR"); }), HasSubstr("p.mlir"));
  EXPECT_THAT(refusal([] { shard_program(std::string(100000, '(')); }), HasSubstr("brackets nest"));
}

TEST(StableHloLimits, ManualAxesMustLieInTheMesh) {
  for (const std::string axes : {R"("x":(0)0)", R"("x":(4)4)", R"("x", "x")"}) {
    const std::string program = main_with(
        "%r = sdy.manual_computation(%a) in_shardings=[<@mesh, [{}, {}]>] out_shardings=[<@mesh, [{}, {}]>] "
        "manual_axes={" +
        axes + "} (%b: T) { sdy.return %b : T } : (T) -> T");
    EXPECT_THAT(refusal([&] { shard_program(program); }), HasSubstr("list axes of the mesh, each once")) << axes;
  }
}

TEST(StableHloLimits, TheBytesOfAHugeMeshDoNotOverflow) {
  const std::string program = replaced(main_with("%r = sdy.reshard %a <@mesh, [{}, {}]> : T"), R"("x"=2, "y"=4)",
                                       R"("x"=576460752303423487, "y"=2)");
  const Json collectives = shard_to_json(program)["collectives"];
  ASSERT_EQ(collectives.size(), 1);
  EXPECT_GT(collectives[0]["bytes"].get<int64_t>(), 0);
}

TEST(StableHloLimits, ShortTextCannotAskForEndlessWork) {
  std::string doubling = "func.func @f0() { return }\nfunc.func @main() { call @f60() : () -> ()\nreturn }\n";
  for (int level = 0; level < 60; ++level) {
    doubling += fmt::format("func.func @f{0}() {{ call @f{1}() : () -> ()\ncall @f{1}() : () -> ()\nreturn }}\n",
                            level + 1, level);
  }
  EXPECT_THAT(refusal([&] { shard_program(doubling); }), HasSubstr("has over 1000000 ops"));
  const std::string ones = replaced(std::string(65, '1'), "1", "1x");
  EXPECT_THAT(refusal([&] { shard_program(main_with("%r = stablehlo.iota dim = 0 : tensor<" + ones + "f32>")); }),
              HasSubstr("over 64 dimensions"));
}

TEST(ShardStablehlo, DamagedProgramsAreReadOrRefusedWithAPlace) {
  const Json cases = read_json(fixture("shardy.json"));
  const Scratch scratch;
  Dice dice(3);
  testing::internal::CaptureStderr();
  for (int trial = 0; trial < 1000; ++trial) {
    auto text = cases[dice.below(cases.size())]["program"].get<std::string>();
    const std::string piece = text.substr(dice.below(text.size()), dice.below(3));
    const size_t at = dice.below(text.size());
    std::ofstream(scratch / "p.mlir") << text.replace(at, dice.one_in(4) ? dice.below(80) : 1, piece);
    const Strategy strategy = dice.one_in(2) ? Strategy::bytes : Strategy::shardy;
    EXPECT_THAT(refusal([&] { shard_stablehlo(scratch / "p.mlir", strategy, false, static_cast<Emit>(trial % 3)); }),
                testing::ContainsRegex("p.mlir:[0-9]+:[0-9]+: |nothing was refused"))
        << text;
  }
  testing::internal::GetCapturedStderr();
}

}  // namespace
}  // namespace weft
