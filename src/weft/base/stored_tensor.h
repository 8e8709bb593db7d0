#pragma once

#include <string>
#include <vector>

#include "weft/base/shape.h"

namespace weft {

/// Where a model's parameter lies in a Hugging Face file: in the tensor `file_name`, reshaped to `view`, from `origin`.
/// Llama's q, [kv, group, d, embed], is a whole view of [heads·d, embed]. GPT-2's k, [embed, heads, d], starts at
/// [0, heads, 0] of the view [embed, 3·heads, d]. Several parameters may tile one file tensor, with different views.
struct StoredTensor {
  std::string name;
  Shape shape;
  std::string file_name;
  Shape file_shape;
  Shape view;  ///< As many dimensions as `shape`, and as many elements as `file_shape`.
  Shape origin;
  /// Whether each index of the first dimension, such as an expert, has a file tensor of its own. The index then stands
  /// for the * in `file_name`, and `view` starts with 1.
  bool one_by_one = false;
  /// Other ways in which files hold it. These are read, but never written.
  std::vector<StoredTensor> other_forms;
};

}  // namespace weft
