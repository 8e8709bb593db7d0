#include "weft/transfer/launch_environment.h"

#include <sched.h>
#include <unistd.h>

#include <sys/stat.h>
#include <array>
#include <filesystem>
#include <fstream>
#include <random>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/base/parse_number.h"
#include "weft/transfer/net/net.h"

namespace weft {
namespace {

bool is_set(const char* name) { return !environment_variable(name).empty(); }

int number_variable(const char* name, int least, int most) {
  const std::string text = environment_variable(name);
  if (text.empty())
    refuse("{}: is not set, though the job's other variables are; set it from {} to {}", name, least, most);
  const std::optional<int> number = parse_exactly<int>(text);
  if (!number || *number < least || *number > most) {
    refuse("{}={}: is not a number from {} to {}; correct it", name, text, least, most);
  }
  return *number;
}

Launch launch_from(const char* launcher, const char* rank, const char* size, const char* local_rank) {
  Launch launch{
      .launcher = launcher, .size = number_variable(size, 1, 1 << 20), .host = environment_variable("MASTER_ADDR")};
  launch.rank = number_variable(rank, 0, launch.size - 1);
  if (is_set(local_rank)) launch.local_rank = number_variable(local_rank, 0, 1 << 20);
  if (is_set("MASTER_PORT")) launch.port = number_variable("MASTER_PORT", 1, 65535);
  return launch;
}

Launch torchrun_launch() {
  Launch launch = launch_from("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK");
  if (launch.size == 1) return launch;
  if (launch.host.empty()) refuse("MASTER_ADDR: is not set, though WORLD_SIZE is; set it to rank 0's address");
  launch.port = number_variable("MASTER_PORT", 1, 65535);
  if (environment_variable("TORCHELASTIC_USE_AGENT_STORE") == "True")
    launch.port = net::port_beside_torchrun(launch.port);
  launch.on_one_host = environment_variable("LOCAL_WORLD_SIZE") == environment_variable("WORLD_SIZE");
  launch.name = environment_variable("TORCHELASTIC_RUN_ID");
  return launch;
}

Launch srun_launch() {
  Launch launch = launch_from("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID");
  launch.on_one_host = environment_variable("SLURM_STEP_NUM_NODES") == "1";
  // Open MPI, as distributions build it, aborts in MPI_Init under Slurm's other plug-ins, such as pmi2.
  launch.has_mpi = is_set("PMIX_RANK");
  launch.name = environment_variable("SLURM_JOB_ID") + "." + environment_variable("SLURM_STEP_ID");
  if (launch.host.empty()) launch.host = first_slurm_host(environment_variable("SLURM_STEP_NODELIST"));
  if (launch.host.empty()) refuse("SLURM_STEP_NODELIST: is not set; set MASTER_ADDR to rank 0's address");
  // Below the ports that Linux hands out, and apart for the jobs that share a node.
  if (launch.port == 0) launch.port = 20000 + hash_bytes(launch.name) % 10000;
  return launch;
}

/// Whether a person has typed this command into the shell of `srun --pty` or `salloc`. That shell is a step's task, but
/// the other tasks do not run what it runs. A step that is started from it inherits SLURM_PTY_PORT, but no terminal.
bool is_typed_into_slurm_shell() {
  if (!is_set("SLURM_PTY_PORT")) return false;
  const std::optional<int> task = parse_exactly<int>(environment_variable("SLURM_TASK_PID"));
  if (!task) return true;
  std::error_code absent;
  const fs::path input = fs::read_symlink(fmt::format("/proc/{}/fd/0", *task), absent);
  // An interactive shell gives each command a process group of its own, and a script does not.
  return input.parent_path() == "/dev/pts" && getpgid(*task) != getpgrp();
}

std::string boot_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id.empty() ? host_name() : id;
}

}  // namespace

std::optional<Launch> find_launch() {
  // The innermost launcher counts: srun may start torchrun or mpirun. Batch scripts often export a WORLD_SIZE alone.
  if (is_set("WORLD_SIZE") && (is_set("RANK") || (!is_set("SLURM_PROCID") && !is_set("OMPI_COMM_WORLD_SIZE")))) {
    return torchrun_launch();
  }
  const bool open_mpi = is_set("OMPI_COMM_WORLD_SIZE");
  // A batch script has most of Slurm's variables too, but is no step.
  if (!open_mpi && !is_set("MPI_LOCALNRANKS") && is_set("SLURM_STEP_NUM_TASKS")) {
    return is_typed_into_slurm_shell() ? std::nullopt : std::optional(srun_launch());
  }
  if (!open_mpi && !is_set("PMI_SIZE")) return std::nullopt;
  Launch launch =
      open_mpi ? launch_from("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")
               : launch_from("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID");
  launch.has_mpi = true;
  return launch;
}

std::string first_slurm_host(const std::string& list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

uint64_t memory_domain() {
  std::string identity = fmt::format("{} {}", boot_id(), geteuid());
  for (const char* kind : {"pid", "net", "user"}) {
    std::error_code absent;
    identity += std::filesystem::read_symlink(std::string("/proc/self/ns/") + kind, absent).string();
  }
  return hash_bytes(identity);
}

uint64_t core_domain() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  return hash_bytes({reinterpret_cast<const char*>(&cores), sizeof cores}, hash_bytes(boot_id()));
}

std::string make_secret() {
  std::random_device random("/dev/urandom");
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string shared_secret(const fs::path& folder) {
  constexpr const char* cure = "or give all ranks one secret in WEFT_TOKEN";
  const fs::path path = folder / ".job-secret";
  std::error_code error;
  fs::create_directories(folder, error);
  // A link appears whole, and only for the first, on NFS too.
  std::string draft = path.string() + "-XXXXXX";
  if (const int descriptor = fs::exists(path, error) ? -1 : ::mkstemp(draft.data()); descriptor >= 0) {
    const bool is_written = ::dprintf(descriptor, "%s", make_secret().c_str()) > 0;
    if (::close(descriptor) == 0 && is_written) fs::create_hard_link(draft, path, error);
    fs::remove(draft, error);
  }
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) {
    refuse("{}: cannot keep the job's secret there; name a folder that all ranks share and can write, {}",
           folder.string(), cure);
  }
  if (!S_ISREG(status.st_mode) || status.st_uid != ::geteuid() || (status.st_mode & 077) != 0 || status.st_size < 32) {
    refuse("{}: is not a secret that only you can read; remove it, {}", path.string(), cure);
  }
  return read_file(path);
}

}  // namespace weft
