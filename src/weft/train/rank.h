#pragma once

#include <memory>

#include "weft/device/cpu/cpu_device.h"
#include "weft/runtime/executor.h"

namespace weft {

/// One process's share of a pipeline, compiled and ready to run.
struct Rank {
  Rank(const Pipeline& pipeline, int64_t threads, Communicator& communicator, const Mailboxes* mailboxes = nullptr)
      : module(pipeline.modules[communicator.rank() / pipeline.mesh_size()]),
        program(compile_program(module, communicator.rank() % pipeline.mesh_size())),
        device(make_cpu_device({static_cast<int>(threads), communicator.rank(), communicator.size()})),
        executor(program, *device, communicator, mailboxes) {}

  const Module& module;
  Program program;
  std::unique_ptr<Device> device;
  Executor executor;
};

/// Every rank gives one value, and gets all of them in rank order.
template <typename Value>
std::vector<Value> gather_values(const Value& own, Communicator& communicator) {
  ExchangeSpec spec{.dtype = DType::i8};
  for (int rank = 0; rank < communicator.size(); ++rank) {
    spec.ranks.push_back(rank);
    spec.sources.push_back({{rank, 0}, {1, sizeof(Value)}});
    spec.destinations.push_back(Box::whole({communicator.size(), sizeof(Value)}));
  }
  std::vector<Value> all(communicator.size());
  communicator.run(Exchange(spec, communicator.rank()), &own, all.data());
  return all;
}

}  // namespace weft
