// Loops are written once over In<T> and Out<T>, and compiled twice: for plain pointers, and for those that test their
// type at each vector. So f32 pays nothing for bf16.
#pragma once

#include "weft/device/cpu/float_pointer.h"

namespace weft {

struct OnlyF32 {
  using In = const float*;
  using Out = float*;
};
struct AnyType {
  using In = FloatsIn;
  using Out = FloatsOut;
};
template <typename T>
using In = typename T::In;
template <typename T>
using Out = typename T::Out;

template <typename Argument>
inline constexpr bool is_float_pointer = std::is_same_v<Argument, FloatsIn> || std::is_same_v<Argument, FloatsOut>;

/// Calls `plain` unless an argument points at bf16.
template <auto plain, auto general, typename Result, typename... Arguments>
Result by_type(Arguments... arguments) {
  const auto is_bf16 = []<typename T>(T argument) {
    if constexpr (is_float_pointer<T>) return argument.is_bf16();
    return false;
  };
  const auto unwrap = []<typename T>(T argument) {
    if constexpr (is_float_pointer<T>) {
      return argument.f32();
    } else {
      return argument;
    }
  };
  return (is_bf16(arguments) || ...) ? general(arguments...) : plain(unwrap(arguments)...);
}

#define WEFT_BY_TYPE(loop) by_type<loop<OnlyF32>, loop<AnyType>>

}  // namespace weft
