#include "weft/data/chat/prompts.h"

#include <algorithm>
#include "weft/base/error.h"
#include "weft/data/readers/conversation.h"
#include "weft/data/readers/records.h"
#include "weft/data/tokenizer/parts.h"

namespace weft {

std::vector<std::string> prompt_keys(const std::string& chosen) {
  if (!chosen.empty()) return {chosen};
  return {"prompt", "messages", "conversations", "instruction", "question"};
}

std::string prompt_key(const Json& record, const std::string& chosen) {
  const std::vector<std::string> keys = prompt_keys(chosen);
  const auto found = std::ranges::find_if(keys, [&](const std::string& key) { return record.contains(key); });
  return found != keys.end() ? *found : keys[0];
}

std::vector<int32_t> encode_prompt_of(const ChatTemplate& chat, const Json& record, const std::string& key,
                                      const std::string& place) {
  need_member(record, key, place, "choose with --prompt-field NAME");
  // As a pair with a stand-in for the answer, it is read as a chat to train on would be.
  const std::string answer = key + " answer";
  Json pair = record;
  pair[answer] = ".";
  Conversation conversation = read_pair(pair, key, answer, place, newest_data_version);
  if (!conversation.has_prompt()) return {};
  Json& messages = conversation.messages;
  while (messages.back()["role"] == "assistant") messages.erase(messages.size() - 1);
  try {
    return chat.tokenizer().encode(chat.render(messages, conversation.tools, true, conversation.arguments).text);
  } catch (const InputError& error) {
    refuse("{}: {}; mend or remove the record, or give another --chat-template", place, error.what());
  }
}

std::string decode_answer(const Tokenizer& tokenizer, std::span<const int32_t> ids) {
  std::vector<int32_t> plain(ids.begin(), ids.end());
  std::erase_if(plain, [&](int32_t id) { return tokenizer.parts().is_special(id); });
  return tokenizer.decode(plain);
}

}  // namespace weft
