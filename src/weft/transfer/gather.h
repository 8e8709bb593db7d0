// Small talk among all the ranks of a job, outside its steps.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "weft/transfer/group.h"

namespace weft {

/// Every rank gives one value, and gets all of them in rank order.
template <typename Value>
std::vector<Value> gather_values(const Value& own, Communicator& communicator) {
  static_assert(std::is_trivially_copyable_v<Value>);
  std::vector<Value> all(communicator.size());
  Group(communicator).all_gather(&own, all.data(), sizeof(Value)).wait();
  return all;
}

/// Likewise for texts of any lengths. With `only_first`, ranks other than 0 get empty ones.
std::vector<std::string> gather_texts(const std::string& own, Communicator& communicator, bool only_first = false);

}  // namespace weft
