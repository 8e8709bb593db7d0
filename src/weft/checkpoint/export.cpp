#include "weft/checkpoint/export.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "weft/base/error.h"
#include "weft/base/file_lock.h"
#include "weft/base/folders.h"
#include "weft/base/region.h"
#include "weft/checkpoint/file_parts.h"
#include "weft/checkpoint/safetensors.h"

namespace weft {
namespace {

/// Lists the files of an export, one a line after the heading, each with a tab and its hash once it is written. No
/// other file is ever deleted. Version 1 has no hashes.
constexpr const char* export_marker = ".weft-export";
constexpr std::string_view export_heading = "weft-export 2";

using FileNames = std::set<std::string>;

std::string hash_of(const fs::path& path) { return fmt::format("{:016x}", hash_file(path)); }

/// The hash of each file that an export in `folder` owns; none if the folder is not an export.
std::map<std::string, std::string> read_marker(const fs::path& folder) {
  if (!fs::exists(folder / export_marker)) return {};
  std::istringstream lines(read_file(folder / export_marker));
  std::string line;
  if (!std::getline(lines, line) || (line != export_heading && line != "weft-export 1")) return {};
  std::map<std::string, std::string> hashes = {{export_marker, ""}};
  while (std::getline(lines, line)) {
    const size_t tab = line.find('\t');
    hashes[line.substr(0, tab)] = tab == line.npos ? "" : line.substr(tab + 1);
  }
  // A card is there to be edited, and is then the user's.
  if (const auto card = hashes.find(model_card_file); card != hashes.end() && !card->second.empty() &&
                                                      fs::exists(folder / model_card_file) &&
                                                      hash_of(folder / model_card_file) != card->second)
    hashes.erase(card);
  return hashes;
}

FileNames exported_names(const fs::path& folder) {
  FileNames names;
  for (const auto& [name, hash] : read_marker(folder)) names.insert(name);
  return names;
}

void check_unchanged(const fs::path& folder) {
  for (const auto& [name, hash] : read_marker(folder)) {
    if (hash.empty() || !fs::exists(folder / name) || hash_of(folder / name) == hash) continue;
    refuse("{}: has changed since Weft wrote it, and would be overwritten; remove it, or name another folder",
           (folder / name).string());
  }
}

void add_hashes(const fs::path& folder) {
  std::string marker = fmt::format("{}\n", export_heading);
  for (const std::string& name : exported_names(folder)) {
    if (name != export_marker) marker += fmt::format("{}\t{}\n", name, hash_of(folder / name));
  }
  write_file(folder / export_marker, marker);
}

/// Looks inside those folders in which the export owns a file.
FileNames entries_of(const fs::path& folder, const FileNames& owned) {
  FileNames names;
  if (!fs::exists(folder)) return names;
  for (fs::recursive_directory_iterator entry(folder); entry != fs::recursive_directory_iterator(); ++entry) {
    const std::string name = entry->path().lexically_relative(folder);
    if (std::ranges::any_of(owned, [&](const std::string& own) { return own.starts_with(name + "/"); })) continue;
    entry.disable_recursion_pending();
    names.insert(name);
  }
  return names;
}

/// `write_file` passes through a file of this suffix, which a crash may leave.
bool is_owned(const FileNames& owned, const fs::path& name) {
  if (name.extension() != ".partial") return owned.contains(name);
  return name.stem() == export_marker || owned.contains(fs::path(name).replace_extension());
}

/// Removes a replaced or unfinished export, after handing whatever others put there to `heir`.
void retire_export(const fs::path& old, const fs::path& heir) {
  const FileNames owned = exported_names(old);
  for (const std::string& name : entries_of(old, owned)) {
    if (is_owned(owned, name)) continue;
    if (fs::exists(heir / name)) refuse("{}: is in the way of an export; move it elsewhere", (old / name).string());
    make_folder((heir / name).parent_path());
    move_path(old / name, heir / name);
  }
  // The marker goes last, or a crash would disown the rest.
  for (const std::string& name : entries_of(old, {})) {
    if (name != export_marker) remove_tree(old / name);
  }
  remove_tree(old);
}

struct Shard {
  std::string file;
  std::map<std::string, Shape> shapes;
  CopiedTensors copied;
  uint64_t bytes = 0;
};

std::vector<Shard> plan_shards(std::span<const StoredTensor> tensors, DType dtype, const WeightFiles& files) {
  std::vector<Shard> shards(1);
  const auto room_for = [&](uint64_t bytes) -> Shard& {
    if (shards.back().bytes > 0 && shards.back().bytes + bytes > files.shard_bytes) shards.emplace_back();
    shards.back().bytes += bytes;
    return shards.back();
  };
  std::set<std::string> placed;
  for (const StoredTensor& tensor : tensors) {
    const uint64_t bytes = element_count(tensor.file_shape) * byte_size(dtype);
    for (const FilePart& part : file_parts(tensor)) {
      if (placed.insert(part.file_name).second) room_for(bytes).shapes[part.file_name] = tensor.file_shape;
    }
  }
  for (const auto& [name, source] : files.copied) room_for(source->tensors().at(name).bytes()).copied[name] = source;
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i].file =
        shards.size() == 1 ? files.single_name : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
  }
  return shards;
}

