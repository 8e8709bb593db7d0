#pragma once

#include <memory>

#include "weft/device/cpu/cpu_device.h"
#include "weft/runtime/executor.h"

namespace weft {

/// One process's share of a module, compiled and ready to run.
struct Rank {
  Rank(const Module& module, int64_t threads, Communicator& communicator)
      : program(compile_program(module, communicator.rank())),
        device(make_cpu_device({static_cast<int>(threads), communicator.rank(), communicator.size()})),
        executor(program, *device, communicator) {}

  Program program;
  std::unique_ptr<Device> device;
  Executor executor;
};

}  // namespace weft
