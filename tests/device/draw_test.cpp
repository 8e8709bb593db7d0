#include "weft/ops/draw.h"

#include <gmock/gmock.h>

#include <cmath>

#include "weft/base/random.h"
#include "weft/device/cpu/cpu_device.h"

namespace weft {
namespace {

/// How often each token is drawn.
std::vector<double> drawn_shares(const std::vector<float>& probabilities, const Sampling& sampling) {
  constexpr int64_t rows = 20'000;
  const int64_t size = std::ssize(probabilities);
  std::vector<float> logits, log_probs(rows);
  std::vector<int32_t> keys, seen(rows, -1), tokens(rows);
  for (int64_t row = 0; row < rows; ++row) {
    for (const float probability : probabilities) logits.push_back(std::log(probability));
    keys.push_back(static_cast<int32_t>(random_bits(1, row)));
  }
  const auto tensor = [](auto& values, DType dtype, const Shape& shape) {
    return DeviceTensor{reinterpret_cast<std::byte*>(values.data()), dtype, shape, Shape(shape.size()), shape};
  };
  const Draw op(sampling);
  const std::unique_ptr<Device> cpu = make_cpu_device({.threads = 1});
  const Kernel kernel = cpu->prepare({&op,
                                      {tensor(logits, DType::f32, {rows, size}), tensor(keys, DType::i32, {rows}),
                                       tensor(seen, DType::i32, {rows, 1})},
                                      {tensor(log_probs, DType::f32, {rows}), tensor(tokens, DType::i32, {rows})}});
  kernel.launch(cpu->allocate(kernel.workspace_bytes).get());
  std::vector<double> shares(size);
  for (const int32_t token : tokens) shares[token] += 1.0 / rows;
  return shares;
}

TEST(Draws, ComeInProportionWithinTheLimits) {
  // Three standard deviations.
  const auto near = [](const std::vector<double>& all) { return testing::Pointwise(testing::DoubleNear(0.01), all); };
  const std::vector<float> three = {0.1, 0.6, 0.3};
  EXPECT_THAT(drawn_shares(three, {}), near({0.1, 0.6, 0.3}));
  EXPECT_THAT(drawn_shares(three, {.temperature = 0}), near({0, 1, 0}));
  EXPECT_THAT(drawn_shares(three, {.temperature = 0.5}), near({1 / 46.0, 36 / 46.0, 9 / 46.0}));
  EXPECT_THAT(drawn_shares(three, {.top_k = 2}), near({0, 2 / 3.0, 1 / 3.0}));
  EXPECT_THAT(drawn_shares(three, {.top_p = 0.7}), near({0, 2 / 3.0, 1 / 3.0}));
}

TEST(Draws, TokensTooLightForTheNucleusStillCountTowardItsShare) {
  std::vector<float> probabilities(102, 0.002F);
  probabilities[7] = 0.5;
  probabilities[3] = 0.3;
  EXPECT_NEAR(drawn_shares(probabilities, {.top_p = 0.55})[3], 0.375, 0.01);
  EXPECT_NEAR(drawn_shares(probabilities, {.top_p = 0.45})[7], 1, 1e-9);
}

}  // namespace
}  // namespace weft