std::string index_of_shards(const std::vector<Shard>& shards) {
  ShardIndex index;
  uint64_t total_bytes = 0;
  for (const Shard& shard : shards) {
    for (const auto& [name, shape] : shard.shapes) index[name] = shard.file;
    for (const auto& [name, source] : shard.copied) index[name] = shard.file;
    total_bytes += shard.bytes;
  }
  return format_shard_index(index, total_bytes);
}

void check_fit(const std::string& name, std::span<const float> values, DType dtype) {
  const float rounds_to_infinity = dtype == DType::f16 ? 65520 : dtype == DType::bf16 ? 0x1.ffp127F : INFINITY;
  // Without a branch, so that it vectorises.
  int misfits = 0;
  for (const float value : values) misfits += static_cast<int>(!(std::abs(value) < rounds_to_infinity));
  if (misfits == 0) return;
  for (const float value : values) {
    if (std::abs(value) < rounds_to_infinity) continue;
    if (!std::isfinite(value)) fail("{} is not finite, so no model is written; train again with a lower --lr", name);
    refuse("{} holds {}, which is too large for {}; export as {}fp32", name, value,
           dtype == DType::f16 ? "fp16" : "bf16", dtype == DType::f16 ? "bf16 or " : "");
  }
}

void write_shard(const ReadTensor& read, std::span<const StoredTensor> tensors, DType dtype, const Shard& shard,
                 const fs::path& folder) {
  SafetensorsWriter writer(folder / shard.file, shard.shapes, dtype, shard.copied);
  std::vector<float> values;
  for (const StoredTensor& tensor : tensors) {
    for (const FilePart& part : file_parts(tensor)) {
      if (!shard.shapes.contains(part.file_name)) continue;
      for_each_slab(part.box, staged_values, [&](const Box& slab) {
        values.resize(slab.size());
        read(tensor, slab, values);
        check_fit(part.file_name, values, dtype);
        writer.write_at(part.file_name, tensor.place, slab, values);
      });
    }
  }
  writer.finish();
}

/// The marker of a new export of these files. Refuses one that would overwrite a file that was added to `folder`.
std::string marker_for(const std::vector<Shard>& shards, const NamedFiles& files, const fs::path& folder) {
  FileNames names;
  for (const Shard& shard : shards) names.insert(shard.file);
  for (const auto& [name, content] : files) names.insert(name);
  const FileNames owned = exported_names(folder);
  std::string marker = fmt::format("{}\n", export_heading);
  for (const std::string& name : names) {
    if (!is_confined_path(name)) fail("cannot export a file named {}", name);
    if (fs::exists(folder / name) && !owned.contains(name)) {
      refuse("{}: was not written by Weft and would be overwritten; move it away", (folder / name).string());
    }
    marker += name + "\n";
  }
  return marker;
}

}  // namespace

void write_files(const NamedFiles& files, const fs::path& folder) {
  for (const auto& [name, content] : files) {
    make_folder((folder / name).parent_path());
    write_file(folder / name, content);
  }
}

void check_export_folder(const fs::path& folder) {
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder) || (!fs::is_empty(folder) && exported_names(folder).empty())) {
    refuse("{}: exists and is not an earlier export by Weft; name a new or empty folder", folder.string());
  }
}

bool is_export(const fs::path& folder) { return !exported_names(folder).empty(); }

ReadTensor tensors_of(const Checkpoint& checkpoint) {
  return [&checkpoint](const StoredTensor& tensor, const Box& box, std::span<float> values) {
    if (checkpoint.shape(tensor.name) != tensor.shape) {
      refuse("{}: tensor {} is {}, but the model's is {}; use a checkpoint of this model", checkpoint.folder().string(),
             tensor.name, to_string(checkpoint.shape(tensor.name)), to_string(tensor.shape));
    }
    checkpoint.read(tensor.name, box, values);
  };
}

void export_model(const ReadTensor& read, std::span<const StoredTensor> tensors, DType dtype, const NamedFiles& files,
                  const fs::path& folder, const WeightFiles& weight_files) {
  fs::path target = fs::weakly_canonical(fs::absolute(folder));
  if (!target.has_filename()) target = target.parent_path();
  const fs::path draft = target.parent_path() / fmt::format(".{}.weft-draft", target.filename().string());
  make_folder(target.parent_path());
  const FileLock lock = FileLock::wait_for(fs::path(draft).replace_extension(".weft-lock"));
  check_export_folder(folder);
  check_unchanged(folder);
  retire_export(draft, target);

  const std::vector<Shard> shards = plan_shards(tensors, dtype, weight_files);
  NamedFiles small_files = files;
  if (fs::exists(target / model_card_file) && !exported_names(target).contains(model_card_file))
    small_files.erase(model_card_file);
  if (shards.size() > 1) small_files[shard_index_file] = index_of_shards(shards);
  const std::string marker = marker_for(shards, small_files, target);
  make_folder(draft);
  try {
    write_file(draft / export_marker, marker);
    write_files(small_files, draft);
    for (const Shard& shard : shards) write_shard(read, tensors, dtype, shard, draft);
    add_hashes(draft);
  } catch (const Error&) {
    remove_tree(draft);
    throw;
  }
  swap_in_folder(draft, target);
  retire_export(draft, target);
}

}  // namespace weft
