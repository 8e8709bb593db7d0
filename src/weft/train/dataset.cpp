#include "weft/train/dataset.h"

#include <fmt/ranges.h>

#include "weft/data/corpus.h"

namespace weft {

Dataset::Dataset(const std::vector<std::string>& paths, const InputConfig& config, int64_t threads, ModelSource& source,
                 const fs::path& scratch)
    : name_(fmt::format("{}", fmt::join(paths, " "))), doc_mask_(config.doc_mask) {
  const DataOptions options{{paths.begin(), paths.end()}, config.field, static_cast<int>(threads), config.doc_mask};
  const Tokenizer* tokenizer = needs_tokenizer(options) ? &source.need_tokenizer() : nullptr;
  stream_ = std::make_shared<TokenStream>(open_token_stream(options, tokenizer, scratch));
  stream_->check_ids(source.model.vocab);
}

Samples Dataset::samples(int64_t first, int64_t count, int64_t seq) const {
  const auto stream = stream_;
  Tokens tokens{[stream, first](int64_t at, std::span<int32_t> into) { stream->read(first + at, into); }, count};
  if (doc_mask_)
    tokens.next_document = [stream, first](int64_t at) { return stream->next_document(first + at) - first; };
  tokens.prefetch = [stream, first](int64_t at, int64_t length) { stream->prefetch(first + at, length); };
  return text_samples(std::move(tokens), seq);
}

}  // namespace weft
