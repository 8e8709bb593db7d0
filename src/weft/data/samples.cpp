#include "weft/data/samples.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "weft/base/hash.h"
#include "weft/base/shape.h"
#include "weft/data/sampler.h"

namespace weft {
namespace {

__extension__ using Wide = __int128;

struct Pick {
  size_t list;
  int64_t index;
};

/// Sample i is the one of `lists` that `pick(i)` names.
template <typename Picker>
Samples picked_from(std::vector<Samples> lists, int64_t count, Picker pick) {
  const auto shared = std::make_shared<const std::vector<Samples>>(std::move(lists));
  return {count,
          [shared, pick](int64_t at, Sample& into) {
            const auto [list, index] = pick(at);
            (*shared)[list].read(index, into);
          },
          [shared, pick](int64_t at) {
            const auto [list, index] = pick(at);
            return (*shared)[list].counted(index);
          },
          [shared, pick](int64_t at) {
            const auto [list, index] = pick(at);
            (*shared)[list].prefetch(index);
          },
          [shared, pick](int64_t at) {
            const auto [list, index] = pick(at);
            return (shared->size() > 1 ? std::to_string(list) + ":" : "") + (*shared)[list].label(index);
          }};
}

/// Positions restart with the sample and with each document.
void find_positions(const Tokens& tokens, int64_t start, Sample& sample) {
  for (int64_t first = 0, end = 0; first < sample.seq(); first = end) {
    const bool is_masked = tokens.next_document && start + first < tokens.size;
    end = is_masked ? std::min(sample.seq(), tokens.next_document(start + first) - start) : sample.seq();
    std::iota(sample.positions.begin() + first, sample.positions.begin() + end, 0);
  }
}

/// The running sums of the weights, as whole numbers, which give every machine the same turns.
std::vector<int64_t> bounds_of(std::span<const double> weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<int64_t> bounds = {0};
  for (const double weight : weights) {
    bounds.push_back(bounds.back() + std::max<int64_t>(1, std::llround(weight / total * 0x1p48)));
  }
  return bounds;
}

/// Of a range's first turns, its left half gets its share, rounded.
int64_t left_turns(std::span<const int64_t> range, int64_t turns) {
  const Wide left = range[(range.size() - 1) / 2] - range.front(), whole = range.back() - range.front();
  return static_cast<int64_t>((turns * left + whole / 2) / whole);
}

void count_turns(std::span<const int64_t> range, int64_t turns, std::vector<int64_t>& counts) {
  if (range.size() == 2) return counts.push_back(turns);
  const size_t middle = (range.size() - 1) / 2;
  count_turns(range.first(middle + 1), left_turns(range, turns), counts);
  count_turns(range.subspan(middle), turns - left_turns(range, turns), counts);
}

/// Halves the lists again and again.
Pick take_turn(std::span<const int64_t> bounds, int64_t turn) {
  size_t first = 0;
  for (size_t end = bounds.size() - 1; end - first > 1;) {
    const size_t middle = first + (end - first) / 2;
    const std::span range = bounds.subspan(first, end - first + 1);
    const int64_t before = left_turns(range, turn);
    if (left_turns(range, turn + 1) > before) {
      end = middle;
      turn = before;
    } else {
      first = middle;
      turn -= before;
    }
  }
  return {first, turn};
}

}  // namespace

void Sample::clear() {
  shared = second = 0;
  std::ranges::fill(inputs, 0);
  std::ranges::fill(targets, 0);
  std::ranges::fill(counts, 0);
  std::iota(positions.begin(), positions.end(), 0);
  length = 0;
}

int64_t Samples::counted_in(int64_t first, int64_t samples) const {
  int64_t total = 0;
  for (int64_t index = first; index < std::min(count, first + samples); ++index) total += counted(index);
  return total;
}

uint64_t Samples::hash(int64_t seq) const {
  uint64_t hash = 0;
  const auto add = [&](const auto& values) {
    hash = hash_bytes({reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()}, hash);
  };
  Sample sample(seq);
  for (int64_t index = 0; index < count; ++index) {
    read(index, sample);
    add(sample.inputs);
    add(sample.targets);
    add(sample.counts);
  }
  return hash;
}

Samples text_samples(Tokens tokens, int64_t seq) {
  const auto counted = [size = tokens.size, seq](int64_t index) { return std::min(seq, size - 1 - index * seq); };
  Samples samples{.count = ceil_div(std::max<int64_t>(0, tokens.size - 1), seq), .counted = counted};
  if (tokens.prefetch) samples.prefetch = [load = tokens.prefetch, seq](int64_t index) { load(index * seq, seq + 1); };
  samples.read = [tokens = std::move(tokens), counted, seq](int64_t index, Sample& into) {
    const int64_t start = index * seq, targets = counted(index);
    into.clear();
    tokens.read(start, std::span(into.inputs).first(std::min(seq, targets + 1)));
    tokens.read(start + 1, std::span(into.targets).first(targets));
    std::fill_n(into.counts.begin(), targets, 1);
    into.length = targets;
    find_positions(tokens, start, into);
  };
  return samples;
}

Samples uncounted_after(Samples samples, int32_t token, int64_t seq) {
  samples.read = [read = std::move(samples.read), token](int64_t index, Sample& into) {
    read(index, into);
    for (int64_t at = 0; at < into.seq(); ++at) {
      if (into.inputs[at] == token) into.counts[at] = 0;
    }
  };
  samples.counted = [read = samples.read, sample = Sample(seq)](int64_t index) mutable {
    read(index, sample);
    return sample.seq() - std::ranges::count(sample.counts, 0);
  };
  return samples;
}

Samples repeated(Samples samples, uint64_t seed, bool shuffle, int64_t start) {
  const SampleOrder order{samples.count, seed, shuffle};
  return picked_from({std::move(samples)}, endless, [order, start](int64_t at) {
    return Pick{0, order.at(start + at)};
  });
}

Samples joined(std::vector<Samples> lists) {
  std::vector<int64_t> starts = {0};
  for (const Samples& list : lists) starts.push_back(starts.back() + list.count);
  return picked_from(std::move(lists), starts.back(), [starts](int64_t at) {
    const size_t list = std::ranges::upper_bound(starts, at) - starts.begin() - 1;
    return Pick{list, at - starts[list]};
  });
}

Samples thinned(Samples samples, int64_t count) {
  const int64_t all = samples.count;
  count = std::min(count, all);
  return picked_from({std::move(samples)}, count, [=](int64_t at) {
    return Pick{0, static_cast<int64_t>(Wide{at} * all / count)};
  });
}

Samples blank_samples(int64_t count) {
  return {count, [](int64_t /*index*/, Sample& into) { into.clear(); }, [](int64_t /*index*/) { return int64_t{0}; }};
}

Samples blended(std::vector<Samples> lists, std::span<const double> weights) {
  for (int32_t source = 0; Samples & list : lists) {
    list.read = [read = list.read, own = source++](int64_t index, Sample& into) {
      read(index, into);
      into.source = own;
    };
  }
  return picked_from(std::move(lists), endless,
                     [bounds = bounds_of(weights)](int64_t at) { return take_turn(bounds, at); });
}

std::vector<int64_t> blend_counts(std::span<const double> weights, int64_t samples) {
  std::vector<int64_t> counts;
  if (!weights.empty()) count_turns(bounds_of(weights), samples, counts);
  return counts;
}

}  // namespace weft
