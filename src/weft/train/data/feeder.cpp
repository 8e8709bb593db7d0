#include "weft/train/data/feeder.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "weft/base/random.h"
#include "weft/compile/passes/context.h"
#include "weft/data/pair_row.h"
#include "weft/objectives/objective.h"

namespace weft {

Feeder::Feeder(Executor& executor, std::string_view graph, const LayoutOptions& layout, int data_version)
    : executor_(executor),
      tokens_(executor.buffer(fmt::format("{}.tokens", graph))),
      targets_(executor.buffer(fmt::format("{}.targets", graph))),
      weights_(executor.buffer(fmt::format("{}.weights", graph))),
      ordinals_(executor.buffer(fmt::format("{}.ordinals", graph))),
      positions_(executor.buffer(fmt::format("{}.positions", graph))),
      keys_(executor.buffer(fmt::format("{}.keys", graph))),
      roles_(executor.buffer(fmt::format("{}.{}", graph, roles_name))),
      counts_padding_(data_version == 1),
      skips_padding_(executor.device().skips_tokens()),
      order_(token_order(layout, seq())),
      sample_(seq()),
      counts_{std::vector<int64_t>(seq())} {
  if (const std::string name = fmt::format("{}.shares", graph); executor.program().buffers.contains(name)) {
    shares_.emplace(executor.buffer(name));
    skips_padding_ = skips_padding_ && !counts_padding_;
  }
  if (const std::string name = fmt::format("{}.{}", graph, sources_name); executor.program().buffers.contains(name))
    sources_.emplace(executor.buffer(name));
  for (const std::string_view input :
       {answer_mask_names[0], answer_mask_names[1], answer_value_names[0], answer_value_names[1], key_ordinals_name}) {
    if (const std::string name = fmt::format("{}.{}", graph, input); executor.program().buffers.contains(name))
      of_answers_.emplace_back(executor.buffer(name));
  }
  const auto name_at = [&](const char* name, int64_t depth) {
    return fmt::format("{}.{}", graph, input_at_depth(name, depth));
  };
  for (int64_t depth = 1; executor.program().buffers.contains(name_at("weights", depth)); ++depth) {
    for (const char* name : {"targets", "weights"}) further_.emplace_back(executor.buffer(name_at(name, depth)));
  }
}

void Feeder::feed_row(const Samples& samples, float weight, int64_t row, FedRow fed) {
  if (fed.index < samples.count) {
    samples.read(fed.index, sample_);
  } else {
    sample_.clear();
  }
  if (fed.next < samples.count) samples.prefetch(fed.next);
  const int64_t computed = skips_padding_ ? sample_.length : seq();
  if (fed.index < samples.count) {
    for (int64_t at = 0; at < computed; ++at) ++counts_.positions[sample_.positions[at]];
    ++counts_.samples;
    counts_.targets += skips_padding_ ? seq() - std::ranges::count(sample_.counts, 0) : seq();
  }

  const auto write = [&](Input& input, auto value_of) {
    std::ranges::transform(order_, input.words.begin() + row * std::ssize(order_),
                           [&](int32_t at) { return std::bit_cast<uint32_t>(value_of(at)); });
  };
  write(tokens_, [&](int32_t at) { return sample_.inputs[at]; });
  write(targets_, [&](int32_t at) { return sample_.targets[at]; });
  write(weights_, [&](int32_t at) { return sample_.counts[at] != 0 ? weight * sample_.target_share : 0.0F; });
  write(ordinals_, [&](int32_t at) { return query_ordinal(sample_, at); });
  for (size_t answer = 0; answer < 2 && !of_answers_.empty(); ++answer) {
    write(of_answers_[answer],
          [&](int32_t at) { return sample_.counts[at] != 0 && (at >= sample_.second) == (answer == 1) ? 1.0F : 0.0F; });
    of_answers_[2 + answer].words[row] = std::bit_cast<uint32_t>(sample_.values[answer]);
  }
  if (of_answers_.size() > 4) write(of_answers_[4], [&](int32_t at) { return key_ordinal(sample_, at); });
  // As documents of one token, padding costs attention nothing.
  write(positions_, [&](int32_t at) { return at < computed ? sample_.positions[at] : 0; });
  // A later target counts only within the token's own document.
  const auto counts_at = [&](int64_t at, int64_t depth) {
    return at + depth < seq() && sample_.counts[at + depth] != 0 &&
           (depth == 0 || sample_.positions[at + depth] >= depth);
  };
  const int64_t depths = std::ssize(further_) / 2;
  for (int64_t depth = 1; depth <= depths; ++depth) {
    write(further_[2 * depth - 2], [&](int32_t at) { return sample_.targets[std::min(at + depth, seq() - 1)]; });
    write(further_[2 * depth - 1], [&](int32_t at) { return counts_at(at, depth) ? weight : 0.0F; });
  }
  write(roles_, [&](int32_t at) {
    bool is_target = false;
    for (int64_t depth = 0; depth <= depths; ++depth) is_target = is_target || counts_at(at, depth);
    return is_target ? TokenRole::target : at < computed ? TokenRole::context : TokenRole::padding;
  });
  write(keys_, [&](int32_t at) { return static_cast<uint32_t>(random_bits(fed.key, at)); });
  if (sources_) write(*sources_, [&](int32_t /*at*/) { return sample_.source; });
  if (!shares_) return;
  const int64_t length = counts_padding_ ? seq() : sample_.length;
  write(*shares_, [&](int32_t at) { return at < length ? static_cast<float>(seq()) / static_cast<float>(length) : 0; });
}

}  // namespace weft
