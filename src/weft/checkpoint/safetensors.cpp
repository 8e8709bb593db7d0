#include "weft/checkpoint/safetensors.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/floats.h"
#include "weft/base/region.h"
#include "weft/checkpoint/safetensors_header.h"

namespace weft {
namespace {

using StretchVisitor = std::function<void(int64_t position, uint64_t file_offset, int64_t count)>;

/// Visits the box as stretches that are contiguous in the file and fit a staging buffer.
void for_each_stretch(const FileTensor& tensor, size_t width, const Shape& view, const Box& box, size_t values,
                      const StretchVisitor& visit) {
  if (element_count(view) != element_count(tensor.shape) || !encloses(Box::whole(view), box) || values != box.size()) {
    fail("{} values cannot be the part {} at {} of a tensor of {}, seen as {}", values, to_string(box.shape),
         to_string(box.origin), to_string(tensor.shape), to_string(view));
  }
  const Runs runs(box, Box::whole(view));
  for (int64_t begin = 0; begin < runs.size(); begin += staged_values) {
    runs.for_each(begin, std::min(begin + staged_values, runs.size()),
                  [&](int64_t at, int64_t offset, int64_t count) { visit(at, tensor.offset + offset * width, count); });
  }
}

/// fp32 goes straight between the file and the caller's memory, and needs none.
std::vector<std::byte> conversion_buffer(DType dtype, size_t values) {
  return std::vector<std::byte>(dtype == DType::f32 ? 0 : std::min<size_t>(values, staged_values) * byte_size(dtype));
}

}  // namespace

SafetensorsReader::SafetensorsReader(const fs::path& path)
    : file_(File::open(path)), tensors_(read_safetensors_header(file_)) {}

const FileTensor& SafetensorsReader::float_tensor(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) refuse("{}: has no tensor {}; fetch or write it again", path().string(), name);
  if (!found->second.float_dtype()) {
    refuse("{}: tensor {} is {}; use weights that are not quantised: F32, BF16, F16 or F64", path().string(), name,
           found->second.type);
  }
  return found->second;
}

void SafetensorsReader::read(const std::string& name, const Shape& view, const Box& box,
                             std::span<float> values) const {
  const FileTensor& tensor = float_tensor(name);
  const DType dtype = tensor.float_dtype().value();
  const size_t width = byte_size(dtype);
  std::vector<std::byte> encoded = conversion_buffer(dtype, values.size());
  for_each_stretch(tensor, width, view, box, values.size(), [&](int64_t position, uint64_t offset, int64_t count) {
    if (dtype == DType::f32) {
      file_.read_at(offset, &values[position], count * width);
    } else {
      file_.read_at(offset, encoded.data(), count * width);
      decode_floats(dtype, encoded.data(), values.subspan(position, count));
    }
  });
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, const std::map<std::string, Shape>& shapes, DType dtype)
    : file_(File::create(path)), dtype_(dtype), tensors_(write_safetensors_header(file_, shapes, dtype)) {
  for (const auto& [name, shape] : shapes) unwritten_[name] = element_count(shape);
}

void SafetensorsWriter::write(const std::string& name, const Shape& view, const Box& box,
                              std::span<const float> values) {
  const FileTensor& tensor = tensors_.at(name);
  const size_t width = byte_size(dtype_);
  std::vector<std::byte> encoded = conversion_buffer(dtype_, values.size());
  for_each_stretch(tensor, width, view, box, values.size(), [&](int64_t position, uint64_t offset, int64_t count) {
    if (dtype_ == DType::f32) {
      file_.write_at(offset, &values[position], count * width);
    } else {
      encode_floats(dtype_, values.subspan(position, count), encoded.data());
      file_.write_at(offset, encoded.data(), count * width);
    }
  });
  unwritten_[name] -= box.size();
}

void SafetensorsWriter::finish() {
  for (const auto& [name, count] : unwritten_) {
    if (count != 0) fail("{}: the parts written to tensor {} do not add up to it", file_.path().string(), name);
  }
  file_.sync();
}

}  // namespace weft
