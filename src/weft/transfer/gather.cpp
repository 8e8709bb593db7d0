#include "weft/transfer/gather.h"

namespace weft {

std::vector<std::string> gather_texts(const std::string& own, Communicator& communicator, bool only_first) {
  const bool gets = !only_first || communicator.rank() == 0;
  std::vector<std::string> texts;
  for (const size_t length : gather_values(own.size(), communicator)) texts.emplace_back(gets ? length : 0, ' ');
  std::vector<std::span<std::byte>> rooms;
  for (std::string& text : texts) rooms.push_back(std::as_writable_bytes(std::span(text)));
  std::vector<std::span<const std::byte>> copies(only_first ? 1 : texts.size(), std::as_bytes(std::span(own)));
  copies.resize(texts.size());
  Group(communicator).all_to_all(copies, rooms).wait();
  return texts;
}

}  // namespace weft
