#pragma once

#include <string>
#include <vector>

#include "weft/data/chat/chat_template.h"

namespace weft {

/// The fields that may have a prompt: `chosen` if that is not empty, else the usual ones.
std::vector<std::string> prompt_keys(const std::string& chosen);
/// The first of those that the record has, or else the first of all.
std::string prompt_key(const Json& record, const std::string& chosen);

/// Up to where the assistant's answer would start. The field has a text or messages. An answer at their end is left
/// out.
std::vector<int32_t> encode_prompt_of(const ChatTemplate& chat, const Json& record, const std::string& key,
                                      const std::string& place);

/// Without special tokens.
std::string decode_answer(const Tokenizer& tokenizer, std::span<const int32_t> ids);

}  // namespace weft
