#include "weft/train/samples.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "weft/base/random.h"
#include "weft/compile/context.h"
#include "weft/data/corpus.h"

namespace weft {

Tokens Tokens::part(int64_t start, int64_t count) const {
  Tokens part{[read = read, start](int64_t at, std::span<int32_t> into) { read(start + at, into); }, count};
  if (next_document)
    part.next_document = [next = next_document, start](int64_t at) { return next(start + at) - start; };
  if (prefetch) part.prefetch = [load = prefetch, start](int64_t at, int64_t length) { load(start + at, length); };
  return part;
}

Tokens open_tokens(const std::vector<std::string>& paths, const InputConfig& config, int64_t threads,
                   ModelSource& source, const fs::path& scratch, uint64_t* fingerprint) {
  const DataOptions options{{paths.begin(), paths.end()}, config.field, static_cast<int>(threads), config.doc_mask};
  const Tokenizer* tokenizer = needs_tokenizer(options) ? &source.need_tokenizer() : nullptr;
  const auto stream = std::make_shared<TokenStream>(open_token_stream(options, tokenizer, scratch));
  stream->check_ids(source.model.vocab);
  if (fingerprint != nullptr) *fingerprint = stream->fingerprint();
  Tokens tokens{[stream](int64_t start, std::span<int32_t> into) { stream->read(start, into); }, stream->size()};
  if (config.doc_mask) tokens.next_document = [stream](int64_t token) { return stream->next_document(token); };
  tokens.prefetch = [stream](int64_t start, int64_t count) { stream->prefetch(start, count); };
  return tokens;
}

Feeder::Feeder(Executor& executor, std::string_view block, const LayoutOptions& layout)
    : executor_(executor),
      tokens_(executor.buffer(fmt::format("{}.tokens", block))),
      targets_(executor.buffer(fmt::format("{}.targets", block))),
      weights_(executor.buffer(fmt::format("{}.weights", block))),
      ordinals_(executor.buffer(fmt::format("{}.ordinals", block))),
      positions_(executor.buffer(fmt::format("{}.positions", block))),
      keys_(executor.buffer(fmt::format("{}.keys", block))),
      order_(token_order(layout, seq())),
      ids_(seq() + 1),
      sample_positions_(seq()),
      words_(seq()) {}

/// Positions restart with the sample and with each document.
void Feeder::find_positions(const Tokens& tokens, int64_t start) {
  for (int64_t first = 0, end = 0; first < seq(); first = end) {
    const bool is_masked = tokens.next_document && start + first < tokens.size;
    end = is_masked ? std::min(seq(), tokens.next_document(start + first) - start) : seq();
    std::iota(sample_positions_.begin() + first, sample_positions_.begin() + end, 0);
  }
}

void Feeder::feed_row(const Tokens& tokens, float weight, int64_t row, Sample sample) {
  const int64_t start = sample.index * seq();
  const int64_t targets = std::clamp<int64_t>(tokens.size - 1 - start, 0, seq());
  std::ranges::fill(ids_, 0);
  if (targets > 0) tokens.read(start, std::span(ids_).first(targets + 1));
  find_positions(tokens, start);
  if (sample.next && tokens.prefetch) tokens.prefetch(*sample.next * seq(), seq() + 1);

  const auto write = [&](const Operand& buffer, auto value_of) {
    std::ranges::transform(order_, words_.begin(), [&](int32_t at) { return std::bit_cast<uint32_t>(value_of(at)); });
    const auto bytes = std::as_bytes(std::span(words_));
    executor_.write(buffer, bytes, row * bytes.size());
  };
  write(tokens_, [&](int32_t at) { return ids_[at]; });
  write(targets_, [&](int32_t at) { return ids_[at + 1]; });
  write(weights_, [&](int32_t at) { return at < targets ? weight : 0.0F; });
  write(ordinals_, [](int32_t at) { return at + 1; });
  write(positions_, [&](int32_t at) { return sample_positions_[at]; });
  write(keys_, [&](int32_t at) { return static_cast<uint32_t>(random_bits(sample.key, at)); });
}

}  // namespace weft
