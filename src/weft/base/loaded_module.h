// Weft's optional parts are shared objects that are loaded when a job needs them, so that one build runs on machines
// without the libraries that they use.
#pragma once

#include <filesystem>
#include <string_view>

namespace weft {

/// The file of this name beside this code, in a build or an installation. Otherwise the bare name, for which the
/// system's loader searches.
std::filesystem::path find_module(std::string_view name);

enum class ModuleSymbols : bool { hidden, global };

/// Loads the module for good, and returns the address of its entry. Refuses with "cannot load `what`: why; `cure`".
void* load_module(const std::filesystem::path& file, const char* entry, ModuleSymbols symbols, std::string_view what,
                  std::string_view cure);

}  // namespace weft
