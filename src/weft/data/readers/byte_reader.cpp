#include "weft/data/readers/byte_reader.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "weft/base/error.h"

namespace weft {

class ByteReader::Codec {
 public:
  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  /// Takes bytes off `input`, and returns how many it wrote. Goes on from one frame to the next.
  virtual size_t expand(std::string_view& input, std::span<char> output) = 0;

  bool inside_frame = false;
  /// Set if the data is damaged.
  const char* problem = nullptr;
};

namespace {

constexpr size_t block_size = 128 << 10;
/// Text shrinks some 3 to 20 times, and logs 100 times. A small file may expand as it likes.
constexpr uint64_t most_expansion = 500;
constexpr uint64_t free_expanded_bytes = 64 << 20;

class GzipCodec : public ByteReader::Codec {
 public:
  GzipCodec() {
    constexpr int gzip_header = 16;
    if (inflateInit2(&stream_, MAX_WBITS + gzip_header) != Z_OK) throw std::bad_alloc();
  }
  ~GzipCodec() override { inflateEnd(&stream_); }

  size_t expand(std::string_view& input, std::span<char> output) override {
    // Zeros may pad the end of a member.
    while (!inside_frame && input.starts_with('\0')) input.remove_prefix(1);
    if (!inside_frame && input.empty()) return 0;
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = output.size();
    const int result = inflate(&stream_, Z_NO_FLUSH);
    input.remove_prefix(input.size() - stream_.avail_in);
    inside_frame = result != Z_STREAM_END;
    if (result == Z_STREAM_END) {
      inflateReset(&stream_);
    } else if (result != Z_OK && result != Z_BUF_ERROR) {
      problem = stream_.msg != nullptr ? stream_.msg : zError(result);
    }
    return output.size() - stream_.avail_out;
  }

 private:
  z_stream stream_{};
};

class ZstdCodec : public ByteReader::Codec {
 public:
  ZstdCodec() : stream_(ZSTD_createDCtx()) {
    if (stream_ == nullptr) throw std::bad_alloc();
    // Large corpora are often packed with --long, whose windows the default limit refuses.
    ZSTD_DCtx_setParameter(stream_, ZSTD_d_windowLogMax, ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }
  ~ZstdCodec() override { ZSTD_freeDCtx(stream_); }

  size_t expand(std::string_view& input, std::span<char> output) override {
    if (!inside_frame && input.empty()) return 0;
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t result = ZSTD_decompressStream(stream_, &to, &from);
    input.remove_prefix(from.pos);
    inside_frame = result != 0;
    if (ZSTD_isError(result) != 0) problem = ZSTD_getErrorName(result);
    return to.pos;
  }

 private:
  ZSTD_DCtx* stream_;
};

bool is_zstd(std::string_view start) {
  // pzstd starts with a skippable frame.
  return start.starts_with("\x28\xB5\x2F\xFD") ||
         (start.size() >= 4 && (start[0] & 0xF0) == 0x50 && start.substr(1, 3) == "\x2A\x4D\x18");
}

/// As python/weft/_tables.py names it, or empty.
std::string table_format(std::string_view start) {
  // A page's header follows the magic, or the footer if there are no rows. Both start with this byte.
  if (start.starts_with("PAR1\x15")) return "Parquet";
  return start.starts_with(std::string_view("ARROW1\0", 7)) || start.starts_with("\xFF\xFF\xFF\xFF") ? "Arrow" : "";
}

}  // namespace

ByteReader::ByteReader(const fs::path& path) : file_(File::open(path)), input_(block_size, '\0') {
  refill();
  if (unread_.starts_with("\x1F\x8B")) codec_ = std::make_unique<GzipCodec>();
  if (is_zstd(unread_)) codec_ = std::make_unique<ZstdCodec>();
  const std::string format = table_format(unread_);
  if (format.empty()) return;
  if (!fs::is_regular_file(path)) refuse("{}: {} cannot be read from a pipe; give the file", path.string(), format);
  table_ = std::make_unique<PythonModule>(PythonModule::Task{"_tables",
                                                             {path.string(), format},
                                                             path.string(),
                                                             "is " + format + ", which Weft reads through pyarrow",
                                                             "parquet"});
}

ByteReader::~ByteReader() = default;

/// Returns whether any input is left.
bool ByteReader::refill() {
  if (unread_.empty()) {
    unread_ = {input_.data(), file_.read(input_.data(), input_.size())};
    bytes_read_ += unread_.size();
  }
  return !unread_.empty();
}

std::string ByteReader::next_block() {
  if (table_) return table_->next_block();
  if (!codec_) {
    refill();
    return std::string(std::exchange(unread_, {}));
  }
  std::string block(block_size, '\0');
  size_t filled = 0;
  while (filled < block.size()) {
    const bool has_input = refill();
    const size_t written = codec_->expand(unread_, std::span(block).subspan(filled));
    filled += written;
    if (codec_->problem != nullptr) {
      refuse("{}: the compressed data is damaged ({}); fetch or write it again", file_.path().string(),
             codec_->problem);
    }
    if (has_input || written > 0) continue;
    if (codec_->inside_frame)
      refuse("{}: the compressed data is cut off; fetch or write it again", file_.path().string());
    break;
  }
  bytes_expanded_ += filled;
  if (bytes_expanded_ > free_expanded_bytes + most_expansion * (bytes_read_ - unread_.size())) {
    refuse("{}: expands over {} times, as no real text does; if that is meant, unpack it first", file_.path().string(),
           most_expansion);
  }
  block.resize(filled);
  return block;
}

}  // namespace weft
