#include "weft/infer/generate.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/base/text.h"
#include "weft/compile/layout/layout_check.h"
#include "weft/data/chat/prompts.h"
#include "weft/data/readers/records.h"
#include "weft/data/utf8.h"
#include "weft/infer/completer.h"
#include "weft/runtime/launcher.h"
#include "weft/train/job/joined_job.h"
#include "weft/train/job/training_plan.h"
#include "weft/transfer/gather.h"
#include "weft/transfer/launch_environment.h"

namespace weft {
namespace {

/// A conversation can grow by so many tokens before the caches must.
constexpr int64_t spare_chat_tokens = 8192;

/// A chat follows generation_config.json as transformers does, where the options leave it open.
Sampling resolve_sampling(GenerateConfig& config, const ModelSource& source) {
  if (const fs::path path = source.folder / "generation_config.json"; config.chat && fs::exists(path)) {
    const Config own = Config::parse(read_text(path), path.string());
    const bool samples = own.flag("do_sample", false);
    if (!samples && !config.top_k && !config.top_p && config.is_open("seed"))
      config.temperature = config.temperature.value_or(0);
    if (samples) {
      config.temperature = config.temperature.value_or(own.number("temperature", 1));
      config.top_k = config.top_k.value_or(own.amount("top_k", 50));
      config.top_p = config.top_p.value_or(own.number("top_p", 1));
    }
    config.repetition_penalty = config.repetition_penalty.value_or(own.number("repetition_penalty", 1));
    config.new_tokens = config.new_tokens.value_or(own.count("max_new_tokens", 1024));
  }
  config.new_tokens = config.new_tokens.value_or(100);
  return {static_cast<float>(config.repetition_penalty.value_or(1)), static_cast<float>(config.temperature.value_or(1)),
          config.top_k.value_or(0), static_cast<float>(config.top_p.value_or(1))};
}

class Prompter {
 public:
  Prompter(const GenerateConfig& config, const ModelSource& source) : config_(config), source_(source) {
    if (config.chat) chat_.emplace(*source.tokenizer);
  }

  std::vector<int32_t> stops() const {
    std::vector<int32_t> stops = source_.stop_tokens();
    // A base model's files do not name the token that its template ends a turn with.
    if (chat_) stops.push_back(chat_->end_of_turn().value_or(-1));
    return stops;
  }

  /// `field` has a text, or for a chat also messages.
  Generation read(Json record, const std::string& key, const std::string& place) const {
    const Json& field = need_member(record, key, place, "choose with --prompt-field NAME");
    if (!chat_ && !field.is_string()) refuse("{}: \"{}\" is no text; for messages, add --chat", place, key);
    Generation result{field.is_string() ? field.get<std::string>() : dump_json(field)};
    std::vector<int32_t>& ids = result.prompt_tokens;
    if (!config_.system.empty() && !record.contains("system")) record["system"] = config_.system;
    ids = chat_ ? encode_prompt_of(*chat_, record, key, place) : source_.tokenizer->encode_prompt(result.prompt);
    // In training, a document follows the end of the one before.
    if (const std::vector<int32_t> ends = source_.stop_tokens(); ids.empty() && !chat_ && !ends.empty())
      ids = {ends.back()};
    if (ids.empty())
      refuse("{}: is empty{}; give one", place, chat_ ? "" : ", and the model has no token that starts a text");
    const Model& model = source_.model;
    if (const int32_t id = std::ranges::max(ids); id >= model.vocab || std::ranges::min(ids) < 0)
      refuse("{}: has token {}, but the model has only {}; use the model's own --tokenizer", place, id, model.vocab);
    if (std::ssize(ids) > model.max_positions)
      refuse("{}: has {} tokens, but the model has {} positions; shorten the prompt", place, ids.size(),
             model.max_positions);
    return result;
  }

  std::vector<Generation> read_all() const {
    if (config_.prompts.empty()) return {read({{"prompt", config_.prompt}}, "prompt", "--prompt")};
    std::vector<Generation> all;
    const std::vector<fs::path> paths = {config_.prompts};
    if (list_sources(paths)[0].kind == Source::Kind::text) {
      std::istringstream lines(read_text(paths[0]));
      int64_t number = 0;
      for (std::string line; ++number, std::getline(lines, line);) {
        if (line.find_first_not_of(" \t") != line.npos)
          all.push_back(read({{"prompt", line}}, "prompt", fmt::format("{}: line {}", config_.prompts, number)));
      }
    } else {
      for_each_record(paths, Splits::all, prompt_keys(config_.prompt_field),
                      [&](const Json& record, const std::string& place) {
                        all.push_back(read(record, prompt_key(record, config_.prompt_field), place));
                      });
    }
    if (all.empty()) refuse("--prompts {}: has none; give one on each line", config_.prompts);
    return all;
  }

 private:
  const GenerateConfig& config_;
  const ModelSource& source_;
  std::optional<ChatTemplate> chat_;
};

class Speaker {
 public:
  Speaker(const GenerateConfig& config, const ModelSource& source, const Sampling& sampling, const Prompter& prompter,
          const GenerationView& view, Communicator& peers, bool converses)
      : config_(config),
        tokenizer_(*source.tokenizer),
        prompter_(prompter),
        view_(view),
        peers_(peers),
        completer_(config, source, sampling, prompter.stops(), peers, converses ? spare_chat_tokens : 0) {}

