#include "weft/checkpoint/hub_settings.h"

#include <pwd.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {
namespace {

using VariableNames = std::initializer_list<const char*>;

/// The value of the first of the variables that is set and not empty.
std::string first_variable(VariableNames names, const std::string& otherwise = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

bool flag_variable(VariableNames names) {
  const std::string value = lower_case(first_variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path path_variable(VariableNames names, const fs::path& otherwise) {
  const std::string path = first_variable(names, otherwise);
  if (path != "~" && !path.starts_with("~/")) return path;
  if (const std::string home = first_variable({"HOME"}); !home.empty()) return home + path.substr(1);
  const passwd* user = getpwuid(getuid());
  if (user == nullptr) refuse("cannot find the home folder for the Hugging Face cache; set HF_HOME");
  return user->pw_dir + path.substr(1);
}

long seconds_variable(const char* name) {
  const std::string text = first_variable({name}, "10");
  long seconds = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end || seconds < 0) {
    refuse("{}={}: is not a whole number of seconds; correct it or unset it", name, text);
  }
  return seconds;
}

std::string find_token(const fs::path& home) {
  if (flag_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  if (token.empty() && access(file.c_str(), R_OK) == 0) token = read_text(file);
  std::erase_if(token, [](unsigned char letter) { return letter <= ' '; });
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path home = path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  std::string endpoint = first_variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return {.endpoint = endpoint,
          .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
          .token = find_token(home),
          .offline = flag_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
          .metadata_timeout_s = seconds_variable("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout_s = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT"),
          .ca_file = first_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
          .ca_folder = first_variable({"SSL_CERT_DIR"})};
}

}  // namespace weft
