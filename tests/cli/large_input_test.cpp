#include "weft_process.h"

namespace weft {
namespace {

using LargeInput = WeftTest;

TEST_F(LargeInput, AnEndlessRecordOrWordIsRefused) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"text": "a"}\n{"text": ")", "line 2: the record is over 256.0 MiB long"},
      {"plain text", "has over 256.0 MiB of text with no word boundary"}};
  for (const auto& [start, cause] : cases) {
    const Outcome outcome = shell(fmt::format(
        "(printf '{}'; tr '\\0' a </dev/zero) | weft prepare --data /dev/stdin --threads 1 --out data", start));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, testing::HasSubstr(cause));
  }
}

TEST_F(LargeInput, TokenizingStaysUnderTheMemoryLimit) {
  std::string text;
  while (text.size() < 3 << 20) text += "many more words ";
  here.write("long.txt", text);
  weft(
      "train --model llama_tied --data long.txt --seq 8 --batch 1 --steps 1 --eval-every 0 --no-save --threads 16 "
      "--memory 48MiB --token-cache off --out run");
  EXPECT_LT(read_json(here / "run/run.json")["ranks"][0]["peak_rss_bytes"].get<int64_t>(), 48 << 20);
}

TEST_F(LargeInput, TheIndexOfDocumentsDoesNotStayInMemory) {
  const auto peak_with = [&](int documents) {
    EXPECT_EQ(shell(fmt::format(R"(rm -rf run; yes '{{"text": "a"}}' | head -n {} >a.jsonl)", documents)).status, 0);
    weft("prepare --data a.jsonl --out a");
    weft(
        "train --model llama_tied --data a --doc-mask --seq 8 --batch 64 --steps 2 --eval-every 0 --no-save --threads "
        "1 "
        "--out run");
    return read_json(here / "run/run.json")["ranks"][0]["peak_rss_bytes"].get<int64_t>();
  };
  // The larger index has 40 MB.
  EXPECT_LT(peak_with(2'000'000), peak_with(1000) + (16 << 20));
}

}  // namespace
}  // namespace weft
