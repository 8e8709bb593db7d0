#include "weft/sharding/propagation.h"

#include "sharding/notation.h"
#include "support/scratch.h"
#include "weft/ops/activation.h"
#include "weft/ops/linear.h"
#include "weft/ops/slice.h"
#include "weft/ops/views.h"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Propagate : public testing::Test {
 protected:
  Tensor input(const std::string& name, Shape shape, std::string_view sharding = {}) {
    const Tensor tensor = graph.input(name, {.shape = std::move(shape)});
    if (!sharding.empty()) annotations.fix(tensor.id, sharding_from(mesh, sharding), "the rule for " + name);
    return tensor;
  }

  std::string sharding_of(Tensor tensor, Strategy strategy = Strategy::shardy) const {
    return to_string(mesh, propagate(graph, mesh, annotations, strategy).shardings[tensor.id]);
  }

  const Mesh mesh{{{"x", 5}, {"y", 4}}};
  Graph graph;
  Annotations annotations;
};

TEST_F(Propagate, GoesForwardAndBackwardAlongFactorsThatTheAxesDoNotDivide) {
  const Tensor weight = input("weight", {3, 7});
  const Tensor product = linear(input("batch", {1, 7}, "x,"), weight);
  add_bias(product, input("bias", {3}, "y"));
  EXPECT_EQ(sharding_of(product), "[{x}, {y}]");
  EXPECT_EQ(sharding_of(weight), "[{y}, {}]");
}

TEST_F(Propagate, CutsAnAxisInAReshapeAndJoinsItAgain) {
  const Tensor split = reshape(input("flat", {16}, "y"), {2, 8});
  EXPECT_EQ(sharding_of(split), "[{y:(1)2}, {y:(2)2}]");
  EXPECT_EQ(sharding_of(reshape(split, {16})), "[{y}]");
}

TEST_F(Propagate, ExtendsOnlyOpenDimensionsAndNeverByAReplicatedAxis) {
  const Tensor other = input("other", {20, 20});
  add(input("given", {20, 20}, "x,y"), other);
  annotations.values[other.id] = {.dims = {{.open = false}, {}}};
  EXPECT_EQ(sharding_of(other), "[{}, {y}]");
  annotations.values[other.id] = {.dims = {{}, {}}, .replicated = {{1, 2, 2}}};
  EXPECT_EQ(sharding_of(other), "[{x}, {y:(1)2}]");
}

TEST_F(Propagate, LetsTheLowerPriorityNumberWin) {
  const Tensor first = input("first", {20}, "x");
  const Tensor second = input("second", {20}, "y");
  const Tensor total = first + second;
  EXPECT_EQ(sharding_of(total), "[{}]");
  annotations.values[first.id].dims[0].priority = 1;
  EXPECT_EQ(sharding_of(total), "[{y}]");
  annotations.values[second.id].dims[0].priority = 2;
  EXPECT_EQ(sharding_of(total), "[{x}]");
}

TEST_F(Propagate, ConstrainsOneUseAndLeavesTheOthersFree) {
  const Tensor value = input("value", {20, 20}, "x,");
  const Tensor use = annotations.constrain_use(value, Annotation::closed(sharding_from(mesh, ",y"), "a constraint"));
  EXPECT_EQ(sharding_of(activate(Activation::relu, use)), "[{}, {y}]");
  EXPECT_EQ(sharding_of(activate(Activation::relu, value)), "[{x}, {}]");
}

TEST_F(Propagate, ByBytesKeepsTheSplitThatMovesLessWhereShardyGivesUp) {
  const Tensor total = input("coarse", {20, 20}, "y,") + input("fine", {20, 20}, "x,");
  EXPECT_EQ(sharding_of(total, Strategy::shardy), "[{}, {}]");
  EXPECT_EQ(sharding_of(total, Strategy::bytes), "[{x}, {}]");
}

TEST_F(Propagate, TracesAnAxisThroughOpsAndGroupsToItsAnnotation) {
  const Tensor weight = input("weight", {8, 7}, "y,");
  const Tensor product = linear(input("batch", {5, 7}, "x,"), weight);
  const Tensor twin = input("twin", {5, 8});
  const Tensor last = activate(Activation::relu, twin);
  annotations.groups = {{twin.id, product.id}};
  std::vector<std::tuple<ValueId, size_t, NodeId>> way;
  for (const Arrival& arrival : propagate(graph, mesh, annotations).trace(last.id, mesh.whole(1))) {
    way.emplace_back(arrival.value, arrival.dim, arrival.node);
  }
  EXPECT_THAT(way, ElementsAre(std::tuple(last.id, 1, 1), std::tuple(twin.id, 1, no_node), std::tuple(product.id, 1, 0),
                               std::tuple(weight.id, 0, no_node)));
}

TEST_F(Propagate, RefusesImpossibleAnnotationsByName) {
  const Tensor first = input("first", {20, 20}, "x,x");
  EXPECT_EQ(refusal([&] { sharding_of(first); }), "first: the axis x is used twice; correct the rule for first");
  annotations.values.clear();
  annotations.groups = {{input("left", {20}, "x").id, input("right", {20}, "y").id}};
  EXPECT_THAT(refusal([&] { sharding_of(first); }), HasSubstr("left and right: they are in one sharding group"));
  annotations.groups[0].push_back(first.id);
  EXPECT_THAT(refusal([&] { sharding_of(first); }), HasSubstr("differ in shape"));
}

}  // namespace
}  // namespace weft
