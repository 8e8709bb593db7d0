#pragma once

#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "weft/checkpoint/safetensors.h"

namespace weft {

inline std::vector<float> counting(int64_t count, float first = 0) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Each tensor's values count up from 0.
inline void write_counting(const fs::path& path, const std::map<std::string, Shape>& shapes, DType dtype = DType::f32) {
  SafetensorsWriter writer(path, shapes, dtype);
  for (const auto& [name, shape] : shapes) writer.write(name, shape, Box::whole(shape), counting(element_count(shape)));
  writer.finish();
}

inline std::vector<float> read_whole(const SafetensorsReader& file, const std::string& name) {
  const Shape& shape = file.float_tensor(name).shape;
  std::vector<float> values(element_count(shape));
  file.read(name, shape, Box::whole(shape), values);
  return values;
}

}  // namespace weft
