// What becomes of each flag of pretrain_gpt.py, in Megatron-LM and in MindSpeed. Names have no leading dashes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::megatron {

enum class Fate : uint8_t {
  translated,
  noted,       ///< It leaves the maths alone, and is passed over.
  only_value,  ///< It would change the maths, unless it has one value.
  refused,
};

struct FlagGroup {
  Fate fate;
  /// The note, the one value, or what Weft lacks with the cure.
  std::string_view remark;
  /// Apart by spaces. Among refused flags only, a name that ends in * stands for all that start so.
  std::string_view names;
};

/// Null if no group has the flag.
const FlagGroup* find_group(std::string_view name);
/// Those without a *.
std::vector<std::string> known_flags();

}  // namespace weft::megatron
