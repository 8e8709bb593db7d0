#include "device/staged_call.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/floats.h"
#include "weft/ops/packing.h"

namespace weft {
namespace {

/// Any run of these is a NaN in every floating-point type.
constexpr std::byte nan_byte{0xff};
constexpr int64_t gap_bytes = 64;

void write_element(DType dtype, double value, std::byte* to) {
  if (dtype == DType::i32) {
    const auto integer = static_cast<int32_t>(value);
    std::memcpy(to, &integer, sizeof integer);
    return;
  }
  const auto single = static_cast<float>(value);
  encode_floats(dtype, {&single, 1}, to);
}

double read_element(DType dtype, const std::byte* from) {
  if (dtype == DType::i32) {
    int32_t integer = 0;
    std::memcpy(&integer, from, sizeof integer);
    return integer;
  }
  float single = 0;
  decode_floats(dtype, from, {&single, 1});
  return single;
}

/// Returns where the new NaNs start. A gap follows them.
size_t reserve_for(const HostTensor& tensor, std::vector<std::byte>& image) {
  const size_t start = image.size();
  const int64_t bytes = stored_count(tensor.shape(), tensor.routed) * byte_size(tensor.dtype);
  image.resize(start + round_up(bytes, gap_bytes) + gap_bytes, nan_byte);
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

/// PackTokens leaves the end of each slot as it was, where the reference has zeros.
void clear_unfilled_rows(HostTensor& slots) {
  const int64_t n = slots.shape()[3];
  for (auto row = slots.values.begin(); row != slots.values.end(); row += n) {
    if (std::all_of(row, row + n, [](double value) { return std::isnan(value); })) std::fill_n(row, n, 0);
  }
}

}  // namespace

double rounded(DType dtype, double value) {
  std::array<std::byte, 4> element{};
  write_element(dtype, value, element.data());
  return read_element(dtype, element.data());
}

HostTensor HostTensor::zeros(const TensorType& type) {
  return {type.dtype, Box::whole(type.shape), type.shape, std::vector<double>(element_count(type.shape)), type.routed};
}

StagedCall::StagedCall(Device& device, const HostCall& call, Placement placement)
    : device_(device),
      packs_(typeid(*call.op) == typeid(PackTokens)),
      outputs_(call.outputs),
      image_(gap_bytes, nan_byte) {
  std::vector<size_t> input_starts;
  for (const HostTensor& input : call.inputs) {
    size_t at = input_starts.emplace_back(reserve_for(input, image_));
    for (const size_t i : stored_indices(input, call)) {
      write_element(input.dtype, input.values[i], &image_[at]);
      at += byte_size(input.dtype);
    }
  }
  std::vector<std::optional<size_t>> accum_input_starts(outputs_.size());
  for (size_t result = 0; result < outputs_.size(); ++result) {
    HostTensor& output = outputs_[result];
    output.values.assign(output.box.size(), 0);
    const std::vector<size_t>& stored = stored_outputs_.emplace_back(stored_indices(output, call));
    const auto input = placement == Placement::in_place ? call.op->in_place_input(result) : std::nullopt;
    const bool replaces = input && call.inputs[*input].dtype == output.dtype;
    output_starts_.push_back(replaces ? input_starts[*input] : reserve_for(output, image_));
    if (placement < Placement::accum_input_apart || !call.op->can_accumulate(result)) continue;
    const size_t start =
        placement == Placement::accum_input_apart ? reserve_for(output, image_) : output_starts_.back();
    for (size_t i = 0; i < stored.size(); ++i) {
      write_element(output.dtype, accum_input_value(stored[i]), &image_[start + i * byte_size(output.dtype)]);
    }
    // Rows that do not exist count as zeros, to which the accumulation input is added.
    for (size_t i = 0; i < output.values.size(); ++i) output.values[i] = accum_input_value(i);
    accum_input_starts[result] = start;
  }
  arena_ = device.allocate(image_.size());
  device.upload(arena_.get(), image_);

  const auto address = [&](size_t start) { return arena_.get() + start; };
  const auto on_device = [&](const HostTensor& tensor, size_t start) {
    return DeviceTensor{address(start),    tensor.dtype,        tensor.shape(),
                        tensor.box.origin, tensor.global_shape, tensor.routed};
  };
  KernelCall bound{call.op};
  for (size_t i = 0; i < call.inputs.size(); ++i) bound.inputs.push_back(on_device(call.inputs[i], input_starts[i]));
  for (size_t i = 0; i < outputs_.size(); ++i) {
    bound.outputs.push_back(on_device(outputs_[i], output_starts_[i]));
    bound.accum_inputs.push_back(accum_input_starts[i] ? address(*accum_input_starts[i]) : nullptr);
  }
  kernel_ = device.prepare(bound);

  const std::vector<std::byte> nans(kernel_.workspace_bytes + gap_bytes, nan_byte);
  workspace_ = device.allocate(nans.size());
  device.upload(workspace_.get(), nans);
}

HostTensors StagedCall::results() const {
  std::vector<std::byte> after(image_.size()), past_workspace(gap_bytes);
  device_.download(after, arena_.get());
  device_.download(past_workspace, workspace_.get() + kernel_.workspace_bytes);
  HostTensors results = outputs_;
  for (size_t result = 0; result < results.size(); ++result) {
    HostTensor& tensor = results[result];
    const size_t start = output_starts_[result];
    size_t at = start;
    for (const size_t i : stored_outputs_[result]) {
      tensor.values[i] = read_element(tensor.dtype, &after[at]);
      at += byte_size(tensor.dtype);
    }
    std::memcpy(&after[start], &image_[start], at - start);
  }
  if (packs_) clear_unfilled_rows(results[0]);
  if (std::memcmp(after.data(), image_.data(), after.size()) != 0) fail("the kernel wrote outside its results");
  if (past_workspace != std::vector(gap_bytes, nan_byte)) fail("the kernel wrote past its workspace");
  return results;
}

HostTensors run_call(Device& device, const HostCall& call, Placement placement) {
  const StagedCall staged(device, call, placement);
  staged.launch();
  return staged.results();
}

}  // namespace weft
