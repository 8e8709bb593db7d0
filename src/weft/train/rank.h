#pragma once

#include <memory>

#include "weft/device/cpu/cpu_device.h"
#include "weft/runtime/executor.h"
#include "weft/transfer/gather.h"

namespace weft {

/// One process's share of a pipeline, compiled and ready to run.
struct Rank {
  Rank(const Pipeline& pipeline, int64_t threads, Communicator& communicator,
       std::unique_ptr<Device> given_device = nullptr)
      : module(pipeline.modules[communicator.rank() / pipeline.mesh_size()]),
        program(compile_program(module, communicator.rank() % pipeline.mesh_size())),
        device(given_device ? std::move(given_device)
                            : make_cpu_device({static_cast<int>(threads), communicator.topology().core_place,
                                               communicator.topology().core_sharers})),
        executor(program, *device, communicator) {}

  const Module& module;
  Program program;
  std::unique_ptr<Device> device;
  Executor executor;
};

}  // namespace weft
