// Ranks are real processes, so their checks throw, and run_ranks brings the error back to the test.
#include "weft/transfer/exchange.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "weft/base/error.h"
#include "weft/base/floats.h"
#include "weft/base/random.h"
#include "weft/runtime/launcher.h"

namespace weft {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

std::vector<int> first_ranks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// The global index of each element of the box, found without the code under test.
std::vector<int64_t> indices_of(const Box& box, const Shape& shape) {
  std::vector<int64_t> indices = {0};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    std::vector<int64_t> longer;
    for (const int64_t outer : indices) {
      for (int64_t i = 0; i < box.shape[dim]; ++i) longer.push_back(outer * shape[dim] + box.origin[dim] + i);
    }
    indices = longer;
  }
  return indices;
}

/// Of many magnitudes, so that a sum in another order has other bits.
float term(int rank, int64_t index) {
  return std::ldexp(static_cast<float>(random_uniform(rank, index) - 0.5), static_cast<int>((index + rank) % 7));
}

/// Runs the exchange and compares the result, bit for bit, with its definition.
void check_exchange(Communicator& communicator, const ExchangeSpec& spec, const Shape& shape, bool in_place = false) {
  const int rank = communicator.rank();
  const size_t member = std::find(spec.ranks.begin(), spec.ranks.end(), rank) - spec.ranks.begin();
  if (member == spec.ranks.size()) return;
  std::vector<float> source;
  for (const int64_t i : indices_of(spec.sources[member], shape)) source.push_back(term(spec.reduction ? rank : 0, i));
  std::vector<float> expected;
  for (const int64_t i : indices_of(spec.destinations[member], shape)) {
    float value = term(spec.reduction ? spec.ranks[0] : 0, i);
    for (size_t other = 1; spec.reduction && other < spec.ranks.size(); ++other) value += term(spec.ranks[other], i);
    expected.push_back(value);
  }
  std::vector<float> separate(expected.size(), NAN);
  std::vector<float>& destination = in_place ? source : separate;
  communicator.run(Exchange(spec, rank), source.data(), destination.data());
  if (destination != expected) fail("wrong result for a tensor of {}", to_string(shape));
}

class RandomExchanges {
 public:
  int64_t up_to(int64_t most) { return static_cast<int64_t>(random_() % (most + 1)); }

  Shape shape() {
    Shape shape(up_to(4));
    for (int64_t& size : shape) size = 1 + up_to(shape.size() > 2 ? 12 : 300);
    return shape;
  }

  std::vector<int> group(int size) {
    std::vector<int> ranks = first_ranks(size);
    std::shuffle(ranks.begin(), ranks.end(), random_);
    ranks.resize(1 + up_to(size - 1));
    return ranks;
  }

  Box inside(Box box) {
    for (size_t dim = 0; dim < box.shape.size(); ++dim) {
      if (up_to(1) == 0) continue;
      const int64_t skipped = up_to(box.shape[dim]);
      box.origin[dim] += skipped;
      box.shape[dim] = up_to(box.shape[dim] - skipped);
    }
    return box;
  }

  /// Uneven boxes that cover the tensor, some of them empty and some held twice.
  std::vector<Box> cover(const Shape& shape, size_t count) {
    std::vector<Box> boxes = {Box::whole(shape)};
    while (boxes.size() < count) {
      Box& first = boxes[up_to(std::ssize(boxes) - 1)];
      Box second = first;
      if (!shape.empty() && up_to(3) > 0) {
        const int64_t dim = up_to(std::ssize(shape) - 1);
        first.shape[dim] = up_to(first.shape[dim]);
        second.origin[dim] += first.shape[dim];
        second.shape[dim] -= first.shape[dim];
      }
      boxes.push_back(second);
    }
    return boxes;
  }

 private:
  std::mt19937_64 random_{7};
};

TEST(Exchange, RandomCopiesAndReductionsAmongChangingGroupsMatchTheirDefinition) {
  EXPECT_NO_THROW(run_ranks(5, [](Communicator& communicator) {
    RandomExchanges random;
    for (int trial = 0; trial < 300; ++trial) {
      const Shape shape = random.shape();
      ExchangeSpec spec{random.group(5)};
      spec.sources = random.cover(shape, spec.ranks.size());
      Box held = Box::whole(shape);
      if (trial % 2 == 1) {
        spec.reduction = Reduction::sum;
        held = random.inside(held);
        spec.sources.assign(spec.ranks.size(), held);
      }
      for (size_t i = 0; i < spec.ranks.size(); ++i) spec.destinations.push_back(random.inside(held));
      check_exchange(communicator, spec, shape);
    }
  }));
}

