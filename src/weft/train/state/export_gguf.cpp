#include "weft/train/state/export_gguf.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/file_lock.h"
#include "weft/base/folders.h"
#include "weft/base/python_module.h"
#include "weft/base/text.h"
#include "weft/checkpoint/export.h"
#include "weft/checkpoint/manifest.h"
#include "weft/data/chat/chat_template.h"
#include "weft/data/tokenizer/parts.h"
#include "weft/load/saved_model.h"
#include "weft/models/parts/rope_config.h"
#include "weft/runtime/stop_signals.h"
#include "weft/train/state/export_run.h"
#include "weft/train/state/modelfile.h"

namespace weft {
namespace {

/// A key near the start of each GGUF file of Weft's.
constexpr std::string_view gguf_signature = "weft.step";

/// The tokenizer's own end comes first, since templates know it as eos_token.
std::vector<int32_t> gguf_stops(const Checkpoint& checkpoint, const Model& model, const Tokenizer& tokenizer) {
  std::vector<int32_t> stops;
  const auto add = [&](std::optional<int32_t> id) {
    if (id && *id >= 0 && *id < model.vocab && std::ranges::count(stops, *id) == 0) stops.push_back(*id);
  };
  add(tokenizer.end_of_text());
  if (own_chat_template(tokenizer)) add(ChatTemplate(tokenizer).end_of_turn());
  const auto generation = checkpoint.files().find("generation_config.json");
  if (generation != checkpoint.files().end())
    std::ranges::for_each(Config::parse(generation->second, generation->first).ids("eos_token_id"), add);
  return stops;
}

/// A template may write a BOS that the tokenizer does not add.
std::vector<int32_t> named_bos(const Tokenizer& tokenizer) {
  const char* const file = "tokenizer_config.json";
  const Json token =
      Config::parse(TextDecoder(file).decode(tokenizer.files().at(file), true), file).json().value("bos_token", Json());
  const Json name = token.is_object() ? token.value("content", Json()) : token;
  return name.is_string() ? tokenizer.encode(name.get<std::string>()) : std::vector<int32_t>();
}

/// What python/weft/_gguf.py needs to know, beside the tokenizer's files.
Json gguf_job(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
  const Model model = model_of(checkpoint);
  const Json seq = checkpoint.state().value("seq", Json());
  const std::vector<int32_t> stops = gguf_stops(checkpoint, model, tokenizer), &start = tokenizer.parts().before_prompt;
  const bool chats = own_chat_template(tokenizer);
  const std::string prompt = chats ? ChatTemplate(tokenizer).render_probe(1, true).text : "";
  const std::vector<int32_t> bos = start.empty() ? named_bos(tokenizer) : start;
  Json job = {
      {"step", checkpoint.step()},
      {"config", model.config.json()},
      {"rope", rope_parameters(model.config).json()},
      {"vocab", model.vocab},
      {"context", seq.is_number_integer() ? std::max(seq.get<int64_t>(), model.max_positions) : model.max_positions},
      {"bos", !bos.empty()    ? bos[0]
              : stops.empty() ? 0
                              : stops[0]},
      // In training, a chat had only the tokens of its template.
      {"adds_bos", !start.empty() && (!chats || prompt.starts_with(tokenizer.decode(start)))},
      {"stops", stops},
      {"templates", Json::array()}};
  for (const auto& [name, source] : chats ? chat_template_files(tokenizer) : NamedFiles()) {
    job["templates"].push_back(
        {{"name", name == chat_template_name ? "default" : fs::path(name).stem().string()}, {"template", source}});
  }
  return job;
}

/// Returns the Modelfile's text.
std::string write_gguf_draft(const Checkpoint& checkpoint, const std::string& dtype, const fs::path& file,
                             const std::optional<Tokenizer>& given, const fs::path& draft) {
  const auto start_python = [&](const char* stage) {
    return PythonModule({"_gguf",
                         {draft.string(), stage},
                         "--out " + file.string(),
                         "Weft writes GGUF through llama.cpp's Python package",
                         "gguf"});
  };
  // This brings all its tokens into tokenizer.json.
  const Tokenizer tokenizer =
      (given ? *given : open_tokenizer(checkpoint.folder() / extra_files_folder)).with_tokens({});
  write_files(tokenizer.files(), draft / "tokenizer");
  Json job = gguf_job(checkpoint, tokenizer);
  job["name"] = file.stem().string();
  job["type"] = dtype == "auto" ? "bf16" : dtype;
  write_json(draft / "job.json", job);
  std::string modelfile = ollama_modelfile(file.filename(), tokenizer,
                                           job["adds_bos"] ? tokenizer.decode(tokenizer.parts().before_prompt) : "");
  if (const std::string note = start_python("check").finish(); !note.empty())
    warn(fmt::format("{}: {}", file.string(), note));

  export_checkpoint(checkpoint, dtype == "fp32" || dtype == "fp16" ? dtype : "bf16", draft / "model", given);
  const StopSignals signals("\nstopping the export\n");
  for (PythonModule python = start_python("write"); !python.next_block().empty();) {
    if (signals.received()) fail("{}: was not written, as a signal came", file.string());
  }
  File::update(draft / "model.gguf").sync();
  return modelfile;
}

}  // namespace

bool names_gguf(const fs::path& path) { return lower_case(path.extension().string()) == ".gguf"; }

fs::path export_gguf(const Checkpoint& checkpoint, const std::string& dtype, const fs::path& file,
                     const std::optional<Tokenizer>& tokenizer) {
  if (!tokenizer && !checkpoint.files().contains("tokenizer.json"))
    refuse("--out {}: GGUF needs a tokenizer, and the run had none; give --tokenizer", file.string());
  if (fs::exists(file) && !fs::is_regular_file(file))
    refuse("--out {}: exists and is not a file; move it away, or name another", file.string());
  if (file.filename().string().find_first_of("\r\n") != std::string::npos)
    refuse("--out: a Modelfile cannot name a file with a line break; name another");
  const fs::path folder = fs::absolute(file).parent_path();
  const fs::path draft = folder / fmt::format(".{}.weft-draft", file.filename().string());
  make_folder(folder);
  const FileLock lock = FileLock::wait_for(fs::path(draft).replace_extension(".weft-lock"));
  check_replaceable(file, gguf_signature);
  remove_tree(draft);
  std::string text;
  try {
    text = write_gguf_draft(checkpoint, dtype, file, tokenizer, draft);
    move_path(draft / "model.gguf", file);
  } catch (...) {
    remove_tree(draft);
    throw;
  }
  remove_tree(draft);
  fs::path modelfile = fs::path(file).replace_extension(".Modelfile");
  if (!fs::exists(modelfile)) {
    write_file(modelfile, text);
  } else if (read_file(modelfile) != text) {
    warn(fmt::format("{}: differs from the one for this export, and is kept; remove it to get a new one",
                     modelfile.string()));
  }
  return modelfile;
}

}  // namespace weft
