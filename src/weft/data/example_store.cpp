#include "weft/data/example_store.h"

#include <algorithm>
#include <deque>

#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/base/parallel_for.h"
#include "weft/base/shape.h"
#include "weft/data/chat/preferences.h"
#include "weft/data/chat/prompts.h"
#include "weft/data/readers/records.h"

namespace weft {
namespace {

constexpr size_t token_bytes = sizeof(int32_t) + 1;

struct PendingExample {
  Json record;
  std::string place;
  /// Empty if it is skipped.
  std::array<MarkedTokens, 2> sides;
};

void encode_examples(std::span<PendingExample> pending, ExampleStore::Kind kind, const RecordFields& fields,
                     const ChatTemplate& chat, Encoder& encoder) {
  RangeMarker marker(chat.tokenizer().parts(), encoder);
  AnswerMemo memo;
  for (auto& [record, place, sides] : pending) {
    if (kind == ExampleStore::Kind::prompts) {
      sides[0].ids = encode_prompt_of(chat, record, prompt_key(record, fields.prompt), place);
      sides[0].trained.resize(sides[0].ids.size());
    } else if (auto pair = encode_preference(chat, record, fields, place, marker, memo);
               pair && (*pair)[0].cut_to(INT32_MAX - 1) && (*pair)[1].cut_to(INT32_MAX - 1)) {
      sides = std::move(*pair);
    }
  }
}

}  // namespace

uint64_t ExampleStore::add(const DataOptions& options, const Tokenizer& tokenizer, int64_t vocab) {
  constexpr size_t run = 64;
  const ChatTemplate chat(tokenizer);
  std::deque<Encoder> encoders;
  for (int thread = 0; thread < options.threads; ++thread) encoders.emplace_back(tokenizer.parts());
  std::vector<PendingExample> pending;
  uint64_t hash = 0, offset = draft_.file.size();
  int64_t records = 0, skipped = 0;
  std::string first_skipped;
  const auto flush = [&] {
    parallel_for(ceil_div(std::ssize(pending), run), options.threads, [&](size_t index) {
      const std::span rest = std::span(pending).subspan(index * run);
      encode_examples(rest.first(std::min(run, rest.size())), kind_, options.fields, chat, encoders[index]);
    });
    std::string bytes;
    for (const auto& [record, place, sides] : pending) {
      Example example{.record = records++, .offset = offset + bytes.size()};
      if (sides[0].ids.empty()) {
        if (skipped++ == 0) first_skipped = place;
        continue;
      }
      for (size_t side = 0; side < 2; ++side) {
        const auto& [ids, trained] = sides[side];
        example.lengths[side] = static_cast<int32_t>(ids.size());
        bytes.append(reinterpret_cast<const char*>(ids.data()), std::span(ids).size_bytes())
            .append(trained.begin(), trained.end());
        if (kind_ == Kind::pairs)
          example.least_inputs = std::max<int32_t>(example.least_inputs,
                                                   std::find(trained.begin() + 1, trained.end(), 1) - trained.begin());
      }
      if (const int32_t id =
              std::max(std::ranges::max(sides[0].ids), kind_ == Kind::pairs ? std::ranges::max(sides[1].ids) : 0);
          id >= vocab)
        refuse("{}: has token {}, but the model has only {}; use the model's own --tokenizer", place, id, vocab);
      example.shared = static_cast<int32_t>(shared_inputs(sides[0], sides[1]));
      const std::string json = kind_ == Kind::prompts ? dump_json(record) : "";
      example.json_bytes = static_cast<int32_t>(json.size());
      bytes += json;
      hash = hash_bytes(std::string_view(bytes).substr(example.offset - offset), hash);
      examples_.push_back(example);
    }
    draft_.file.write(bytes);
    offset += bytes.size();
    pending.clear();
  };
  std::vector<std::string> usual = prompt_keys(options.fields.prompt);
  if (kind_ == Kind::pairs) usual.insert(usual.end(), {"chosen", "rejected"});
  for_each_record(options.paths, options.splits, usual, [&](Json record, std::string place) {
    pending.push_back({std::move(record), std::move(place)});
    if (pending.size() == run * options.threads) flush();
  });
  flush();
  if (skipped > 0)
    warn(fmt::format("{}: records skipped, as they have no prompt{}: {}", first_skipped,
                     kind_ == Kind::pairs ? " or lack an answer" : "", skipped));
  return hash;
}

void ExampleStore::read(int64_t index, size_t side, int64_t most, MarkedTokens& into) const {
  const Example& example = examples_[index];
  const uint64_t start = example.offset + side * example.lengths[0] * token_bytes;
  const size_t count = std::min<int64_t>(most, example.lengths[side]);
  into.ids.resize(count);
  into.trained.resize(count);
  draft_.file.read_at(start, into.ids.data(), count * sizeof(int32_t));
  draft_.file.read_at(start + example.lengths[side] * sizeof(int32_t), into.trained.data(), count);
}

Json ExampleStore::record(int64_t index) const {
  const Example& example = examples_[index];
  std::string text(example.json_bytes, '\0');
  draft_.file.read_at(example.offset + example.lengths[0] * token_bytes, text.data(), text.size());
  return Json::parse(text);
}

}  // namespace weft
