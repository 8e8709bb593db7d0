#include "weft/data/readers/text_reader.h"

#include "weft/base/error.h"

namespace weft {
namespace {

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view problem;
};

using namespace std::string_view_literals;

constexpr Signature other_formats[] = {
    {0, "PAR1\x15", "is Parquet inside a compressed file; unpack it"},
    {0, "ARROW1\0"sv, "is Arrow inside a compressed file; unpack it"},
    {0, "\xFF\xFF\xFF\xFF", "is Arrow inside a compressed file; unpack it"},
    {0, "\x93NUMPY", "is a NumPy array; write the tokens as a Megatron .bin and .idx"},
    {0, "MMIDIDX\0"sv, "is a Megatron index; name it PREFIX.idx, beside PREFIX.bin"},
    {0, "%PDF-", "is a PDF; extract its text"},
    {0, "{\\rtf", "is RTF; save it as plain text"},
    {0, "PK\x03\x04", "is a zip archive or an office document; unpack it, or save it as CSV or plain text"},
    {0, "\xD0\xCF\x11\xE0", "is an office document; save it as CSV or plain text"},
    {257, "ustar\0"sv, "is a tar archive; unpack it and give the folder"},
    {257, "ustar  \0"sv, "is a tar archive; unpack it and give the folder"},
    {0, "\xFD\x37zXZ", "is compressed with xz; unpack it, or use gzip or zstd"},
    {4, "1AY&SY", "is compressed with bzip2; unpack it, or use gzip or zstd"},
    {0, "\x04\x22\x4D\x18", "is compressed with lz4; unpack it, or use gzip or zstd"},
    {0, "7z\xBC\xAF", "is a 7z archive; unpack it"},
    {0, "version https://git-lfs", "is a Git LFS pointer, not the file itself; run `git lfs pull`"},
};

}  // namespace

TextReader::TextReader(const fs::path& path) : name_(path.string()), bytes_(path), decoder_(name_) {
  std::string start = bytes_.next_block();
  for (const Signature& format : other_formats) {
    if (start.size() > format.offset && start.compare(format.offset, format.bytes.size(), format.bytes) == 0) {
      refuse("{}: {}", name_, format.problem);
    }
  }
  read_ahead(std::move(start));
}

std::string TextReader::next_block() {
  std::string block = std::exchange(ahead_, {});
  if (!block.empty()) read_ahead(bytes_.next_block());
  return block;
}

void TextReader::read_ahead(std::string bytes) {
  while ((ahead_ = decoder_.decode(bytes, bytes.empty())).empty() && !bytes.empty()) bytes = bytes_.next_block();
}

}  // namespace weft