TEST(Exchange, AllReduceAddsInGroupOrderAtEverySizeAndInPlace) {
  for (const std::vector<int>& group : {std::vector{0}, std::vector{0, 1}, std::vector{2, 0, 1}}) {
    EXPECT_NO_THROW(run_ranks(static_cast<int>(group.size()), [&](Communicator& communicator) {
      for (const Shape& shape : std::vector<Shape>{{}, {0}, {3, 7}, {8192}, {16384}, {16385}, {3, 65536}, {300007}}) {
        check_exchange(communicator, ExchangeSpec::all_reduce(group, shape), shape);
        check_exchange(communicator, ExchangeSpec::all_reduce(group, shape), shape, true);
      }
    }));
  }
}

TEST(Exchange, AllToAllLargerThanTheRingsDoesNotDeadlock) {
  const Shape shape = {2, 500, 500};
  const ExchangeSpec spec{{0, 1},
                          {{{0, 0, 0}, {2, 251, 500}}, {{0, 251, 0}, {2, 249, 500}}},
                          {{{0, 0, 0}, {2, 500, 200}}, {{0, 0, 200}, {2, 500, 300}}}};
  EXPECT_NO_THROW(run_ranks(2, [&](Communicator& communicator) { check_exchange(communicator, spec, shape); }));
}

TEST(Exchange, AGroupDoesNotWaitForRanksOutsideIt) {
  EXPECT_NO_THROW(run_ranks(4, [](Communicator& communicator) {
    const bool even = communicator.rank() % 2 == 0;
    const ExchangeSpec spec = ExchangeSpec::all_reduce(even ? std::vector{0, 2} : std::vector{1, 3}, {100});
    for (int trial = 0; trial < (even ? 1 : 50); ++trial) check_exchange(communicator, spec, {100});
  }));
}

TEST(Exchange, LogSumExpHandlesLargeAndInfiniteTerms) {
  EXPECT_NO_THROW(run_ranks(3, [](Communicator& communicator) {
    const int rank = communicator.rank();
    std::array<float, 4> values = {-infinity, rank == 1 ? 2.0F : -infinity, 1000, std::log(1.0F + rank)};
    const Exchange exchange(ExchangeSpec::all_reduce({0, 1, 2}, {4}, DType::f32, Reduction::log_sum_exp), rank);
    communicator.run(exchange, values.data(), values.data());
    const bool right = values[0] == -infinity && values[1] == 2 && std::abs(values[2] - 1000 - std::log(3)) < 1e-4 &&
                       std::abs(values[3] - std::log(6)) < 1e-6;
    if (!right) fail("got {} {} {} {}", values[0], values[1], values[2], values[3]);
  }));
}

TEST(Exchange, Bf16IsAddedInFp32AndRoundedOnce) {
  EXPECT_NO_THROW(run_ranks(3, [](Communicator& communicator) {
    // In bf16, 256 + 1 is 256.
    std::vector<float> values(70001, communicator.rank() == 0 ? 256 : 1);
    std::vector<uint16_t> encoded(values.size());
    encode_floats(DType::bf16, values, encoded.data());
    const Exchange exchange(ExchangeSpec::all_reduce({0, 1, 2}, {70001}, DType::bf16), communicator.rank());
    communicator.run(exchange, encoded.data(), encoded.data());
    decode_floats(DType::bf16, encoded.data(), values);
    if (values != std::vector<float>(70001, 258)) fail("got {}", values[0]);
  }));
}

TEST(Exchange, ALargeAllReduceSendsTheLeastPossible) {
  constexpr int64_t size = 3'000'000;
  EXPECT_EQ(Exchange(ExchangeSpec::all_reduce({0, 1, 2}, {size}), 1).sent_bytes(), 2 * (2 * size / 3) * sizeof(float));
}

TEST(Exchange, AMemberTakesNothingThatItHolds) {
  const ExchangeSpec spec{{0, 1}, {Box::whole({10}), {{4}, {6}}}, {Box::whole({10}), Box::whole({10})}, DType::i8};
  EXPECT_EQ(Exchange(spec, 0).sent_bytes(), 4);
  EXPECT_EQ(Exchange(spec, 1).sent_bytes(), 0);
}

TEST(Exchange, ImpossibleDescriptionsFailWhenPlanned) {
  const Box half{{0}, {5}};
  const Box whole = Box::whole({10});
  EXPECT_THROW(Exchange({{0, 1}, {half, half}, {whole, whole}}, 0), Error);
  EXPECT_THROW(Exchange({{0, 1}, {half, whole}, {half, half}, DType::f32, Reduction::sum}, 0), Error);
  EXPECT_THROW(Exchange({{0, 1}, {whole}, {whole}}, 0), Error);
  EXPECT_THROW(Exchange(ExchangeSpec::all_reduce({0, 1}, {4}), 2), Error);
  EXPECT_THROW(Exchange(ExchangeSpec::all_reduce({0, 0}, {4}), 0), Error);
  EXPECT_THROW(Exchange(ExchangeSpec::all_reduce({0, 1}, {4}, DType::i32), 0), Error);
}

}  // namespace
}  // namespace weft
