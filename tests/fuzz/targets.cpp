#include "fuzz/targets.h"

#include <algorithm>

#include "weft/base/temporary_folder.h"

namespace weft {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr std::string_view word_letters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_.%@";

struct Stretch {
  size_t start, length;
};

Stretch random_run(std::string_view text, std::string_view letters, std::minstd_rand& random) {
  const size_t inside = std::min(text.size(), text.find_first_of(letters, random() % text.size()));
  const size_t start = inside == text.size() ? inside : text.find_last_not_of(letters, inside) + 1;
  return {start, std::min(text.size(), text.find_first_not_of(letters, inside)) - start};
}

/// From after one of the `ends` to after the next.
Stretch random_item(std::string_view text, std::string_view ends, std::minstd_rand& random) {
  const size_t start = text.find_last_of(ends, random() % text.size()) + 1;
  return {start, std::min(text.size() - 1, text.find_first_of(ends, start)) + 1 - start};
}

}  // namespace

std::vector<FuzzTarget> fuzz_targets() {
  std::vector<FuzzTarget> targets = stored_format_targets();
  for (const FuzzTarget& target : written_format_targets()) targets.push_back(target);
  targets.push_back(wire_target());
  return targets;
}

fs::path input_file(const fs::path& name, std::string_view content) {
  static const TemporaryFolder folder;
  fs::path path = folder / name;
  if (name.has_parent_path()) fs::create_directories(path.parent_path());
  // Emptying a file and writing it again makes ext4 wait for the disk.
  fs::remove(path);
  File::create(path).write(content);
  return path;
}

fs::path repository_file(const fs::path& name) { return WEFT_ROOT / name; }

std::string mutated(std::string text, std::minstd_rand& random) {
  constexpr std::string_view extremes[] = {"0",
                                           "1",
                                           "2",
                                           "3",
                                           "-1",
                                           "65536",
                                           "2147483647",
                                           "4294967296",
                                           "1e300",
                                           "9223372036854775807",
                                           "-9223372036854775808",
                                           "null"};
  if (text.empty()) return text;
  const auto kind = random() % 6;
  if (kind == 0) {
    text[random() % text.size()] = static_cast<char>(random());
  } else if (kind == 1) {
    const Stretch number = random_run(text, digits, random);
    text.replace(number.start, number.length, extremes[random() % std::size(extremes)]);
  } else if (kind == 2) {
    const Stretch word = random_run(text, word_letters, random), other = random_run(text, word_letters, random);
    text.replace(word.start, word.length, text.substr(other.start, other.length));
  } else {
    const std::string_view ends = random() % 2 == 0 ? "\n" : ",[{(";
    const Stretch item = random_item(text, ends, random), other = random_item(text, ends, random);
    text.replace(item.start, kind == 3 ? 0 : item.length, kind == 4 ? "" : text.substr(other.start, other.length));
  }
  return text;
}

}  // namespace weft
