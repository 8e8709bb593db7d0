// What the op table cannot show: placement, every shape of matmul, and the quality of random numbers.
#include <cmath>
#include <limits>
#include <numeric>

#include "device/case_run.h"
#include "device/emulated_dot_units.h"
#include "support/scratch.h"
#include "weft/base/floats.h"
#include "weft/base/random.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/device/cpu/dot/dot_unit.h"
#include "weft/device/cpu/matmul.h"
#include "weft/ops/dropout.h"
#include "weft/ops/fill.h"
#include "weft/ops/slice.h"
#include "weft/ops/views.h"

namespace weft {
namespace {

using testing::Each;
using testing::HasSubstr;
using Seats = std::vector<CpuList>;

TEST(Cores, OnlyAJobThatFillsTheMachineIsPinned) {
  const Cores machine{{{0, 4}, {1, 5}, {2, 6}, {3, 7}}};
  EXPECT_EQ(place_threads(machine, 1, 2, 2), (Seats{{2, 6}, {3, 7}}));
  EXPECT_EQ(place_threads(machine, 1, 4, 2), (Seats{{1}, {5}}));
  EXPECT_EQ(place_threads(machine, 0, 1, 2), Seats(2));
  EXPECT_EQ(place_threads(machine, 2, 3, 3), Seats(3));
}

TEST(Cores, RanksShareThePhysicalCoresThatTheQuotaPaysFor) {
  const Seats cores{{0, 4}, {1, 5}, {2, 6}, {3, 7}};
  EXPECT_EQ(default_threads({cores}, 1), 4);
  EXPECT_EQ(default_threads({cores}, 2), 2);
  EXPECT_EQ(default_threads({cores}, 5), 1);
  EXPECT_EQ(default_threads({cores, 2.1}, 1), 2);
  EXPECT_EQ(default_threads({cores, 0.2}, 1), 1);
  EXPECT_EQ(default_threads({cores, 64.0}, 1), 4);
}

TEST(Cores, AVersion2QuotaMayComeFromAParentGroup) {
  const Scratch root;
  EXPECT_EQ(cgroup_quota(root.path()), std::nullopt);
  root.write("proc/self/cgroup", "0::/jobs/ours\n");
  root.write("sys/fs/cgroup/jobs/ours/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/jobs/cpu.max", "150000 100000\n");
  root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(cgroup_quota(root.path()), 1.5);
}

TEST(Cores, AVersion1QuotaIsFoundInsideAContainer) {
  const Scratch root;
  root.write("proc/self/cgroup", "5:cpuset:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  EXPECT_EQ(cgroup_quota(root.path()), 3.0);
}

TEST(CpuDevice, NamesWhatItCannotRun) {
  EXPECT_THAT(refusal([] { make_cpu_device({.instruction_set = "MMX"}); }), HasSubstr(cpu_instruction_sets().front()));
  const Reshape view({});
  EXPECT_THAT([&] { make_cpu_device()->prepare({&view}); }, testing::ThrowsMessage<Error>(HasSubstr("reshape")));
}

/// Small integers, whose matmuls and sums are exact in any order.
std::vector<float> small_integers(int64_t count, uint64_t key) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(random_bits(key, i) % 9) - 4;
  return values;
}

std::vector<float> plain_matmul(const Gemm& p, std::vector<float> c) {
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      const float *a = p.a.from(i, 0).data, *b = p.b.from(0, j).data;
      float sum = p.accum_input ? p.accum_input[i * p.c_stride + j] : 0;
      for (int64_t step = 0; step < p.k; ++step) sum += a[step * p.a.column_stride] * b[step * p.b.row_stride];
      c[i * p.c_stride + j] = sum;
    }
  }
  return c;
}

TEST(Matmul, IsExactOnIntegersForAnyShapeStrideAndTransposition) {
  std::vector<std::unique_ptr<Processor>> processors;
  for (const Simd* simd : supported_simd()) processors.push_back(std::make_unique<Processor>(*simd, Seats(2)));
  for (uint64_t trial = 0; trial < 240; ++trial) {
    auto next = [&, draw = 0](int64_t end) mutable { return static_cast<int64_t>(random_bits(trial, draw++) % end); };
    const int64_t m = next(trial % 3 == 0 ? 7 : 70), n = next(trial % 5 == 0 ? 1300 : 90),
                  k = next(trial % 7 == 0 ? 1300 : 20);
    const int64_t padding = trial % 11 == 0 ? 1024 : next(3), c_stride = n + padding;
    const std::vector<float> a = small_integers(m * k + padding * (m + k), 1),
                             b = small_integers(k * n + padding * (k + n), 2);
    const std::vector<float> accum_input = small_integers(m * c_stride, 3), before = small_integers(m * c_stride, 4);
    const Matrix a_view = next(2) ? Matrix{a.data(), k + padding} : Matrix{a.data(), m + padding}.transposed();
    const Matrix b_view = next(2) ? Matrix{b.data(), n + padding} : Matrix{b.data(), k + padding}.transposed();
    Gemm gemm{m, n, k, a_view, b_view, next(2) ? accum_input.data() : nullptr, nullptr, c_stride};
    const std::vector<float> expected = plain_matmul(gemm, before);
    for (const auto& cpu : processors) {
      std::vector<float> c = before;
      gemm.c = c.data();
      matmul(*cpu, gemm);
      ASSERT_TRUE(c == expected) << cpu->simd.name << ", trial " << trial << ": " << m << " x " << n << " x " << k;
    }
  }
}

