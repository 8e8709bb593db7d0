#include "weft/train/job/gpus.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "weft/base/error.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/device/cuda/cuda_device.h"
#include "weft/ops/attention.h"
#include "weft/ops/fused.h"
#include "weft/ops/linear.h"
#include "weft/plan/machine_file.h"
#include "weft/runtime/transfers.h"
#include "weft/train/job/memory.h"
#include "weft/transfer/launch_environment.h"

namespace weft {
namespace {

constexpr uint64_t gibibyte = 1 << 30;
constexpr uint64_t driver_bytes = 3 * gibibyte / 2, group_bytes = gibibyte / 2, least_workspace = gibibyte;

int gpu_index(const Communicator& communicator) {
  const std::vector<std::string>& hosts = communicator.topology().host_names;
  const auto own = hosts.begin() + communicator.rank();
  int64_t place = std::count(hosts.begin(), own, *own);
  // Containers on one host may each have a host name of their own, and only the launcher knows better.
  if (const std::optional<Launch> launch = find_launch(); launch && launch->size == communicator.size()) {
    place = launch->local_rank.value_or(place);
  }
  const auto index = static_cast<int>(place % std::ssize(visible_gpus()));
  check_gpu(index);
  return index;
}

void check_precision(const InputConfig& config, const GpuInfo& gpu) {
  if (config.precision != "fp8" || gpu.capability >= 90) return;
  refuse("--precision fp8: needs a GPU from Hopper on, which the {} is not; give bf16", gpu.name.data());
}

uint64_t workspace_allowance(const Instruction& instruction) {
  constexpr uint64_t copies_in_attention = 4;
  const auto* fused = instruction.as<Fused>();
  if (const auto* matmul =
          dynamic_cast<const MatmulOp*>((fused != nullptr ? fused->parts[0].op : instruction.op).get());
      matmul != nullptr && matmul->quantization != Quantization::none) {
    return std::max(least_workspace, gibibyte / 8 + instruction.inputs[0].bytes() + instruction.inputs[1].bytes());
  }
  if (instruction.as<AttentionOp>() == nullptr) return least_workspace;
  const Box& q = instruction.inputs[attention_input::q].box;
  return score_room_bytes(q.shape[1], instruction.inputs[attention_input::k].box.shape[1]) +
         copies_in_attention * sizeof(float) * q.size();
}

/// A transfer packs its buffers only if it cuts another dimension than the first.
uint64_t staging_allowance(const Instruction& transfer) {
  const Operand& from = transfer.inputs[0];
  const Operand& to = transfer.outputs[0];
  const Shape& shape = from.box.shape;
  const bool packs = !shape.empty() && !std::equal(shape.begin() + 1, shape.end(), to.box.shape.begin() + 1);
  return packs ? from.bytes() + to.bytes() : 0;
}

}  // namespace

void claim_local_gpus(TrainConfig& config) {
  const int64_t visible = std::ssize(visible_gpus());
  const int64_t model_ranks = config.tp * config.pp * config.cp;
  if (!config.ranks && !config.dp) {
    const int64_t least = model_ranks * config.least_dp();
    config.ranks = std::max<int64_t>(1, visible / least) * least;
  }
  const int64_t ranks = config.ranks ? *config.ranks : *config.dp * model_ranks;
  if (ranks > visible) {
    refuse(
        "--device cuda: each of {} ranks needs a GPU, but this machine shows {}; use fewer ranks, name more in "
        "CUDA_VISIBLE_DEVICES, or span hosts with mpirun, srun or torchrun",
        ranks, visible);
  }
  for (int index = 0; index < ranks; ++index) {
    check_gpu(index);
    check_precision(config, visible_gpus()[index]);
  }
}

const GpuInfo& gpu_of_rank(const Communicator& communicator) { return visible_gpus()[gpu_index(communicator)]; }

uint64_t local_gpu_bytes(int64_t count) {
  const std::span gpus = std::span(visible_gpus()).first(std::min<size_t>(count, visible_gpus().size()));
  return std::ranges::min(gpus, {}, &GpuInfo::memory_bytes).memory_bytes;
}

uint64_t gpu_bytes(const TrainConfig& config) {
  return config.joined_free_bytes ? *config.joined_free_bytes / *config.ranks : local_gpu_bytes(*config.ranks);
}

Machine gpu_machine(const TrainConfig& config) {
  const GpuInfo& gpu = visible_gpus().front();
  const std::string nearest = gpu.capability < 90 ? "a100" : "h100";
  Machine machine = parse_machine(*shipped_machine_text(nearest), nearest);
  const double peak_flops = config.precision == "fp32" ? gpu.f32_flops : gpu.bf16_flops;
  for (const char* family : {"matmul", "attention"}) machine.kernels.at(family).rate *= peak_flops / machine.peak_flops;
  machine.name = "local";
  machine.fitted = false;
  machine.precision = precision_name(config.compiled_precision());
  machine.peak_flops = peak_flops;
  machine.memory_bytes = static_cast<double>(gpu_bytes(config));
  machine.reserved_bytes = 0;
  machine.host_memory_bytes = static_cast<double>(available_memory());
  machine.ranks_per_host = config.joined_neighbours.value_or(std::ssize(visible_gpus()));
  return machine;
}

uint64_t gpu_library_bytes(const Program& program) {
  return driver_bytes + linked_groups(program).size() * group_bytes;
}

uint64_t least_gpu_allowances() { return driver_bytes + group_bytes + least_workspace; }

MemoryUse gpu_memory_use(const Pipeline& pipeline, const Program& program) {
  uint64_t workspace = 0;
  std::map<std::vector<int>, uint64_t> stagings;
  for (const auto& [name, instructions] : program.graphs) {
    for (const Instruction& instruction : instructions) {
      if (instruction.is_kernel()) workspace = std::max(workspace, workspace_allowance(instruction));
      const std::vector<int> group = program.group_of(instruction);
      if (!group.empty()) stagings[group] = std::max(stagings[group], staging_allowance(instruction));
    }
  }
  MemoryUse use = arena_use(pipeline.modules[program.pipeline_rank], program);
  for (const auto& [group, bytes] : stagings) use.buffers += bytes;
  use.buffers += workspace + used_p2p_buffer_bytes(pipeline, program);
  use.program = gpu_library_bytes(program);
  return use;
}

std::unique_ptr<Device> open_cpu(const InputConfig& config, const Communicator& communicator) {
  const Topology& topology = communicator.topology();
  return make_cpu_device({.threads = static_cast<int>(config.threads.value_or(0)),
                          .local_rank = topology.core_place,
                          .local_ranks = topology.core_sharers,
                          .exact = config.exact});
}

std::unique_ptr<Device> open_device(const InputConfig& config, const Communicator& communicator) {
  if (config.on_gpu()) {
    check_precision(config, gpu_of_rank(communicator));
    return make_cuda_device(gpu_index(communicator));
  }
  return open_cpu(config, communicator);
}

}  // namespace weft
