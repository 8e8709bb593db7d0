#include "weft/base/limits.h"

#include <zstd.h>

#include "support/scratch.h"
#include "weft/data/readers/byte_reader.h"
#include "weft/data/tokenizer.h"

namespace weft {
namespace {

using testing::HasSubstr;

std::string times(int count, std::string_view text) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

/// A tokenizer of the letters a and b, with more members.
Tokenizer tokenizer_with(std::string_view members, int id_of_b = 1) {
  const Scratch scratch;
  return Tokenizer::load(scratch.write(
      "t.json", fmt::format(R"({{{} "model": {{"type": "BPE", "merges": [], "vocab": {{"a": 0, "b": {}}}}}}})", members,
                            id_of_b)));
}

std::string sequence(std::string_view part, std::string_view list, int count, const std::string& component) {
  return fmt::format(R"("{}": {{"type": "Sequence", "{}": [{}{}]}},)", part, list, times(count - 1, component + ","),
                     component);
}

TEST(DataLimits, OnlyASmallFileMayExpandWithoutMeasure) {
  const std::string letters(1 << 20, 'a');
  std::string frame(ZSTD_compressBound(letters.size()), '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), letters.data(), letters.size(), 1));
  const Scratch scratch;
  const auto expand = [&](int frames) {
    ByteReader reader(scratch.write("a.zst", times(frames, frame)));
    size_t bytes = 0;
    while (const size_t more = reader.next_block().size()) bytes += more;
    return bytes;
  };
  EXPECT_EQ(expand(64), 64 << 20);
  EXPECT_THAT(refusal([&] { expand(1000); }), HasSubstr("a.zst: expands over 500 times"));
}

TEST(DataLimits, ATokenizerIsBoundedInIdsStepsAndGrowth) {
  const std::string doubles = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  EXPECT_EQ(tokenizer_with(sequence("normalizer", "normalizers", 8, doubles)).encode("a").size(), 256);
  const std::pair<std::string, std::string> cases[] = {
      {sequence("normalizer", "normalizers", 9, doubles), "normalizers could make a text over 256 times longer"},
      {sequence("decoder", "decoders", 40, doubles), "decoders could make a text over 256 times longer"},
      {sequence("pre_tokenizer", "pretokenizers", 65, R"({"type": "Digits"})"), "has over 64 pretokenizers"}};
  for (const auto& one : cases) EXPECT_THAT(refusal([&] { tokenizer_with(one.first); }), HasSubstr(one.second));
  EXPECT_THAT(refusal([] { tokenizer_with("", 1 << 22); }), HasSubstr("4194304 is not a valid token id"));
}

TEST(DataLimits, APatternThatBacktracksWithoutEndIsStopped) {
  const Tokenizer tokenizer = tokenizer_with(
      R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a|aa)+$"}},)");
  EXPECT_THAT(refusal([&] { tokenizer.encode(std::string(36, 'a') + "b"); }), HasSubstr("pattern gave up"));
}

}  // namespace
}  // namespace weft
