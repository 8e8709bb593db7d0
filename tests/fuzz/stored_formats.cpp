// Files that programs write.
#include <zlib.h>
#include <zstd.h>

#include "fuzz/targets.h"
#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/checkpoint/checkpoint.h"
#include "weft/checkpoint/safetensors.h"
#include "weft/data/indexed_dataset.h"
#include "weft/data/readers/document_reader.h"
#include "weft/data/tokenizer.h"
#include "weft/data/tokenizer/sentencepiece.h"
#include "weft/data/utf8.h"
#include "weft/hub/shard_index.h"

namespace weft {
namespace {

std::string safetensors_file(const std::string& header, const std::string& data) {
  return stored_bytes<uint64_t>({header.size()}) + header + data;
}

Seeds safetensors_seeds() {
  const std::string header = R"({"__metadata__": {"format": "pt"},
      "a": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]},
      "b": {"dtype": "BF16", "shape": [3], "data_offsets": [16, 22]},
      "c": {"dtype": "F16", "shape": [0, 5], "data_offsets": [22, 22]},
      "d": {"dtype": "F4", "shape": [4], "data_offsets": [22, 24]},
      "e": {"dtype": "F64", "shape": [], "data_offsets": [24, 32]}})";
  return {safetensors_file(header, std::string(32, '<')), header + '|' + std::string(32, '<'),
          R"({"metadata": {"total_size": 8}, "weight_map": {"a": "one.safetensors", "b": "part/two.safetensors"}})"};
}

/// A header before a `|` gets its length here, so that mutations may change that. Other JSON is an index of shards.
void read_safetensors(std::string_view input) {
  std::string content(input);
  if (const size_t end = input.find('|'); input.starts_with('{') && end != std::string_view::npos) {
    content = safetensors_file(content.substr(0, end), content.substr(end + 1));
  } else if (input.starts_with('{')) {
    for (const auto& [tensor, file] : read_shard_index(input_file(shard_index_file, input))) {
      const fs::path place = (fs::path("/model") / file).lexically_normal();
      if (!place.string().starts_with("/model/")) fail("the shard {} is outside the folder", file);
    }
    return;
  }
  const SafetensorsReader file(input_file(single_weights_file, content));
  for (const auto& [name, tensor] : file.tensors()) {
    if (!tensor.float_dtype()) continue;
    std::vector<float> values(element_count(tensor.shape));
    file.read(name, tensor.shape, Box::whole(tensor.shape), values);
  }
}

constexpr size_t indexed_token_bytes = 24;

Seeds idx_seeds() {
  Seeds seeds;
  for (const TokenType type : {TokenType::u8, TokenType::i16, TokenType::u16, TokenType::i32, TokenType::i64}) {
    const auto third = static_cast<int32_t>(indexed_token_bytes / 3 / byte_size(type));
    seeds.push_back(std::string("MMIDIDX\0\0", 9) + stored_bytes<uint64_t>({1}) + stored_bytes({type}) +
                    stored_bytes<uint64_t>({3, 3}) + stored_bytes({third, 0, 2 * third}) +
                    stored_bytes<uint64_t>({0, 8, 8, 0, 2, 3}));
  }
  return seeds;
}

void read_idx(std::string_view input) {
  input_file("data.bin", std::string(indexed_token_bytes, '\0'));
  std::vector<TokenFile> files;
  files.push_back(open_indexed_dataset(input_file("data.idx", input).replace_extension(), true));
  const TokenStream stream(std::move(files));
  stream.check_ids(1);
  std::vector<int32_t> ids(stream.size());
  stream.read(0, ids);
  for (int64_t token = 0; token < stream.size(); ++token) {
    const int64_t next = stream.next_document(token);
    if (next <= token || next > stream.size()) fail("the document after token {} starts at {}", token, next);
  }
}

Seeds tokenizer_seeds() {
  Seeds seeds;
  for (const std::string name : {"gpt2", "llama2", "llama3", "mistral", "qwen", "smollm2", "unusual"}) {
    seeds.push_back(read_file(repository_file("tests/fixtures/tokenizers/" + name + ".json")));
  }
  seeds.emplace_back("{\"a\": 0, \"b\": 1, \"ab\": 2, \"<|endoftext|>\": 3}\n#version: 0.2\na b\n");
  seeds.emplace_back("\n\3\n\1a\n\3\n\1b\x12\2cd");
  return seeds;
}

