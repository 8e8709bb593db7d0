#include "weft/base/text.h"

#include "support/scratch.h"

namespace weft {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

std::string utf16_bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(Text, EveryWayOfSavingReadsLikeTheCleanFileWhereverItsBlocksEnd) {
  const std::string line = "a line of café \U0001F9F5\n\n";
  const std::u16string wide_line = u"a line of café \U0001F9F5\r\n\r\n";
  std::string clean;
  std::string windows;
  std::string old_mac;
  std::u16string wide;
  for (int i = 0; i < 30; ++i) {
    clean += line;
    windows += "a line of café \U0001F9F5\r\n\r\n";
    old_mac += "a line of café \U0001F9F5\r\r";
    wide += wide_line;
  }
  for (const std::string& saved :
       {clean, "\xEF\xBB\xBF" + windows, old_mac, utf16_bytes(u"\uFEFF" + wide, false),
        utf16_bytes(u"\uFEFF" + wide, true), utf16_bytes(wide, false), utf16_bytes(wide, true)}) {
    for (const size_t block : {1, 3, 10000}) {
      TextDecoder decoder("file");
      std::string text;
      for (size_t at = 0; at < saved.size(); at += block) text += decoder.decode(saved.substr(at, block), false);
      EXPECT_EQ(text + decoder.decode("", true), clean);
    }
  }
}

TEST(Text, SmallAndEmptyFilesAreRead) {
  const Scratch scratch;
  EXPECT_EQ(read_text(scratch.write("run.toml", utf16_bytes(u"\uFEFFlr = 1\r\n", false))), "lr = 1\n");
  EXPECT_EQ(read_text(scratch.write("mark", "\xEF\xBB\xBF")), "");
  EXPECT_EQ(read_text(scratch.write("empty", "")), "");
}

TEST(Text, OtherEncodingsAreRefusedWithTheLineAndTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"a\r\nb\r\ncaf\xE9 noir", "file: line 3: byte 0xE9 is not UTF-8"},
      {"cut \xE2\x82", "byte 0xE2 is not UTF-8"},
      {"overlong \xE0\x80\x80", "byte 0xE0 is not UTF-8"},
      {"surrogate \xED\xA0\x80", "byte 0xED is not UTF-8"},
      {"too high \xF4\x90\x80\x80", "byte 0xF4 is not UTF-8"},
      {"one\ntwo\0\0"s, "line 2: has a zero byte"},
      {"\xFF\xFE\0\0a\0\0\0"s, "is UTF-32"},
      {"\xFF\xFEz\0z"s, "ends inside a UTF-16 character"},
      {"\xFF\xFE\n\0\x3E\xD8z\0"s, "line 2: has half of a UTF-16 surrogate pair"},
  };
  for (const auto& one : cases) {
    EXPECT_THAT(refusal([&] { TextDecoder("file").decode(one.first, true); }), HasSubstr(one.second));
  }
}

TEST(Text, BytesAreFormattedInBinaryUnits) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(uint64_t{3} << 29), "1.5 GiB");
}

TEST(Text, SizesAreReadInBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_bytes("1.5 GiB"), 3U << 29);
  EXPECT_EQ(parse_bytes("2gb"), 2'000'000'000U);
  EXPECT_EQ(parse_bytes("512M"), 512U << 20);
  EXPECT_EQ(parse_bytes("4096"), 4096U);
  for (const char* bad : {"", "GiB", "-1MiB", "2 GiBs", "nan", "1e30", "3%"})
    EXPECT_EQ(parse_bytes(bad), std::nullopt) << bad;
}

}  // namespace
}  // namespace weft
