#pragma once

#include <pybind11/pybind11.h>

namespace weft {

void bind_transfers(pybind11::module_& module);
void bind_models(pybind11::module_& module);

}  // namespace weft
