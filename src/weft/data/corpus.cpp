#include "weft/data/corpus.h"

#include <algorithm>
#include <set>
#include <utility>

#include "weft/base/error.h"
#include "weft/data/chat/chat_template.h"
#include "weft/data/draft.h"
#include "weft/data/indexed_dataset.h"
#include "weft/data/readers/document_reader.h"
#include "weft/data/token_cache.h"
#include "weft/data/tokenize.h"
#include "weft/data/tokenizer/parts.h"

namespace weft {
namespace {

bool holds_tokens(const Source& source) { return source.kind == Source::Kind::tokens; }

[[noreturn]] void refuse_empty(std::span<const Source> sources) {
  refuse("{}: is empty, or all its records are empty or skipped; check the path and --field", describe(sources));
}

/// The files of a dataset, as they are written.
class DatasetDraft {
 public:
  DatasetDraft(const fs::path& folder, Draft::Naming naming)
      : folder_(folder), tokens_(folder, naming), index_(folder, naming), mask_(folder, naming) {}

  DataCounts write(std::span<const Source> sources, const DataOptions& options, const Tokenizer& tokenizer) {
    Draft lengths(folder_, Draft::nameless);
    write_mask_header(mask_.file);
    DataCounts counts = tokenize(sources, options, tokenizer, {tokens_.file, lengths.file, mask_.file});
    is_chat_ = counts.trained_tokens > 0;
    DatasetOrigin origin{tokenizer.parts().name, tokenizer.vocabulary_hash(), is_chat_};
    if (is_chat_) origin.templates = chat_template_files(tokenizer);
    write_index(index_.file, token_type(tokenizer), lengths.file, origin);
    return counts;
  }

  void publish(const fs::path& prefix) {
    for (Draft* draft : {&tokens_, &index_, &mask_}) draft->file.sync();
    // Several files cannot be replaced at once. With the old index gone first, a crash cannot pair it with new tokens.
    std::error_code ignored;
    fs::remove(index_path(prefix), ignored);
    fs::remove(mask_path(prefix), ignored);
    tokens_.publish(tokens_path(prefix));
    if (is_chat_) mask_.publish(mask_path(prefix));
    index_.publish(index_path(prefix));
    sync_folder(folder_);
  }

  TokenFile map(bool with_documents) const {
    return indexed_dataset_of(tokens_.file, index_.file, is_chat_ ? &mask_.file : nullptr, with_documents);
  }

