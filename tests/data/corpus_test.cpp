#include "weft/data/corpus.h"

#include <zlib.h>
#include <zstd.h>

#include <random>

#include "support/scratch.h"

namespace weft {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<int32_t> all_ids(const TokenStream& stream) {
  std::vector<int32_t> ids(stream.size());
  stream.read(0, ids);
  return ids;
}

std::string zstd_frame(std::string_view text) {
  std::string frame(ZSTD_compressBound(text.size()), '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), text.data(), text.size(), 1));
  return frame;
}

std::string gzip_member(std::string_view text) {
  Scratch scratch;
  gzFile file = gzopen((scratch / "member").c_str(), "wb1");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  return read_file(scratch / "member");
}

std::string random_prose(size_t bytes) {
  constexpr std::string_view words[] = {"the", " weft", " ", ",", "12", " café", "\U0001F9F5", "'s", " and"};
  std::mt19937 random(bytes);
  std::string text;
  while (text.size() < bytes) text += words[random() % std::size(words)];
  return text;
}

template <typename T>
std::string raw_bytes(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

/// The index of two sequences, spelled out as Megatron-LM writes it.
std::string megatron_index(TokenType type, int32_t first, int32_t second) {
  return "MMIDIDX\0\0"s + raw_bytes<uint64_t>({1}) + raw_bytes({type}) + raw_bytes<uint64_t>({2, 3}) +
         raw_bytes({first, second}) + raw_bytes<uint64_t>({0, first * byte_size(type), 0, 1, 2});
}

class Corpus : public testing::Test {
 protected:
  TokenStream open(std::vector<fs::path> paths) const {
    return open_token_stream({.paths = std::move(paths), .threads = 3}, &tokenizer, spare.path());
  }

  /// With "|" after each document.
  std::string text_of(std::vector<fs::path> paths) const {
    std::string text;
    for (const int32_t id : all_ids(open(std::move(paths)))) text += id == 256 ? '|' : static_cast<char>(id);
    return text;
  }

  std::string read(const char* name, std::string_view content) const { return text_of({scratch.write(name, content)}); }

  template <typename T>
  fs::path write_tokens(const std::string& name, TokenType type, std::initializer_list<T> ids) const {
    scratch.write(name + ".bin", raw_bytes(ids));
    scratch.write(name + ".idx", megatron_index(type, 1, static_cast<int32_t>(ids.size()) - 1));
    return scratch / name;
  }

  std::string refusal_of(const fs::path& path) const {
    return refusal([&] { open({path}); });
  }

  const Scratch scratch{};
  const Scratch spare{};
  Tokenizer tokenizer = Tokenizer::bytes();
};

TEST_F(Corpus, ATextFileIsOneDocument) {
  EXPECT_EQ(read("a.txt", "one\n\ntwo\n"), "one\n\ntwo\n|");
  EXPECT_EQ(read("A.TXT", "\xEF\xBB\xBFone\r\n\r\ntwo\r\n"), "one\n\ntwo\n|");
  EXPECT_EQ(read("code.py", "{a: 1}"), "{a: 1}|");
}

TEST_F(Corpus, RecordsReadAlikeHoweverTheyWereSaved) {
  const std::string a = R"({"id": -1.5e3, "meta": {"text": ["}", null, {}], "x": NaN}, "text": "a\n"})";
  const std::string b = R"({"text":"b"})";
  const std::string clean = a + "\n" + b + "\n";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : clean) utf16 += {letter, '\0'};
  const std::pair<const char*, std::string> cases[] = {
      {"clean.jsonl", clean},
      {"WINDOWS.JSONL", "\xEF\xBB\xBF" + a + "\r\n\r\n  \r\n" + b},
      {"joined.ndjson", a + "\n\xEF\xBB\xBF" + b},
      {"wide.jsonl", utf16},
      {"array.json", "[\n  " + a + ",\n  {\n    \"text\": \"b\"\n  }\n]\n"},
      {"nameless", clean},
      {"lines.json.gz", gzip_member(clean)},
      {"members.jsonl.GZ", gzip_member(clean.substr(0, 9)) + gzip_member("") + gzip_member(clean.substr(9)) + "\0\0"s},
      {"frames.jsonl.zst", "\x50\x2A\x4D\x18\0\0\0\0"s + zstd_frame(clean.substr(0, 9)) + zstd_frame(clean.substr(9))},
      {"unpacked.jsonl.gz", clean},
  };
  for (const auto& [name, content] : cases) EXPECT_EQ(read(name, content), "a\n|b|") << name;
}

TEST_F(Corpus, EscapesAreDecodedAndLoneSurrogatesReplaced) {
  EXPECT_EQ(read("a.jsonl", R"({"text": "\"\\\/\b\f\r\t\u00e9\uD83E\uddf5 \ud83e \uddf5\ud83e\n\ud83e\ud83e"})"),
            "\"\\/\b\f\r\té\U0001F9F5 \uFFFD \uFFFD\uFFFD\n\uFFFD\uFFFD|");
}

