#include "weft/data/chat/packing.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "weft/base/hash.h"
#include "weft/data/draft.h"

namespace weft {
namespace {

/// With this many to choose from, the gaps are about as small as with all. A resumed run relies on it staying the same.
constexpr size_t examples_packed_together = 16384;

struct Example {
  int64_t start;
  int32_t inputs, targets;
};

struct PackedRow {
  int64_t first_example;
  int32_t examples, targets;
};

using Rows = std::vector<std::vector<Example>>;

/// With a `seq` of 0, no two share a row.
Rows pack_in_order(const std::vector<Example>& examples, int64_t seq) {
  Rows rows;
  int64_t room = 0;
  for (const Example& example : examples) {
    if (example.inputs > room) {
      rows.emplace_back();
      room = seq;
    }
    rows.back().push_back(example);
    room -= example.inputs;
  }
  return rows;
}

/// Best fit decreasing: the longest first, each into the fullest row that has room.
Rows pack_tightly(std::vector<Example> examples, int64_t seq) {
  std::ranges::stable_sort(examples, std::greater(), &Example::inputs);
  Rows rows;
  std::multimap<int64_t, size_t> by_room;
  for (const Example& example : examples) {
    auto fit = by_room.lower_bound(example.inputs);
    if (fit == by_room.end()) {
      fit = by_room.emplace(seq, rows.size());
      rows.emplace_back();
    }
    const auto [room, row] = *fit;
    by_room.erase(fit);
    by_room.emplace(room - example.inputs, row);
    rows[row].push_back(example);
  }
  // Validation may take only the first rows, which must not be those with the longest examples.
  std::ranges::sort(rows, {}, [](const std::vector<Example>& row) { return row[0].start; });
  return rows;
}

/// The lists of rows and of examples lie in files, as there may be many millions.
class PackedSamples {
 public:
  PackedSamples(std::shared_ptr<const TokenStream> stream, const File& rows, const File& examples)
      : stream_(std::move(stream)), rows_(rows), examples_(examples) {}

  int64_t counted(int64_t index) const { return rows_.entry<PackedRow>(0, index).targets; }

  void read(int64_t index, Sample& into) const {
    int64_t filled = 0;
    for_each_example(index, [&](const Example& example) {
      stream_->read(example.start, std::span(into.inputs).subspan(filled, example.inputs));
      stream_->read(example.start + 1, std::span(into.targets).subspan(filled, example.inputs));
      stream_->read_trained(example.start + 1, std::span(into.counts).subspan(filled, example.inputs));
      std::iota(into.positions.begin() + filled, into.positions.begin() + filled + example.inputs, 0);
      filled += example.inputs;
    });
    into.length = filled;
    // The padding repeats the row, since one id over and over would all go to the same experts, and hold up their
    // ranks.
    for (int64_t at = filled; at < into.seq(); ++at) {
      into.inputs[at] = into.inputs[at - filled];
      into.positions[at] = into.positions[at - filled];
      into.targets[at] = 0;
      into.counts[at] = 0;
    }
  }

  void prefetch(int64_t index) const {
    for_each_example(index, [&](const Example& example) { stream_->prefetch(example.start, example.inputs + 1); });
  }

 private:
  template <typename Visit>
  void for_each_example(int64_t index, Visit visit) const {
    const auto row = rows_.entry<PackedRow>(0, index);
    for (int64_t i = 0; i < row.examples; ++i) visit(examples_.entry<Example>(0, row.first_example + i));
  }

  std::shared_ptr<const TokenStream> stream_;
  SteadyFile rows_, examples_;
};

int64_t up_to_last_trained(std::span<const uint8_t> trained) {
  int64_t length = std::ssize(trained);
  while (length > 0 && trained[length - 1] == 0) --length;
  return length;
}

/// Gives each example's start, and which of its targets are trained.
template <typename Visit>
void for_each_mask(const TokenStream& stream, int64_t begin, int64_t end, Visit visit) {
  std::vector<uint8_t> trained;
  for (int64_t start = begin; start < end; start += std::ssize(trained) + 1) {
    trained.resize(stream.next_document(start) - start - 1);
    stream.read_trained(start + 1, trained);
    visit(start, trained);
  }
}

class Packer {
 public:
  explicit Packer(const PackingOptions& options)
      : options_(options), rows_(options.scratch, Draft::nameless), examples_(options.scratch, Draft::nameless) {}

  /// `trained` is about the example's targets, which follow its first token.
  void add(int64_t start, std::span<const uint8_t> trained) {
    result_.hash = hash_bytes({reinterpret_cast<const char*>(trained.data()), trained.size()}, result_.hash);
    const int64_t needed = up_to_last_trained(trained);
    const int64_t inputs = up_to_last_trained(trained.first(std::min(needed, options_.seq)));
    result_.needed_seq = std::max(result_.needed_seq, needed);
    if (inputs < needed || needed == 0) ++(inputs > 0 ? result_.cut : result_.skipped);
    if (inputs == 0) return;
    const int64_t targets = inputs - std::ranges::count(trained.first(inputs), 0);
    waiting_.push_back({start, static_cast<int32_t>(inputs), static_cast<int32_t>(targets)});
    if (waiting_.size() == examples_packed_together) pack_waiting();
  }

  Packing finish(const std::shared_ptr<const TokenStream>& stream) {
    pack_waiting();
    const auto packed = std::make_shared<const PackedSamples>(stream, rows_.file, examples_.file);
    result_.samples.read = [packed](int64_t index, Sample& into) { packed->read(index, into); };
    result_.samples.counted = [packed](int64_t index) { return packed->counted(index); };
    result_.samples.prefetch = [packed](int64_t index) { packed->prefetch(index); };
    return result_;
  }

 private:
  void pack_waiting() {
    const Rows rows = options_.style == PackingStyle::tight
                          ? pack_tightly(waiting_, options_.seq)
                          : pack_in_order(waiting_, options_.style == PackingStyle::none ? 0 : options_.seq);
    waiting_.clear();
    std::vector<PackedRow> packed;
    std::vector<Example> examples;
    for (const std::vector<Example>& row : rows) {
      packed.push_back({result_.examples, static_cast<int32_t>(row.size()), 0});
      for (const Example& example : row) {
        packed.back().targets += example.targets;
        result_.tokens += example.inputs;
        examples.push_back(example);
      }
      result_.examples += std::ssize(row);
      result_.targets += packed.back().targets;
    }
    result_.samples.count += std::ssize(packed);
    rows_.file.write(packed.data(), std::span(packed).size_bytes());
    examples_.file.write(examples.data(), std::span(examples).size_bytes());
  }

  const PackingOptions& options_;
  Draft rows_, examples_;
  std::vector<Example> waiting_;
  Packing result_;
};

}  // namespace

Packing pack_examples(const std::shared_ptr<const TokenStream>& stream, int64_t begin, int64_t end,
                      const PackingOptions& options) {
  Packer packer(options);
  for_each_mask(*stream, begin, end,
                [&](int64_t start, std::span<const uint8_t> trained) { packer.add(start, trained); });
  return packer.finish(stream);
}

ExampleSizes measure_examples(const TokenStream& stream) {
  ExampleSizes sizes;
  for_each_mask(stream, 0, stream.size(), [&](int64_t /*start*/, std::span<const uint8_t> trained) {
    const int64_t length = up_to_last_trained(trained);
    ++sizes.examples;
    sizes.tokens += length;
    sizes.longest = std::max(sizes.longest, length);
  });
  return sizes;
}

}  // namespace weft
