#include "weft/load/lora_merge.h"

#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "weft/base/region.h"
#include "weft/checkpoint/stretches.h"

namespace weft {
namespace {

/// Of each matrix of a stack.
std::vector<float> transposed(const std::vector<float>& matrices, int64_t count, int64_t rows) {
  const int64_t size = std::ssize(matrices) / count, columns = size / rows;
  std::vector<float> result(matrices.size());
  for (int64_t at = 0; at < std::ssize(matrices); ++at)
    result[at - at % size + at % columns * rows + at % size / columns] = matrices[at];
  return result;
}

/// Visits each stretch of a box along its last dimension, with its offset in the whole tensor.
template <typename Visit>
void for_each_stretch(const Shape& shape, const Box& box, std::span<float> values, Visit visit) {
  const Shape strides = row_major_strides(shape);
  const int64_t run = box.shape.back();
  for (int64_t first = 0; first < std::ssize(values); first += run) {
    int64_t offset = 0;
    int64_t rest = first;
    for (size_t dim = strides.size(); dim-- > 0; rest /= box.shape[dim]) {
      offset += (box.origin[dim] + rest % box.shape[dim]) * strides[dim];
    }
    visit(offset, values.subspan(first, run));
  }
}

/// Visits each value of a box of a projection's weight, with the output that it belongs to.
template <typename Visit>
void for_each_weight(const Shape& shape, WeightOrder order, int64_t outputs, const Box& box, std::span<float> values,
                     Visit visit) {
  const bool out_first = order == WeightOrder::out_in;
  const int64_t inputs = element_count(shape) / outputs;
  for_each_stretch(shape, box, values, [&](int64_t offset, std::span<float> stretch) {
    const int64_t first = out_first ? offset / inputs : offset % outputs;
    for (int64_t i = 0; i < std::ssize(stretch); ++i) visit(out_first ? first : first + i, stretch[i]);
  });
}

class Merger {
 public:
  Merger(const Model& model, ReadTensor read_frozen, ReadTensor read_adapter)
      : lora_(*model.lora), read_frozen_(std::move(read_frozen)), read_adapter_(std::move(read_adapter)) {
    for (const Parameter& parameter : model.parameters()) tensors_[parameter.name()] = parameter.stored;
    for (const Projection& projection : model.projections()) {
      if (!projection.up.empty()) adapted_[projection.weight] = projection;
    }
  }

  void operator()(const StoredTensor& tensor, const Box& box, std::span<float> values) {
    if (const auto copy = tensors_.find(tensor.name + std::string(copy_suffix)); copy != tensors_.end())
      return read_adapter_(copy->second, box, values);
    const auto projection = adapted_.find(tensor.name);
    if (projection == adapted_.end()) {
      read_frozen_(tensor, box, values);
      if (tensor.name.ends_with(".weight")) replace_trained_rows(tensor, box, values);
      return;
    }
    if (std::exchange(loaded_, tensor.name) != tensor.name) load(projection->second);
    read_with_term(tensor, box, values);
    if (gains_.empty()) return;
    for_each_weight(tensor.shape, projection->second.order, std::ssize(gains_), box, values,
                    [&](int64_t output, float& value) { value *= gains_[output]; });
  }

 private:
  void read_with_term(const StoredTensor& tensor, const Box& box, std::span<float> values) const {
    read_frozen_(tensor, box, values);
    for_each_stretch(tensor.shape, box, values,
                     [&](int64_t offset, std::span<float> stretch) { add_term(offset, stretch); });
  }

  void replace_trained_rows(const StoredTensor& table, const Box& box, std::span<float> values) const {
    const auto rows = tensors_.find(trained_rows_name(table.name));
    if (rows == tensors_.end()) return;
    for (int64_t i = 0, width = box.shape[1]; i < std::ssize(lora_.tokens); ++i) {
      const int64_t row = lora_.tokens[i] - box.origin[0];
      if (row < 0 || row >= box.shape[0]) continue;
      read_adapter_(rows->second, {{i, box.origin[1]}, {1, width}}, values.subspan(row * width, width));
    }
  }