TEST_F(Corpus, LargeFilesAndHugeLinesSurviveCompression) {
  const std::string prose = random_prose(700'000);
  const std::string records = R"({"text": ")" + prose + "\"}\n" + R"({"text": "end"})";
  EXPECT_TRUE(read("a.txt.zst", zstd_frame(prose)) == prose + "|");
  EXPECT_TRUE(read("a.jsonl.gz", gzip_member(records)) == prose + "|end|");
}

TEST_F(Corpus, BadFilesAreRefusedWithThePlaceAndTheCause) {
  const std::string good = "{\"text\": \"a\"}\n\n";
  const std::string gzip = gzip_member(random_prose(5000));
  const std::string zstd = zstd_frame(random_prose(5000));
  const std::tuple<const char*, std::string, const char*> cases[] = {
      {"a.jsonl", good + R"({"Text": "a", "id": 1})", "line 3: the record has no field \"text\", only [Text, id]"},
      {"a.jsonl", good + R"({"text": 5})", "line 3: the field \"text\" is not a string"},
      {"a.jsonl", good + R"({"text": ["a"]})", "line 3: the field \"text\" is not a string"},
      {"a.jsonl", good + R"({"text": "cut)", "line 3: is not valid JSON: expected the `\"` that ends a string"},
      {"a.jsonl", good + "{\"text\": \"a\"\n" + good, "line 3: is not valid JSON: expected `,` or `}`"},
      {"a.jsonl", good + "{'text': 'a'}", "line 3: is not valid JSON: expected a key in double quotes"},
      {"a.jsonl", good + R"({"text": "C:\data"})", "line 3: is not valid JSON: expected an escape"},
      {"a.jsonl", good + R"({"text": "\u12"})", "four hex digits"},
      {"a.jsonl", good + "prose", "line 3: is not valid JSON: expected an object"},
      {"a.jsonl", "{\"a\": " + std::string(100'000, '['), "less nesting"},
      {"a.json", "[" + good, "the `]` that ends the array"},
      {"a.jsonl", R"({"text": null})", "is empty"},
      {"a.txt", "", "is empty"},
      {"a.txt", random_prose(600'000) + "\ncaf\xE9\n", "line 2: byte 0xE9 is not UTF-8"},
      {"a.txt.gz", gzip.substr(0, gzip.size() - 1), "cut off"},
      {"a.txt.gz", gzip.substr(0, gzip.size() - 8) + "checksum", "damaged"},
      {"a.txt.zst", zstd.substr(0, zstd.size() - 1), "cut off"},
      {"a.txt.zst", zstd + "trailing", "damaged"},
      {"a.data", "PAR1\x15\x04", "is Parquet"},
      {"a.arrow", "\xFF\xFF\xFF\xFF\x10", "is Arrow"},
      {"a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"alone.bin", "\1\2", "has no alone.idx"},
  };
  for (const auto& [name, content, cause] : cases) {
    EXPECT_THAT(refusal_of(scratch.write(name, content)), AllOf(HasSubstr(name), HasSubstr(cause)));
  }
  EXPECT_THAT(refusal_of(scratch / "absent"), HasSubstr("absent: no such file"));
  EXPECT_THAT(refusal_of(spare.path()), HasSubstr("the folder has no files"));
}

TEST_F(Corpus, FoldersAreReadInOrderOfNameWithoutHiddenFiles) {
  scratch.write("d.txt", "d");
  scratch.write("b/inner.jsonl", R"({"text": "b"})");
  scratch.write("a.txt", "a");
  scratch.write(".git/config", "hidden");
  write_tokens<uint16_t>("c", TokenType::u16, {'c', 256});
  fs::create_directory_symlink(scratch.path(), scratch / "b/loop");
  EXPECT_EQ(text_of({scratch.path(), scratch / "a.txt"}), "a|b|c|d|a|");
}

TEST_F(Corpus, ThreadsSharingOneDocumentGiveTheIdsOfTheWhole) {
  const std::string prose = random_prose(900'000);
  const fs::path file = scratch.write("a.txt", prose);
  for (const char* style : {"tokenizers/llama3.json", "tokenizers/llama2.json"}) {
    tokenizer = Tokenizer::load(fixture(style));
    std::vector<int32_t> once = tokenizer.encode_prompt(prose);
    once.push_back(tokenizer.end_of_text().value_or(-1));
    std::vector<int32_t> twice = once;
    twice.insert(twice.end(), once.begin(), once.end());
    EXPECT_TRUE(all_ids(open({file, file})) == twice) << style;
  }
}

TEST_F(Corpus, OpeningLeavesNoFileBehind) {
  const TokenStream stream = open({scratch.write("a.txt", "a")});
  EXPECT_TRUE(fs::is_empty(spare.path()));
  EXPECT_THAT(all_ids(stream), ElementsAre('a', 256));
}

TEST_F(Corpus, PrepareWritesMegatronsFormatAndCountsWhatItSkips) {
  scratch.write("a.jsonl", R"({"q": "ab"} {"q": null} {"q": ""} {"q": "c"})");
  scratch.write("empty.txt", "");
  for (int run = 0; run < 2; ++run) {  // The second finds the first one's result in the folder.
    const DataCounts counts =
        prepare_dataset({.paths = {scratch.path()}, .fields = {"q"}}, tokenizer, scratch / "x/v1.0");
    EXPECT_THAT(counts, testing::FieldsAre(2, 5, 0, false, ElementsAre(testing::Field(&Skip::count, 3))));
    EXPECT_EQ(read_file(scratch / "x/v1.0.bin"), raw_bytes<uint16_t>({'a', 'b', 256, 'c', 256}));
    EXPECT_THAT(read_file(scratch / "x/v1.0.idx"),
                testing::StartsWith(megatron_index(TokenType::u16, 3, 2) + "weft-dataset 1\n"));
  }
  EXPECT_EQ(text_of({scratch / "x/v1.0", scratch / "x/v1.0.bin", scratch / "x/v1.0.idx"}), "ab|c|ab|c|ab|c|");
}

TEST_F(Corpus, AFailedPrepareKeepsTheEarlierDataset) {
  prepare_dataset({.paths = {scratch.write("a.txt", "a")}}, tokenizer, spare / "out");
  const DataOptions bad{.paths = {scratch.write("b.txt", random_prose(500'000) + "\xFF")}, .threads = 2};
  EXPECT_THAT(refusal([&] { prepare_dataset(bad, tokenizer, spare / "out"); }), HasSubstr("not UTF-8"));
  EXPECT_EQ(text_of({spare / "out"}), "a|");
  EXPECT_EQ(std::distance(fs::directory_iterator(spare.path()), {}), 2);
}

TEST_F(Corpus, IdsPast65535AreKept) {
  tokenizer =
      Tokenizer::load(scratch.write("t.json", R"({"model": {"vocab": {"a": 70000, "</s>": 1}, "merges": []}})"));
  prepare_dataset({.paths = {scratch.write("a.txt", "a")}}, tokenizer, scratch / "out");
  EXPECT_THAT(all_ids(open({scratch / "out"})), ElementsAre(70000, 1));
}

TEST_F(Corpus, TextNeedsATokenizerWithAnEndOfText) {
  const DataOptions tokens{.paths = {write_tokens<uint8_t>("tokens", TokenType::u8, {1, 2})}};
  EXPECT_FALSE(needs_tokenizer(tokens));
  EXPECT_EQ(open_token_stream(tokens, nullptr, spare.path()).size(), 2);
  const fs::path text = scratch.write("a.txt", "a");
  EXPECT_TRUE(needs_tokenizer({.paths = {tokens.paths[0], text}}));
  tokenizer = Tokenizer::load(scratch.write("t.json", R"({"model": {"vocab": {"a": 0}, "merges": []}})"));
  EXPECT_THAT(refusal_of(text), HasSubstr("t.json: names no end-of-text token"));
}

TEST_F(Corpus, TokenFilesOfEveryTypeJoinIntoOneStream) {
  const TokenStream stream = open({
      write_tokens<uint8_t>("a", TokenType::u8, {1, 255}),
      write_tokens<int8_t>("b", TokenType::i8, {2}),
      write_tokens<int16_t>("c", TokenType::i16, {3}),
      write_tokens<uint16_t>("d", TokenType::u16, {65535}),
      write_tokens<int32_t>("e", TokenType::i32, {100'000}),
      write_tokens<int64_t>("f", TokenType::i64, {4, 5}),
  });
  std::vector<int32_t> ids(6);
  stream.read(1, ids);
  EXPECT_THAT(ids, ElementsAre(255, 2, 3, 65535, 100'000, 4));
  EXPECT_THROW(stream.read(3, ids), Error);
  EXPECT_NO_THROW(stream.check_ids(100'001));
  EXPECT_THAT(refusal([&] { stream.check_ids(100'000); }), HasSubstr("e.bin: token 0 (at byte 0) has the id 100000"));
}

TEST_F(Corpus, AnIdOutsideTheVocabularyIsFoundAnywhere) {
  const TokenStream text = open({scratch.write("a.txt", std::string(5000, 'a') + "z" + std::string(5000, 'a'))});
  EXPECT_THAT(refusal([&] { text.check_ids('z'); }), HasSubstr("token 5000 (at byte 10000) has the id 122"));
  const TokenStream negative = open({write_tokens<int16_t>("n", TokenType::i16, {1, -1})});
  EXPECT_THAT(refusal([&] { negative.check_ids(70'000); }), HasSubstr("has the id -1"));
  const TokenStream wide = open({write_tokens<int64_t>("w", TokenType::i64, {int64_t{1} << 32})});
  EXPECT_THAT(refusal([&] { wide.check_ids(257); }), HasSubstr("has the id 4294967296"));
}

TEST_F(Corpus, ATokenFilePast4GiBIsReadToItsEnd) {
  constexpr int32_t zeros = 1'200'000'000;
  scratch.write("big.idx", megatron_index(TokenType::i32, zeros, 2));
  fs::resize_file(scratch.write("big.bin", ""), uint64_t{4} * zeros);  // Sparse, so it takes no room.
  File::append_to(scratch / "big.bin").write(raw_bytes({7, 70'000}));
  std::vector<int32_t> ids(3);
  open({scratch / "big"}).read(zeros - 1, ids);
  EXPECT_THAT(ids, ElementsAre(0, 7, 70'000));
}

TEST_F(Corpus, DamagedTokenFilesAreRefused) {
  const fs::path prefix = write_tokens<int32_t>("t", TokenType::i32, {1, 2, 3});
  const std::string index = read_file(scratch / "t.idx");
  const auto changed = [&](size_t at, char byte) { return std::string(index).replace(at, 1, 1, byte); };
  const std::pair<std::string, const char*> cases[] = {
      {changed(0, 'T'), "t.idx: is not a Megatron index"},
      {changed(9, 2), "t.idx: has version 2"},
      {changed(17, 7), "t.idx: has the token type 7"},
      {changed(25, 0x7F), "t.idx: cut off"},
      {index.substr(0, 20), "t.idx: cut off"},
      {index.substr(0, index.size() - 1), "t.idx: cut off"},
      {changed(50, 8), "t.idx: sequence 1 has 2 tokens at byte 8"},
      {megatron_index(TokenType::i32, 1, 3), "t.bin: has 12 bytes, but its index describes 16"},
  };
  for (const auto& [content, cause] : cases) {
    scratch.write("t.idx", content);
    EXPECT_THAT(refusal_of(prefix), HasSubstr(cause));
  }
}

TEST_F(Corpus, TheFingerprintFollowsTheIdsAndNotTheFiles) {
  const uint64_t fingerprint = open({scratch.write("a.txt", "ab")}).fingerprint();
  EXPECT_EQ(open({write_tokens<int32_t>("t", TokenType::i32, {'a', 'b', 256})}).fingerprint(), fingerprint);
  EXPECT_NE(open({scratch.write("a.txt", "ba")}).fingerprint(), fingerprint);
  std::string prose = random_prose(300'000);
  const uint64_t before = open({scratch.write("a.txt", prose)}).fingerprint();
  prose[prose.find("weft", 123'456)] = 'l';
  EXPECT_NE(open({scratch.write("a.txt", prose)}).fingerprint(), before);
}

}  // namespace
}  // namespace weft
