#include "weft/data/tokenizer/sentencepiece.h"

#include "weft/base/error.h"

namespace weft {
namespace {

/// Protocol Buffers' number of seven bits a byte. The largest number if it is cut off or too long.
uint64_t take_varint(std::string_view& bytes) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    number |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return number;
  }
  return UINT64_MAX;
}

}  // namespace

// The file is one message whose fields are all messages, each with its length. Field 1 stands once for each piece.
int64_t count_sentencepieces(const fs::path& model) {
  constexpr uint64_t with_length = 2;
  const std::string content = read_file(model);
  std::string_view rest = content;
  int64_t pieces = 0;
  bool sound = true;
  while (sound && !rest.empty()) {
    const uint64_t key = take_varint(rest), length = take_varint(rest);
    sound = key % 8 == with_length && length <= rest.size();
    if (sound) rest.remove_prefix(length);
    pieces += key / 8 == 1 ? 1 : 0;
  }
  if (!sound || pieces == 0) {
    refuse("{}: is not a SentencePiece model, or is cut off; fetch it again, or give a tokenizer.json", model.string());
  }
  return pieces;
}

}  // namespace weft