  std::vector<float> read_whole(const std::string& name) const {
    const StoredTensor& tensor = tensors_.at(name);
    std::vector<float> values(element_count(tensor.shape));
    read_adapter_(tensor, Box::whole(tensor.shape), values);
    return values;
  }

  void load(const Projection& projection) {
    std::vector<float> up = read_whole(projection.up);
    std::vector<float> down = read_whole(projection.down);
    const Shape& shape = tensors_.at(projection.weight).shape;
    const int64_t matrices = names_experts(projection.module) ? shape[0] : 1;
    const bool out_first = projection.order == WeightOrder::out_in;
    rank_ = lora_.rank_of(projection.module);
    scale_ = lora_.scale_of(projection.module);
    left_ = out_first ? up : transposed(down, matrices, rank_);
    right_ = out_first ? down : transposed(up, matrices, std::ssize(up) / matrices / rank_);
    matrix_size_ = element_count(shape) / matrices;
    columns_ = std::ssize(right_) / matrices / rank_;
    right_.resize(right_.size() + merged_at_once);
    if (projection.magnitudes.empty()) return;
    gains_ = read_whole(projection.magnitudes);
    const std::vector<float> lengths =
        output_lengths([&](const StoredTensor& tensor, const Box& box,
                           std::span<float> values) { read_with_term(tensor, box, values); },
                       tensors_.at(projection.weight), projection.order, std::ssize(gains_));
    for (size_t i = 0; i < lengths.size(); ++i) gains_[i] = lengths[i] > 0 ? gains_[i] / lengths[i] : 0;
  }

  /// To a stretch of one row of the weight.
  void add_term(int64_t offset, std::span<float> values) const {
    const int64_t columns = columns_, first_row = offset / matrix_size_ * rank_;
    const float* const factors = &left_[offset / columns * rank_];
    const float scale = scale_;
    for (int64_t first = 0; first < std::ssize(values); first += merged_at_once) {
      std::array<float, merged_at_once> term{};
      for (int64_t r = 0; r < rank_; ++r) {
        const float* const row = &right_[(first_row + r) * columns + offset % columns + first];
#pragma GCC unroll 32
        for (int64_t i = 0; i < merged_at_once; ++i) term[i] += factors[r] * row[i];
      }
      for (int64_t i = 0; i < std::min(merged_at_once, std::ssize(values) - first); ++i)
        values[first + i] += scale * term[i];
    }
  }

  /// They stay in vector registers.
  static constexpr int64_t merged_at_once = 32;
  Lora lora_;
  ReadTensor read_frozen_, read_adapter_;
  std::map<std::string, StoredTensor> tensors_;
  /// By the weight's name.
  std::map<std::string, Projection> adapted_;

  std::string loaded_;
  /// [rows of the weight, rank] and [rank, its columns], with room to read past its end.
  std::vector<float> left_, right_;
  /// Experts have those for each of their matrices.
  int64_t matrix_size_ = 1, columns_ = 1, rank_ = 1;
  float scale_ = 1;
  /// Under DoRA, what each output is scaled by.
  std::vector<float> gains_;
};

}  // namespace

ReadTensor merged_weights(const Model& model, ReadTensor read_frozen, ReadTensor read_adapter) {
  return Merger(model, std::move(read_frozen), std::move(read_adapter));
}

std::vector<float> output_lengths(const ReadTensor& read, const StoredTensor& weight, WeightOrder order,
                                  int64_t outputs) {
  std::vector<double> squares(outputs);
  std::vector<float> values;
  for_each_slab(Box::whole(weight.shape), staged_values, [&](const Box& slab) {
    values.resize(slab.size());
    read(weight, slab, values);
    for_each_weight(weight.shape, order, outputs, slab, values,
                    [&](int64_t output, double value) { squares[output] += value * value; });
  });
  values.clear();
  for (const double sum : squares) values.push_back(static_cast<float>(std::sqrt(sum)));
  return values;
}

}  // namespace weft
