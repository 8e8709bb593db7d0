#include "weft/base/python_module.h"

#include "weft/base/environment.h"
#include "weft/base/error.h"

namespace weft {
namespace {

std::vector<std::string> module_command(const PythonModule::Task& task) {
  if (!has_python()) {
    refuse("{}: {}; install Weft's Python package with its `{}` extra, and use the `weft` command that comes with it",
           task.place, task.need, task.extra);
  }
  // -P keeps a folder named weft in the working directory from hiding the package.
  std::vector<std::string> words = {environment_variable("WEFT_PYTHON"), "-P", "-m", "weft." + task.module};
  words.insert(words.end(), task.arguments.begin(), task.arguments.end());
  return words;
}

}  // namespace

bool has_python() { return !environment_variable("WEFT_PYTHON").empty(); }

PythonModule::PythonModule(const Task& task)
    : place_(task.place), process_(module_command(task), "have WEFT_PYTHON name a Python that has Weft's package") {}

std::string PythonModule::next_block() {
  std::string block = process_.receive();
  // Its output has no zero byte, so one stands before what went wrong, in one short write.
  if (const size_t mark = block.find('\0'); mark != std::string::npos)
    refuse("{}: {}", place_, block.substr(mark + 1) + process_.receive());
  if (block.empty() && !process_.succeeds())
    refuse("{}: Python ended before it was done; check that WEFT_PYTHON names one that has Weft's package", place_);
  return block;
}

std::string PythonModule::finish(std::string_view input) {
  process_.send(input);
  process_.end_input();
  std::string output;
  for (std::string block; !(block = next_block()).empty();) output += block;
  return output;
}

}  // namespace weft
