#include <gmock/gmock.h>

#include "weft/base/error.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/print.h"
#include "weft/graph/rewrite.h"
#include "weft/ops/activation.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/linear.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"

namespace weft {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor floats(Graph& graph, const std::string& name, const Shape& shape) {
  return graph.input(name, {DType::f32, shape});
}

TEST(Graph, RefusesInputsThatDoNotFitAndShowsThem) {
  Graph graph;
  const Tensor x = floats(graph, "x", {2, 3});
  EXPECT_THAT(
      [&] {
        linear(x, floats(graph, "w", {5, 4}));
      },
      ThrowsMessage<Error>("linear: inputs must have the form RI,OI->RO, but are f32[2, 3], f32[5, 4]"));
  EXPECT_THAT([&] { add(x, graph.input("ids", {DType::i32, {2, 3}})); }, ThrowsMessage<Error>(HasSubstr("i32[2, 3]")));
  Graph other;
  EXPECT_THAT([&] { add(x, floats(other, "y", {2, 3})); }, ThrowsMessage<Error>(HasSubstr("another graph")));
}

TEST(Graph, ASignatureGivesTheFactorRule) {
  Graph graph;
  EXPECT_EQ(linear(floats(graph, "x", {7, 2, 3}), floats(graph, "w", {5, 2, 3}), 2).shape(), (Shape{7, 5}));
  const FactorRule rule = graph.rule(graph.nodes()[0]);
  EXPECT_EQ(rule.operands[0][1], rule.operands[1][1]);
  EXPECT_EQ(rule.factors[rule.operands[0][2][0]].kind, FactorKind::reduction);
  EXPECT_EQ(rule.results[0], (TensorFactors{rule.operands[0][0], rule.operands[1][0]}));
}

TEST(Graph, ARewriteDropsWhatNoOutputNeeds) {
  Graph graph;
  const Tensor x = floats(graph, "x", {2});
  x* x;
  graph.output("y", add(x, x));
  Graph copy;
  rewrite(graph, copy, [](const Node&, const std::vector<Tensor>&) { return std::vector<Tensor>(); });
  EXPECT_EQ(to_string(copy), "%0: f32[2] = input x\n%1: f32[2] = add(%0, %0)\ny = %1\n");
}

TEST(Autodiff, KeepsWeightGradientsApartAndGivesOneTermForEachUse) {
  Graph graph;
  const Tensor x = floats(graph, "x", {2, 3});
  const Tensor w = floats(graph, "w", {3, 3});
  const Tensor seed = floats(graph, "dy", {2, 3});
  graph.enter({"layer"});
  const Tensor y = linear(activate(Activation::relu, linear(x, w)), w);
  const Gradients gradients = differentiate({y}, seed, {&w, 1}, add);
  for (const Tensor& term : gradients.terms[0]) graph.output("dw", term, true);
  EXPECT_EQ(to_string(graph), R"(%0: f32[2, 3] = input x
%1: f32[3, 3] = input w
%2: f32[2, 3] = input dy
%3: f32[2, 3] = linear(%0, %1) in layer
%4: f32[2, 3] = activate<relu>(%3) in layer
%5: f32[2, 3] = linear(%4, %1) in layer
%6: f32[3, 3] = linear_weight_grad(%2, %4) in layer (weight gradient)
%7: f32[2, 3] = linear<in_out>(%2, %1) in layer (input gradient)
%8: f32[2, 3] = activate_grad<relu>(%7, %3) in layer (input gradient)
%9: f32[3, 3] = linear_weight_grad(%8, %0) in layer (weight gradient)
dw += %6
dw += %9
)");
}

TEST(Autodiff, NamesAnOpThatHasNoGradient) {
  Graph graph;
  const Tensor logits = floats(graph, "logits", {2, 3});
  const Tensor result = sum_squares(logits);
  EXPECT_THAT(
      [&] {
        differentiate({result}, floats(graph, "seed", {}), {&logits, 1}, add);
      },
      ThrowsMessage<Error>("sum_squares has no gradient"));
}

struct Forgetful final : ElementwiseOp {
  std::string_view name() const override { return "forgetful"; }
  Signature signature() const override { return {"R,R->R,R"}; }
  void differentiate(Backward& backward) const override { backward.give(0, backward.gradient()); }
};

TEST(Autodiff, RefusesAnOpThatLosesAGradient) {
  const auto attempt = [](size_t result, size_t source) {
    Graph graph;
    const std::vector<Tensor> inputs = {floats(graph, "a", {2}), floats(graph, "b", {2})};
    const std::vector<Tensor> results = apply_op(Forgetful(), inputs);
    differentiate({result == 0 ? results[0] : results[0] + results[1]}, floats(graph, "seed", {2}),
                  {&inputs[source], 1}, add);
  };
  attempt(0, 0);
  EXPECT_THAT([&] { attempt(0, 1); }, ThrowsMessage<Error>(HasSubstr("forgetful")));
  EXPECT_THAT([&] { attempt(1, 0); }, ThrowsMessage<Error>(HasSubstr("forgetful")));
}

}  // namespace
}  // namespace weft
