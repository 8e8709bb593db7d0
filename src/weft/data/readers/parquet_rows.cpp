#include "weft/data/readers/parquet_rows.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "weft/base/error.h"

namespace weft {
namespace {

/// JSON has no zero byte, so python/weft/_parquet.py puts one before what went wrong, in one short write.
constexpr char problem_mark = '\0';

std::string read_pipe(int pipe) {
  std::string block(size_t{64} << 10, '\0');
  const auto count = TEMP_FAILURE_RETRY(read(pipe, block.data(), block.size()));
  if (count < 0) fail("cannot read from pyarrow: {}", system_reason());
  block.resize(count);
  return block;
}

}  // namespace

ParquetRows::ParquetRows(fs::path path) : path_(std::move(path)) {
  const char* python = std::getenv("WEFT_PYTHON");
  if (python == nullptr || *python == '\0') {
    refuse(
        "{}: is Parquet, which Weft reads through pyarrow; install Weft's Python package with its `parquet` extra and "
        "use the `weft` command that comes with it, or convert the file to JSONL",
        path_.string());
  }
  if (!fs::is_regular_file(path_)) refuse("{}: Parquet cannot be read from a pipe; give the file", path_.string());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("{}: cannot start pyarrow: {}", path_.string(), system_reason());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  // -P keeps a folder named weft in the working directory from hiding the package.
  const std::array<const char*, 6> words = {python, "-P", "-m", "weft._parquet", path_.c_str(), nullptr};
  const int error = posix_spawnp(&process_, python, &actions, nullptr, const_cast<char* const*>(words.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  pipe_ = ends[0];
  if (error == 0) return;
  close(pipe_);
  refuse("WEFT_PYTHON={}: cannot be run: {}; name a Python that has Weft's package", python, std::strerror(error));
}

ParquetRows::~ParquetRows() {
  if (pipe_ < 0) return;
  kill(process_, SIGKILL);
  reap();
}

std::string ParquetRows::next_block() {
  if (pipe_ < 0) return {};
  std::string block = read_pipe(pipe_);
  if (const size_t mark = block.find(problem_mark); mark != std::string::npos) {
    refuse("{}: {}", path_.string(), block.substr(mark + 1) + read_pipe(pipe_));
  }
  if (block.empty() && reap() != 0) {
    refuse("{}: Python ended before the last row; check that WEFT_PYTHON names one that has Weft's package",
           path_.string());
  }
  return block;
}

int ParquetRows::reap() {
  close(std::exchange(pipe_, -1));
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(process_, &status, 0));
  return status;
}

}  // namespace weft
