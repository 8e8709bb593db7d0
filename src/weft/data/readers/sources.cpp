#include "weft/data/readers/sources.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/folders.h"
#include "weft/base/json.h"
#include "weft/base/text.h"
#include "weft/data/indexed_dataset.h"
#include "weft/data/readers/hub_data.h"

namespace weft {
namespace {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string extension_of(const fs::path& path) { return lower_case(path.extension().string()); }

std::string unpacked_extension(const fs::path& file) {
  return extension_of(is_one_of(extension_of(file), {".gz", ".gzip", ".zst", ".zstd"}) ? file.stem() : file);
}

Source classify(const fs::path& file) {
  if (is_one_of(extension_of(file), {".bin", ".idx"}))
    return {fs::path(file).replace_extension(), Source::Kind::tokens};
  const std::string extension = unpacked_extension(file);
  if (is_csv(file) ||
      is_one_of(extension, {".jsonl", ".json", ".ndjson", ".jsonlines", ".parquet", ".arrow", ".feather"}))
    return {file, Source::Kind::records};
  return {file, extension == ".txt" ? Source::Kind::text : Source::Kind::unknown};
}

/// Also what Windows, macOS and `datasets` leave in folders.
bool is_hidden(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  return name.starts_with('.') || is_one_of(name, {"thumbs.db", "desktop.ini", "__macosx", "dataset_dict.json"});
}

bool is_beside_tokens(const fs::path& file) {
  return is_one_of(extension_of(file), {".idx", ".mask"}) &&
         fs::exists(tokens_path(fs::path(file).replace_extension()));
}

/// What `datasets` wrote with save_to_disk. Other Arrow files there are the cache of its `map`.
void add_saved_dataset(const fs::path& folder, std::vector<Source>& sources) {
  const Json state = read_json(folder / "state.json");
  const auto refuse_state = [&] {
    refuse("{}: does not list the data's files; save it again", (folder / "state.json").string());
  };
  if (!state.contains("_data_files")) refuse_state();
  for (const Json& file : state["_data_files"]) {
    if (!file.contains("filename") || !file["filename"].is_string() ||
        !is_confined_path(file["filename"].get<std::string>()))
      refuse_state();
    sources.push_back({folder / file["filename"].get<std::string>(), Source::Kind::records});
  }
}

/// `parents` are the folders that led here, to notice a link back to one of them.
void add_folder(const fs::path& folder, std::vector<fs::path> parents, std::vector<Source>& sources) {
  const fs::path real = fs::canonical(folder);
  if (std::find(parents.begin(), parents.end(), real) != parents.end()) return;
  parents.push_back(real);
  if (fs::exists(folder / "state.json") && fs::exists(folder / "dataset_info.json"))
    return add_saved_dataset(folder, sources);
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

enum class Split : uint8_t { none, training, validation, test };

struct SplitName {
  Split split = Split::none;
  /// Whether that is all that the name says, as in test.jsonl, test/a.txt or test-00000-of-00002.parquet.
  bool is_plain = false;
  /// The file or folder so named, with "train" in the word's place.
  fs::path twin;
};

Split split_of_word(std::string_view word) {
  if (is_one_of(word, {"train", "training"})) return Split::training;
  if (is_one_of(word, {"validation", "valid", "val", "dev", "eval"})) return Split::validation;
  return is_one_of(word, {"test", "testing"}) ? Split::test : Split::none;
}

/// By the last part of its path below the folder that names one split, and only one.
SplitName split_name(const Source& source, fs::path folder) {
  constexpr const char* letters = "abcdefghijklmnopqrstuvwxyz";
  SplitName last;
  for (const fs::path& part : source.path.lexically_relative(folder)) {
    const std::string name = lower_case(part.string());
    std::vector<SplitName> found;
    for (size_t at = 0, end = 0; (at = name.find_first_of(letters, end)) != name.npos;) {
      end = std::min(name.find_first_not_of(letters, at), name.size());
      const Split split = split_of_word(name.substr(at, end - at));
      const bool is_plain = at == 0 && name.find_first_of(letters, end) >= name.find_first_of(".0123456789", end);
      if (split != Split::none)
        found.push_back({split, is_plain, folder / part.string().replace(at, end - at, "train")});
    }
    if (found.size() == 1 && (found[0].is_plain || !last.is_plain || found[0].split != Split::training))
      last = found[0];
    folder /= part;
  }
  return last;
}

void choose_splits(const fs::path& folder, Splits splits, std::vector<Source>& files) {
  const bool has_training =
      std::ranges::any_of(files, [&](const Source& file) { return split_name(file, folder).split == Split::training; });
  const auto is_split = [&](const Source& file, Split split) {
    const SplitName name = split_name(file, folder);
    // Source code is full of such names, so a file of no known kind needs a twin to count.
    return name.split == split &&
           (file.kind == Source::Kind::unknown ? fs::exists(name.twin) : name.is_plain || has_training);
  };
  const auto is_validation = [&](const Source& file) { return is_split(file, Split::validation); };
  const auto is_held_out = [&](const Source& file) { return is_validation(file) || is_split(file, Split::test); };
  if (splits == Splits::validation) std::erase_if(files, [&](const Source& file) { return !is_validation(file); });
  if (splits == Splits::all || splits == Splits::validation || std::ranges::none_of(files, is_held_out)) return;
  if (splits == Splits::held_out) {
    const bool has_validation = std::ranges::any_of(files, is_validation);
    std::erase_if(files,
                  [&](const Source& file) { return has_validation ? !is_validation(file) : !is_held_out(file); });
    return;
  }
  std::erase_if(files, is_held_out);
  if (files.empty())
    refuse("{}: has only test and validation splits; name their files to train on them", folder.string());
}

/// Such as train, validation or test_sft.
std::vector<std::string> splits_named(const HubData& data, Split wanted) {
  std::vector<std::string> names;
  for (const auto& [name, files] : data.splits) {
    if (name == "train" && wanted == Split::training) return {name};
    if (split_of_word(lower_case(name.substr(0, name.find_first_of("_.")))) == wanted) names.push_back(name);
  }
  return names;
}

std::vector<std::string> choose_hub_splits(const std::string& name, const HubData& data, Splits splits) {
  std::vector<std::string> all;
  for (const auto& [split, files] : data.splits) all.push_back(split);
  if (!data.chosen.empty()) all = {data.chosen};
  if (all.size() == 1 && splits == Splits::validation) return {};
  if (all.size() == 1 || splits == Splits::all) return all;
  std::vector<std::string> found = splits_named(data, splits == Splits::training ? Split::training : Split::validation);
  if (found.empty() && splits == Splits::held_out) found = splits_named(data, Split::test);
  if (found.size() == 1 || splits == Splits::validation) return found;
  refuse("{}: has the splits {}; choose one, as in {}:{}", name, fmt::join(all, ", "), name,
         (found.empty() ? all : found)[0]);
}

void add_hub_data(const std::string& name, Splits splits, std::vector<Source>& sources) {
  const HubData data = fetch_hub_data(name);
  for (const std::string& split : choose_hub_splits(name, data, splits)) {
    if (data.splits.at(split).empty()) refuse("{}: its split {} is empty; choose another", name, split);
    for (const fs::path& file : data.splits.at(split)) sources.push_back({file, Source::Kind::records});
  }
}

void add_path(const fs::path& path, Splits splits, std::vector<Source>& sources) {
  if (fs::is_directory(path)) {
    std::vector<Source> files;
    add_folder(path, {}, files);
    if (files.empty()) refuse("{}: the folder has no files; check the path", path.string());
    choose_splits(path, splits, files);
    sources.insert(sources.end(), files.begin(), files.end());
  } else if (fs::exists(path)) {
    if (splits != Splits::validation) sources.push_back(classify(path));
  } else if (fs::exists(tokens_path(path)) || fs::exists(index_path(path))) {
    if (splits != Splits::validation) sources.push_back({path, Source::Kind::tokens});
  } else if (classify(path).kind == Source::Kind::unknown && may_be_hub_data(path.string())) {
    add_hub_data(path.string(), splits, sources);
  } else {
    refuse("{}: no such file, folder or Megatron prefix; check the path", path.string());
  }
}

}  // namespace

bool is_csv(const fs::path& file) { return is_one_of(unpacked_extension(file), {".csv", ".tsv"}); }

std::vector<Source> list_sources(std::span<const fs::path> paths, Splits splits) {
  if (paths.empty()) refuse("no data was given; name files or folders with --data");
  std::vector<Source> sources;
  try {
    for (const fs::path& path : paths) add_path(path, splits, sources);
  } catch (const fs::filesystem_error& error) {
    refuse("{}: cannot read: {}; check the path and its permissions", error.path1().string(), error.code().message());
  }
  return sources;
}

}  // namespace weft
