#include "weft/load/vocabulary.h"

#include <algorithm>
#include <string>
#include <vector>

#include "weft/base/error.h"
#include "weft/data/utf8.h"

namespace weft {
namespace {

/// Returns the id of the first.
int64_t extend_tokenizer(const TrainConfig& config, ModelSource& source) {
  const std::vector<std::string>& tokens = config.add_tokens;
  const Tokenizer before = source.need_tokenizer();
  // Returns the first token that does not get the id of its place.
  const auto misplaced = [&](int32_t first) {
    return std::ranges::find_if(tokens, [&](const std::string& token) {
      return source.tokenizer->encode(token) != std::vector{first + static_cast<int32_t>(&token - tokens.data())};
    });
  };
  // A checkpoint's tokenizer has them already.
  const int32_t earlier = before.vocab_size() - static_cast<int32_t>(tokens.size());
  if (config.has_begun && misplaced(earlier) == tokens.end()) return earlier;
  source.tokenizer = before.with_tokens(tokens);
  if (const auto token = misplaced(before.vocab_size()); token != tokens.end()) {
    refuse("--add-tokens: '{}' is token {} already; leave it out. Under LoRA, --lora-tokens trains such a token's rows",
           *token, source.tokenizer->encode(*token).at(0));
  }
  return before.vocab_size();
}

}  // namespace

void add_tokens(const TrainConfig& config, ModelSource& source) {
  if (config.add_tokens.empty()) return;
  if (source.adapter) refuse("--add-tokens: --adapter has its own tokens; drop one, or start from its merged model");
  for (const std::string& token : config.add_tokens) {
    if (valid_utf8(token) < token.size() || token.find_first_not_of(" \t\r\n") == std::string::npos)
      refuse("--add-tokens: cannot be '{}'; give UTF-8 text that is more than spaces, in quotes", token);
  }
  // A plan fetches no tokenizer.
  const bool is_planned = source.is_pretrained() && !source.weights && !source.tokenizer;
  const int64_t first = is_planned ? source.model.vocab : extend_tokenizer(config, source);
  if (source.weights && first > source.model.vocab) {
    refuse("--add-tokens: the tokenizer has {} tokens already, but the model only {} rows; give the model's own", first,
           source.model.vocab);
  }
  for (int64_t i = 0; i < std::ssize(config.add_tokens); ++i) source.new_tokens.push_back(first + i);
  change_tables(source, std::max(source.model.vocab, source.new_tokens.back() + 1), source.model.tied);
}

void change_tables(ModelSource& source, int64_t vocab, bool tied) {
  const Model& model = source.model;
  const std::vector<int64_t>& added = source.new_tokens;
  if (vocab == model.vocab && tied == model.tied && added.empty()) return;
  if (model.embedding_name.empty())
    refuse("{}: a custom model's vocabulary cannot change; define it with all its tokens", model.config.place());
  if (model.config.amount("hidden_size_per_layer_input", 0) > 0 &&
      vocab > model.config.count("vocab_size_per_layer_input", vocab))
    refuse(
        "{}: its layers have tables of tokens too, which cannot grow; use the tokenizer's unused tokens, and no "
        "--add-tokens",
        model.config.place());
  if (source.weights) {
    const std::string head(head_name);
    if (model.tied && !tied && !source.weights->contains(head)) source.weights->substitute(head, model.embedding_name);
    const int64_t first = added.empty() ? std::min(vocab, model.vocab) : added.front();
    const int64_t end = added.empty() ? vocab : added.back() + 1;
    source.weights->resize(model.embedding_name, vocab, first, end);
    if (!tied) source.weights->resize(head, vocab, first, end);
  }
  source.model = make_model(model.config.with_count("vocab_size", vocab).with_flag("tie_word_embeddings", tied));
}

}  // namespace weft
