// Which of a model's layers are alike, so that a few can stand for all.
#pragma once

#include <vector>

#include "weft/models/model.h"

namespace weft {

/// Layers are of one kind if they have the same FLOPs, inputs and windows.
struct LayerKinds {
  /// Kinds count from 0, in the order in which they first come.
  std::vector<size_t> of_layer;
  size_t count = 0;
  /// In rising order: the first layer of each kind, and the second of the commonest kind if there is one.
  std::vector<int64_t> samples;
  /// The nodes of the whole forward pass, which say how long the model takes to compile.
  size_t nodes = 0;
  /// Of the hidden state that passes from layer to layer.
  int64_t width = 1;
  /// False for a model that is given as a graph.
  bool can_leave_out = true;

  int64_t layers() const { return std::ssize(of_layer); }
};

LayerKinds find_layer_kinds(const Model& model, int64_t seq);

}  // namespace weft
