#include "weft/data/readers/sources.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/data/indexed_dataset.h"

namespace weft {
namespace {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string extension_of(const fs::path& path) { return lower_case(path.extension().string()); }

Source classify(const fs::path& file) {
  std::string extension = extension_of(file);
  if (is_one_of(extension, {".bin", ".idx"})) return {fs::path(file).replace_extension(), Source::Kind::tokens};
  if (is_one_of(extension, {".gz", ".gzip", ".zst", ".zstd"})) extension = extension_of(file.stem());
  if (is_one_of(extension, {".csv", ".tsv", ".arrow"})) {
    refuse("{}: {} tables are not supported; convert it to JSONL, with the text in one field", file.string(),
           extension);
  }
  if (is_one_of(extension, {".jsonl", ".json", ".ndjson", ".jsonlines", ".parquet"}))
    return {file, Source::Kind::records};
  return {file, extension == ".txt" ? Source::Kind::text : Source::Kind::unknown};
}

/// Also what Windows and macOS leave in folders.
bool is_hidden(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  return name.starts_with('.') || is_one_of(name, {"thumbs.db", "desktop.ini", "__macosx"});
}

bool is_beside_tokens(const fs::path& file) {
  return is_one_of(extension_of(file), {".idx", ".mask"}) &&
         fs::exists(tokens_path(fs::path(file).replace_extension()));
}

/// `parents` are the folders that led here, to notice a link back to one of them.
void add_folder(const fs::path& folder, std::vector<fs::path> parents, std::vector<Source>& sources) {
  const fs::path real = fs::canonical(folder);
  if (std::find(parents.begin(), parents.end(), real) != parents.end()) return;
  parents.push_back(real);
  std::vector<fs::path> entries(fs::directory_iterator(folder), fs::directory_iterator{});
  std::erase_if(entries, is_hidden);
  std::sort(entries.begin(), entries.end());
  for (const fs::path& entry : entries) {
    if (fs::is_directory(entry)) {
      add_folder(entry, parents, sources);
    } else if (!fs::is_regular_file(entry)) {
      refuse("{}: is a broken link or a special file; mend it or move it out of the folder", entry.string());
    } else if (!is_beside_tokens(entry)) {
      sources.push_back(classify(entry));
    }
  }
}

void add_path(const fs::path& path, std::vector<Source>& sources) {
  if (fs::is_directory(path)) {
    const size_t before = sources.size();
    add_folder(path, {}, sources);
    if (sources.size() == before) refuse("{}: the folder has no files; check the path", path.string());
  } else if (fs::exists(path)) {
    sources.push_back(classify(path));
  } else if (fs::exists(tokens_path(path)) || fs::exists(index_path(path))) {
    sources.push_back({path, Source::Kind::tokens});
  } else {
    refuse("{}: no such file, folder or Megatron prefix; check the path", path.string());
  }
}

}  // namespace

std::vector<Source> list_sources(std::span<const fs::path> paths) {
  if (paths.empty()) refuse("no data was given; name files or folders with --data");
  std::vector<Source> sources;
  try {
    for (const fs::path& path : paths) add_path(path, sources);
  } catch (const fs::filesystem_error& error) {
    refuse("{}: cannot read: {}; check the path and its permissions", error.path1().string(), error.code().message());
  }
  return sources;
}

}  // namespace weft