 private:
  fs::path folder_;
  Draft tokens_, index_, mask_;
  bool is_chat_ = false;
};

void report_counts(const DataCounts& counts, std::span<const Source> sources, const Tokenizer& tokenizer) {
  warn_of_skips(counts.skips, sources);
  if (counts.trained_tokens == 0) return;
  if (own_chat_template(tokenizer)) return;
  warn(
      fmt::format("{}: has no chat template, so {} is written with plain `User:` and `Assistant:`; choose another with "
                  "--chat-template, or `none`",
                  tokenizer.parts().name, describe(sources)));
}

TokenFile cached_tokens(const TokenCacheEntry& entry, std::span<const Source> sources, const DataOptions& options,
                        const Tokenizer& tokenizer, DataCounts& counts) {
  const fs::path folder = entry.prefix().parent_path();
  if (const std::optional<DataCounts> stored = entry.load()) {
    counts = *stored;
    tell(fmt::format("{}: tokens from the cache, {}", describe(sources), folder.string()));
  } else {
    DatasetDraft draft(folder, Draft::named);
    counts = draft.write(sources, options, tokenizer);
    draft.publish(entry.prefix());
    entry.store(counts);
  }
  return open_indexed_dataset(entry.prefix(), options.with_documents);
}

TokenFile tokens_of_text(std::span<const Source> sources, const DataOptions& options, const Tokenizer& tokenizer,
                         const fs::path& scratch, DataCounts& counts) {
  if (const std::unique_ptr<TokenCacheEntry> entry = TokenCacheEntry::open(sources, options, tokenizer)) {
    try {
      return cached_tokens(*entry, sources, options, tokenizer, counts);
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      // The cache's disk may be full while the run's is not.
      warn(fmt::format("{}; going on without the token cache", error.what()));
    }
  }
  DatasetDraft draft(scratch, Draft::nameless);
  counts = draft.write(sources, options, tokenizer);
  return draft.map(options.with_documents);
}

void check_one_kind(const std::vector<TokenFile>& files) {
  const auto text = std::ranges::find_if(files, [](const TokenFile& file) { return !file.mask && file.size() > 0; });
  const auto chat = std::ranges::find_if(files, [](const TokenFile& file) { return file.mask.has_value(); });
  if (text != files.end() && chat != files.end()) refuse_mix(text->name, chat->name);
}

/// Tells which files of a folder are left out.
std::vector<Source> chosen_sources(const DataOptions& options) {
  std::vector<Source> sources = list_sources(options.paths, options.splits);
  if (options.splits != Splits::training) return sources;
  std::set<fs::path> taken;
  for (const Source& source : sources) taken.insert(source.path);
  std::vector<Source> held_out = list_sources(options.paths);
  std::erase_if(held_out, [&](const Source& source) { return taken.contains(source.path); });
  if (!held_out.empty()) tell(describe(held_out) + ": not trained on, as a split for tests or validation");
  return sources;
}

/// The text to prepare. An earlier result in one of the folders is not part of it.
std::vector<Source> list_text(const DataOptions& options, const fs::path& prefix) {
  std::vector<Source> sources = chosen_sources(options);
  const auto is_result = [&](const Source& source) {
    return holds_tokens(source) && is_same_path(tokens_path(source.path), tokens_path(prefix));
  };
  for (const fs::path& path : options.paths) {
    if (fs::is_directory(path) || !is_result(list_sources({&path, 1})[0])) continue;
    refuse("--out {}: is also in --data, and would be overwritten; name another prefix", prefix.string());
  }
  if (!std::all_of(sources.begin(), sources.end(), is_result)) std::erase_if(sources, is_result);
  if (const auto tokens = std::find_if(sources.begin(), sources.end(), holds_tokens); tokens != sources.end()) {
    refuse("{}: is a token file already; leave it out, and give it to `weft train` as it is",
           tokens_path(tokens->path).string());
  }
  return sources;
}

}  // namespace

bool needs_tokenizer(const DataOptions& options) {
  const std::vector<Source> sources = list_sources(options.paths, options.splits);
  return !std::all_of(sources.begin(), sources.end(), holds_tokens);
}

DataCounts prepare_dataset(const DataOptions& options, const Tokenizer& tokenizer, const fs::path& prefix,
                           const std::function<void(const DataCounts&)>& check) {
  if (!prefix.has_filename() || prefix.filename() == "." || prefix.filename() == "..") {
    refuse("{}: is a folder, but the output is a prefix of two file names; give one such as {}", prefix.string(),
           (prefix / "data").string());
  }
  const std::vector<Source> sources = list_text(options, prefix);
  for (const fs::path& file : {tokens_path(prefix), index_path(prefix), mask_path(prefix)}) {
    if (!fs::is_regular_file(file) || is_prepared(prefix)) continue;
    refuse("{}: would be overwritten, and nothing shows that `weft prepare` wrote it; remove it, or name another --out",
           file.string());
  }
  DataOptions whole_documents = options;
  whole_documents.with_documents = true;
  DatasetDraft draft(prefix.has_parent_path() ? prefix.parent_path() : ".", Draft::named);
  DataCounts counts = draft.write(sources, whole_documents, tokenizer);
  report_counts(counts, sources, tokenizer);
  if (counts.documents == 0) refuse_empty(sources);
  if (check) check(counts);
  draft.publish(prefix);
  return counts;
}

TokenStream open_token_stream(const DataOptions& options, const Tokenizer* tokenizer, const fs::path& scratch,
                              bool* has_pairs) {
  const std::vector<Source> sources = chosen_sources(options);
  std::vector<TokenFile> files;
  for (auto source = sources.begin(); source != sources.end();) {
    if (holds_tokens(*source)) {
      files.push_back(open_indexed_dataset(source++->path, options.with_documents));
      continue;
    }
    const auto text_end = std::find_if(source, sources.end(), holds_tokens);
    const std::span<const Source> text(std::exchange(source, text_end), text_end);
    if (tokenizer == nullptr) refuse("{}: text needs a tokenizer; give --tokenizer", describe(text));
    DataCounts counts;
    files.push_back(tokens_of_text(text, options, *tokenizer, scratch, counts));
    files.back().name = describe(text) + ", tokenized";
    report_counts(counts, text, *tokenizer);
    if (counts.has_pairs && has_pairs != nullptr) *has_pairs = true;
  }
  check_one_kind(files);
  TokenStream stream(std::move(files));
  if (stream.size() == 0) refuse_empty(sources);
  return stream;
}

}  // namespace weft
