#pragma once

#include <string_view>

#include "weft/data/jinja/value.h"

namespace weft::jinja {

/// Arithmetic, `~`, comparisons, `in` and `not in`.
Value apply_operator(std::string_view symbol, const Value& a, const Value& b, Budget& budget);

/// `value[key]` and `value.key`, which are undefined where there is no such item.
Value item_at(const Value& value, const Value& key, Budget& budget);

/// `value[start:stop:step]`. Any of the three may be none.
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step, Budget& budget);

}  // namespace weft::jinja
