#include "device/op_table.h"

#include <cmath>
#include <numeric>
#include <set>

#include "device/reference.h"
#include "weft/ops/loss.h"

namespace weft {
namespace {

double largest_of(const HostTensor& tensor) {
  double largest = 0;
  for (const double value : tensor.values) largest = std::max(largest, std::abs(value));
  return largest;
}

void expect_within(const HostTensor& actual, const HostTensor& expected, double absolute, double rounding) {
  ASSERT_EQ(actual.values.size(), expected.values.size());
  for (size_t i = 0; i < actual.values.size(); ++i) {
    const double error = std::abs(actual.values[i] - expected.values[i]);
    const double allowed = absolute + rounding * (std::abs(expected.values[i]) + absolute);
    if (!(error <= allowed)) {
      FAIL() << "element " << i << " is " << actual.values[i] << ", not " << expected.values[i] << "; off by " << error
             << ", where " << allowed << " is allowed";
    }
  }
}

double rounding_of(const HostTensor& tensor) { return tensor.dtype == DType::bf16 ? bf16_rounding : 0; }

HostTensors with_accum_inputs(const Op& op, HostTensors results) {
  for (size_t r = 0; r < results.size(); ++r) {
    for (size_t i = 0; op.can_accumulate(r) && i < results[r].values.size(); ++i)
      results[r].values[i] += accum_input_value(i);
  }
  return results;
}

void expect_nans_carried(Device& device, const HostCall& clean) {
  for (size_t input = 0; input < clean.inputs.size(); ++input) {
    if (clean.inputs[input].dtype == DType::i32) continue;
    HostCall call = clean;
    call.inputs[input].values[call.inputs[input].values.size() / 2] = NAN;
    const std::vector<double> expected = run_reference(call)[0].values, actual = run_call(device, call)[0].values;
    const auto carried = [](double wanted, double got) { return !std::isnan(wanted) || std::isnan(got); };
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), actual.begin(), carried)) << "input " << input;
  }
}

double inner_product(const HostTensor& a, const HostTensor& b) {
  return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

/// seed · result in float64, with one input moved along a direction.
double moved_objective(const CaseRun& run, ValueId input, const HostTensor& direction, double distance) {
  HostTensors values = run.values;
  for (size_t i = 0; i < direction.values.size(); ++i) values[input].values[i] += distance * direction.values[i];
  for (const Node& node : std::span(run.graph.nodes()).first(run.forward_nodes)) {
    const HostTensors results = run_reference(CaseRun::call(node, values));
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
  }
  return inner_product(values[run.seed], values[run.result]);
}

/// Where the elements of a part are in its global tensor.
std::vector<int64_t> global_indices(const HostTensor& part) {
  std::vector<int64_t> indices{0};
  for (size_t dim = 0; dim < part.shape().size(); ++dim) {
    std::vector<int64_t> longer;
    for (const int64_t index : indices) {
      for (int64_t i = 0; i < part.shape()[dim]; ++i)
        longer.push_back(index * part.global_shape[dim] + part.box.origin[dim] + i);
    }
    indices = std::move(longer);
  }
  return indices;
}

/// Keeps the thirds from `first` to `end` of each dimension that has the factor.
HostTensors cut_along(HostTensors tensors, const std::vector<TensorFactors>& factors, int factor, int first, int end) {
  for (size_t t = 0; t < tensors.size(); ++t) {
    HostTensor& tensor = tensors[t];
    for (size_t dim = 0; dim < factors[t].size(); ++dim) {
      if (factors[t][dim] != DimFactors{factor}) continue;
      tensor.box.origin[dim] = split_point(tensor.global_shape[dim], 3, first);
      tensor.box.shape[dim] = split_point(tensor.global_shape[dim], 3, end) - tensor.box.origin[dim];
    }
    const std::vector<double> whole = std::exchange(tensor.values, {});
    for (const int64_t index : global_indices(tensor)) tensor.values.push_back(whole[index]);
  }
  return tensors;
}

double log_add(double a, double b) { return std::max(a, b) + std::log1p(a == b ? 1 : std::exp(-std::abs(a - b))); }

/// The call's results, put together from those of three ranks that split a factor. The second rank has none of it.
HostTensors run_in_parts(Device& device, const HostCall& whole, const FactorRule& rule, int factor, bool cut_inputs,
                         bool cut_outputs) {
  const bool logarithmic = rule.reduction == Reduction::log_sum_exp;
  HostTensors sums = whole.outputs;
  for (HostTensor& sum : sums) sum.values.assign(sum.values.size(), logarithmic ? -INFINITY : 0);
  for (const auto& [first, end] : {std::pair{0, 1}, {1, 1}, {1, 3}}) {
    HostCall part = whole;
    if (cut_inputs) part.inputs = cut_along(whole.inputs, rule.operands, factor, first, end);
    if (cut_outputs) part.outputs = cut_along(whole.outputs, rule.results, factor, first, end);
    const HostTensors results = run_call(device, part);
    for (size_t r = 0; r < results.size(); ++r) {
      auto value = results[r].values.begin();
      for (const int64_t index : global_indices(results[r])) {
        double& sum = sums[r].values[index];
        sum = logarithmic ? log_add(sum, *value++) : sum + *value++;
      }
    }
  }
  return sums;
}

}  // namespace

