#include "cuda/attention/cudnn_graph.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft::cuda {
namespace {

enum class TensorHome : uint8_t { device, host, kernel };

CudnnTensor describe_tensor(int64_t id, cudnnDataType_t type, const CudnnDims& sizes, const CudnnDims& strides,
                            TensorHome home) {
  CudnnDescriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, sizes.size(), sizes.data())
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides.size(), strides.data())
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, CudnnGraph::alignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, home == TensorHome::kernel)
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, home == TensorHome::host);
  return {tensor.finalize(), sizes, strides};
}

CudnnDescriptor pointwise_settings(cudnnPointwiseMode_t mode, cudnnDataType_t arithmetic) {
  return CudnnDescriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, arithmetic);
}

bool changes_results(const CudnnDescriptor& configuration) {
  const CudnnDescriptor engine =
      configuration.read_descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data()));
  return std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) > 0;
}

std::vector<CudnnDescriptor> ranked_engines(CudnnDescriptor& graph, CudnnDescriptor& search) {
  constexpr size_t most = 8;
  search.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.finalize())
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
  const cudnnStatus_t status = cudnnBackendFinalize(search.get());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return {};
  check_cudnn(status, "look for engines");
  std::vector<CudnnDescriptor> found =
      search.read_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, most);
  std::erase_if(found, changes_results);
  return found;
}

}  // namespace

void check_cudnn(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size());
  fail("cuDNN could not {}: {} {}", what, cudnnGetErrorString(status), reason.data());
}

CudnnDescriptor::State::~State() {
  if (raw != nullptr) cudnnBackendDestroyDescriptor(raw);
}

CudnnDescriptor::CudnnDescriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  check_cudnn(cudnnBackendCreateDescriptor(type, &state_->raw), "make a descriptor");
}

CudnnDescriptor& CudnnDescriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t count,
                                      const void* values) {
  check_cudnn(cudnnBackendSetAttribute(get(), name, type, static_cast<int64_t>(count), values), "set an attribute");
  return *this;
}

CudnnDescriptor& CudnnDescriptor::set(cudnnBackendAttributeName_t name, std::span<const CudnnDescriptor> others) {
  std::vector<cudnnBackendDescriptor_t> raw;
  for (const CudnnDescriptor& other : others) raw.push_back(state_->needed.emplace_back(other).get());
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw.size(), raw.data());
}

CudnnDescriptor& CudnnDescriptor::finalize() {
  check_cudnn(cudnnBackendFinalize(get()), "finalize a descriptor");
  return *this;
}

int64_t CudnnDescriptor::read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t room,
                              void* values) const {
  int64_t count = 0;
  check_cudnn(cudnnBackendGetAttribute(get(), name, type, static_cast<int64_t>(room), &count, values),
              "read an attribute");
  return std::min(count, static_cast<int64_t>(room));
}

int64_t CudnnDescriptor::read_number(cudnnBackendAttributeName_t name) const {
  int64_t number = 0;
  read(name, CUDNN_TYPE_INT64, 1, &number);
  return number;
}

std::vector<CudnnDescriptor> CudnnDescriptor::read_descriptors(cudnnBackendAttributeName_t name,
                                                               cudnnBackendDescriptorType_t type, size_t most) const {
  std::vector<CudnnDescriptor> found;
  std::vector<cudnnBackendDescriptor_t> raw;
  while (found.size() < most) {
    raw.push_back(found.emplace_back(type).get());
    found.back().state_->needed.push_back(*this);
  }
  found.erase(found.begin() + read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, raw.data()), found.end());
  return found;
}

CudnnTensor CudnnGraph::stored(int64_t id, cudnnDataType_t type, const CudnnDims& sizes, const CudnnDims& strides) {
  return describe_tensor(id, type, sizes, strides, TensorHome::device);
}

CudnnTensor CudnnGraph::scalar(int64_t id) {
  return describe_tensor(id, CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1}, TensorHome::host);
}

CudnnTensor CudnnGraph::inner(const CudnnDims& sizes, cudnnDataType_t type) {
  const CudnnDims strides = {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1};
  return describe_tensor(next_id_++, type, sizes, strides, TensorHome::kernel);
}

CudnnTensor CudnnGraph::add_pointwise(CudnnDescriptor& settings, const std::vector<CudnnTensor>& inputs,
                                      CudnnTensor result) {
  constexpr std::array ports = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  CudnnDescriptor& operation = operations_.emplace_back(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings.finalize());
  for (size_t i = 0; i < inputs.size(); ++i) operation.set(ports.at(i), inputs[i].descriptor);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor).finalize();
  return result;
}

CudnnTensor CudnnGraph::map(cudnnPointwiseMode_t mode, const std::vector<CudnnTensor>& inputs,
                            const std::optional<CudnnTensor>& result, cudnnDataType_t arithmetic) {
  CudnnDescriptor settings = pointwise_settings(mode, arithmetic);
  return add_pointwise(settings, inputs, result ? *result : inner(inputs[0].sizes, arithmetic));
}

CudnnTensor CudnnGraph::indices(const CudnnTensor& like, int64_t axis) {
  CudnnDescriptor settings = pointwise_settings(CUDNN_POINTWISE_GEN_INDEX, CUDNN_DATA_FLOAT);
  settings.set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis);
  return add_pointwise(settings, {like}, inner(like.sizes, CUDNN_DATA_INT32));
}

CudnnTensor CudnnGraph::multiply(const CudnnTensor& a, const CudnnTensor& b, const std::optional<CudnnTensor>& result) {
  CudnnTensor c = result ? *result : inner({a.sizes[0], a.sizes[1], a.sizes[2], b.sizes[3]});
  CudnnDescriptor settings(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  settings.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT).finalize();
  operations_.emplace_back(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, c.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings)
      .finalize();
  return c;
}

CudnnTensor CudnnGraph::reduce(cudnnReduceTensorOp_t how, const CudnnTensor& x,
                               const std::optional<CudnnTensor>& result) {
  CudnnTensor y = result ? *result : inner({x.sizes[0], x.sizes[1], x.sizes[2], 1});
  CudnnDescriptor settings(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  settings.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, how)
      .finalize();
  operations_.emplace_back(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y.descriptor)
      .finalize();
  return y;
}

CudnnTensor CudnnGraph::transpose(const CudnnTensor& x) {
  const auto swapped = [](const CudnnDims& dims) { return CudnnDims{dims[0], dims[1], dims[3], dims[2]}; };
  CudnnTensor y =
      describe_tensor(next_id_++, CUDNN_DATA_BFLOAT16, swapped(x.sizes), swapped(x.strides), TensorHome::kernel);
  operations_.emplace_back(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
      .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y.descriptor)
      .finalize();
  return y;
}

std::vector<CudnnDescriptor> CudnnGraph::engines(cudnnHandle_t handle) const {
  CudnnDescriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR), search(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  return ranked_engines(graph, search);
}

std::vector<CudnnDescriptor> CudnnGraph::engines(const CudnnDescriptor& device_properties) const {
  CudnnDescriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR), search(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_);
  search.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, device_properties);
  return ranked_engines(graph, search);
}

}  // namespace weft::cuda
