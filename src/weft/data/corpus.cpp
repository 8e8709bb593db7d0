#include "weft/data/corpus.h"

#include <algorithm>
#include <random>

#include "weft/base/error.h"
#include "weft/data/indexed_dataset.h"
#include "weft/data/tokenize.h"

namespace weft {
namespace {

bool holds_tokens(const Source& source) { return source.kind == Source::Kind::tokens; }

/// A hidden file that is removed with the object, unless it is published. What has mapped it can go on reading.
class Draft {
 public:
  explicit Draft(const fs::path& folder) : file(create_in(folder)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(); }

  /// Once the name is gone, not even a killed process leaves the file behind.
  void unlink() const {
    std::error_code ignored;
    fs::remove(file.path(), ignored);
  }

  void publish(const fs::path& path) const {
    std::error_code error;
    fs::rename(file.path(), path, error);
    if (error) fail("{}: cannot write: {}; check the path and its permissions", path.string(), error.message());
  }

  File file;

 private:
  static File create_in(const fs::path& folder) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) refuse("{}: cannot create the folder: {}; choose another --out", folder.string(), error.message());
    std::random_device random;
    return File::create(folder / fmt::format(".weft-{:08x}{:08x}.partial", random(), random()));
  }
};

std::string describe(std::span<const Source> sources) {
  const std::string first = sources.front().path.string();
  return sources.size() == 1 ? first : fmt::format("{} and {} more files", first, sources.size() - 1);
}

[[noreturn]] void refuse_empty(std::span<const Source> sources) {
  refuse("{}: is empty, or all its records are; check the path and --field", describe(sources));
}

TokenFile tokenize_to_scratch(std::span<const Source> sources, const DataOptions& options, const Tokenizer* tokenizer,
                              const fs::path& scratch) {
  if (tokenizer == nullptr) refuse("{}: text needs a tokenizer; give --tokenizer", describe(sources));
  Draft tokens(scratch);
  tokens.unlink();
  Draft lengths(scratch);
  lengths.unlink();
  const DataCounts counts =
      tokenize(sources, options, *tokenizer, tokens.file, options.with_documents ? &lengths.file : nullptr);
  if (counts.skipped > 0) warn(fmt::format("{}: empty documents skipped: {}", describe(sources), counts.skipped));
  TokenFile file{describe(sources) + ", tokenized", MappedFile(tokens.file), token_type(*tokenizer)};
  if (options.with_documents) {
    Draft index(scratch);
    index.unlink();
    write_index(index.file, file.type, lengths.file);
    file.documents = open_document_starts(index.file);
  }
  return file;
}

/// The text to prepare. An earlier result in one of the folders is not part of it.
std::vector<Source> list_text(const DataOptions& options, const fs::path& prefix) {
  std::vector<Source> sources = list_sources(options.paths);
  const auto is_result = [&](const Source& source) {
    std::error_code missing;
    return holds_tokens(source) && fs::equivalent(tokens_path(source.path), tokens_path(prefix), missing);
  };
  if (!std::all_of(sources.begin(), sources.end(), is_result)) std::erase_if(sources, is_result);
  if (const auto tokens = std::find_if(sources.begin(), sources.end(), holds_tokens); tokens != sources.end()) {
    refuse("{}: is a token file already; leave it out, and give it to `weft train` as it is",
           tokens_path(tokens->path).string());
  }
  return sources;
}

}  // namespace

bool needs_tokenizer(const DataOptions& options) {
  const std::vector<Source> sources = list_sources(options.paths);
  return !std::all_of(sources.begin(), sources.end(), holds_tokens);
}

DataCounts prepare_dataset(const DataOptions& options, const Tokenizer& tokenizer, const fs::path& prefix) {
  if (!prefix.has_filename() || prefix.filename() == "." || prefix.filename() == "..") {
    refuse("{}: is a folder, but the output is a prefix of two file names; give one such as {}", prefix.string(),
           (prefix / "data").string());
  }
  const std::vector<Source> sources = list_text(options, prefix);
  const fs::path folder = prefix.has_parent_path() ? prefix.parent_path() : ".";
  Draft tokens(folder);
  Draft lengths(folder);
  lengths.unlink();
  const DataCounts counts = tokenize(sources, options, tokenizer, tokens.file, &lengths.file);
  if (counts.documents == 0) refuse_empty(sources);
  Draft index(folder);
  write_index(index.file, token_type(tokenizer), lengths.file);
  tokens.file.sync();
  index.file.sync();
  // Two files cannot be replaced at once. With the old index gone first, a crash cannot pair it with new tokens.
  std::error_code ignored;
  fs::remove(index_path(prefix), ignored);
  tokens.publish(tokens_path(prefix));
  index.publish(index_path(prefix));
  sync_folder(folder);
  return counts;
}

TokenStream open_token_stream(const DataOptions& options, const Tokenizer* tokenizer, const fs::path& scratch) {
  const std::vector<Source> sources = list_sources(options.paths);
  std::vector<TokenFile> files;
  for (auto source = sources.begin(); source != sources.end();) {
    if (holds_tokens(*source)) {
      files.push_back(open_indexed_dataset(source++->path, options.with_documents));
    } else {
      const auto text_end = std::find_if(source, sources.end(), holds_tokens);
      files.push_back(tokenize_to_scratch({source, text_end}, options, tokenizer, scratch));
      source = text_end;
    }
  }
  TokenStream stream(std::move(files));
  if (stream.size() == 0) refuse_empty(sources);
  return stream;
}

}  // namespace weft
