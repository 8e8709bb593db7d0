#include "weft/base/limits.h"

#include <algorithm>
#include <array>

#include "weft/base/error.h"

namespace weft {

// The JSON library's own hook for this takes time in the square of a list's length.
void check_json_limits(std::string_view text, std::string_view place, size_t most_keys) {
  std::array<size_t, deepest_nesting + 1> keys = {};
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (in_string) {
      at += letter == '\\' ? 1 : 0;
      in_string = letter != '"';
    } else if (letter == '"') {
      in_string = true;
    } else if (letter == '[' || letter == '{') {
      if (depth == deepest_nesting) {
        refuse("{}: nests deeper than {} levels; check that it is the right file", place, deepest_nesting);
      }
      keys[++depth] = 0;
    } else if (depth > 0 && (letter == ']' || letter == '}')) {
      --depth;
    } else if (depth > 0 && letter == ':' && ++keys[depth] > most_keys) {
      refuse("{}: has an object of over {} entries; check that it is the right file", place, most_keys);
    }
  }
}

// The TOML library bounds the nesting of values, but not that of keys such as a.b.c, and it recurses over both.
void check_toml_limits(std::string_view text, std::string_view place) {
  constexpr int most_dots = 16;
  int dots = 0;
  char closer = 0;  // Of the string or comment that is open.
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (closer != 0 && letter != '\n') {
      at += closer == '"' && letter == '\\' ? 1 : 0;
      if (letter == closer) closer = 0;
    } else if (letter == '"' || letter == '\'' || letter == '#') {
      closer = letter == '#' ? '\n' : letter;
    } else if (letter == '\n' || letter == ',' || letter == '=') {
      dots = 0;
      closer = 0;
    } else if (letter == '.' && ++dots > most_dots) {
      refuse("{}:{}: a key has over {} dots; lines look like lr = 3e-4", place,
             1 + std::ranges::count(text.substr(0, at), '\n'), most_dots);
    }
  }
}

}  // namespace weft
