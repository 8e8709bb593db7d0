#include "weft/train/samples.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "weft/data/corpus.h"

namespace weft {

Tokens Tokens::part(int64_t start, int64_t count) const {
  return {[read = read, start](int64_t at, std::span<int32_t> into) { read(start + at, into); }, count};
}

Tokens open_tokens(const std::vector<std::string>& paths, const std::string& field, int64_t threads,
                   ModelSource& source, const fs::path& scratch, uint64_t* fingerprint) {
  const DataOptions options{{paths.begin(), paths.end()}, field, static_cast<int>(threads)};
  const Tokenizer* tokenizer = needs_tokenizer(options) ? &source.need_tokenizer() : nullptr;
  const auto stream = std::make_shared<TokenStream>(open_token_stream(options, tokenizer, scratch));
  stream->check_ids(source.model.vocab);
  if (fingerprint != nullptr) *fingerprint = stream->fingerprint();
  return {[stream](int64_t start, std::span<int32_t> into) { stream->read(start, into); }, stream->size()};
}

Feeder::Feeder(Executor& executor, std::string_view block)
    : executor_(executor),
      tokens_(executor.buffer(fmt::format("{}.tokens", block))),
      targets_(executor.buffer(fmt::format("{}.targets", block))),
      weights_(executor.buffer(fmt::format("{}.weights", block))),
      keys_(executor.buffer(fmt::format("{}.keys", block))),
      ids_(seq() + 1),
      row_weights_(seq()) {
  // Every sample starts at position 0, so positions never change.
  const Operand& positions = executor.buffer(fmt::format("{}.positions", block));
  std::iota(ids_.begin(), ids_.end(), 0);
  const auto row = std::as_bytes(std::span(ids_).first(seq()));
  for (size_t at = 0; at < positions.bytes(); at += row.size()) executor.write(positions, row, at);
}

void Feeder::feed_row(const Tokens& tokens, float weight, int64_t row, Sample sample) {
  const int64_t start = sample.index * seq();
  const int64_t targets = std::clamp<int64_t>(tokens.size - 1 - start, 0, seq());
  std::ranges::fill(ids_, 0);
  if (targets > 0) tokens.read(start, std::span(ids_).first(targets + 1));
  std::fill(std::fill_n(row_weights_.begin(), targets, weight), row_weights_.end(), 0.0F);

  const auto write = [&](const Operand& buffer, auto values) {
    executor_.write(buffer, std::as_bytes(values), row * values.size_bytes());
  };
  write(tokens_, std::span(ids_).first(seq()));
  write(targets_, std::span(ids_).last(seq()));
  write(weights_, std::span(row_weights_));
  write(keys_, std::span(&sample.key, 1));
}

}  // namespace weft
