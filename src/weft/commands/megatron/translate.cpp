#include "weft/commands/megatron/translate.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/commands/megatron/parts.h"
#include "weft/models/model.h"

namespace weft {
namespace {

/// JSON's numbers, strings and lists are also TOML's. A config reads better without escapes.
std::string toml_value(const Json& value) {
  const bool is_config = value.is_string() && value.get<std::string>().starts_with("{\n");
  return is_config && value.get<std::string>().find('\'') == std::string::npos
             ? "'''" + value.get<std::string>() + "'''"
             : dump_json(value);
}

void set_option(const Options& options, const std::string& name, const Json& value) {
  const auto option = std::ranges::find(options, name, &Option::name);
  if (option == options.end()) fail("train has no option {}", name);
  option->set(value_words(value), "the flags make Weft's --" + name);
}

/// Weft's own options win over what the flags come to, so that a message's cure can be added to the script.
void add_own_options(megatron::Flags& flags, const Options& options, Json& run) {
  if (flags.has("steps") || flags.has("epochs") || flags.has("tokens")) {
    run.erase("steps");
    if (!flags.has("lr-decay-iters") && !flags.has("lr-decay-samples")) run.erase("decay-steps");
  }
  for (const std::string& name : flags.own_names()) {
    const Option& option = *std::ranges::find(options, name, &Option::name);
    std::vector<std::string> values = flags.list(name);
    if (option.is_switch() && values.empty()) values = {"true"};
    option.set(values, "--" + name);
    run[name] = option.value();
  }
}

}  // namespace

MegatronRun translate_megatron(std::span<const std::string> words, std::optional<int64_t> ranks) {
  using namespace megatron;
  TrainConfig scratch;
  const Options own = train_options(scratch);
  Flags flags(words, own);
  Json run = Json::object();
  const Json model = translate_model(flags, translate_tokenizer(flags, run), run);
  make_model({model, "the model that the flags describe"});
  translate_data(flags, run);
  translate_layout(flags, ranks, run);
  translate_schedule(flags, run);
  translate_saving(flags, model, run);
  add_own_options(flags, own, run);

  MegatronRun result{.notes = flags.notes(), .model = dump_json(model, 2)};
  for (const std::string& note : result.notes) result.run_file += fmt::format("# {}\n", note);
  result.run_file += "version = 1\n";
  const Options options = train_options(result.config);
  for (const auto& item : run.items()) {
    set_option(options, item.key(), item.value());
    result.run_file += fmt::format("{} = {}\n", item.key(), toml_value(item.value()));
  }
  TrainConfig resolved = result.config;
  resolve_options(resolved);
  return result;
}

}  // namespace weft
