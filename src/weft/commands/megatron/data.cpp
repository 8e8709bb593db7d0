#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/commands/megatron/parts.h"
#include "weft/data/indexed_dataset.h"
#include "weft/data/mock_tokens.h"
#include "weft/data/tokenizer/sentencepiece.h"
#include "weft/load/model_source.h"

namespace weft::megatron {
namespace {

std::string required_text(Flags& flags, const std::string& name, const std::string& type) {
  const std::optional<std::string> text = flags.text(name);
  if (!text) flags.refuse_flag(name, fmt::format("is missing; the tokenizer type {} needs it", type));
  return *text;
}

std::string tokenizer_type(Flags& flags) {
  if (flags.has("tokenizer-type")) {
    return flags.choice("tokenizer-type",
                        {"gpt2bpetokenizer", "huggingfacetokenizer", "nulltokenizer", "llama2tokenizer",
                         "sentencepiecetokenizer", "gptsentencepiecetokenizer", "pretrainedfromhf"});
  }
  if (flags.has("vocab-file")) return "gpt2bpetokenizer";
  flags.refuse_flag("tokenizer-type", "is missing; NullTokenizer with --vocab-size needs no files");
}

Vocabulary use_tokenizer(const std::string& name, Json& run) {
  const Tokenizer tokenizer = open_tokenizer(name);
  run["tokenizer"] = name;
  return {tokenizer.vocab_size(), tokenizer.end_of_text()};
}

Vocabulary open_vocabulary(Flags& flags, Json& run) {
  const std::string type = tokenizer_type(flags);
  if (type == "nulltokenizer") {
    const int64_t size = flags.size("vocab-size");
    return {size, flags.whole("null-tokenizer-eod-id", 0, static_cast<double>(size - 1)).value_or(size - 1)};
  }
  if (type == "gpt2bpetokenizer") {
    const std::string vocabulary = required_text(flags, "vocab-file", type);
    const std::string merges = required_text(flags, "merge-file", type);
    if (!fs::exists(vocabulary)) flags.refuse_flag("vocab-file", "there is no such file; check the path");
    if (!fs::exists(merges)) flags.refuse_flag("merge-file", "there is no such file; check the path");
    return use_tokenizer(vocabulary + "," + merges, run);
  }
  if (type == "pretrainedfromhf") return use_tokenizer(required_text(flags, "tokenizer-name-or-path", type), run);
  const fs::path model = required_text(flags, "tokenizer-model", type);
  if (type == "huggingfacetokenizer" || fs::is_directory(model) || model.extension() == ".json") {
    return use_tokenizer(model, run);
  }
  // The data is tokenized already, so the model needs only the size.
  const fs::path converted = model.parent_path() / "tokenizer.json";
  const Vocabulary vocabulary{count_sentencepieces(model)};
  if (fs::exists(converted) && open_tokenizer(converted).vocab_size() == vocabulary.size) {
    return use_tokenizer(converted, run);
  }
  flags.note("tokenizer-model", "Weft takes only its size, so the exported model has no tokenizer");
  return vocabulary;
}

struct Blend {
  std::vector<std::string> paths;
  /// Empty if the words are only paths.
  std::vector<double> weights;
};

Blend blend_of(Flags& flags, const std::string& name) {
  std::vector<std::string> words = flags.list(name);
  if (name == "data-args-path") {
    std::istringstream file(read_text(flags.text(name).value_or("")));
    words.clear();
    for (std::string word; file >> word;) words.push_back(word);
  }
  if (words.empty()) flags.refuse_flag(name, "names no data; give the prefix of a .bin and an .idx file");
  if (words.size() == 1 || !parse_number(words[0])) return {words};
  Blend blend;
  for (size_t at = 0; at < words.size(); at += 2) {
    const std::optional<double> weight = parse_number(words[at]);
    if (!weight || *weight < 0 || at + 1 == words.size()) {
      flags.refuse_flag(name, "give a weight before each prefix, as in `0.3 books 0.7 web`, or before none");
    }
    blend.weights.push_back(*weight);
    blend.paths.push_back(words[at + 1]);
  }
  return blend;
}

/// The shares for validation and for tests, which lie in this order at the end of the data.
std::pair<double, double> held_out_shares(Flags& flags) {
  if (flags.has("train-data-path")) return {};
  std::string split = flags.text("split").value_or("969,30,1");
  std::ranges::replace_if(
      split, [](char letter) { return letter != '.' && (letter < '0' || letter > '9'); }, ' ');
  std::istringstream numbers(split);
  std::vector<double> parts;
  for (std::string word; numbers >> word;) parts.push_back(parse_number(word).value_or(-1));
  if (parts.empty() || parts.size() > 3 || parts[0] <= 0 || std::ranges::min(parts) < 0) {
    flags.refuse_flag("split", "give the shares for training, validation and testing, as in 969,30,1");
  }
  parts.resize(3);
  const double all = std::accumulate(parts.begin(), parts.end(), 0.0);
  return {parts[1] / all, parts[2] / all};
}

void translate_validation(Flags& flags, Json& run) {
  const int64_t batches = flags.whole("eval-iters", 0).value_or(100);
  const auto [validation, test] = flags.has("valid-data-path") ? std::pair(0.0, 0.0) : held_out_shares(flags);
  if (const double unread = test + (batches == 0 ? validation : 0); unread > 0) run["test-fraction"] = unread;
  if (batches == 0) {
    run["eval-every"] = run["val-fraction"] = 0;
    return;
  }
  run["eval-every"] = flags.whole("eval-interval").value_or(1000);
  run["eval-batches"] = batches;
  if (flags.has("valid-data-path")) {
    const Blend blend = blend_of(flags, "valid-data-path");
    if (blend.weights.size() > 1)
      flags.refuse_flag("valid-data-path", "Weft blends only training data; drop the weights");
    run["val-data"] = blend.paths;
  } else {
    run["val-fraction"] = validation;
  }
}

/// With RoPE only distances count, so whether positions restart makes no difference inside a document.
void translate_document_mask(Flags& flags, Json& run) {
  const bool masks = flags.on("reset-attention-mask"), restarts = flags.on("reset-position-ids");
  if (masks != restarts && (restarts || position_type(flags) == "learned_absolute")) {
    flags.refuse_flag(masks ? "reset-attention-mask" : "reset-position-ids",
                      "Weft does both or neither; give --reset-attention-mask with --reset-position-ids");
  }
  if (masks) run["doc-mask"] = true;
}

}  // namespace

int64_t sequence_length(Flags& flags) {
  return flags.size(flags.has("encoder-seq-length") ? "encoder-seq-length" : "seq-length");
}

Vocabulary translate_tokenizer(Flags& flags, Json& run) {
  Vocabulary vocabulary = open_vocabulary(flags, run);
  const int64_t padded = flags.size("padded-vocab-size", vocabulary.size);
  if (padded < vocabulary.size) {
    flags.refuse_flag("padded-vocab-size", fmt::format("is below the tokenizer's {}; raise it", vocabulary.size));
  }
  vocabulary.size = padded;
  return vocabulary;
}

void translate_data(Flags& flags, Json& run) {
  std::vector<std::string> sources = {"data-path", "data-args-path", "train-data-path", "mock-data"};
  std::erase_if(sources, [&](const std::string& name) { return !flags.has(name); });
  if (sources.empty()) flags.refuse_flag("data-path", "is missing; give it, or --mock-data");
  if (sources.size() > 1)
    flags.refuse_flag(sources[0], fmt::format("and --{} both name the data; drop one", sources[1]));
  const Blend blend = flags.on("mock-data") ? Blend{{std::string(mock_data)}} : blend_of(flags, sources[0]);
  run["data"] = blend.paths;
  if (blend.weights.size() > 1) run["weights"] = blend.weights;
  // Megatron splits each dataset by itself, and takes from each by its size.
  for (size_t i = 0; blend.weights.empty() && blend.paths.size() > 1 && i < blend.paths.size(); ++i) {
    std::error_code missing;
    const uintmax_t bytes = fs::file_size(tokens_path(blend.paths[i]), missing);
    if (missing)
      flags.refuse_flag(sources[0], fmt::format("{} has no .bin file to weigh it by; check the path, or give weights",
                                                blend.paths[i]));
    run["weights"].push_back(bytes);
  }
  run["seq"] = sequence_length(flags);
  translate_document_mask(flags, run);
  if (flags.on("eod-mask-loss")) run["eod-mask-loss"] = true;
  translate_validation(flags, run);
}

}  // namespace weft::megatron
