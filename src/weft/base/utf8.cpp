#include "weft/base/utf8.h"

#include <cstdint>
#include <cstring>

namespace weft {
namespace {

/// Rules out overlong forms, surrogates and anything past U+10FFFF.
bool may_follow(unsigned char lead, unsigned char second) {
  switch (lead) {
    case 0xE0: return second >= 0xA0;
    case 0xED: return second < 0xA0;
    case 0xF0: return second >= 0x90;
    case 0xF4: return second < 0x90;
    default: return true;
  }
}

bool starts_with_8_ascii(std::string_view bytes) {
  uint64_t word = 0;
  if (bytes.size() < sizeof word) return false;
  std::memcpy(&word, bytes.data(), sizeof word);
  return (word & 0x8080808080808080) == 0;
}

}  // namespace

char32_t first_code_point(std::string_view text) {
  const size_t length = utf8_length(text[0]);
  char32_t code = text[0] & (length == 1 ? 0x7F : 0x7F >> length);
  for (size_t i = 1; i < length; ++i) code = code << 6 | (text[i] & 0x3F);
  return code;
}

void append_utf8(std::string& text, char32_t code) {
  constexpr unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(leads[more] | code >> (6 * more));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

Utf8Scan scan_utf8(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    if (starts_with_8_ascii(bytes.substr(at))) {
      at += 8;
      continue;
    }
    const unsigned char lead = bytes[at];
    if (lead >= 0x80 && (lead < 0xC2 || lead > 0xF4)) return {at, 1};
    const size_t length = utf8_length(bytes[at]);
    for (size_t i = 1; i < length; ++i) {
      if (at + i == bytes.size()) return {at, 0};
      if (!is_utf8_continuation(bytes[at + i]) || (i == 1 && !may_follow(lead, bytes[at + 1]))) return {at, i};
    }
    at += length;
  }
  return {at, 0};
}

}  // namespace weft
