// `weft --python REQUEST.json` is how the Python package runs a command. It is private to the two, which are installed
// together. python/weft/_program.py is the other end.
//
// The request has a "command", a "run_file" or null, "options" by their Python names, and the "events" to report.
// Stdout carries the command's JSON, and lines such as `@step {...}`. After each event but `@error` the run waits for a
// byte on stdin. If stdin ends instead, it saves and stops. Only these two streams reach rank 0 under every launcher.
#pragma once

#include <string>
#include <vector>

#include "command.h"

namespace weft {

void run_for_python(const std::string& request_file, const std::vector<Command>& commands);

/// Returns whether Python still listens.
bool tell_python(std::string_view event, const Json& content);

/// The text of python/weft/_options.py.
std::string python_types(const std::vector<Command>& commands);

}  // namespace weft
