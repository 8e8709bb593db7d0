#include "device/staged_call.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "weft/base/error.h"
#include "weft/ops/packing.h"

namespace weft {
namespace {

constexpr uint32_t nan_word = 0xffffffff;
constexpr int64_t gap_words = 16;

uint32_t to_word(DType dtype, double value) {
  return dtype == DType::i32 ? static_cast<int32_t>(value) : std::bit_cast<uint32_t>(static_cast<float>(value));
}

double from_word(DType dtype, uint32_t word) {
  if (dtype == DType::i32) return static_cast<int32_t>(word);
  return std::bit_cast<float>(word);
}

/// Returns where the new NaN words start. A gap follows them.
size_t reserve_words(std::vector<uint32_t>& image, int64_t count) {
  const size_t start = image.size();
  image.resize(start + round_up(count, gap_words) + gap_words, nan_word);
  return start;
}

bool is_routed_to(const HostTensor& ids, int64_t token, int64_t expert) {
  const double* const choices = ids.values.data() + token * ids.shape().back();
  return std::count(choices, choices + ids.shape().back(), expert) > 0;
}

/// The indices of the elements that a device stores, in its order.
std::vector<size_t> stored_indices(const HostTensor& tensor, const HostCall& call) {
  const auto ids = std::ranges::find(call.inputs, DType::i32, &HostTensor::dtype);
  const Shape& shape = tensor.shape();
  std::vector<size_t> indices;
  for (int64_t i = 0, size = tensor.box.size(); i < size; ++i) {
    if (tensor.routed > 0) {
      const int64_t row = i / shape[3], tokens = shape[1] * shape[2];
      if (!is_routed_to(*ids, row % tokens, tensor.box.origin[0] + row / tokens)) continue;
    }
    indices.push_back(i);
  }
  return indices;
}

/// PackTokens leaves the end of each slot as it was.
void clear_unfilled_rows(HostTensor& slots, const HostTensor& counts) {
  const int64_t capacity = slots.shape()[2], n = slots.shape()[3];
  for (size_t i = 0; i < slots.values.size(); ++i) {
    const size_t row = i / n;
    if (row % capacity < static_cast<size_t>(counts.values[row / capacity])) continue;
    if (!std::isnan(std::exchange(slots.values[i], 0))) fail("the kernel wrote past a slot's count");
  }
}

}  // namespace

HostTensor HostTensor::zeros(const TensorType& type) {
  return {type.dtype, Box::whole(type.shape), type.shape, std::vector<double>(element_count(type.shape)), type.routed};
}

StagedCall::StagedCall(Device& device, const HostCall& call, Placement placement)
    : device_(device),
      packs_(typeid(*call.op) == typeid(PackTokens)),
      outputs_(call.outputs),
      image_(gap_words, nan_word) {
  std::vector<size_t> input_starts;
  for (const HostTensor& input : call.inputs) {
    size_t at = input_starts.emplace_back(reserve_words(image_, stored_count(input.shape(), input.routed)));
    for (const size_t i : stored_indices(input, call)) image_[at++] = to_word(input.dtype, input.values[i]);
  }
  std::vector<std::optional<size_t>> addend_starts(outputs_.size());
  for (size_t result = 0; result < outputs_.size(); ++result) {
    HostTensor& output = outputs_[result];
    output.values.assign(output.box.size(), 0);
    const std::vector<size_t>& stored = stored_outputs_.emplace_back(stored_indices(output, call));
    const int64_t size = stored_count(output.shape(), output.routed);
    const auto input = placement == Placement::in_place ? call.op->in_place_input(result) : std::nullopt;
    output_starts_.push_back(input ? input_starts[*input] : reserve_words(image_, size));
    if (placement < Placement::addend_apart || !call.op->takes_addend(result)) continue;
    const size_t start = placement == Placement::addend_apart ? reserve_words(image_, size) : output_starts_.back();
    for (size_t i = 0; i < stored.size(); ++i) image_[start + i] = to_word(DType::f32, addend_value(stored[i]));
    // Rows that do not exist count as zeros, to which the addend is added.
    for (size_t i = 0; i < output.values.size(); ++i) output.values[i] = addend_value(i);
    addend_starts[result] = start;
  }
  arena_ = device.allocate(std::span(image_).size_bytes());
  device.upload(arena_.get(), std::as_bytes(std::span(image_)));

  const auto address = [&](size_t start) { return arena_.get() + start * sizeof(uint32_t); };
  const auto on_device = [&](const HostTensor& tensor, size_t start) {
    return DeviceTensor{address(start),    tensor.dtype,        tensor.shape(),
                        tensor.box.origin, tensor.global_shape, tensor.routed};
  };
  KernelCall bound{call.op};
  for (size_t i = 0; i < call.inputs.size(); ++i) bound.inputs.push_back(on_device(call.inputs[i], input_starts[i]));
  for (size_t i = 0; i < outputs_.size(); ++i) {
    bound.outputs.push_back(on_device(outputs_[i], output_starts_[i]));
    bound.addends.push_back(addend_starts[i] ? address(*addend_starts[i]) : nullptr);
  }
  kernel_ = device.prepare(bound);

  const std::vector<uint32_t> nans(kernel_.workspace_bytes / sizeof(uint32_t) + gap_words, nan_word);
  workspace_ = device.allocate(std::span(nans).size_bytes());
  device.upload(workspace_.get(), std::as_bytes(std::span(nans)));
}

HostTensors StagedCall::results() const {
  std::vector<uint32_t> after(image_.size()), past_workspace(gap_words);
  device_.download(std::as_writable_bytes(std::span(after)), arena_.get());
  device_.download(std::as_writable_bytes(std::span(past_workspace)), workspace_.get() + kernel_.workspace_bytes);
  HostTensors results = outputs_;
  for (size_t result = 0; result < results.size(); ++result) {
    HostTensor& tensor = results[result];
    size_t at = output_starts_[result];
    for (const size_t i : stored_outputs_[result]) {
      tensor.values[i] = from_word(tensor.dtype, after[at]);
      after[at] = image_[at];
      ++at;
    }
  }
  if (packs_) clear_unfilled_rows(results[0], results[1]);
  if (after != image_) fail("the kernel wrote outside its results");
  if (past_workspace != std::vector(gap_words, nan_word)) fail("the kernel wrote past its workspace");
  return results;
}

HostTensors run_call(Device& device, const HostCall& call, Placement placement) {
  const StagedCall staged(device, call, placement);
  staged.launch();
  return staged.results();
}

}  // namespace weft
