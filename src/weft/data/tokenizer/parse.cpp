// Reads tokenizer.json. Refusals here and below give only the cause; parse_tokenizer adds the file and the cure.
#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "weft/base/error.h"
#include "weft/base/json.h"
#include "weft/base/text.h"
#include "weft/data/tokenizer/parts.h"

namespace weft {
namespace {

using Node = nlohmann::json;
using TokenIds = std::unordered_map<std::string, int32_t>;

/// Far above any real vocabulary. It bounds the tables that ids index.
constexpr int64_t id_limit = 1 << 22;
/// In each of the normalizer, pre-tokenizer, post-processor and decoder. A text passes the steps by recursion.
constexpr int most_components = 64;
/// How many times longer one of those may make a text at worst. Chained replacements multiply.
constexpr double most_growth = 256;

/// The member, or null if there is none.
const Node& member(const Node& object, const char* key) {
  static const Node null;
  return object.contains(key) ? object[key] : null;
}

std::string text_of(const Node& object, const char* key) { return object.at(key).get<std::string>(); }

bool flag_of(const Node& object, const char* key, bool otherwise = false) {
  return member(object, key).is_null() ? otherwise : object[key].get<bool>();
}

int32_t id_of(const Node& id) {
  if (!id.is_number_unsigned() || id.get<uint64_t>() >= id_limit) refuse("{} is not a valid token id", id.dump());
  return id.get<int32_t>();
}

/// A bound on how many times longer a component makes a text.
double growth_of(const Node& component) {
  const auto length = [](const Node& text) { return text.is_string() ? text.get_ref<const std::string&>().size() : 0; };
  const size_t taken = length(member(member(component, "pattern"), "String"));
  const size_t given = length(member(component, "content")) + length(member(component, "prepend")) +
                       length(member(component, "replacement"));
  return taken > 0 ? std::max(1.0, static_cast<double>(given) / taken) : 1.0 + given;
}

void list_components(const Node& component, const char* list, std::vector<const Node*>& components) {
  if (component.is_null()) return;
  if (text_of(component, "type") != "Sequence") return components.push_back(&component);
  for (const Node& inner : component.at(list)) list_components(inner, list, components);
}

/// Calls `visit(type, component)` for a component, or for each one of a Sequence.
using ComponentVisitor = std::function<void(const std::string&, const Node&)>;
void for_each_component(const Node& component, const char* list, const ComponentVisitor& visit) {
  std::vector<const Node*> components;
  list_components(component, list, components);
  if (components.size() > most_components) refuse("has over {} {}", most_components, list);
  double growth = 1;
  for (const Node* one : components) {
    growth *= growth_of(*one);
    if (growth > most_growth) refuse("its {} could make a text over {} times longer", list, most_growth);
    visit(text_of(*one, "type"), *one);
  }
}

Pattern pattern_of(const Node& component) {
  const Node& pattern = component.at("pattern");
  return pattern.contains("Regex") ? Pattern::regex(text_of(pattern, "Regex"))
                                   : Pattern::literal(text_of(pattern, "String"));
}

std::vector<Step> parse_normalizers(const Node& root) {
  std::vector<Step> steps;
  for_each_component(member(root, "normalizer"), "normalizers", [&](const std::string& type, const Node& node) {
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps.push_back(normal_form_step(type.ends_with('C'), type.starts_with("NFK")));
    } else if (type == "Prepend") {
      steps.push_back(prefix_step(text_of(node, "prepend"), PrefixRule::always));
    } else if (type == "Replace") {
      steps.push_back(replace_step(pattern_of(node), text_of(node, "content")));
    } else {
      refuse("the normalizer {} is not supported", type);
    }
  });
  return steps;
}

SplitRule split_rule_of(const Node& split) {
  const std::string behavior = text_of(split, "behavior");
  if (behavior == "Isolated") return SplitRule::isolated;
  if (behavior == "Removed") return SplitRule::removed;
  if (behavior == "MergedWithPrevious") return SplitRule::merged_with_previous;
  if (behavior == "MergedWithNext") return SplitRule::merged_with_next;
  if (behavior == "Contiguous") return SplitRule::contiguous;
  refuse("the Split behavior {} is not supported", behavior);
}

std::optional<PrefixRule> metaspace_prefix(const Node& metaspace) {
  const std::string scheme = metaspace.value("prepend_scheme", "always");
  if (scheme == "never" || !flag_of(metaspace, "add_prefix_space", true)) return std::nullopt;
  if (scheme != "always" && scheme != "first") refuse("the prepend_scheme {} is not supported", scheme);
  return scheme == "first" ? PrefixRule::if_missing_at_text_start : PrefixRule::if_missing;
}

struct PreTokenizers {
  std::vector<Step> steps;
  bool byte_level = false;
  bool splits_words = false;