/// The input may also be a SentencePiece model, or GPT-2's vocabulary followed by its merges.
void read_tokenizer(std::string_view input) {
  const size_t merges = input.find("#version");
  const fs::path first = input_file("fuzzed.json", input.substr(0, merges));
  if (input.starts_with('\n') && count_sentencepieces(first) > 0) return;
  const Tokenizer tokenizer = merges == std::string_view::npos
                                  ? Tokenizer::load(first)
                                  : Tokenizer::load_gpt2(first, input_file("merges.txt", input.substr(merges)));
  const std::vector<int32_t> ids = tokenizer.encode_prompt(
      "It's 2024,  and the caf\u00e9 e\u0301 \U0001F9F5\n\n\t <s> <|endoftext|></s> \u4e16\u754c "
      "aaaaaaaaaaaaaaaaaaaaaaaa ");
  for (const int32_t id : ids) {
    if (id < 0 || id >= tokenizer.vocab_size()) fail("the id {} is outside the vocabulary", id);
  }
  const std::string text = tokenizer.decode(ids);
  if (valid_utf8(text) != text.size()) fail("decoding gave text that is not UTF-8");
}

const std::string piece_values = stored_bytes<float>({1, 2, 3, 4});

Seeds manifest_seeds() {
  return {fmt::format(R"({{"format": "weft-checkpoint", "version": 1, "step": 3, "state": {{"seed": 0}},
"files": {{"config.json": "{1:016x}"}},
"pieces": [
{{"tensor": "w", "global_shape": [4, 2], "origin": [0, 0], "shape": [2, 2], "file": "rank-0.safetensors", "checksum": "{0:016x}"}},
{{"tensor": "w", "global_shape": [4, 2], "origin": [2, 0], "shape": [2, 2], "file": "rank-0.safetensors", "checksum": "{0:016x}"}}
],
)",
                      hash_bytes(piece_values, 0), hash_bytes("{}"))};
}

/// The input lacks its last member, the checksum, which would stop nearly every mutation.
void read_checkpoint(std::string_view input) {
  input_file("step-3/files/config.json", "{}");
  input_file("step-3/rank-0.safetensors",
             safetensors_file(R"({"w@[0, 0]": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]},
                                  "w@[2, 0]": {"dtype": "F32", "shape": [2, 2], "data_offsets": [16, 32]}})",
                              piece_values + piece_values));
  const std::string manifest = fmt::format(R"({}"checksum": "{:016x}"}})", input, hash_bytes(input));
  const Checkpoint checkpoint(input_file("step-3/manifest.json", manifest).parent_path());
  checkpoint.verify();
  std::vector<float> values(element_count(checkpoint.shape("w")));
  checkpoint.read("w", Box::whole(checkpoint.shape("w")), values);
}

Seeds corpus_seeds() {
  const std::string lines =
      R"({"text": "a\n\"b\" \u00e9 \ud83e\uddf5 \ud800", "id": -1.5e3, "more": {"a": [1, null, "b"]}}
{"text": null}
{"text": NaN}
)";
  std::string wide = "\xFF\xFE";
  for (const char letter : lines) wide += {letter, '\0'};
  std::string zstd(ZSTD_compressBound(lines.size()), '\0');
  zstd.resize(ZSTD_compress(zstd.data(), zstd.size(), lines.data(), lines.size(), 1));
  const fs::path packed = input_file("seed.gz", "");
  gzFile gzip = gzopen(packed.c_str(), "wb");
  gzputs(gzip, lines.c_str());
  gzclose(gzip);
  const std::string chat =
      R"({"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": [{"type": "text", "text": "a"}]},
{"role": "assistant", "content": "b"}]}
)";
  const std::string shared_chat =
      R"({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]})";
  return {chat, shared_chat, R"({"q": "a", "a": "b"})", lines,
          wide, zstd + zstd, read_file(packed),         "\xEF\xBB\xBF[{\"text\": \"a\"},\r\n {\"text\": \"b\"}]"};
}

Seeds csv_seeds() {
  return {"q,a\n\"b,\n\"\"c\"\"\",d\n", "\xEF\xBB\xBFTitle;\r\n;\r\nText;train\r\nb \"c\";FALSE\r\nd;1",
          "instruction\toutput\thistory\nb\tc\t[]\n"};
}

void read_records(const char* name, std::string_view input) {
  const Source source{input_file(name, input), Source::Kind::records};
  DocumentReader documents({&source, 1}, {.prompt = "q", .response = "a"});
  while (const auto fragment = documents.next()) {
    if (valid_utf8(fragment->text) != fragment->text.size()) fail("a document is not UTF-8");
  }
}

}  // namespace

std::vector<FuzzTarget> stored_format_targets() {
  return {{"safetensors", safetensors_seeds, read_safetensors},
          {"idx", idx_seeds, read_idx},
          {"tokenizer", tokenizer_seeds, read_tokenizer},
          {"manifest", manifest_seeds, read_checkpoint},
          {"corpus", corpus_seeds, [](std::string_view input) { read_records("data.jsonl", input); }},
          {"csv", csv_seeds, [](std::string_view input) { read_records("data.csv", input); }}};
}

}  // namespace weft
