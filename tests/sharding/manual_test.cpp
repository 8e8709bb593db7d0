#include "weft/sharding/manual.h"

#include "sharding/notation.h"
#include "sharding/trial.h"
#include "support/scratch.h"
#include "weft/ops/activation.h"
#include "weft/ops/linear.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/ops/slice.h"
#include "weft/ops/views.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

using testing::HasSubstr;

/// The bodies are manual along m. The axis f is left to propagation.
class Manual : public testing::Test {
 protected:
  /// A function of x[6, 6, 5] and w[5, 6].
  using Function = std::function<Tensor(Tensor x, Tensor w)>;

  Trial trial_of(const Function& function, const Mesh& on, std::string_view x_sharding) const {
    Trial trial;
    const Tensor x = trial.graph.input("x", {.shape = {6, 6, 5}});
    const Tensor y = function(x, trial.graph.input("w", {.shape = {5, 6}}));
    trial.graph.loss("loss", sum(y * trial.graph.input("dy", y.type()), 0, y.rank()));
    trial.graph.output("y", y);
    trial.annotations.fix(x.id, sharding_from(on, x_sharding), "the test");
    return trial;
  }

  /// Whichever way x lies, also where f splits a dimension that m splits too.
  void expect_computes(const Function& by_hand, const Function& plain) const {
    std::vector<Module> modules;
    for (const std::string_view x_sharding : {",,", "m,f,", "mf,,", "f,,m", ",m,f"}) {
      modules.push_back(partition(trial_of(by_hand, mesh, x_sharding), mesh));
    }
    const Outcome expected = run_modules({partition(trial_of(plain, Mesh(), ",,"), Mesh())})[0];
    for (const Outcome& found : run_modules(modules)) expect_same_outcome(found, expected);
  }

  Sharding on(std::string_view text) const { return sharding_from(mesh, text); }
  static Tensor silu(Tensor x) { return activate(Activation::silu, x); }
  /// Sums the three parts of the first dimension.
  static Tensor sum_of_row_parts(Tensor x) { return sum(reshape(x, {3, 2, 6, 5}), 0, 1); }

  const Mesh mesh{{{"f", 2}, {"m", 3}}};
  const Axes m{mesh.whole(1)};
  const ManualComputation body{mesh, {1}};
};

TEST_F(Manual, SeesLocalShapesAndSumsTheGradientOfASharedWeight) {
  expect_computes(
      [&](Tensor x, Tensor w) {
        const Tensor rows = body.enter(x, on("m,,").dims);
        EXPECT_EQ(rows.shape(), (Shape{2, 6, 5}));
        return body.exit(linear(rows, body.enter(w, on(",").dims), 1, WeightOrder::in_out), on("m,,"));
      },
      [](Tensor x, Tensor w) { return linear(x, w, 1, WeightOrder::in_out); });
}

TEST_F(Manual, AllReduces) {
  expect_computes(
      [&](Tensor x, Tensor) { return body.exit(silu(body.all_reduce(body.enter(x, on("m,,").dims), m)), on(",,")); },
      [](Tensor x, Tensor) { return silu(sum_of_row_parts(x)); });
}

TEST_F(Manual, LeavesAsAPartialSum) {
  expect_computes([&](Tensor x, Tensor) { return body.exit(silu(body.enter(x, on("m,,").dims)), on(",,|m")); },
                  [](Tensor x, Tensor) { return sum_of_row_parts(silu(x)); });
}

TEST_F(Manual, AllGathers) {
  expect_computes(
      [&](Tensor x, Tensor w) {
        const Tensor all_rows = body.all_gather(body.enter(x, on("m,,").dims), m, 0);
        return body.exit(linear(all_rows, body.enter(w, on(",m").dims), 1, WeightOrder::in_out), on(",,m"));
      },
      [](Tensor x, Tensor w) { return linear(x, w, 1, WeightOrder::in_out); });
}

TEST_F(Manual, ReduceScatters) {
  expect_computes(
      [&](Tensor x, Tensor) {
        return body.exit(silu(body.reduce_scatter(body.enter(x, on("m,,").dims), m, 1)), on(",m,"));
      },
      [](Tensor x, Tensor) { return silu(sum_of_row_parts(x)); });
}

TEST_F(Manual, SendsAllToAll) {
  expect_computes(
      [&](Tensor x, Tensor) {
        return body.exit(sum(silu(body.all_to_all(body.enter(x, on("m,,").dims), m, 1, 0)), 0, 1), on("m,"));
      },
      [](Tensor x, Tensor) { return sum(silu(x), 0, 1); });
}