  void add(const std::string& type, const Node& node) {
    if (byte_level) refuse("the pre-tokenizer {} after ByteLevel is not supported", type);
    if (type == "ByteLevel") {
      add_byte_level(node);
    } else if (type == "Metaspace") {
      add_metaspace(node);
    } else if (type == "Split") {
      steps.push_back(split_step(pattern_of(node), split_rule_of(node), flag_of(node, "invert")));
      splits_words = node.at("pattern").contains("Regex");
    } else if (type == "Digits") {
      steps.push_back(digits_step(flag_of(node, "individual_digits")));
    } else {
      refuse("the pre-tokenizer {} is not supported", type);
    }
  }

  void add_byte_level(const Node& node) {
    constexpr std::string_view gpt2_words =
        R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    byte_level = true;
    if (flag_of(node, "add_prefix_space")) steps.push_back(prefix_step(" ", PrefixRule::if_missing));
    if (!flag_of(node, "use_regex", true)) return;
    steps.push_back(split_step(Pattern::regex(gpt2_words), SplitRule::isolated));
    splits_words = true;
  }

  void add_metaspace(const Node& node) {
    const std::string mark = text_of(node, "replacement");
    steps.push_back(replace_step(Pattern::literal(" "), mark));
    if (const std::optional<PrefixRule> rule = metaspace_prefix(node)) steps.push_back(prefix_step(mark, *rule));
    if (flag_of(node, "split", true)) steps.push_back(split_step(Pattern::literal(mark), SplitRule::merged_with_next));
  }
};

std::pair<std::string, std::string> parse_merge(const Node& merge) {
  if (merge.is_array()) return {merge.at(0).get<std::string>(), merge.at(1).get<std::string>()};
  const std::string both = merge.get<std::string>();
  const size_t space = both.find(' ');
  if (space == std::string::npos) refuse("the merge `{}` is not two tokens", both);
  return {both.substr(0, space), both.substr(space + 1)};
}

BpeDefinition parse_model(const Node& root, bool byte_level) {
  const Node& model = member(root, "model");
  if (!model.is_object()) refuse("has no \"model\", so it is not a tokenizer.json");
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "without merges");
  if (type != "BPE") refuse("the model {} is not supported", type);
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Node& value = member(model, key);
    const bool is_blank = value.is_string() && value.get<std::string>().empty();
    if (!value.is_null() && !is_blank && value != 0) refuse("BPE with {} is not supported", key);
  }
  BpeDefinition definition{.byte_level = byte_level,
                           .byte_fallback = flag_of(model, "byte_fallback"),
                           .fuse_unknown = flag_of(model, "fuse_unk"),
                           .ignore_merges = flag_of(model, "ignore_merges")};
  if (!member(model, "unk_token").is_null()) definition.unknown = text_of(model, "unk_token");
  const auto& vocabulary = model.at("vocab").get_ref<const Node::object_t&>();
  definition.vocabulary.reserve(vocabulary.size());
  for (const auto& [token, id] : vocabulary) definition.vocabulary.emplace(token, id_of(id));
  for (const Node& merge : model.at("merges")) definition.merges.push_back(parse_merge(merge));
  return definition;
}

std::string normalized(std::span<const Step> normalizers, std::string_view text) {
  struct : WordSink {
    void word(std::string_view whole) override { result = whole; }
    void added_token(int32_t /*id*/) override {}
    std::string result;
  } sink;
  Matcher matcher;
  Flow{normalizers, sink, matcher}.pass({text});
  return sink.result;
}

struct AddedTokens {
  /// Those that are looked for before normalizing, and after.
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
};

/// Also enters the tokens in `ids`. Like the library, numbers new tokens in order, whatever ids the file gives them.
AddedTokens parse_added_tokens(const Node& root, std::span<const Step> normalizers, TokenIds& ids) {
  AddedTokens added;
  for (const Node& node : member(root, "added_tokens")) {
    const std::string content = text_of(node, "content");
    const bool normalize = flag_of(node, "normalized");
    const std::string text = normalize ? normalized(normalizers, content) : content;
    if (text.empty()) continue;
    const int32_t id = ids.emplace(content, ids.size()).first->second;
    (normalize ? added.normalized : added.raw)
        .push_back({text, id, flag_of(node, "single_word"), flag_of(node, "lstrip"), flag_of(node, "rstrip")});
  }
  return added;
}

