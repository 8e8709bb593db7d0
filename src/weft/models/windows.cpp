#include "weft/models/windows.h"

#include <fmt/core.h>

namespace weft {
namespace {

void spread_window(Llama& llama, int64_t window, double first_layer) {
  const Config& config = llama.config;
  const std::vector<std::string> types = config.texts("layer_types");
  if (config.has("layer_types") && types.size() != llama.layers.size()) {
    config.refuse_field("layer_types", fmt::format("it must have an entry for each of {} layers", llama.layers.size()));
  }
  for (int64_t index = 0; index < std::ssize(llama.layers); ++index) {
    const bool slides = types.empty() ? static_cast<double>(index) >= first_layer : types[index] != "full_attention";
    llama.layers[index].window = slides ? window : 0;
    if (types.empty() || !slides) continue;
    if (types[index] != "sliding_attention") {
      config.refuse_field("layer_types", "Weft supports full_attention and sliding_attention");
    }
    if (window == 0) config.refuse_field("layer_types", "sliding_attention needs a sliding_window that is in use");
  }
}

}  // namespace

void set_windows(Llama& llama) { spread_window(llama, llama.config.count("sliding_window", 0), 0); }

void set_qwen_windows(Llama& llama) {
  const Config& config = llama.config;
  if (!config.flag("use_sliding_window", false)) return spread_window(llama, 0, 0);
  spread_window(llama, config.count("sliding_window", 0), config.number("max_window_layers", 28));
}

}  // namespace weft
