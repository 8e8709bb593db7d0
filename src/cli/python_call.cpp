#include "python_call.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "observed_train.h"
#include "weft/base/error.h"
#include "weft/config/option_hints.h"
#include "weft/config/run_file.h"

namespace weft {
namespace {

class PythonCallbacks final : public RunObserver {
 public:
  explicit PythonCallbacks(std::vector<std::string> events) : events_(std::move(events)) {}

  void after_record(const Json& record) override {
    call_back(record.contains("val_loss") ? "validation" : "step", record);
  }
  bool wants_stop() const override { return stops_; }

 private:
  void call_back(const std::string& event, const Json& record) {
    if (stops_ || std::ranges::count(events_, event) == 0) return;
    char answer = 0;
    stops_ = !tell_python(event, record) || TEMP_FAILURE_RETRY(read(STDIN_FILENO, &answer, 1)) != 1;
  }

  std::vector<std::string> events_;
  bool stops_ = false;
};

Command command_for(const Json& request, const std::vector<Command>& commands) {
  const auto name = request.at("command").get<std::string>();
  const auto events = request.at("events").get<std::vector<std::string>>();
  if (name == "train") {
    return observed_train_command([events](const RunView& run) {
      return run.communicator.rank() == 0 ? std::make_unique<PythonCallbacks>(events) : nullptr;
    });
  }
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) fail("this Weft has no command {}; install the package again", name);
  return *command;
}

std::vector<std::string> words_of(const Json& value, const std::string& name) {
  for (const Json& item : value) {
    if (value.is_object() || item.is_structured() || item.is_null()) {
      refuse("{}: cannot be {:.80}; give a number, text, a path, a bool or a list of those", name, dump_json(value));
    }
  }
  return value_words(value);
}

void set_from_python(const Command& command, const Json& request) {
  if (const Json& file = request.at("run_file"); !file.is_null()) {
    if (!file.is_string()) refuse("run_file: cannot be {:.80}; give a path", dump_json(file));
    read_run_file(file.get<std::string>(), command.options);
  }
  for (const auto& item : request.at("options").items()) {
    const std::string& name = item.key();
    const auto option = std::ranges::find(command.options, name, &Option::key);
    if (option == command.options.end()) refuse_unknown_option(command.options, name, command.name, Spelling::python);
    const bool is_dict = option->has_pairs && item.value().is_object();
    option->set(is_dict ? value_words(item.value()) : words_of(item.value(), name), name);
  }
  for (const Option& option : command.options) {
    if (option.required && !option.is_set()) refuse("{}: is missing. {}", option.key(), option.help);
  }
}

}  // namespace

bool tell_python(std::string_view event, const Json& content) {
  const std::string line = fmt::format("@{} {}\n", event, dump_json(content));
  return std::fputs(line.c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
}

void run_for_python(const std::string& request_file, const std::vector<Command>& commands) {
  // A run whose Python is gone saves and ends.
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  std::signal(SIGPIPE, SIG_IGN);
  const Json request = read_json(request_file);
  const Command command = command_for(request, commands);
  set_from_python(command, request);
  command.run(true);
}

}  // namespace weft