  /// `first` numbers the prompts, so that equal ones get other draws.
  void answer(std::span<Generation> prompts, int64_t first) {
    const bool streams = leads() && config_.prompts.empty();
    std::vector<CompletionRequest> requests;
    for (const Generation& prompt : prompts) {
      requests.push_back({prompt.prompt_tokens, random_bits(config_.seed, first++), 1, *config_.new_tokens});
      times_.prompt_tokens += std::ssize(prompt.prompt_tokens);
    }
    StreamDecoder stream = decoder_after(prompts[0]);
    if (streams && !config_.chat) view_.show(config_.prompt);
    const std::vector<Completion> completions = completer_.complete(std::move(requests), [&](const Completion& so_far) {
      if (times_.new_tokens++ == 0) times_.first_token_s = busy_s();
      if (streams && !so_far.has_ended) view_.show(stream.push(so_far.tokens.back()));
    });
    if (streams) view_.show(stream.finish());
    for (size_t index = 0; index < prompts.size(); ++index) {
      Generation& result = prompts[index];
      const bool has_ended = completions[index].has_ended;
      result.tokens = completions[index].tokens;
      StreamDecoder decoder = decoder_after(result);
      for (size_t at = 0; at + (has_ended ? 1 : 0) < result.tokens.size(); ++at)
        result.text += decoder.push(result.tokens[at]);
      result.text += decoder.finish();
      using End = Generation::End;
      result.end = has_ended                                          ? End::stop
                   : std::ssize(result.tokens) == *config_.new_tokens ? End::token_limit
                                                                      : End::context;
      if (leads()) view_.finish(result);
    }
  }

  void answer_all(std::span<Generation> prompts, double opening_s) {
    // Results come a block at a time. Rows idle only at a block's end.
    const int64_t block = 16 * decode_rows(config_, std::ssize(prompts)) * *config_.dp;
    for (int64_t first = 0; first < std::ssize(prompts); first += block)
      answer(prompts.subspan(first, std::min(block, std::ssize(prompts) - first)), first);
    times_.later_tokens_s = busy_s() - times_.first_token_s;
    times_.load_s = opening_s + completer_.load_s();
    if (leads()) view_.conclude(times_);
  }

  void converse() {
    Json messages = Json::array();
    while (true) {
      const std::string line = gather_texts(leads() ? view_.next_message().value_or("") : "", peers_)[0];
      if (line.empty()) break;
      if (valid_utf8(line) < line.size()) refuse("the user message is not UTF-8; convert it to UTF-8");
      messages.push_back({{"role", "user"}, {"content", line}});
      Generation turn = prompter_.read({{"prompt", messages}}, "prompt", "the conversation");
      answer({&turn, 1}, 0);
      messages.push_back({{"role", "assistant"}, {"content", turn.text}});
    }
    if (messages.empty()) refuse("--chat: got no message; give one as --prompt, or on stdin");
  }

 private:
  bool leads() const { return peers_.rank() == 0; }
  double busy_s() const { return Executor::clock_s() - began_s_ - completer_.load_s(); }
  StreamDecoder decoder_after(const Generation& prompt) const {
    StreamDecoder decoder(tokenizer_);
    if (config_.chat) return decoder;
    for (const int32_t id : prompt.prompt_tokens) decoder.push(id);
    return decoder;
  }

  const GenerateConfig& config_;
  const Tokenizer& tokenizer_;
  const Prompter& prompter_;
  const GenerationView& view_;
  Communicator& peers_;
  Completer completer_;
  double began_s_ = Executor::clock_s();
  GenerationTimes times_;
};

void check_generate_options(const GenerateConfig& config) {
  if (!config.chat && !(config.system.empty() && config.chat_template.empty()))
    refuse("{}: is only for a chat; add --chat, or drop it", config.system.empty() ? "--chat-template" : "--system");
  if (!config.prompt.empty() && !config.prompts.empty()) refuse("--prompt, --prompts: are both given; drop one");
  if (!config.prompt_field.empty() && config.prompts.empty())
    refuse("--prompt-field: is for --prompts; add that, or drop it");
  for (const auto& [role, text] : {std::pair("system", config.system), {"user", config.prompt}}) {
    if (config.chat && valid_utf8(text) < text.size()) refuse("the {} message is not UTF-8; convert it to UTF-8", role);
  }
}

}  // namespace

void generate(GenerateConfig config, const GenerationView& view) {
  const double began_s = Executor::clock_s();
  check_generate_options(config);
  // Unlike training, it does not take every GPU that it sees.
  if (!find_launch() && !config.ranks) config.dp = config.least_dp();
  Communicator joined = join_job(config);
  resolve_ranks(config);
  resolve_precision(config);
  const bool converses = config.chat && config.prompt.empty() && config.prompts.empty();
  ModelSource source = open_model(config, Weights::required);
  source.use_chat_template(config.chat_template);
  if (const Tokenizer& tokenizer = source.need_tokenizer(); config.chat && !own_chat_template(tokenizer)) {
    warn(fmt::format(
        "{}: has no chat template, so plain `User:` and `Assistant:` are used; choose another with --chat-template",
        config.model));
  }
  check_layout_options(layout_options(config), count_units(source.model.parameters()));
  const Sampling sampling = resolve_sampling(config, source);
  const Prompter prompter(config, source);
  std::vector<Generation> prompts = converses ? std::vector<Generation>() : prompter.read_all();
  const auto speak = [&](Communicator& peers) {
    Speaker speaker(config, source, sampling, prompter, view, peers, converses);
    converses ? speaker.converse() : speaker.answer_all(prompts, Executor::clock_s() - began_s);
  };
  if (joined.size() == 1) return run_ranks({static_cast<int>(*config.ranks), config.transfer.options()}, speak);
  speak(joined);
  joined.close();
}

}  // namespace weft