void expect_close(const HostTensor& actual, const HostTensor& expected, double relative) {
  expect_within(actual, expected, relative * largest_of(expected), relative > 0 ? rounding_of(actual) : 0);
}

void expect_close(const HostTensors& actual, const HostTensors& expected, double relative) {
  for (size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE("result " + std::to_string(i));
    expect_close(actual.at(i), expected[i], relative);
  }
}

// Matrix units take only bf16, so these ops may round the probabilities that they multiply. That changes each term of
// a sum by at most one rounding, and the sum by about that much of the largest, or of 0.1 if all terms cancel.
void expect_mixed_close(const HostCall& call, const HostTensors& actual, const HostTensors& exact) {
  const std::string_view op = call.op->name();
  const bool rounds_factors = op.find("attention") != op.npos || dynamic_cast<const HeadOp*>(call.op) != nullptr;
  for (size_t i = 0; i < exact.size(); ++i) {
    SCOPED_TRACE("result " + std::to_string(i));
    const bool is_statistic =
        op.find("attention") != op.npos ? actual[i].dtype == DType::f32 : exact[i].shape().size() < 2;
    if (!rounds_factors || is_statistic) {
      expect_close(actual[i], exact[i]);
    } else {
      expect_within(actual[i], exact[i], bf16_rounding * std::max(largest_of(exact[i]), 0.1), rounding_of(actual[i]));
    }
  }
}

HostCall widened(HostCall call) {
  for (HostTensors* tensors : {&call.inputs, &call.outputs}) {
    for (HostTensor& tensor : *tensors) tensor.dtype = tensor.dtype == DType::bf16 ? DType::f32 : tensor.dtype;
  }
  return call;
}

void DeviceSuite::for_each_case(const std::function<void(const CaseRun&)>& check, DType input_type) {
  for (const OpCase& row : op_cases()) {
    if (row.model_sized || (GetParam().takes && !GetParam().takes(row))) continue;
    SCOPED_TRACE(row.name);
    check(CaseRun(*device_, row, input_type));
  }
}

void OpTable::for_each_call(bool with_gradients, const std::function<void(const HostCall&, const FactorRule&)>& check) {
  for_each_case([&](const CaseRun& run) {
    const std::span nodes(run.graph.nodes());
    for (const Node& node : with_gradients ? nodes : nodes.first(run.forward_nodes)) {
      SCOPED_TRACE(node.op->name());
      check(run.call(node), run.graph.rule(node));
    }
  });
}

void MixedOpTable::for_each_call(std::initializer_list<Mix> mixes, const std::function<void(const MixedCall&)>& check) {
  const auto types_of = [](const HostCall& call) {
    std::string types;
    for (const HostTensor& input : call.inputs) types += std::string(to_string(input.dtype)) + " ";
    types += "->";
    for (const HostTensor& output : call.outputs) types += " " + std::string(to_string(output.dtype));
    return types;
  };
  const auto check_case = [&](const CaseRun& run) {
    for (size_t index = 0; index < run.graph.nodes().size(); ++index) {
      const Node& node = run.graph.nodes()[index];
      const HostCall plain = run.call(node);
      std::set seen{types_of(plain)};
      for (const Mix mix : mixes) {
        const MixedCall call{with_bf16(plain, mix), run.graph.rule(node), index < run.forward_nodes};
        SCOPED_TRACE(std::string(node.op->name()) + ": " + types_of(call));
        if (seen.insert(types_of(call)).second) check(call);
      }
    }
  };
  for_each_case(check_case, DType::bf16);
}

