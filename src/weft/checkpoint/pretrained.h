#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/base/stored_tensor.h"
#include "weft/checkpoint/quantized.h"
#include "weft/checkpoint/safetensors.h"
#include "weft/hub/shard_index.h"

namespace weft {

/// The weights of a Hugging Face folder: model.safetensors, or the files that model.safetensors.index.json lists.
/// Forked ranks may share one.
class PretrainedWeights {
 public:
  /// Every name given to this class is found with or without `base_prefix`, such as "transformer." or "model.".
  /// A pytorch_model.bin is read from a copy that the Python package makes. Refuses a folder that has no weights.
  explicit PretrainedWeights(const fs::path& folder, std::string base_prefix = "",
                             const std::string& single_name = single_weights_file);

  /// From now on, a tensor that the files lack is read from another.
  void substitute(const std::string& absent, const std::string& present) { substitutes_[absent] = spelling(present); }

  /// From now on, a table has so many rows, and those from `first` up to `end` are the mean of the rows before them.
  void resize(const std::string& table, int64_t rows, int64_t first, int64_t end);

  bool contains(const std::string& file_name) const;
  /// As the files spell them, sorted.
  std::vector<std::string> names() const;

  /// Refuses if one of the tensors is missing, has another shape, or does not hold floating-point numbers.
  void check(std::span<const StoredTensor> tensors) const;
  /// The names, as the files spell them, that none of `tensors` refers to.
  std::vector<std::string> unused(std::span<const StoredTensor> tensors) const;
  /// Whether two file tensors have the same shape and values.
  bool equal(const std::string& file_name, const std::string& other_file_name) const;

  /// Reads `box`, in the parameter's own coordinates.
  void read(const StoredTensor& tensor, const Box& box, std::span<float> values) const;

  /// The name as the files spell it, or would.
  std::string spelling(const std::string& file_name) const;
  /// The same, but only for the older names of a multimodal folder's text model.
  std::string in_own_style(const std::string& file_name) const;
  const SafetensorsReader& file_with(const std::string& spelled_name) const;
  /// Quantised weights are widened.
  WideTensor open(const std::string& spelled_name) const;

  /// How many rows and columns of FP8 share a scale.
  Shape fp8_block = {128, 128};

 private:
  void open_shards(const fs::path& index_path);
  WideTensor open(const std::string& spelled_name, const Shape& shape) const;
  const StoredTensor& form_of(const StoredTensor& tensor) const;

  fs::path folder_;
  std::string base_prefix_;
  std::vector<SafetensorsReader> files_;
  std::map<std::string, size_t> file_of_;
  std::map<std::string, std::string> substitutes_;
  struct Resizing {
    int64_t rows, first, end;
    std::vector<float> mean;
  };
  /// By the name as the files spell it.
  std::map<std::string, std::shared_ptr<const Resizing>> resized_;
};

}  // namespace weft
