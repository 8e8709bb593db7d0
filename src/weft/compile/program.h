// A Program is all that one rank does, as plain data: instructions with local shapes and offsets into one arena.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/compile/module.h"

namespace weft {

/// This rank's part of a tensor, and where it lies in the arena.
struct Operand {
  TensorType global;
  Box box;
  size_t offset = 0;

  size_t bytes() const { return byte_size(global.dtype) * box.size(); }
};

/// A tensor that is added to a result as it is written.
struct Addend {
  size_t offset = 0;
  /// The first run of an accumulation leaves it out, which spares clearing the accumulator.
  bool opens_accumulator = false;
};

/// A transfer if the op is a Collective; otherwise a kernel.
struct Instruction {
  std::shared_ptr<const Op> op;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<std::optional<Addend>> addends;  // one for each output
  Place place;
};

struct Program {
  Mesh mesh;
  int rank = 0;
  /// They lie at the start of the arena. The blocks, of which one runs at a time, share the rest.
  std::map<std::string, Operand> buffers;
  std::map<std::string, std::vector<Instruction>> blocks;
  size_t arena_bytes = 0;
  /// The most that is in use at once. The arena is larger by what is lost to gaps.
  size_t live_bytes = 0;
};

/// Pure: it needs no weights and no device.
Program compile_program(const Module& module, int rank);

}  // namespace weft
