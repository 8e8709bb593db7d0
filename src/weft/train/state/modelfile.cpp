#include "weft/train/state/modelfile.h"

#include <optional>
#include <vector>

#include "weft/base/error.h"
#include "weft/data/chat/chat_template.h"

namespace weft {
namespace {

/// The text before, between and after the probe's messages. Nothing unless it has them all, in order.
std::optional<std::vector<std::string>> text_around_messages(const std::string& text, int messages) {
  std::vector<std::string> pieces;
  size_t done = 0;
  for (int message = 0; message < messages; ++message) {
    const std::string content = ChatTemplate::probe_text(message);
    const size_t start = text.find(content, done);
    if (start == std::string::npos) return std::nullopt;
    pieces.push_back(text.substr(done, start - done));
    done = start + content.size();
  }
  pieces.push_back(text.substr(done));
  return pieces;
}

std::optional<std::vector<std::string>> text_around_system(const ChatTemplate& chat) {
  const Json messages = {{{"role", "system"}, {"content", ChatTemplate::probe_text(0)}},
                         {{"role", "user"}, {"content", ChatTemplate::probe_text(1)}}};
  try {
    return text_around_messages(chat.render(messages, nullptr, true).text, 2);
  } catch (const InputError&) {
    return std::nullopt;  // Some templates reject the role.
  }
}

/// Text that Go or the Modelfile would read as their own goes into a Go string.
std::string go_text(const std::string& text) {
  return text.find_first_of("{\"\r") == std::string::npos ? text : "{{ " + dump_json(text) + " }}";
}

}  // namespace

std::string ollama_modelfile(const std::string& gguf_name, const Tokenizer& tokenizer, const std::string& bos) {
  std::string file = fmt::format("FROM ./{}\n", gguf_name);
  if (!own_chat_template(tokenizer)) return file;
  const ChatTemplate chat(tokenizer);
  const auto turns = text_around_messages(chat.render_probe(3, true).text, 3);
  if (!turns) {
    warn(fmt::format("{}: its chat template leaves out turns, so its Modelfile gets no TEMPLATE", gguf_name));
    return file;
  }
  const auto opening = [&](const std::string& text) {
    return go_text(text.substr(text.starts_with(bos) ? bos.size() : 0));
  };
  // Without a place of its own, a system message leads the first prompt.
  const std::vector<std::string> system =
      text_around_system(chat).value_or(std::vector<std::string>{turns->front(), "\n\n"});
  file += R"(TEMPLATE """{{ if .System }})" + opening(system[0]) + "{{ .System }}" + go_text(system[1]);
  file += "{{ else }}" + opening(turns->front()) + "{{ end }}\n";
  file += "{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}\n";
  file += R"({{- if eq .Role "user" }}{{ .Content }}{{ if $last }})" + go_text(turns->back());
  file += "{{ else }}" + go_text(turns->at(1)) + "{{ end }}\n";
  file += R"({{- else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }})" + go_text(turns->at(2));
  file += "{{ end }}\n{{- end }}{{ end }}\"\"\"\n";
  return file;
}

}  // namespace weft
