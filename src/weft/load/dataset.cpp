#include "weft/load/dataset.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/data/token_cache.h"

namespace weft {

DataOptions data_options(const std::vector<std::string>& paths, const InputConfig& config, int64_t threads,
                         Splits splits) {
  if (config.prompt_field.empty() != config.response_field.empty()) {
    refuse("--prompt-field, --response-field: only one is given; give both");
  }
  if (!config.prompt_field.empty() && config.prompt_field == config.response_field) {
    refuse("--prompt-field, --response-field: are both {}; name two fields", config.prompt_field);
  }
  fs::path cache = config.token_cache.empty() ? default_token_cache() : fs::path(config.token_cache);
  if (lower_case(config.token_cache) == "off") cache.clear();
  return {.paths = {paths.begin(), paths.end()},
          .fields = {config.field.empty() ? RecordFields().text : config.field, config.prompt_field,
                     config.response_field, config.may_drop, config.data_version, !config.field.empty()},
          .threads = static_cast<int>(threads),
          .with_documents = config.doc_mask,
          .cache = cache,
          .splits = config.data_version == 1 ? Splits::all : splits};
}

void DataTraits::add(const TokenFile& file, const ModelSource& source) {
  has_chat |= file.mask.has_value();
  if (!file.origin) {
    if (!file.mask) return;
    return warn(file.name +
                ": does not record its chat template; give the --tokenizer and --chat-template of its `weft prepare`, "
                "since a trained model gets this run's");
  }
  const DatasetOrigin& origin = *file.origin;
  if (!vocabulary) {
    name = source.tokenizer ? "the model's" : "that of " + file.name;
    vocabulary = source.tokenizer ? source.tokenizer->vocabulary_hash() : origin.vocabulary;
  }
  if (origin.vocabulary != vocabulary) {
    refuse(
        "{}: was made with the tokenizer {}, whose ids mean other things than {}; prepare it again, or give its "
        "--tokenizer",
        file.name, origin.tokenizer, name);
  }
  if (!origin.has_mask) return;
  if (!templates.empty() && templates != origin.templates) {
    refuse("{}: was written with another chat template than the data before it; prepare all with one --chat-template",
           file.name);
  }
  templates = origin.templates;
}

void DataTraits::check_options(const InputConfig& config) const {
  if (!config.prompt_field.empty() && !has_pairs && !config.inherited.contains("prompt-field")) {
    refuse("--prompt-field {} --response-field {}: no file's first record has these; correct them, or drop them",
           config.prompt_field, config.response_field);
  }
  if (!config.chat_template.empty() && !has_chat)
    refuse("--chat-template: is for chat data, but --data is text; drop it");
  if (!config.may_drop.empty() && !has_chat && !config.inherited.contains("may-drop"))
    refuse("--may-drop: is for chat data, but --data is text; drop it");
}

Dataset::Dataset(const DataOptions& options, ModelSource& source, fs::path scratch, DataTraits& traits)
    : scratch_(std::move(scratch)), doc_mask_(options.with_documents) {
  const std::vector<std::string> paths(options.paths.begin(), options.paths.end());
  name_ = fmt::format("{}", fmt::join(paths, " "));
  const Tokenizer* tokenizer = needs_tokenizer(options) ? &source.need_tokenizer() : nullptr;
  stream_ = std::make_shared<TokenStream>(open_token_stream(options, tokenizer, scratch_, &traits.has_pairs));
  stream_->check_ids(source.model.vocab);
  for (const TokenFile& file : stream_->files()) traits.add(file, source);
  if (stream_->is_chat()) examples_ = measure_examples(*stream_);
}

int64_t Dataset::start_of_last(double fraction) const {
  if (fraction == 0) return size();
  const auto share = [&](int64_t count, int64_t least) {
    return std::max<int64_t>(least, std::llround(fraction * static_cast<double>(count)));
  };
  if (!stream_->is_chat()) return std::max<int64_t>(0, size() - share(size(), 2));
  const int64_t examples = examples_.examples;
  int64_t start = 0;
  for (int64_t kept = examples - share(examples, 1); kept > 0; --kept) start = stream_->next_document(start);
  return start;
}

Samples Dataset::samples(int64_t begin, int64_t end, int64_t seq) const {
  if (begin >= end) return {};
  if (stream_->is_chat()) return pack(begin, end, seq, PackingStyle::tight).samples;
  const auto stream = stream_;
  Tokens tokens{[stream, begin](int64_t at, std::span<int32_t> into) { stream->read(begin + at, into); }, end - begin};
  if (doc_mask_)
    tokens.next_document = [stream, begin](int64_t at) { return stream->next_document(begin + at) - begin; };
  tokens.prefetch = [stream, begin](int64_t at, int64_t length) { stream->prefetch(begin + at, length); };
  return text_samples(std::move(tokens), seq);
}

Packing Dataset::pack(int64_t begin, int64_t end, int64_t seq, PackingStyle style) const {
  Packing packing = pack_examples(stream_, begin, end, {seq, style, scratch_});
  const std::string place = begin > 0 ? name_ + ", held out" : name_;
  const std::string cure = fmt::format("--seq {} holds them all", packing.needed_seq);
  if (packing.needed_seq == 0)
    refuse("{}: has no token to train on; check the answers with `weft prepare --show`", place);
  if (packing.examples == 0) refuse("{}: no example reaches its answer within --seq {}; {}", place, seq, cure);
  if (packing.cut > 0) {
    warn(
        fmt::format("{}: examples cut short, as they are longer than --seq {}: {}; {}", place, seq, packing.cut, cure));
  }
  if (packing.skipped > 0) {
    warn(fmt::format("{}: examples skipped, as their answer starts after --seq {}: {}; {}", place, seq, packing.skipped,
                     cure));
  }
  return packing;
}

}  // namespace weft
