#include <gtest/gtest.h>

#include <map>

#include "sharding/notation.h"
#include "weft/base/region.h"
#include "weft/ops/embedding.h"
#include "weft/ops/linear.h"
#include "weft/ops/slice.h"
#include "weft/ops/views.h"
#include "weft/sharding/op_sharding.h"
#include "weft/sharding/reshard_plan.h"

namespace weft {
namespace {

TEST(Mesh, NumbersRanksRowMajorWithSubAxesInside) {
  const Mesh mesh({{"x", 2}, {"y", 6}});
  const AxisRef major{1, 1, 2};
  const AxisRef minor{1, 2, 3};
  EXPECT_EQ(mesh.part_of(10, Axes{major}), 1);
  EXPECT_EQ(mesh.part_of(10, Axes{minor, mesh.whole(0)}), 3);
  EXPECT_EQ(mesh.group_of(10, Axes{major, mesh.whole(0)}), (std::vector{1, 4, 7, 10}));
  EXPECT_EQ(mesh.name_of(replicated_axes(mesh, {{{minor}}})), "{x, y:(1)2}");
}

TEST(Sharding, FaultsAreNamed) {
  const Mesh mesh({{"x", 2}, {"y", 6}});
  EXPECT_EQ(find_fault(mesh, sharding_from(mesh, "x,y"), 2), "");
  EXPECT_EQ(find_fault(mesh, sharding_from(mesh, "x,|x"), 2), "the axis x is used twice");
  EXPECT_EQ(find_fault(mesh, sharding_from(mesh, "x"), 2), "the sharding has 1 dimensions and the tensor has 2");
  EXPECT_EQ(find_fault(mesh, {{{{1, 1, 2}}, {{1, 3, 2}}}}, 2), "the axes y:(1)2 and y:(3)2 overlap");
  EXPECT_EQ(find_fault(mesh, {{{{1, 1, 4}}}}, 1), "the sub-axis y:(1)4 does not divide y, which has size 6");
}

std::string plan_text(std::string_view from, std::string_view to) {
  const Mesh mesh({{"x", 2}, {"y", 2}, {"z", 4}});
  std::string text;
  for (const ReshardStep& step : plan_reshard(sharding_from(mesh, from), sharding_from(mesh, to))) {
    text += (text.empty() ? "" : " ") + std::string(to_string(step.kind)) + mesh.name_of(step.axes);
  }
  return text;
}

TEST(ReshardPlan, UsesTheTextbookCollectives) {
  EXPECT_EQ(plan_text("x,", "x,"), "");
  EXPECT_EQ(plan_text("x,", "xy,z"), "slice{y, z}");
  EXPECT_EQ(plan_text("xy,z", "x,"), "all_gather{y, z}");
  EXPECT_EQ(plan_text("x,", ",x"), "all_to_all{x}");
  EXPECT_EQ(plan_text("x,z", "y,z"), "permute{x, y}");
  EXPECT_EQ(plan_text(",|xz", ","), "all_reduce{x, z}");
  EXPECT_EQ(plan_text("y,|xz", "yx,z"), "reduce_scatter{x, z}");
  EXPECT_EQ(plan_text(",|xy", ",|yz"), "all_reduce{x} make_partial{z}");
}

TEST(ReshardPlan, MovesDataWhileThePartsAreSmallest) {
  EXPECT_EQ(plan_text(",|xz", "z,y"), "slice{y} reduce_scatter{z} all_reduce{x}");
  EXPECT_EQ(plan_text("z,|x", ","), "all_reduce{x} all_gather{z}");
  EXPECT_EQ(plan_text("x,", "z,"), "slice{z} permute{x, z} all_gather{x}");
}

TEST(ReshardPlan, CountsTheBytesOfRingCollectives) {
  const Mesh mesh({{"z", 4}});
  const auto bytes = [&](std::string_view from, std::string_view to) {
    return reshard_bytes(mesh, {.shape = {16, 16}}, sharding_from(mesh, from), sharding_from(mesh, to));
  };
  EXPECT_EQ(bytes(",", "z,"), 0);
  EXPECT_EQ(bytes("z,", ","), 768);
  EXPECT_EQ(bytes(",|z", "z,"), 768);
  EXPECT_EQ(bytes(",|z", ","), 1536);
  EXPECT_EQ(bytes("z,", ",z"), 192);
}

/// What a rank holds: a box, and how often each term of the starting partial sum has been added into it.
struct Holding {
  Box box;
  std::map<int64_t, int> terms;
};

/// Carries out one step for one rank, with nothing but what the step's group holds.
Holding after_move(const Mesh& mesh, const Shape& shape, const std::vector<Holding>& before, const ReshardStep& step,
                   int rank) {
  Holding after{local_box(mesh, step.result, shape, rank), before[rank].terms};
  const bool reduces = step.kind == CollectiveKind::all_reduce || step.kind == CollectiveKind::reduce_scatter;
  if (reduces || (step.kind == CollectiveKind::make_partial && mesh.part_of(rank, step.axes) != 0)) after.terms.clear();
  std::vector<Box> missing{after.box};
  for (const int member : is_local(step.kind) ? std::vector{rank} : mesh.group_of(rank, step.axes)) {
    carve(missing, before[member].box);
    if (!reduces) {
      EXPECT_EQ(before[member].terms, before[rank].terms);
      continue;
    }
    EXPECT_EQ(before[member].box, before[rank].box);
    for (const auto& [term, count] : before[member].terms) after.terms[term] += count;
  }
  for (const Box& box : missing) EXPECT_EQ(box.size(), 0);
  return after;
}

void expect_plan_works(const Mesh& mesh, const Shape& shape, const Sharding& from, const Sharding& to) {
  std::vector<Holding> held;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    held.push_back({local_box(mesh, from, shape, rank), {{mesh.part_of(rank, from.partial), 1}}});
  }
  for (const ReshardStep& step : plan_reshard(from, to)) {
    ASSERT_EQ(find_fault(mesh, step.result, shape.size()), "");
    const std::vector<Holding> before = held;
    for (int rank = 0; rank < mesh.size(); ++rank) held[rank] = after_move(mesh, shape, before, step, rank);
  }
  std::map<int64_t, int> each_once;
  for (int64_t term = 0; term < part_count(from.partial); ++term) each_once[term] = 1;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    EXPECT_EQ(held[rank].box, local_box(mesh, to, shape, rank));
    std::map<int64_t, int> total;
    for (const int member : mesh.group_of(rank, to.partial)) {
      for (const auto& [term, count] : held[member].terms) total[term] += count;
    }
    EXPECT_EQ(total, each_once);
  }
}

