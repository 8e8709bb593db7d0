// How many layers there are, and the flags that say something of each.
#include <algorithm>
#include <set>
#include <sstream>

#include "weft/commands/megatron/parts.h"

namespace weft::megatron {
namespace {

constexpr size_t most_layers = 1024;

/// Works out "([0]+[1,0]*2)" as "01010". It consumes what it has read, and gives nothing if that is malformed.
std::optional<std::string> sum_of_lists(std::string_view& text) {
  const auto takes = [&](char letter) { return text.starts_with(letter) && (text.remove_prefix(1), true); };
  const auto number = [&] {
    const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
    text.remove_prefix(digits.size());
    return std::min(parse_number(digits).value_or(-1), most_layers + 1.0);
  };
  std::string sum;
  do {
    std::string list;
    if (takes('(')) {
      const std::optional<std::string> inner = sum_of_lists(text);
      if (!inner || !takes(')')) return std::nullopt;
      list = *inner;
    } else if (takes('[')) {
      while (!takes(']')) {
        const double entry = number();
        if (entry != 0 && entry != 1) return std::nullopt;
        list += entry == 1 ? '1' : '0';
        takes(',');
      }
    } else {
      return std::nullopt;
    }
    const auto times = static_cast<int64_t>(takes('*') ? number() : 1);
    for (int64_t time = 0; time < times && sum.size() <= most_layers; ++time) sum += list;
  } while (takes('+'));
  return sum;
}

std::set<int64_t> noop_layers(Flags& flags) {
  std::istringstream list(flags.text("noop-layers").value_or(""));
  std::set<int64_t> layers;
  for (std::string word; std::getline(list, word, ',');) {
    const double layer = parse_number(word).value_or(-1);
    if (layer < 0 || layer >= static_cast<double>(nominal_layer_count(flags)))
      flags.refuse_flag("noop-layers", "give numbers of layers, from 0 on, as in 0,3");
    layers.insert(static_cast<int64_t>(layer));
  }
  if (std::ssize(layers) == nominal_layer_count(flags)) flags.refuse_flag("noop-layers", "leaves no layer; name fewer");
  return layers;
}

}  // namespace

std::string hybrid_pattern(Flags& flags) {
  const std::string name = flags.has("hybrid-layer-pattern") ? "hybrid-layer-pattern" : "hybrid-override-pattern";
  if (!flags.has(name)) return "";
  std::string pattern = flags.text(name).value_or("");
  if (std::erase(pattern, '|') > 0) flags.note(name, "Weft cuts the stages by their cost, unless --cut is given");
  if (pattern.empty() || pattern.size() > most_layers || pattern.find_first_not_of("M*-E") != std::string::npos)
    flags.refuse_flag(name, "give each layer as M for Mamba, * for attention, - for an MLP or E for experts");
  if (flags.size("num-layers", std::ssize(pattern)) != std::ssize(pattern))
    flags.refuse_flag("num-layers", "is not the length of --" + name + "; drop it");
  for (const char* other : {"noop-layers", "mtp-num-layers"}) {
    if (flags.has(other)) flags.refuse_flag(other, "Weft does not support it in a hybrid; drop it");
  }
  return pattern;
}

int64_t nominal_layer_count(Flags& flags) {
  if (const std::string pattern = hybrid_pattern(flags); !pattern.empty()) return std::ssize(pattern);
  const std::string name = flags.has("encoder-num-layers") ? "encoder-num-layers" : "num-layers";
  flags.whole(name, 1, most_layers);
  return flags.size(name);
}

int64_t layer_count(Flags& flags) { return nominal_layer_count(flags) - std::ssize(noop_layers(flags)); }

std::vector<int64_t> layers_where(Flags& flags, const std::string& name, bool marked,
                                  const std::function<bool(int64_t, int64_t)>& marks) {
  const int64_t layers = nominal_layer_count(flags);
  std::string text = flags.text(name).value_or("1"), pattern;
  std::erase(text, ' ');
  if (text.find('[') == std::string::npos) {
    for (int64_t layer = 0; layer < layers; ++layer) pattern += marks(layer, flags.size(name, 1)) ? '1' : '0';
  } else if (std::ranges::count(text, '(') <= most_layers) {
    std::string_view rest = text;
    pattern = sum_of_lists(rest).value_or("");
    if (!rest.empty()) pattern.clear();
  }
  if (std::ssize(pattern) != layers)
    flags.refuse_flag(name, "give a number, or a 0 or 1 for each layer, as in [0,1,1] or [0]+[1]*2");
  const std::set<int64_t> skipped = noop_layers(flags);
  std::vector<int64_t> chosen;
  for (int64_t layer = 0, real = 0; layer < layers; ++layer) {
    if (skipped.contains(layer)) continue;
    if ((pattern[layer] == '1') == marked) chosen.push_back(real);
    ++real;
  }
  return chosen;
}

}  // namespace weft::megatron
