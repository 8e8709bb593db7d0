// Python's string functions, on valid UTF-8.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/data/jinja/value.h"

namespace weft::jinja {

enum class Ends : uint8_t { left, right, both };
enum class Case : uint8_t { lower, upper, capitalized };

/// Takes off the characters of `set`, or white space if it is null.
std::string_view strip(std::string_view text, Ends ends, const std::string* set = nullptr);
/// Takes linear time, which std::string's search does not promise.
size_t find_text(std::string_view text, std::string_view wanted);
/// At `separator`, or at white space if it is null. A negative `most_cuts` sets no limit.
List split(std::string_view text, const std::string* separator, int64_t most_cuts, Budget& budget);
std::string replace(std::string_view text, const std::string& from, std::string_view to, int64_t most, Budget& budget);
/// Letter by letter, so ß stays one.
std::string in_case(std::string_view text, Case wanted);
int64_t count_characters(std::string_view text);

}  // namespace weft::jinja
