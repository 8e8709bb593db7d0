#include "device/staged_call.h"

#include <bit>
#include <optional>

#include "weft/base/error.h"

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

}  // namespace

HostTensor HostTensor::zeros(const TensorType& type) {
  return {type.dtype, Box::whole(type.shape), type.shape, std::vector<double>(element_count(type.shape))};
}

StagedCall::StagedCall(Device& device, const HostCall& call, Placement placement)
    : device_(device), outputs_(call.outputs), image_(gap_words, nan_word) {
  std::vector<size_t> input_starts;
  for (const HostTensor& input : call.inputs) {
    const size_t start = input_starts.emplace_back(reserve_words(image_, input.box.size()));
    for (size_t i = 0; i < input.values.size(); ++i) image_[start + i] = to_word(input.dtype, input.values[i]);
  }
  std::vector<std::optional<size_t>> addend_starts(outputs_.size());
  for (size_t result = 0; result < outputs_.size(); ++result) {
    const int64_t size = outputs_[result].box.size();
    const auto input = placement == Placement::in_place ? call.op->in_place_input(result) : std::nullopt;
    output_starts_.push_back(input ? input_starts[*input] : reserve_words(image_, size));
    if (placement < Placement::addend_apart || !call.op->takes_addend(result)) continue;
    const size_t start = placement == Placement::addend_apart ? reserve_words(image_, size) : output_starts_.back();
    for (int64_t i = 0; i < size; ++i) image_[start + i] = to_word(DType::f32, addend_value(i));
    addend_starts[result] = start;
  }
  arena_ = device.allocate(std::span(image_).size_bytes());
  device.upload(arena_.get(), std::as_bytes(std::span(image_)));

  const auto address = [&](size_t start) { return arena_.get() + start * sizeof(uint32_t); };
  const auto on_device = [&](const HostTensor& tensor, size_t start) {
    return DeviceTensor{address(start), tensor.dtype, tensor.shape(), tensor.box.origin, tensor.global_shape};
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
    tensor.values.resize(tensor.box.size());
    for (size_t i = 0, at = output_starts_[result]; i < tensor.values.size(); ++i, ++at) {
      tensor.values[i] = from_word(tensor.dtype, after[at]);
      after[at] = image_[at];
    }
  }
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
