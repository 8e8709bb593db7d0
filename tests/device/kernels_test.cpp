// Every check here runs on every row of the op table, and on every instruction set that this CPU has.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <set>

#include "device/case_run.h"
#include "device/reference.h"
#include "weft/base/file.h"
#include "weft/device/cpu/cpu_device.h"

namespace weft {
namespace {

/// The error allowed in an element, relative to the largest of its tensor: about 40 roundings of f32.
constexpr double tolerance = 5e-6;

void expect_close(const HostTensor& actual, const HostTensor& expected, double relative = tolerance) {
  ASSERT_EQ(actual.values.size(), expected.values.size());
  double largest = 0;
  for (const double value : expected.values) largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < actual.values.size(); ++i) {
    if (!(std::abs(actual.values[i] - expected.values[i]) <= relative * largest)) {
      FAIL() << "element " << i << " is " << actual.values[i] << ", not " << expected.values[i] << "; off by "
             << std::abs(actual.values[i] - expected.values[i]) / largest << " of the largest";
    }
  }
}

void expect_close(const HostTensors& actual, const HostTensors& expected, double relative = tolerance) {
  for (size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE("result " + std::to_string(i));
    expect_close(actual.at(i), expected[i], relative);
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

/// The call's results, put together from those of three ranks that split a factor. The second rank has none of it.
HostTensors run_in_parts(Device& device, const HostCall& whole, const FactorRule& rule, int factor, bool cut_inputs,
                         bool cut_outputs) {
  const bool logarithmic = rule.reduction == Reduction::log_sum_exp;
  HostTensors sums = whole.outputs;
  for (HostTensor& sum : sums) sum.values.assign(sum.values.size(), 0);
  for (const auto& [first, end] : {std::pair{0, 1}, {1, 1}, {1, 3}}) {
    HostCall part = whole;
    if (cut_inputs) part.inputs = cut_along(whole.inputs, rule.operands, factor, first, end);
    if (cut_outputs) part.outputs = cut_along(whole.outputs, rule.results, factor, first, end);
    const HostTensors results = run_call(device, part);
    for (size_t r = 0; r < results.size(); ++r) {
      auto value = results[r].values.begin();
      for (const int64_t index : global_indices(results[r]))
        sums[r].values[index] += logarithmic ? std::exp(*value++) : *value++;
    }
  }
  for (double& value : sums[0].values) value = logarithmic ? std::log(value) : value;
  return sums;
}

class Kernels : public testing::TestWithParam<std::string> {
 protected:
  static std::unique_ptr<Device> make_device(int threads) {
    return make_cpu_device({.threads = threads, .instruction_set = GetParam()});
  }

  void for_each_case(const std::function<void(const CaseRun&)>& check) {
    for (const OpCase& row : op_cases()) {
      SCOPED_TRACE(row.name);
      if (!row.model_sized) check(CaseRun(*device_, row));
    }
  }

  void for_each_call(bool with_gradients, const std::function<void(const HostCall&, const FactorRule&)>& check) {
    for_each_case([&](const CaseRun& run) {
      const std::span nodes(run.graph.nodes());
      for (const Node& node : with_gradients ? nodes : nodes.first(run.forward_nodes)) {
        SCOPED_TRACE(node.op->name());
        check(run.call(node), run.graph.rule(node));
      }
    });
  }

  std::unique_ptr<Device> device_ = make_device(1);
};

TEST_P(Kernels, MatchFloat64) {
  for_each_call(false,
                [](const HostCall& call, const FactorRule&) { expect_close(call.outputs, run_reference(call)); });
}

TEST_P(Kernels, GradientsMatchFiniteDifferencesOfFloat64) {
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
      EXPECT_NEAR(inner_product(run.values[gradient], direction), slope, tolerance * std::max(norm, 0.1))
          << "input " << input;
    }
    for (const auto& [value, copy] : run.by_products) expect_close(run.values[copy], run.values[value], 0);
  });
}

TEST_P(Kernels, GiveTheSameBitsOnAnyNumberOfThreads) {
  for (const int threads : {2, 3, 8}) {
    const std::unique_ptr<Device> threaded = make_device(threads);
    for_each_call(true, [&](const HostCall& call, const FactorRule&) {
      expect_close(run_call(*threaded, call), call.outputs, 0);
    });
  }
}

TEST_P(Kernels, GiveTheSameBitsInPlace) {
  for_each_call(true, [&](const HostCall& call, const FactorRule&) {
    expect_close(run_call(*device_, call, Placement::in_place), call.outputs, 0);
  });
}

TEST_P(Kernels, AddTheAddendWhereverItLies) {
  for_each_call(true, [&](const HostCall& call, const FactorRule&) {
    HostTensors expected = call.outputs;
    for (size_t r = 0; r < expected.size(); ++r) {
      for (size_t i = 0; call.op->takes_addend(r) && i < expected[r].values.size(); ++i)
        expected[r].values[i] += addend_value(i);
    }
    const HostTensors apart = run_call(*device_, call, Placement::addend_apart);
    expect_close(apart, expected);
    expect_close(run_call(*device_, call, Placement::addend_in_place), apart, 0);
  });
}

// This is what checks origins and empty operands.
TEST_P(Kernels, PartsAlongAnyFactorMakeTheWhole) {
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

TEST_P(Kernels, NeverHideANaN) {
  for_each_call(false, [&](const HostCall& clean, const FactorRule&) {
    for (size_t input = 0; input < clean.inputs.size(); ++input) {
      if (clean.inputs[input].dtype != DType::f32) continue;
      HostCall call = clean;
      call.inputs[input].values[call.inputs[input].values.size() / 2] = NAN;
      const std::vector<double> expected = run_reference(call)[0].values, actual = run_call(*device_, call)[0].values;
      const auto carried = [](double wanted, double got) { return !std::isnan(wanted) || std::isnan(got); };
      EXPECT_TRUE(std::equal(expected.begin(), expected.end(), actual.begin(), carried)) << "input " << input;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Cpu, Kernels, testing::ValuesIn(cpu_instruction_sets()),
                         [](const auto& info) { return info.param; });

TEST(OpTable, ReachesEveryOp) {
  std::set<std::string> reached{"reshape", "fused"};  // A view has no kernel, and fusion_test.cpp covers the other.
  for (const OpCase& row : op_cases()) {
    if (row.model_sized) continue;
    const CaseGraph built(row);
    for (const Node& node : built.graph.nodes()) reached.emplace(node.op->name());
  }
  std::set<std::string> declared;
  for (const fs::directory_entry& file : fs::directory_iterator(fs::path(WEFT_ROOT) / "src/weft/ops")) {
    const std::string text = read_file(file.path());
    for (size_t at = 0; (at = text.find(" name() const override", at)) != std::string::npos;) {
      const size_t start = text.find('"', at) + 1;
      at = text.find('"', start);
      declared.insert(text.substr(start, at - start));
    }
  }
  EXPECT_EQ(reached, declared);
}

}  // namespace
}  // namespace weft
