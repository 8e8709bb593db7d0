// The op table on every instruction set that this CPU has.
#include <gmock/gmock.h>

#include <set>

#include "device/emulated_dot_units.h"
#include "device/op_table.h"
#include "weft/base/error.h"
#include "weft/base/file.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/device/cpu/dot/dot_unit.h"
#include "weft/ops/linear.h"
#include "weft/ops/norm.h"
#include "weft/ops/type_rules.h"

namespace weft {
namespace {

std::vector<TestedDevice> cpu_devices() {
  std::vector<TestedDevice> devices;
  for (const std::string& name : cpu_instruction_sets()) {
    const auto on = [&](int threads) -> TestedDevice::Maker {
      return [=] { return make_cpu_device({.threads = threads, .instruction_set = name, .bf16_unit = nullptr}); };
    };
    devices.push_back({name, on(1), {on(2), on(3), on(8)}});
  }
  return devices;
}

/// Those that this CPU has, and all of them under emulation.
std::vector<TestedDevice> pair_devices() {
  const auto multiplies = [](const OpCase& row) {
    const CaseGraph built(row);
    const Node& node = built.graph.nodes()[0];
    return node.op->flops(built.graph.types(node.inputs)) > 0 && !row.name.starts_with("recurrence");
  };
  std::vector<TestedDevice> devices;
  for (const bool emulated : {false, true}) {
    for (const DotUnit* unit : emulated ? emulated_bf16_units() : supported_bf16_units()) {
      const auto on = [&](int threads) -> TestedDevice::Maker {
        return [=] { return make_cpu_device({.threads = threads, .bf16_unit = unit}); };
      };
      devices.push_back({std::string(emulated ? "Emulated" : "").append(unit->name), on(1), {on(3)}, multiplies});
    }
  }
  return devices;
}

INSTANTIATE_TEST_SUITE_P(Cpu, OpTable, testing::ValuesIn(cpu_devices()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cpu, MixedOpTable, testing::ValuesIn(cpu_devices()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Pairs, MixedOpTable, testing::ValuesIn(pair_devices()), testing::PrintToStringParamName());

TEST(TypeRules, NameTheTensorThatBreaksThem) {
  using enum DType;
  const auto complaint = [](const Op& op, const std::vector<DType>& inputs, const std::vector<DType>& results) {
    try {
      check_types(op, inputs, results);
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  const Linear gemm(1, WeightOrder::out_in);
  EXPECT_EQ(complaint(gemm, {bf16, bf16}, {f32}), "");
  EXPECT_EQ(complaint(gemm, {bf16, f32}, {f32}), "linear: input 1 must be bf16, but is f32");
  EXPECT_EQ(complaint(gemm, {f32, f32}, {bf16}), "linear: result 0 must be f32, but is bf16");
  EXPECT_EQ(complaint(RmsNorm(1), {bf16, f32}, {f32, bf16}), "rms_norm: result 1 must be f32, but is bf16");
}

TEST(OpCases, ReachEveryOp) {
  std::set<std::string> reached{"constraint",         "detach", "fused", "reshape", "ring_attention",
                                "ring_attention_grad"};  // These have no kernel of their own.
  for (const OpCase& row : op_cases()) {
    if (row.model_sized) continue;
    const CaseGraph built(row);
    for (const Node& node : built.graph.nodes()) reached.emplace(node.op->name());
  }
  std::set<std::string> declared;
  for (const fs::directory_entry& file : fs::directory_iterator(fs::path(WEFT_ROOT) / "src/weft/ops")) {
    const std::string text = read_file(file.path());
    for (size_t at = 0; (at = text.find(" name() const override", at)) != std::string::npos; ++at) {
      // An op may have two names.
      for (const size_t end = text.find(';', at); text.find('"', at) < end; ++at) {
        const size_t start = text.find('"', at) + 1;
        at = text.find('"', start);
        declared.insert(text.substr(start, at - start));
      }
    }
  }
  EXPECT_EQ(reached, declared);
}

}  // namespace
}  // namespace weft