void parse_post_processor(const std::string& type, const Node& node, TokenizerParts& parts) {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
  if (type == "TemplateProcessing") {
    std::vector<int32_t>* side = &before;
    for (const Node& item : node.at("single")) {
      if (item.contains("Sequence")) {
        side = &after;
        continue;
      }
      const Node& token = node.at("special_tokens").at(text_of(item.at("SpecialToken"), "id"));
      for (const Node& id : token.at("ids")) side->push_back(id_of(id));
    }
  } else if (type == "RobertaProcessing") {
    before = {id_of(node.at("cls").at(1))};
    after = {id_of(node.at("sep").at(1))};
  } else if (type != "ByteLevel") {
    refuse("the post-processor {} is not supported", type);
  }
  parts.before_prompt.insert(parts.before_prompt.begin(), before.begin(), before.end());
  parts.after_prompt.insert(parts.after_prompt.end(), after.begin(), after.end());
}

void replace_in_all(std::vector<std::string>& tokens, const std::string& from, const std::string& to) {
  if (from.empty()) refuse("a decoder replaces the empty string");
  for (std::string& token : tokens) {
    for (size_t at = token.find(from); at != std::string::npos; at = token.find(from, at + to.size())) {
      token.replace(at, from.size(), to);
    }
  }
}

void decode_fallback_byte(std::string& token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) token.assign(1, static_cast<char>(byte));
}

/// Applies a decoder to every token ahead of time.
void parse_decoder(const std::string& type, const Node& node, TokenizerParts& parts) {
  if (type == "ByteLevel") {
    for (std::string& token : parts.decoded) token = byte_level_bytes(token).value_or(token);
  } else if (type == "ByteFallback") {
    for (std::string& token : parts.decoded) decode_fallback_byte(token);
  } else if (type == "Replace" && node.at("pattern").contains("String")) {
    replace_in_all(parts.decoded, text_of(node.at("pattern"), "String"), text_of(node, "content"));
  } else if (type == "Metaspace") {
    replace_in_all(parts.decoded, text_of(node, "replacement"), " ");
    parts.drops_first_space = metaspace_prefix(node).has_value();
  } else if (type == "Strip" && node.at("content") == " " && node.at("start") <= 1 && node.at("stop") == 0) {
    parts.drops_first_space = node.at("start") == 1;
  } else if (type != "Fuse") {
    refuse("the decoder {} is not supported", node.dump());
  }
}

void parse_decoders(const Node& root, const TokenIds& ids, TokenizerParts& parts) {
  for (const auto& [token, id] : ids) {
    if (id >= parts.decoded.size()) parts.decoded.resize(id + 1);
    parts.decoded[id] = token;
  }
  for_each_component(member(root, "decoder"), "decoders",
                     [&](const std::string& type, const Node& node) { parse_decoder(type, node, parts); });
  if (member(root, "decoder").is_null()) {  // The library then puts spaces between tokens.
    for (std::string& token : parts.decoded) token.insert(0, token.empty() ? 0 : 1, ' ');
    parts.drops_first_space = true;
  }
}

/// Also gives the ids of all tokens, added ones included.
TokenizerParts parse_parts(const Node& root, TokenIds& ids) {
  PreTokenizers pre_tokenizers;
  for_each_component(member(root, "pre_tokenizer"), "pretokenizers",
                     [&](const std::string& type, const Node& node) { pre_tokenizers.add(type, node); });
  const std::vector<Step> normalizers = parse_normalizers(root);
  BpeDefinition definition = parse_model(root, pre_tokenizers.byte_level);
  TokenizerParts parts{.bpe = Bpe(definition)};
  ids = std::move(definition.vocabulary);

  const auto look_for = [&](const std::vector<AddedToken>& tokens) {
    if (!tokens.empty()) parts.steps.push_back(added_tokens_step(tokens));
    for (const AddedToken& token : tokens) {
      parts.longest_added_token = std::max(parts.longest_added_token, token.text.size());
    }
  };
  const AddedTokens added = parse_added_tokens(root, normalizers, ids);
  look_for(added.raw);
  parts.steps.insert(parts.steps.end(), normalizers.begin(), normalizers.end());
  look_for(added.normalized);
  parts.steps.insert(parts.steps.end(), pre_tokenizers.steps.begin(), pre_tokenizers.steps.end());
  if (!pre_tokenizers.splits_words) {
    if (const auto joined = parts.bpe.joined_bytes(definition)) parts.steps.push_back(seams_step(*joined));
  }

  for_each_component(member(root, "post_processor"), "processors",
                     [&](const std::string& type, const Node& node) { parse_post_processor(type, node, parts); });
  parse_decoders(root, ids, parts);
  for (const Node& token : member(root, "added_tokens")) {
    const auto id = ids.find(text_of(token, "content"));
    if (id != ids.end() && member(token, "special") == true) parts.special.insert(id->second);
  }
  return parts;
}