TEST_F(Manual, ShiftsAlongARing) {
  expect_computes(
      [&](Tensor x, Tensor) {
        const Tensor rows = body.enter(x, on("m,,").dims);
        return body.exit(gated(Activation::silu, body.shift(rows, m, 1), rows), on("m,,"));
      },
      [](Tensor x, Tensor) {
        const Tensor rolled = slice(x, {{-2, 0, 0}, x.shape()}) + slice(x, {{4, 0, 0}, x.shape()});
        return gated(Activation::silu, rolled, x);
      });
}

TEST_F(Manual, PadsWhatItsAxesDoNotDivide) {
  expect_computes(
      [&](Tensor x, Tensor) {
        const Tensor columns = body.enter_padded(x, on(",,m").dims);
        EXPECT_EQ(columns.shape(), (Shape{6, 6, 2}));
        return body.exit_padded(silu(body.shift(body.shift(columns, m, 1), m, -1)), on(",,m").dims, x.shape());
      },
      [](Tensor x, Tensor) { return silu(x); });
}

TEST_F(Manual, Nests) {
  const ManualComputation inner(mesh, {0});
  expect_computes(
      [&](Tensor x, Tensor) {
        const Tensor tile = inner.enter(body.enter(x, on("m,,").dims), on(",f,").dims);
        return body.exit(inner.exit(silu(body.all_reduce(tile, m)), on(",f,")), on(",,"));
      },
      [](Tensor x, Tensor) { return silu(sum_of_row_parts(x)); });
}

TEST_F(Manual, LetsOtherAxesThroughAndMovesOnlyWhatItAsksFor) {
  ValueId inside = -1;
  const Trial trial = trial_of(
      [&](Tensor x, Tensor) {
        const Tensor rows = silu(body.shift(body.enter(x, on("m,,").dims), m, -1));
        inside = rows.id;
        return body.exit(rows, on("m,,"));
      },
      mesh, "m,f,");
  const std::vector<Sharding> shardings = propagate(trial.graph, mesh, trial.annotations).shardings;
  EXPECT_EQ(to_string(mesh, shardings[inside]), "[{}, {f}, {}]");
  EXPECT_EQ(to_string(mesh, shardings[trial.graph.outputs()[1].value]), "[{m}, {f}, {}]");
  const Module module = partition(trial, mesh);
  std::vector<int64_t> shifts;
  for (const Node& node : module.graphs().begin()->second.graph.nodes()) {
    const auto* collective = node.as<Collective>();
    if (collective == nullptr || is_local(collective->kind) || collective->cause.starts_with("writing")) continue;
    shifts.push_back(collective->shift);
  }
  EXPECT_EQ(shifts, (std::vector<int64_t>{2, 1}));
}

TEST_F(Manual, RefusesWhatWouldGiveWrongNumbers) {
  const auto refusal_of = [&](const Function& function) {
    return refusal([&] { partition(trial_of(function, mesh, ",,"), mesh); });
  };
  EXPECT_THAT(refusal_of([&](Tensor x, Tensor w) {
                return body.exit(linear(body.enter(x, on("m,,").dims), w, 1, WeightOrder::in_out), on("m,,"));
              }),
              HasSubstr("w: linear reads it inside a manual computation over {m}"));
  EXPECT_THAT(refusal_of([&](Tensor x, Tensor) { return body.enter(x, on(",,m").dims); }),
              HasSubstr("x: the manual axes {m} do not divide dimension 2"));
  EXPECT_THAT(refusal_of([&](Tensor x, Tensor) { return body.enter(x, on("f,,").dims); }),
              HasSubstr("f is not one of its axes"));
  EXPECT_THAT(refusal_of([&](Tensor x, Tensor) { return body.enter(body.enter(x, on(",,").dims), on(",,").dims); }),
              HasSubstr("enters a manual computation twice"));

  Trial trial;
  const Tensor rows = body.enter(trial.graph.input("x", {.shape = {9}}), {m});
  trial.graph.loss("loss", sum(rows, 0, 1));
  EXPECT_THAT(refusal([&] { partition(trial, mesh); }), HasSubstr("loss: it is still inside"));
  trial.annotations.fix(rows.id, {{m}}, "the test");
  EXPECT_THAT(refusal([&] { partition(trial, mesh); }), HasSubstr("split as [{m}] inside a manual computation"));
}

}  // namespace
}  // namespace weft
