#include "weft/runtime/executor.h"

#include <gmock/gmock.h>

#include "weft/device/cpu/cpu_device.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/linear.h"
#include "weft/ops/map.h"
#include "weft/ops/slice.h"
#include "weft/ops/views.h"

namespace weft {
namespace {

using testing::ElementsAre;

/// Runs a graph over buffers of two floats on one rank.
class OneBlock : public testing::Test {
 protected:
  Tensor input(const std::string& name) { return graph.input(name, {DType::f32, {2}}); }

  void compile(const std::map<std::string, std::vector<float>>& inputs) {
    module.add_graph("block", ShardedGraph::replicated(graph));
    program = compile_program(module, 0);
    executor.emplace(program, *device, alone);
    executor->poison();
    for (const auto& [name, values] : inputs) executor->write(executor->buffer(name), std::as_bytes(std::span(values)));
  }

  std::vector<float> read(const std::string& name) {
    std::vector<float> values(2);
    executor->read(executor->buffer(name), std::as_writable_bytes(std::span(values)));
    return values;
  }

  Graph graph;
  Module module;
  Program program;
  std::unique_ptr<Device> device = make_cpu_device({.threads = 1});
  Communicator alone;
  std::optional<Executor> executor;
};

TEST_F(OneBlock, AnAccumulatorNeedsNoClearing) {
  const Tensor x = input("x");
  graph.output("sum", x * x, true);
  graph.output("sum", x, true);
  compile({{"x", {2, 3}}});
  executor->run("block");
  executor->run("block");
  EXPECT_THAT(read("sum"), ElementsAre(12, 24));
  executor->begin_accumulation();
  executor->run("block");
  EXPECT_THAT(read("sum"), ElementsAre(6, 12));
}

TEST_F(OneBlock, ABufferIsNotUpdatedWhileItsOldValueIsNeeded) {
  const Tensor x = input("x");
  const Tensor view = reshape(x, {2});
  graph.output("x", x + x);
  graph.output("y", view * view);
  compile({{"x", {2, 3}}});
  executor->run("block");
  EXPECT_THAT(read("x"), ElementsAre(4, 6));
  EXPECT_THAT(read("y"), ElementsAre(4, 9));
}

TEST_F(OneBlock, AValueIsNotOverwrittenInPlaceWhileAViewOfItLives) {
  const Tensor x = input("x");
  const Tensor square = x * x;
  const Tensor view = reshape(square, {2});
  graph.output("y", square * x + view);
  compile({{"x", {2, 3}}});
  executor->run("block");
  EXPECT_THAT(read("y"), ElementsAre(12, 36));
}

TEST_F(OneBlock, AResidualSumIsPartOfItsMatrixMatmul) {
  const Tensor x = input("x");
  graph.output("y", x + linear(x, graph.input("w", {DType::f32, {2, 2}})));
  compile({{"x", {2, 3}}, {"w", {1, 10, 100, 1000}}});
  executor->run("block");
  EXPECT_THAT(read("y"), ElementsAre(34, 3203));
  EXPECT_THAT(program.graphs.at("block"), testing::SizeIs(1));
}

}  // namespace
}  // namespace weft
