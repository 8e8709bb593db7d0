#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "weft/base/dtype.h"

namespace weft {

/// The upper half of an f32.
using Bf16 = uint16_t;

/// Points at floats that are stored as f32 or as bf16, or is null.
template <typename Float>
class FloatPointer {
  template <typename T>
  using Like = std::conditional_t<std::is_const_v<Float>, const T, T>;

 public:
  FloatPointer() = default;
  FloatPointer(Float* f32) : data_(f32) {}
  FloatPointer(Like<void>* data, DType dtype) : data_(data), is_bf16_(dtype == DType::bf16) {}
  template <typename Writable>
  requires std::is_convertible_v<Writable*, Float*> FloatPointer(FloatPointer<Writable> other)
      : FloatPointer(other.address(), other.is_bf16() ? DType::bf16 : DType::f32) {}

  bool is_bf16() const { return is_bf16_; }
  Like<void>* address() const { return data_; }
  /// Only for that type.
  Float* f32() const { return static_cast<Float*>(data_); }
  Like<Bf16>* bf16() const { return static_cast<Like<Bf16>*>(data_); }

  explicit operator bool() const { return data_ != nullptr; }
  FloatPointer operator+(int64_t count) const {
    return is_bf16_ ? FloatPointer(bf16() + count, DType::bf16) : f32() + count;
  }
  int64_t operator-(FloatPointer other) const { return is_bf16_ ? bf16() - other.bf16() : f32() - other.f32(); }
  float operator[](int64_t index) const {
    return is_bf16_ ? std::bit_cast<float>(static_cast<uint32_t>(bf16()[index]) << 16) : f32()[index];
  }

 private:
  Like<void>* data_ = nullptr;
  bool is_bf16_ = false;
};

using FloatsIn = FloatPointer<const float>;
using FloatsOut = FloatPointer<float>;

inline bool operator==(FloatsIn a, FloatsIn b) { return a.address() == b.address(); }

}  // namespace weft