Node parse_file(const fs::path& path, std::string_view bytes) {
  return parse_large_json(TextDecoder(path.string()).decode(bytes, true), path.string());
}

/// As transformers does, adds the tokens that only the files beside tokenizer.json name.
void add_configured_tokens(const Node& config, const Node& older_list, Node& root) {
  if (!root.is_object() || !(root["added_tokens"].is_array() || root["added_tokens"].is_null())) return;
  std::set<Node> known;
  for (const Node& token : root["added_tokens"]) known.insert(member(token, "content"));
  const auto add = [&](const Node& token) {
    const Node whole = token.is_object() ? token : Node{{"content", token}};
    if (member(whole, "content").is_string() && known.insert(whole["content"]).second)
      root["added_tokens"].push_back(whole);
  };
  std::multimap<int64_t, Node> by_id;
  for (const auto& item : member(config, "added_tokens_decoder").items())
    by_id.emplace(std::atoll(item.key().c_str()), item.value());
  for (const auto& item : older_list.items()) {
    if (item.value().is_number_integer() && !config.contains("added_tokens_decoder"))
      by_id.emplace(item.value(), item.key());
  }
  for (const auto& [id, token] : by_id) add(token);
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"})
    add(member(config, key));
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Node& token : member(config, key)) add(token);
  }
}

std::optional<int32_t> find_end_of_text(const fs::path& folder, const TokenizerParts& parts, const TokenIds& ids,
                                        std::optional<int32_t> model_end_of_text) {
  const auto setting = [&](const char* file, const char* key) {
    return parts.files.contains(file) ? member(parse_file(folder / file, parts.files.at(file)), key) : Node();
  };
  const auto is_id = [&](int64_t id) { return id >= 0 && id < std::ssize(parts.decoded); };
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const Node token = setting(file, "eos_token");
    const Node& name = token.is_object() ? member(token, "content") : token;
    if (name.is_string() && ids.contains(name.get<std::string>())) return ids.at(name.get<std::string>());
  }
  const Node configured = setting("config.json", "eos_token_id");
  const Node& first = configured.is_array() && !configured.empty() ? configured.front() : configured;
  if (first.is_number_integer() && is_id(first.get<int64_t>())) return first.get<int32_t>();
  for (const char* name : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]"}) {
    if (ids.contains(name)) return ids.at(name);
  }
  return model_end_of_text && is_id(*model_end_of_text) ? model_end_of_text : std::nullopt;
}

/// Without this file, transformers would build the model family's usual tokenizer instead of reading ours as it is.
std::string plain_tokenizer_config(const TokenIds& ids, std::optional<int32_t> end_of_text) {
  Node config = {{"tokenizer_class", "PreTrainedTokenizerFast"}, {"clean_up_tokenization_spaces", false}};
  for (const auto& [token, id] : ids) {
    if (id == end_of_text) config["eos_token"] = token;
  }
  return config.dump(2) + "\n";
}

}  // namespace

TokenizerParts parse_tokenizer(const fs::path& path, std::map<std::string, std::string> files,
                               std::optional<int32_t> model_end_of_text, int data_version) {
  Node root = parse_file(path, files.at("tokenizer.json"));
  const auto companion = [&](const char* name) {
    return files.contains(name) ? parse_file(path.parent_path() / name, files.at(name)) : Node();
  };
  if (data_version > 1) add_configured_tokens(companion("tokenizer_config.json"), companion("added_tokens.json"), root);
  TokenIds ids;
  TokenizerParts parts = [&] {
    try {
      return parse_parts(root, ids);
    } catch (const InputError& error) {
      refuse("{}: {}; use a byte-level or SentencePiece-style BPE tokenizer, or give data that is already tokenized",
             path.string(), error.what());
    } catch (const Node::exception& error) {
      const std::string_view what = error.what();
      refuse("{}: is not a valid tokenizer.json: {}; fetch it again", path.string(), what.substr(what.find(']') + 2));
    }
  }();
  parts.name = path.string();
  parts.files = std::move(files);
  parts.end_of_text = find_end_of_text(path.parent_path(), parts, ids, model_end_of_text);
  parts.files.erase("config.json");
  parts.files.emplace("tokenizer_config.json", plain_tokenizer_config(ids, parts.end_of_text));
  return parts;
}

}  // namespace weft
