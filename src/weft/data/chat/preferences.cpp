#include "weft/data/chat/preferences.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/chat/prompts.h"
#include "weft/data/readers/records.h"

namespace weft {
namespace {

constexpr std::array<const char*, 2> sides = {"chosen", "rejected"};

std::optional<std::array<MarkedTokens, 2>> encode_texts(const Tokenizer& tokenizer, const Json& record,
                                                        const std::string& place) {
  const auto &chosen = record[sides[0]].get_ref<const std::string&>(),
             &rejected = record[sides[1]].get_ref<const std::string&>();
  const size_t common = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  // Two answers often start alike too, and would be trained on without their prompt.
  for (const auto& item : record.items()) {
    if (item.key() == sides[0] || item.key() == sides[1] || !item.value().is_string()) continue;
    const auto& text = item.value().get_ref<const std::string&>();
    if (text.size() <= common || text.find(' ') == text.npos || item.key() == "system") continue;
    refuse(
        "{}: has no field \"prompt\", and \"{}\" is longer than what both answers start with; give --prompt-field {} "
        "or whichever has the prompt, or else remove that field",
        place, item.key(), item.key());
  }
  if (common == 0) return std::nullopt;
  std::array<MarkedTokens, 2> pair;
  for (size_t side = 0; side < 2; ++side) {
    std::vector<int32_t>& ids = pair[side].ids =
        tokenizer.encode_prompt(record[sides[side]].get_ref<const std::string&>());
    if (const auto end = tokenizer.end_of_text(); end && (ids.empty() || ids.back() != *end)) ids.push_back(*end);
  }
  const auto shared = std::ranges::mismatch(pair[0].ids, pair[1].ids).in1 - pair[0].ids.begin();
  if (shared == 0) return std::nullopt;
  for (MarkedTokens& tokens : pair) {
    tokens.trained.assign(shared, 0);
    tokens.trained.resize(tokens.ids.size(), 1);
  }
  return pair;
}

/// Where each side has the whole chat, only what follows their common messages is the answer.
std::array<Conversation, 2> read_whole_chats(const Json& record, const std::string& place) {
  std::array<Conversation, 2> chats;
  for (size_t side = 0; side < 2; ++side)
    chats[side] = read_conversation(record, sides[side], place, newest_data_version);
  size_t shared = 0;
  const size_t most = std::min(chats[0].messages.size(), chats[1].messages.size());
  while (shared + 1 < most && chats[0].messages[shared] == chats[1].messages[shared]) ++shared;
  for (Conversation& chat : chats) std::fill_n(chat.trained.begin(), shared, false);
  return chats;
}

bool has_users_turn(const Json& record, const std::string& place) {
  const Json& chosen = record[sides[0]];
  if (!chosen.is_array() && !is_list_in_text(chosen)) return false;
  const Conversation chat = read_conversation(record, sides[0], place, newest_data_version);
  return std::ranges::any_of(chat.messages, [](const Json& message) { return message["role"] == "user"; });
}

}  // namespace

std::optional<std::array<MarkedTokens, 2>> encode_preference(const ChatTemplate& chat, Json record,
                                                             const RecordFields& fields, const std::string& place,
                                                             RangeMarker& marker, AnswerMemo& memo) {
  for (const char* side : sides) {
    if (need_member(record, side, place, "choose another --objective").is_null()) return std::nullopt;
    // LLaMA-Factory has an answer as one message.
    if (record[side].is_object()) record[side] = Json::array({record[side]});
  }
  const std::string key = prompt_key(record, fields.prompt);
  if (fields.prompt.empty() && !record.contains(key) && record[sides[0]].is_string() && record[sides[1]].is_string() &&
      !is_list_in_text(record[sides[0]])) {
    return encode_texts(chat.tokenizer(), record, place);
  }
  std::array<Conversation, 2> chats;
  if (has_users_turn(record, place)) {
    chats = read_whole_chats(record, place);
  } else {
    need_member(record, key, place, "choose with --prompt-field NAME");
    for (size_t side = 0; side < 2; ++side)
      chats[side] = read_pair(record, key, sides[side], place, newest_data_version);
  }
  std::array<MarkedTokens, 2> pair;
  for (size_t side = 0; side < 2; ++side) {
    if (!chats[side].has_prompt() || !chats[side].has_answer()) return std::nullopt;
    const std::vector<ChatText> texts = chat_examples(chat, chats[side], fields.may_drop, memo);
    if (texts.size() != 1) {
      refuse(
          "{}: the chat template cannot show all of \"{}\" in one text; keep only its last answer there, and the rest "
          "in the prompt",
          place, sides[side]);
    }
    marker.encode(texts[0].text, texts[0].answers, pair[side].ids, pair[side].trained);
  }
  return pair;
}

}  // namespace weft
