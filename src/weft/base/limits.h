// Limits on input that several readers share, each far above real use. docs/formats.md lists these and the others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft {

/// Of a file that is read whole, such as a tokenizer or a manifest.
constexpr uint64_t largest_whole_file = uint64_t{1} << 30;
/// Of a record, and of a stretch of text that cannot be tokenized in parts.
constexpr size_t longest_record = size_t{1} << 28;
/// Parsing, copying and printing recurse, so unbounded nesting would overflow the stack.
constexpr int deepest_nesting = 200;
/// In a safetensors file, and in the index of several.
constexpr size_t most_tensors = 1'000'000;

/// Refuses JSON text that nests too deeply or has an object of over `most_keys` keys, before any of it is built.
void check_json_limits(std::string_view text, std::string_view place, size_t most_keys);
/// Refuses TOML text whose keys nest too deeply.
void check_toml_limits(std::string_view text, std::string_view place);

}  // namespace weft