TEST(ReshardPlan, BringsEveryRankItsPartWithEachTermOnce) {
  const std::vector<Mesh> meshes = {Mesh({{"x", 6}}), Mesh({{"x", 2}, {"y", 4}}), Mesh({{"x", 12}}),
                                    Mesh({{"x", 2}, {"y", 3}, {"z", 2}}), Mesh({{"x", 1}, {"y", 5}})};
  Dice dice(1);
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    const Mesh mesh = dice.pick(meshes);
    Shape shape(dice.below(4));
    for (int64_t& size : shape) size = dice.pick<int64_t>({1, 2, 5, 12, 13});
    const Sharding from = random_sharding(dice, mesh, shape.size(), true);
    const Sharding to = random_sharding(dice, mesh, shape.size(), true);
    SCOPED_TRACE(to_string(shape) + " from " + to_string(mesh, from) + " to " + to_string(mesh, to));
    expect_plan_works(mesh, shape, from, to);
  }
}

TEST(ReshardPlan, SendsNoMoreThanTheNewPartWhenNothingIsPartial) {
  const Mesh mesh({{"x", 2}, {"y", 4}, {"z", 3}});
  const TensorType type{.shape = {24, 24, 48}};
  Dice dice(2);
  for (int trial = 0; trial < 1000; ++trial) {
    const Sharding from = random_sharding(dice, mesh, 3, false);
    const Sharding to = random_sharding(dice, mesh, 3, false);
    ASSERT_LE(reshard_bytes(mesh, type, from, to), 4 * local_box(mesh, to, type.shape, 0).size())
        << to_string(mesh, from) << " to " << to_string(mesh, to);
  }
}

