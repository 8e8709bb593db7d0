#include "weft/checkpoint/pretrained.h"

#include <algorithm>
#include <set>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/python_module.h"
#include "weft/base/region.h"
#include "weft/checkpoint/file_parts.h"

namespace weft {
namespace {

constexpr std::string_view text_prefix = "model.language_model.";

/// Empty if the folder has none.
std::vector<std::string> pickled_weights(const fs::path& folder) {
  if (fs::exists(folder / single_pickle_file)) return {(folder / single_pickle_file).string()};
  if (!fs::exists(folder / pickle_index_file)) return {};
  std::set<std::string> files;
  for (const auto& [name, shard] : read_shard_index(folder / pickle_index_file))
    files.insert((folder / shard).string());
  return {files.begin(), files.end()};
}

/// The folder of a copy in safetensors.
fs::path unpickled(const fs::path& folder, std::vector<std::string> files) {
  const char* const need = "has its weights only as pytorch_model.bin, which Weft reads through PyTorch's safe loader";
  return PythonModule({"_pickled_weights", std::move(files), folder.string(), need, "torch"}).finish();
}

[[noreturn]] void refuse_without_weights(const fs::path& folder) {
  if (!fs::is_directory(folder)) refuse("{}: is not a folder; name a model's folder", folder.string());
  refuse("{}: has no weights, neither {} nor {}; fetch them, or name its config.json to start from random weights",
         folder.string(), single_weights_file, shard_index_file);
}

}  // namespace

PretrainedWeights::PretrainedWeights(const fs::path& folder, std::string base_prefix, const std::string& single_name)
    : folder_(folder), base_prefix_(std::move(base_prefix)) {
  // With both present, transformers takes the single file too.
  if (fs::exists(folder / single_name)) {
    files_.emplace_back(folder / single_name);
    for (const auto& [name, tensor] : files_[0].tensors()) file_of_[name] = 0;
  } else if (fs::exists(folder / shard_index_file)) {
    open_shards(folder / shard_index_file);
  } else if (std::vector<std::string> files = pickled_weights(folder);
             !files.empty() && single_name == single_weights_file) {
    open_shards(unpickled(folder, std::move(files)) / shard_index_file);
  } else {
    refuse_without_weights(folder);
  }
}

void PretrainedWeights::open_shards(const fs::path& index_path) {
  std::map<std::string, size_t> opened;
  for (const auto& [name, shard] : read_shard_index(index_path)) {
    if (opened.emplace(shard, files_.size()).second) {
      const fs::path path = index_path.parent_path() / shard;
      if (!fs::exists(path)) refuse("{}: lists {}, which is missing; fetch it", index_path.string(), shard);
      files_.emplace_back(path);
    }
    if (!files_[opened[shard]].tensors().contains(name)) {
      refuse("{}: puts {} in {}, which does not have it; fetch both again", index_path.string(), name, shard);
    }
    file_of_[name] = opened[shard];
  }
}

std::string PretrainedWeights::in_own_style(const std::string& file_name) const {
  const std::string old_prefix = "language_model.model.";
  const auto next = file_of_.lower_bound(old_prefix);
  if (next == file_of_.end() || !next->first.starts_with(old_prefix)) return file_name;
  if (file_name.starts_with(text_prefix)) return old_prefix + file_name.substr(text_prefix.size());
  return file_name.starts_with("lm_head.") ? "language_model." + file_name : file_name;
}

std::string PretrainedWeights::spelling(const std::string& file_name) const {
  if (file_of_.contains(file_name)) return file_name;
  if (substitutes_.contains(file_name)) return substitutes_.at(file_name);
  const bool has_prefix = file_name.starts_with(base_prefix_);
  const std::string bare = file_name.substr(has_prefix ? base_prefix_.size() : 0);
  for (const std::string& other : {has_prefix ? bare : base_prefix_ + bare, std::string(text_prefix) + bare}) {
    if (file_of_.contains(other)) return other;
  }
  return in_own_style(file_name);
}

const SafetensorsReader& PretrainedWeights::file_with(const std::string& spelled_name) const {
  const auto found = file_of_.find(spelled_name);
  if (found == file_of_.end()) {
    refuse("{}: the weights have no tensor {}; check that they are complete and belong to this config.json",
           folder_.string(), spelled_name);
  }
  return files_[found->second];
}

bool PretrainedWeights::contains(const std::string& file_name) const { return file_of_.contains(spelling(file_name)); }

std::vector<std::string> PretrainedWeights::names() const { return unused({}); }

/// The form that the files use, or the usual one if they have none.
const StoredTensor& PretrainedWeights::form_of(const StoredTensor& tensor) const {
  const auto is_used = [&](const StoredTensor& form) {
    return contains(file_parts(form, Box::whole(Shape(form.shape.size(), 1)))[0].file_name);
  };
  if (is_used(tensor)) return tensor;
  const auto other = std::ranges::find_if(tensor.other_forms, is_used);
  return other == tensor.other_forms.end() ? tensor : *other;
}

WideTensor PretrainedWeights::open(const std::string& spelled_name) const {
  const SafetensorsReader& file = file_with(spelled_name);
  const std::string scales = scales_name(spelled_name, file.tensors().at(spelled_name));
  if (!scales.empty()) return widened(spelled_name, file, file_with(scales), fp8_block);
  return {file.float_tensor(spelled_name).shape, file.runs_of(spelled_name)};
}

void PretrainedWeights::resize(const std::string& table, int64_t rows, int64_t first, int64_t end) {
  const WideTensor whole = open(spelling(table));
  std::vector<float> row(whole.shape[1]);
  std::vector<double> sums(row.size());
  for (int64_t index = 0; index < first && first < end; ++index) {
    gather_box({0, {whole.shape[1], 1}}, {{index, 0}, {1, whole.shape[1]}}, row, whole.read);
    for (size_t i = 0; i < row.size(); ++i) sums[i] += row[i];
  }
  for (size_t i = 0; i < row.size(); ++i) row[i] = static_cast<float>(sums[i] / static_cast<double>(first));
  resized_[spelling(table)] = std::make_shared<const Resizing>(Resizing{rows, first, end, row});
}

WideTensor PretrainedWeights::open(const std::string& spelled_name, const Shape& shape) const {
  WideTensor found = open(spelled_name);
  if (const auto entry = resized_.find(spelled_name); entry != resized_.end()) {
    found.read = [change = entry->second, read = found.read, in_file = element_count(found.shape)](
                     int64_t start, std::span<float> values) {
      const int64_t width = std::ssize(change->mean), stop = start + std::ssize(values);
      if (start < in_file) read(start, values.first(std::min(stop, in_file) - start));
      for (int64_t at = std::max(start, change->first * width); at < std::min(stop, change->end * width); ++at)
        values[at - start] = change->mean[at % width];
    };
    found.shape[0] = entry->second->rows;
  }
  if (found.shape != shape) {
    refuse("{}: tensor {} is {}, but the configuration asks for {}; use the config.json of these weights",
           file_with(spelled_name).path().string(), spelled_name, to_string(found.shape), to_string(shape));
  }
  return found;
}

void PretrainedWeights::check(std::span<const StoredTensor> tensors) const {
  for (const StoredTensor& tensor : tensors) {
    const StoredTensor& form = form_of(tensor);
    for (const FilePart& part : file_parts(form)) open(spelling(part.file_name), form.file_shape);
  }
}

std::vector<std::string> PretrainedWeights::unused(std::span<const StoredTensor> tensors) const {
  std::set<std::string> used;
  for (const StoredTensor& tensor : tensors) {
    for (const FilePart& part : file_parts(form_of(tensor))) used.insert(spelling(part.file_name));
  }
  for (const auto& [name, file] : file_of_) {
    if (used.contains(name)) used.insert(scales_name(name, files_[file].tensors().at(name)));
  }
  std::vector<std::string> rest;
  for (const auto& [name, file] : file_of_) {
    if (!used.contains(name)) rest.push_back(name);
  }
  return rest;
}

bool PretrainedWeights::equal(const std::string& file_name, const std::string& other_file_name) const {
  const std::string first = spelling(file_name);
  const std::string second = spelling(other_file_name);
  const Shape& shape = file_with(first).float_tensor(first).shape;
  bool same = shape == file_with(second).float_tensor(second).shape;
  std::vector<float> first_values;
  std::vector<float> second_values;
  for_each_slab(Box::whole(shape), staged_values, [&](const Box& slab) {
    if (!same) return;
    first_values.resize(slab.size());
    second_values.resize(slab.size());
    file_with(first).read(first, shape, slab, first_values);
    file_with(second).read(second, shape, slab, second_values);
    same = first_values == second_values;
  });
  return same;
}

void PretrainedWeights::read(const StoredTensor& tensor, const Box& box, std::span<float> values) const {
  if (!encloses(Box::whole(tensor.shape), box))
    fail("{} has no part {} at {}", tensor.name, to_string(box.shape), to_string(box.origin));
  if (values.size() != box.size()) fail("{}: cannot read {} values into {}", tensor.name, box.size(), values.size());
  const StoredTensor& form = form_of(tensor);
  for (const FilePart& part : file_parts(form, box)) {
    const std::string name = spelling(part.file_name);
    const size_t count = part.box.size();
    gather_box(form.place, part.box, values.first(count), open(name, form.file_shape).read);
    values = values.subspan(count);
  }
}

}  // namespace weft
