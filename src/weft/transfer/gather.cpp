#include "weft/transfer/gather.h"

namespace weft {

std::vector<std::string> gather_texts(const std::string& own, Communicator& communicator) {
  std::vector<std::string> texts;
  for (const size_t length : gather_values(own.size(), communicator)) texts.emplace_back(length, ' ');
  std::vector<std::span<std::byte>> rooms;
  for (std::string& text : texts) rooms.push_back(std::as_writable_bytes(std::span(text)));
  const std::vector<std::span<const std::byte>> copies(texts.size(), std::as_bytes(std::span(own)));
  Group(communicator).all_to_all(copies, rooms).wait();
  return texts;
}

}  // namespace weft
