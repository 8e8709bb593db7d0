#pragma once

#include <pybind11/pybind11.h>

#include <cstddef>
#include <span>
#include <string>

#include "weft/base/dtype.h"

namespace weft {

/// The memory of a Python object that has the buffer protocol or DLPack. It is never copied, and stays while this
/// lives. Make and destroy it with the GIL.
class BorrowedArray {
 public:
  enum class Use : uint8_t { read, write };

  /// `place` names the argument in messages.
  BorrowedArray(pybind11::handle object, Use use, std::string place);

  std::span<std::byte> bytes() const { return bytes_; }
  size_t elements() const { return elements_; }
  /// As NumPy names it.
  const std::string& type() const { return type_; }
  /// Bytes, if Weft has no such type.
  DType nearest_type() const;
  /// Refuses a type that collectives cannot add.
  DType summed_type() const;

 private:
  bool borrow_buffer(pybind11::handle object, Use use);
  void borrow_dlpack(pybind11::handle object);
  [[noreturn]] void refuse_gaps() const;

  std::string place_;
  pybind11::object owner_;
  std::span<std::byte> bytes_;
  size_t elements_ = 0;
  std::string type_;
};

}  // namespace weft