/// An op on a mesh of data ranks d and tensor ranks t. A sharding that starts with ! is pinned.
struct OpCase {
  std::vector<TensorType> types;
  std::vector<std::string_view> given;  // operands, then results
  std::vector<std::string_view> chosen;
};

void expect_choice(const Op& op, const OpCase& test) {
  const Mesh mesh({{"d", 2}, {"t", 3}});
  std::vector<TensorType> types = test.types;
  for (const TensorType& result : op.infer(test.types)) types.push_back(result);
  std::vector<ShardedTensor> tensors;
  for (const std::string_view given : test.given) {
    const bool pinned = given.starts_with('!');
    tensors.push_back({types[tensors.size()], sharding_from(mesh, given.substr(pinned ? 1 : 0)), pinned});
  }
  const std::span<const ShardedTensor> all = tensors;
  OpSharding choice =
      choose_op_sharding(mesh, op.rule(test.types), all.first(test.types.size()), all.subspan(test.types.size()));
  choice.operands.insert(choice.operands.end(), choice.results.begin(), choice.results.end());
  for (size_t i = 0; i < tensors.size(); ++i) {
    EXPECT_EQ(to_string(mesh, choice.operands[i]), to_string(mesh, sharding_from(mesh, test.chosen[i])))
        << op.name() << ", tensor " << i << " of type " << to_string(types[i]);
  }
}

TEST(OpSharding, IsMegatronsForAnySizesWithAndWithoutSequenceParallelism) {
  const Linear forward(1, WeightOrder::out_in);
  for (const int64_t seq : {1, 7, 4096}) {
    for (const int64_t width : {2, 6, 4096}) {
      const TensorType x{.shape = {2, seq, width}};
      const TensorType ids{DType::i32, {2, seq}};
      const TensorType weight{.shape = {width, width}};
      for (const std::string_view stream : {"d,,", "d,t,"}) {
        expect_choice(forward, {{x, weight}, {stream, "!t,", "d,,t"}, {"d,,", "t,", "d,,t"}});
        expect_choice(forward, {{x, weight}, {"d,,t", "!,t", stream}, {"d,,t", ",t", "d,,|t"}});
        expect_choice(LinearWeightGrad(2), {{x, x}, {"d,,t", stream, "!t,"}, {"d,,t", "d,,", "t,|d"}});
        expect_choice(LinearWeightGrad(2), {{x, x}, {stream, "d,,t", "!,t"}, {"d,,", "d,,t", ",t|d"}});
        for (const std::string_view tokens : {"d,", "d,t"}) {
          expect_choice(Embedding(), {{ids, weight}, {tokens, "!t,", stream}, {"d,", "t,", "d,,|t"}});
          expect_choice(EmbeddingGrad(width), {{ids, x}, {tokens, stream, "!t,"}, {"d,", "d,,", "t,|d"}});
        }
      }
    }
  }
}

TEST(OpSharding, MovesTheSmallerTensorWhenNothingIsPinned) {
  const Linear op(1, WeightOrder::out_in);
  expect_choice(op, {{{.shape = {600, 6}}, {.shape = {6, 6}}}, {"t,", "t,", "t,"}, {"t,", ",", "t,"}});
  expect_choice(op, {{{.shape = {6, 600}}, {.shape = {600, 600}}}, {"t,", "t,", "t,"}, {",", "t,", ",t"}});
}

TEST(OpSharding, SplitsAReshapeOnlyWhereThePartsStayBoxes) {
  expect_choice(Reshape({6, 4}), {{{.shape = {24}}}, {"t", "t,"}, {"t", "t,"}});
  expect_choice(Reshape({4, 6}), {{{.shape = {24}}}, {"t", "t,"}, {"", ","}});
  expect_choice(Reshape({24}), {{{.shape = {4, 6}}}, {",t", ""}, {",", ""}});
}

TEST(OpSharding, KeepsSlicedDimensionsWhole) {
  expect_choice(Slice({{0, 1}, {6, 3}}), {{{.shape = {6, 6}}}, {"d,t", "d,t"}, {"d,", "d,"}});
}

}  // namespace
}  // namespace weft
