#pragma once

#include <cstdint>
#include <string>

#include "weft/base/file.h"
#include "weft/compile/module.h"

namespace weft {

/// What this process could take without swapping or meeting a control group's limit. `root` is "/".
uint64_t available_memory(const fs::path& root = "/");

/// What this process holds now, and the most that it has held.
uint64_t resident_bytes();
uint64_t peak_resident_bytes();

/// Roughly what all the job's processes need together.
uint64_t job_bytes(const Pipeline& pipeline);

/// Refuses a job that needs more than is available.
void check_fit(const std::string& model, uint64_t needed_bytes, std::string_view cure);

}  // namespace weft