HostTensors MixedOpTable::exact_results(const MixedCall& call) {
  const HostCall wide = widened(call);
  return call.is_forward ? run_reference(wide) : run_call(*device_, wide);
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(OpTable);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(MixedOpTable);

TEST_P(OpTable, MatchesFloat64) {
  for_each_call(false,
                [](const HostCall& call, const FactorRule&) { expect_close(call.outputs, run_reference(call)); });
}

TEST_P(OpTable, GradientsMatchFiniteDifferencesOfFloat64) {
  for_each_case([](const CaseRun& run) {
    for (const auto& [input, gradient] : run.gradients) {
      // Along a random direction, errors in the elements add up to about their Euclidean norm. So one wrong element
      // among a million still shows.
      const HostTensor direction = random_tensor({run.graph.value(input).type}, 1000 + input);
      constexpr double step = 1e-6;
      const double slope =
          (moved_objective(run, input, direction, step) - moved_objective(run, input, direction, -step)) / (2 * step);
      const double norm = std::sqrt(inner_product(run.values[gradient], run.values[gradient]));
      // A gradient that is exactly 0, as of the only key, is left with the rounding of terms of size 1.
      EXPECT_NEAR(inner_product(run.values[gradient], direction), slope, f32_tolerance * std::max(norm, 0.1))
          << "input " << input;
    }
    for (const auto& [value, copy] : run.side_results) expect_close(run.values[copy], run.values[value], 0);
  });
}

TEST_P(OpTable, GivesTheSameBitsInPlaceAndOnItsTwins) {
  std::vector<std::unique_ptr<Device>> twins;
  for (const TestedDevice::Maker& make : GetParam().twins) twins.push_back(make());
  for_each_call(true, [&](const HostCall& call, const FactorRule&) {
    expect_close(run_call(*device_, call, Placement::in_place), call.outputs, 0);
    for (const auto& twin : twins) expect_close(run_call(*twin, call), call.outputs, 0);
  });
}

TEST_P(OpTable, AddsTheAccumInputWhereverItLies) {
  for_each_call(true, [&](const HostCall& call, const FactorRule&) {
    const HostTensors apart = run_call(*device_, call, Placement::accum_input_apart);
    expect_close(apart, with_accum_inputs(*call.op, call.outputs));
    expect_close(run_call(*device_, call, Placement::accum_input_in_place), apart, 0);
  });
}

// This is what checks origins and empty operands.
TEST_P(OpTable, PartsAlongAnyFactorMakeTheWhole) {
  for_each_call(true, [&](const HostCall& call, const FactorRule& rule) {
    for (int factor = 0; factor < std::ssize(rule.factors); ++factor) {
      SCOPED_TRACE("factor " + std::to_string(factor));
      const FactorKind kind = rule.factors[factor].kind;
      if (kind == FactorKind::need_replication) continue;
      const bool moves = kind == FactorKind::permutation;
      expect_close(run_in_parts(*device_, call, rule, factor, true, !moves), call.outputs);
      if (moves) expect_close(run_in_parts(*device_, call, rule, factor, false, true), call.outputs);
    }
  });
}

TEST_P(OpTable, NeverHidesANaN) {
  for_each_call(false, [&](const HostCall& call, const FactorRule&) { expect_nans_carried(*device_, call); });
}

TEST_P(MixedOpTable, RoundsTheExactResultOnce) {
  for_each_call({Mix::all, Mix::inputs, Mix::first_input, Mix::results}, [&](const MixedCall& call) {
    expect_mixed_close(call, run_call(*device_, call), exact_results(call));
  });
}

TEST_P(MixedOpTable, GivesTheSameBitsInPlaceAndOnItsTwins) {
  std::vector<std::unique_ptr<Device>> twins;
  for (const TestedDevice::Maker& make : GetParam().twins) twins.push_back(make());
  for_each_call({Mix::all}, [&](const MixedCall& call) {
    const HostTensors in_place = run_call(*device_, call, Placement::in_place);
    expect_close(run_call(*device_, call), in_place, 0);
    for (const auto& twin : twins) expect_close(run_call(*twin, call), in_place, 0);
  });
}

TEST_P(MixedOpTable, AddsTheAccumInputBeforeItRounds) {
  for_each_call({Mix::all, Mix::inputs}, [&](const MixedCall& call) {
    bool accumulates = false;
    for (size_t r = 0; r < call.outputs.size(); ++r) accumulates |= call.op->can_accumulate(r);
    if (!accumulates) return;
    const HostTensors apart = run_call(*device_, call, Placement::accum_input_apart);
    expect_mixed_close(call, apart, with_accum_inputs(*call.op, exact_results(call)));
    expect_close(run_call(*device_, call, Placement::accum_input_in_place), apart, 0);
  });
}

// Parts that are added up would each be rounded, so only those that lie side by side are tried.
TEST_P(MixedOpTable, PartsSideBySideMakeTheWhole) {
  for_each_call({Mix::all}, [&](const MixedCall& call) {
    const HostTensors exact = exact_results(call);
    for (int factor = 0; factor < std::ssize(call.rule.factors); ++factor) {
      if (call.rule.factors[factor].kind != FactorKind::pass_through) continue;
      SCOPED_TRACE("factor " + std::to_string(factor));
      expect_mixed_close(call, run_in_parts(*device_, call, call.rule, factor, true, true), exact);
    }
  });
}

TEST_P(MixedOpTable, NeverHidesANaN) {
  for_each_call({Mix::all}, [&](const MixedCall& call) {
    if (call.is_forward) expect_nans_carried(*device_, call);
  });
}

}  // namespace weft
