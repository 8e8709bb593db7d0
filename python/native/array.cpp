#include "array.h"

#include <dlpack/dlpack.h>

#include "weft/base/error.h"

namespace weft {
namespace {

namespace py = pybind11;

std::string buffer_type(std::string_view format, size_t item_bytes) {
  if (format.size() == 2 && std::string_view("@=<").find(format[0]) != std::string_view::npos) format.remove_prefix(1);
  constexpr std::pair<std::string_view, std::string_view> kinds[] = {
      {"efd", "float"}, {"bhilqn", "int"}, {"BHILQN", "uint"}};
  for (const auto& [letters, kind] : kinds) {
    if (format.size() == 1 && letters.find(format) != std::string_view::npos) {
      return fmt::format("{}{}", kind, 8 * item_bytes);
    }
  }
  return format == "?" ? "bool" : fmt::format("'{}'", format);
}

/// Field names stand between colons.
bool holds_objects(std::string_view format) {
  bool in_name = false;
  for (const char letter : format) {
    if (letter == ':') in_name = !in_name;
    if (letter == 'O' && !in_name) return true;
  }
  return false;
}

std::string dlpack_type(DLDataType type) {
  constexpr std::string_view kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  if (type.code >= std::size(kinds)) return fmt::format("DLPack's type {}", type.code);
  return kinds[type.code] == "bool" ? "bool" : fmt::format("{}{}", kinds[type.code], type.bits);
}

}  // namespace

BorrowedArray::BorrowedArray(py::handle object, Use use, std::string place) : place_(std::move(place)) {
  // Only the buffer protocol says whether memory may be written.
  if (borrow_buffer(object, use)) return;
  if (!py::hasattr(object, "__dlpack__")) {
    refuse("{}: is a {}; give a NumPy array, a tensor with __dlpack__, or bytes", place_,
           Py_TYPE(object.ptr())->tp_name);
  }
  borrow_dlpack(object);
}

bool BorrowedArray::borrow_buffer(py::handle object, Use use) {
  owner_ = py::reinterpret_steal<py::object>(PyMemoryView_FromObject(object.ptr()));
  if (!owner_) {
    PyErr_Clear();
    return false;
  }
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(owner_.ptr());
  if (holds_objects(buffer.format)) refuse("{}: holds Python objects; give an array of numbers", place_);
  if (PyBuffer_IsContiguous(&buffer, 'C') == 0) refuse_gaps();
  if (use == Use::write && buffer.readonly != 0) refuse("{}: is read-only; give memory that may be written", place_);
  bytes_ = {static_cast<std::byte*>(buffer.buf), static_cast<size_t>(buffer.len)};
  elements_ = buffer.itemsize == 0 ? 0 : buffer.len / buffer.itemsize;
  type_ = buffer_type(buffer.format, buffer.itemsize);
  return true;
}

// A capsule that keeps its name frees the tensor itself.
void BorrowedArray::borrow_dlpack(py::handle object) {
  owner_ = object.attr("__dlpack__")();
  const auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(owner_.ptr(), "dltensor"));
  if (managed == nullptr) throw py::error_already_set();
  const DLTensor& tensor = managed->dl_tensor;
  if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost) {
    refuse("{}: is in a device's memory; move it to the CPU", place_);
  }
  int64_t count = 1;
  bool has_gaps = false;
  for (int dim = tensor.ndim - 1; dim >= 0; --dim) {
    has_gaps |= tensor.strides != nullptr && tensor.shape[dim] > 1 && tensor.strides[dim] != count;
    count *= tensor.shape[dim];
  }
  if (has_gaps && count > 0) refuse_gaps();
  const int64_t bits = count * tensor.dtype.bits * tensor.dtype.lanes;
  bytes_ = {static_cast<std::byte*>(tensor.data) + tensor.byte_offset, static_cast<size_t>((bits + 7) / 8)};
  elements_ = count;
  type_ = dlpack_type(tensor.dtype);
}

void BorrowedArray::refuse_gaps() const {
  refuse("{}: is not contiguous, and Weft makes no copy; use np.ascontiguousarray or .contiguous()", place_);
}

DType BorrowedArray::nearest_type() const {
  constexpr std::pair<std::string_view, DType> types[] = {
      {"float32", DType::f32}, {"bfloat16", DType::bf16}, {"float16", DType::f16}, {"float64", DType::f64},
      {"int64", DType::i64},   {"int32", DType::i32},     {"int16", DType::i16},   {"bool", DType::boolean}};
  for (const auto& [name, type] : types) {
    if (type_ == name) return type;
  }
  return DType::i8;
}

DType BorrowedArray::summed_type() const {
  if (type_ != "float32" && type_ != "float16" && type_ != "bfloat16") {
    refuse("{}: holds {}, but sums take float32, float16 or bfloat16; convert it", place_, type_);
  }
  const DType type = nearest_type();
  if (reinterpret_cast<uintptr_t>(bytes_.data()) % byte_size(type) != 0) {
    refuse("{}: is not aligned to its elements; copy it", place_);
  }
  return type;
}

}  // namespace weft
