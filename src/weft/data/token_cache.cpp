#include "weft/data/token_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/base/json.h"
#include "weft/base/random.h"
#include "weft/data/indexed_dataset.h"

namespace weft {
namespace {

/// Part of each entry's name. It must rise whenever the same input would give other tokens.
constexpr int token_cache_version = 3;
constexpr std::string_view entry_suffix = ".tokens", lock_name = ".lock";
constexpr std::chrono::days unused_life{30};
constexpr uint64_t most_cache_bytes = uint64_t{20} << 30;
/// Entries this fresh stay whatever their size, or the sources of a large blend would push each other out.
constexpr std::chrono::days sure_life{1};

std::string entry_name(std::span<const Source> sources, const DataOptions& options, const Tokenizer& tokenizer) {
  uint64_t content = 0;
  for (const Source& source : sources) {
    content = hash_file(source.path, random_bits(content, static_cast<uint64_t>(source.kind)));
  }
  const RecordFields& fields = options.fields;
  uint64_t settings = random_bits(tokenizer.end_of_text().value_or(-1), options.with_documents ? 1 : 0);
  // Users who share a folder cannot read each other's entries.
  settings = hash_bytes(dump_json({fields.text, fields.prompt, fields.response, fields.may_drop, fields.data_version,
                                   fields.names_text, ::geteuid(), tokenizer.vocabulary_hash()}),
                        settings);
  for (const auto& [name, bytes] : tokenizer.files()) settings = hash_bytes(bytes, hash_bytes(name, settings));
  return fmt::format("{:016x}-{:016x}-v{}{}", content, settings, token_cache_version, entry_suffix);
}

/// The user may have named a folder that holds other things too.
bool is_entry_name(const std::string& name) {
  return name.find_first_not_of("0123456789abcdef-") == 34 && name[34] == 'v' && name.ends_with(entry_suffix);
}

uint64_t stamp_of(std::span<const Source> sources) {
  uint64_t stamp = 0;
  std::error_code gone;
  for (const Source& source : sources) {
    stamp = random_bits(stamp, fs::file_size(source.path, gone));
    stamp = random_bits(stamp, fs::last_write_time(source.path, gone).time_since_epoch().count());
  }
  return stamp;
}

/// Other processes may be changing the folder, so errors are passed over.
std::vector<fs::path> paths_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator(); at.increment(error)) {
    paths.push_back(at->path());
  }
  return paths;
}

uint64_t bytes_in(const fs::path& folder) {
  uint64_t total = 0;
  for (const fs::path& path : paths_in(folder)) {
    std::error_code gone;
    if (const uint64_t bytes = fs::file_size(path, gone); !gone) total += bytes;
  }
  return total;
}

void trim_cache(const fs::path& cache) {
  const auto now = std::chrono::floor<std::chrono::seconds>(fs::file_time_type::clock::now());
  std::multimap<std::chrono::seconds, fs::path> by_age;
  std::error_code error;
  for (const fs::path& path : paths_in(cache)) {
    const auto used = std::chrono::floor<std::chrono::seconds>(fs::last_write_time(path, error));
    if (!error && is_entry_name(path.filename().string())) by_age.emplace(now - used, path);
  }
  uint64_t kept = 0;
  for (const auto& [age, entry] : by_age) {
    const uint64_t bytes = bytes_in(entry);
    if (age < sure_life || (age < unused_life && kept + bytes <= most_cache_bytes)) {
      kept += bytes;
    } else {
      fs::remove_all(entry, error);
    }
  }
}

/// Tokens are as private as the text. Returns what went wrong, or "".
std::string make_private_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (error) return error.message();
  struct stat status {};
  if ((::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || ::stat(folder.c_str(), &status) != 0)
    return system_reason();
  if (status.st_uid != ::geteuid()) return "the folder is another user's";
  const bool is_private = (status.st_mode & 077) == 0 || ::chmod(folder.c_str(), 0700) == 0;
  return is_private && ::access(folder.c_str(), W_OK) == 0 ? "" : system_reason();
}

DataCounts counts_from(const Json& entry, size_t sources) {
  DataCounts counts{.documents = entry.at("documents"),
                    .tokens = entry.at("tokens"),
                    .trained_tokens = entry.at("trained_tokens"),
                    .has_pairs = entry.at("has_pairs")};
  for (const Json& skip : entry.at("skips")) {
    counts.skips.push_back({skip.at("what"), skip.at("count"), skip.at("places").get<decltype(Skip::places)>()});
    for (const auto& place : counts.skips.back().places) {
      if (place.first >= sources) refuse("names a file that is not there");
    }
  }
  return counts;
}

}  // namespace

fs::path default_token_cache() {
  const fs::path caches = user_cache_folder();
  return caches.empty() ? caches : caches / "weft/tokens";
}

std::unique_ptr<TokenCacheEntry> TokenCacheEntry::open(std::span<const Source> sources, const DataOptions& options,
                                                       const Tokenizer& tokenizer) {
  const auto is_file = [](const Source& source) { return fs::is_regular_file(source.path); };
  if (options.cache.empty() || !std::ranges::all_of(sources, is_file)) return nullptr;
  const uint64_t stamp = stamp_of(sources);
  const fs::path folder = options.cache / entry_name(sources, options, tokenizer);
  // That also closes the entries of a release that left them open.
  std::string problem = options.cache == default_token_cache() ? make_private_folder(options.cache) : "";
  if (problem.empty()) problem = make_private_folder(folder);
  if (!problem.empty()) {
    warn(fmt::format("{}: cannot keep tokens here: {}; choose another --token-cache, or `off`", options.cache.string(),
                     problem));
    return nullptr;
  }
  // Making the lock also marks the folder as used.
  return std::unique_ptr<TokenCacheEntry>(
      new TokenCacheEntry(sources, stamp, folder, FileLock::wait_for(folder / lock_name)));
}

uint64_t TokenCacheEntry::checksum() const {
  const uint64_t hash = hash_file(index_path(prefix()), hash_file(tokens_path(prefix()), 0));
  return fs::exists(mask_path(prefix())) ? hash_file(mask_path(prefix()), hash) : hash;
}

std::optional<DataCounts> TokenCacheEntry::load() const {
  if (fs::exists(folder_ / "entry.json")) {
    try {
      const Json entry = read_json(folder_ / "entry.json");
      if (entry.at("checksum") != checksum()) refuse("its checksum is wrong");
      return counts_from(entry, sources_.size());
    } catch (const std::exception& error) {
      warn(fmt::format("{}: is damaged ({}), so the data is tokenized again", folder_.string(), error.what()));
    }
  }
  std::error_code ignored;
  for (const fs::path& path : paths_in(folder_)) {
    if (path.filename() != lock_name) fs::remove_all(path, ignored);
  }
  return std::nullopt;
}

void TokenCacheEntry::store(const DataCounts& counts) const {
  // Otherwise the tokens are not those of the bytes that named the entry.
  if (stamp_of(sources_) != stamp_) return;
  Json skips = Json::array();
  for (const Skip& skip : counts.skips) {
    skips.push_back({{"what", skip.what}, {"count", skip.count}, {"places", skip.places}});
  }
  write_json(folder_ / "entry.json", {{"checksum", checksum()},
                                      {"documents", counts.documents},
                                      {"tokens", counts.tokens},
                                      {"trained_tokens", counts.trained_tokens},
                                      {"has_pairs", counts.has_pairs},
                                      {"skips", skips}});
  trim_cache(folder_.parent_path());
}

}  // namespace weft