std::vector<Bf16> as_bf16(const std::vector<float>& values) {
  std::vector<Bf16> narrow(values.size());
  encode_floats(DType::bf16, values, narrow.data());
  return narrow;
}

/// Every way of multiplying bf16: each instruction set widens, and packs for each bf16 unit.
std::vector<std::unique_ptr<Processor>> bf16_processors() {
  std::vector<const DotUnit*> units = supported_bf16_units();
  units.insert(units.end(), {nullptr, emulated_bf16_units().front()});
  std::vector<std::unique_ptr<Processor>> processors;
  for (const Simd* simd : supported_simd()) {
    for (const DotUnit* unit : units)
      processors.emplace_back(std::make_unique<Processor>(*simd, Seats(2)))->bf16_unit = unit;
  }
  return processors;
}

/// The exact sums come from the f32 matmul, which the test above checks.
void expect_rounded_once(std::span<const std::unique_ptr<Processor>> processors, std::array<int64_t, 3> sizes,
                         uint64_t key) {
  const auto [m, n, k] = sizes;
  auto next = [&, draw = 0](int64_t end) mutable { return static_cast<int64_t>(random_bits(key, draw++) % end); };
  const int64_t padding = next(3), c_stride = n + padding;
  const std::vector<float> a = small_integers(m * k + padding * (m + k), 1),
                           b = small_integers(k * n + padding * (k + n), 2);
  const std::vector<float> accum_input = small_integers(m * c_stride, 3), before = small_integers(m * c_stride, 4);
  const Matrix a_view = next(2) ? Matrix{a.data(), k + padding} : Matrix{a.data(), m + padding}.transposed();
  const Matrix b_view = next(2) ? Matrix{b.data(), n + padding} : Matrix{b.data(), k + padding}.transposed();
  std::vector<float> exact = before;
  const Gemm wide{m, n, k, a_view, b_view, next(2) ? accum_input.data() : nullptr, exact.data(), c_stride};
  matmul(*processors[0], wide);

  const std::vector<Bf16> narrow_a = as_bf16(a), narrow_b = as_bf16(b), narrow_accum_input = as_bf16(accum_input);
  AnyGemm gemm = wide;
  if (next(4) > 0) gemm.a.data = {narrow_a.data(), DType::bf16};
  gemm.b.data = {narrow_b.data(), DType::bf16};
  if (wide.accum_input != nullptr) gemm.accum_input = {narrow_accum_input.data(), DType::bf16};
  for (const auto& cpu : processors) {
    std::vector<Bf16> c = as_bf16(before);
    gemm.c = {c.data(), DType::bf16};
    matmul(*cpu, gemm);
    ASSERT_TRUE(c == as_bf16(exact)) << cpu->simd.name << " " << (cpu->bf16_unit ? cpu->bf16_unit->name : "")
                                     << ", key " << key << ": " << m << " x " << n << " x " << k;
  }
}

// Deep sums pass 256, beyond which bf16 lacks some integers. So a second rounding would show.
TEST(Matmul, RoundsItsExactSumsOnceToBf16) {
  const auto processors = bf16_processors();
  for (uint64_t trial = 0; trial < 40; ++trial) {
    auto next = [&, draw = 0](int64_t end) mutable { return static_cast<int64_t>(random_bits(~trial, draw++) % end); };
    expect_rounded_once(processors, {next(70), next(trial % 7 == 3 ? 2500 : 90), next(trial % 3 == 0 ? 1300 : 40)},
                        trial);
  }
  // More sums than a thread's scratch holds.
  expect_rounded_once(processors, {1000, 1100, 2}, 0);
}

/// The mean of term(i), where each term has at most the given deviation, is within 4 standard errors of `expected`.
void expect_mean(int64_t count, double expected, double deviation, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  EXPECT_NEAR(sum / count, expected, 4 * deviation / std::sqrt(count));
}

TEST(RandomNormal, HasTheMomentsOfIndependentNormals) {
  constexpr int64_t count = 200'000;
  const RandomNormal op({count + 1}, 1, 5);
  const std::vector<double> x =
      run_call(*make_cpu_device(), {&op, {}, {HostTensor::zeros({DType::f32, op.shape})}})[0].values;
  expect_mean(count, 0, 1, [&](int64_t i) { return x[i]; });
  expect_mean(count, 1, std::sqrt(2), [&](int64_t i) { return x[i] * x[i]; });
  expect_mean(count, 3, std::sqrt(96), [&](int64_t i) { return std::pow(x[i], 4); });
  expect_mean(count, 0, 1, [&](int64_t i) { return x[i] * x[i + 1]; });
}

TEST(Dropout, KeepsItsShareIndependentlyOfColumnRowSampleAndSalt) {
  constexpr int64_t width = 256, count = width * width;
  const HostTensor ones = random_tensor({{DType::f32, {2, width, width}}, 1, 1}, 0);
  HostTensor keys = HostTensor::zeros({DType::i32, {2, width}});
  std::iota(keys.values.begin(), keys.values.end(), 0);
  const auto factors = [&](uint64_t salt) {
    const Dropout op({0.2f, salt});
    return run_call(*make_cpu_device(), {&op, {ones, keys}, {ones}})[0].values;
  };
  const std::vector<double> x = factors(0), salted = factors(1);
  expect_mean(count, 1, 0.5, [&](int64_t i) { return x[i]; });
  for (const double* other : {&x[1], &x[width], &x[count], salted.data()}) {
    expect_mean(count, 0, 0.25, [&](int64_t i) { return (x[i] - 1) * (other[i] - 1); });
  }
}

}  // namespace
}  // namespace weft
