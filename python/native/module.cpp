// weft._native: what must run inside Python's own process. python/weft/_native.pyi lists it.
#include "bindings.h"
#include "weft/transfer/communicator.h"

namespace weft {
namespace {

void raise_as(const char* name, const std::exception& error) {
  PyErr_SetString(pybind11::module_::import("weft").attr(name).ptr(), error.what());
}

void translate_error(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const InputError& error) {
    raise_as("InputError", error);
  } catch (const PeerError& error) {
    raise_as("PeerError", error);
  } catch (const Error& error) {
    raise_as("Error", error);
  }
}

}  // namespace
}  // namespace weft

PYBIND11_MODULE(_native, module) {
  pybind11::register_local_exception_translator(&weft::translate_error);
  weft::bind_transfers(module);
  weft::bind_models(module);
}
