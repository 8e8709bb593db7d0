// What the op table leaves out: epilogues, chunks, and whether cuBLASLt gets matmuls that its fast kernels can take.
#include <cstring>

#include "cuda/library_log.h"
#include "device/op_table.h"
#include "device/reference.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/ops/activation.h"
#include "weft/ops/fused.h"
#include "weft/ops/linear.h"
#include "weft/ops/loss.h"

namespace weft {
namespace {

/// Linear, AddBias and Activate as one call, whose parts read each other's results.
class FusedLinear {
 public:
  FusedLinear(Device& device, DType type, bool bias_in_place) : device_(device) {
    const Shape shape = {rows, columns};
    const DeviceTensor x = place(random_tensor({{type, {rows, depth}}}, 0));
    const DeviceTensor weight = place(random_tensor({{type, {depth, columns}}}, 1));
    const DeviceTensor bias = place(random_tensor({{type, {columns}}}, 2));
    const DeviceTensor gemm = place(HostTensor::zeros({type, shape}));
    const DeviceTensor biased = bias_in_place ? gemm : place(HostTensor::zeros({type, shape}));
    op_.parts[0].is_internal = bias_in_place;
    call = {&op_, {x, weight, gemm, bias, biased}, {gemm, biased, place(HostTensor::zeros({type, shape}))}};
  }

  HostTensor read(const DeviceTensor& tensor) const {
    const size_t size = byte_size(tensor.dtype);
    std::vector<std::byte> bytes(tensor.size() * size);
    device_.download(bytes, tensor.data);
    HostTensor host = HostTensor::zeros({tensor.dtype, tensor.shape});
    for (size_t i = 0; i < host.values.size(); ++i) {
      float value = 0;
      std::memcpy(reinterpret_cast<std::byte*>(&value) + 4 - size, &bytes[i * size], size);
      host.values[i] = value;
    }
    return host;
  }

  /// What part `index` should give, in float64, for inputs that the caller supplies.
  HostTensor exact(size_t index, HostTensors inputs) const {
    return run_reference(
        {op_.parts[index].op.get(), std::move(inputs), {HostTensor::zeros({DType::f32, {rows, columns}})}})[0];
  }

  KernelCall call;

 private:
  static constexpr int64_t rows = 19, depth = 24, columns = 40;

  DeviceTensor place(const HostTensor& host) {
    const size_t size = byte_size(host.dtype);
    std::vector<std::byte> bytes(host.values.size() * size);
    for (size_t i = 0; i < host.values.size(); ++i) {
      const auto value = static_cast<float>(host.values[i]);
      std::memcpy(&bytes[i * size], reinterpret_cast<const std::byte*>(&value) + 4 - size, size);
    }
    std::byte* const data = memory_.emplace_back(device_.allocate(bytes.size())).get();
    device_.upload(data, bytes);
    return {data, host.dtype, host.shape(), host.box.origin, host.global_shape};
  }

  Device& device_;
  std::vector<DeviceMemory> memory_;
  Fused op_{{{std::make_shared<Linear>(1, WeightOrder::in_out), {Fused::outside, Fused::outside}, 1},
             {std::make_shared<AddBias>(1), {0, Fused::outside}, 1},
             {std::make_shared<Activate>(Activation::gelu_tanh), {1}, 1}}};
};

TEST(GpuMatmuls, TakeTheBiasAsAnEpilogueUnlessTheMatmulItselfIsKept) {
  const std::unique_ptr<Device> gpu = make_test_gpu();
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const bool in_place : {true, false}) {
      const FusedLinear fused(*gpu, type, in_place);
      const LibraryLog log;
      const Kernel kernel = gpu->prepare(fused.call);
      const DeviceMemory workspace = gpu->allocate(kernel.workspace_bytes + 1);
      kernel.launch(workspace.get());
      const auto input = [&](size_t index) { return fused.read(fused.call.inputs[index]); };
      const HostTensor gemm = fused.exact(0, {input(0), input(1)}), biased = input(4);
      if (!in_place) expect_close(input(2), gemm);
      expect_close(biased, fused.exact(1, {in_place ? gemm : input(2), input(3)}));
      expect_close(fused.read(fused.call.outputs[2]), fused.exact(2, {biased}));
      EXPECT_EQ(log.calls_of("cublasLtMatmul bias").size(), in_place && LibraryLog::is_kept() ? 1 : 0);

      KernelCall unplaced = fused.call;
      for (auto* tensors : {&unplaced.inputs, &unplaced.outputs}) {
        for (DeviceTensor& tensor : *tensors) tensor.data = nullptr;
      }
      EXPECT_EQ(gpu->prepare(unplaced).workspace_bytes, kernel.workspace_bytes);
    }
  }
}

TEST(GpuMatmuls, PadLargeMatricesWithOddRows) {
  const std::unique_ptr<Device> gpu = make_test_gpu(), cpu = make_cpu_device({.threads = 1});
  const auto check = [&](const Op& op, const Shape& a, const Shape& b, const TensorType& result, Placement placement) {
    SCOPED_TRACE(to_string(a) + " by " + to_string(b));
    HostCall call{
        &op, {random_tensor({{DType::bf16, a}}, 0), random_tensor({{DType::bf16, b}}, 1)}, {HostTensor::zeros(result)}};
    const LibraryLog log;
    const HostTensors actual = run_call(*gpu, call, placement);
    EXPECT_EQ(log.calls_of("cublasLtMatmul").empty(), !LibraryLog::is_kept());
    EXPECT_THAT(log.calls_of("cublasLtMatmul unaligned"), testing::IsEmpty());
    call.inputs[0].dtype = call.inputs[1].dtype = call.outputs[0].dtype = DType::f32;
    expect_close(actual, run_call(*cpu, call, placement));
  };
  const Linear logits(1, WeightOrder::out_in), input_gradient(1, WeightOrder::in_out);
  const LinearWeightGrad weight_gradient(1);
  for (const Placement placement : {Placement::apart, Placement::accum_input_apart, Placement::accum_input_in_place}) {
    for (const int64_t width : {8, 11}) {
      check(logits, {131, width}, {257, width}, {DType::bf16, {131, 257}}, placement);
      check(input_gradient, {131, 257}, {257, width}, {DType::bf16, {131, width}}, placement);
      check(weight_gradient, {131, 257}, {131, width}, {DType::f32, {257, width}}, placement);
    }
  }
  // Two chunks.
  check(logits, {4100, 3}, {256, 3}, {DType::bf16, {4100, 256}}, Placement::accum_input_apart);
  check(input_gradient, {4100, 256}, {256, 3}, {DType::f32, {4100, 3}}, Placement::accum_input_in_place);
  check(weight_gradient, {4100, 256}, {4100, 3}, {DType::f32, {256, 3}}, Placement::accum_input_apart);
}

HostCall loss_gradient_call(const Op& op, DType type, int64_t rows, int64_t width, int64_t vocabulary) {
  const TensorType x{type, {rows, width}}, scalar{DType::f32, {}};
  const HostTensor score = HostTensor::zeros({DType::f32, {rows}});
  return {&op,
          {random_tensor({x}, 0), random_tensor({{type, {vocabulary, width}}}, 1),
           random_tensor({{DType::i32, {rows}}, 0, static_cast<double>(vocabulary)}, 2),
           random_tensor({{DType::f32, {rows}}, 0, 1}, 3), random_tensor({scalar, 1, 2}, 4)},
          {HostTensors{HostTensor::zeros(x), HostTensor::zeros({DType::f32, {vocabulary, width}}),
                       HostTensor::zeros(scalar), score, score, score}}};
}

/// Against the CPU in f32, with the op table's bounds. Returns the calls of cuBLASLt.
std::vector<std::string> check_loss_gradient(DType type, int64_t rows, int64_t width, int64_t vocabulary) {
  const LinearCrossEntropyGrad op({.makes = HeadOp::Makes::dx_and_dhead});
  HostCall call = loss_gradient_call(op, type, rows, width, vocabulary);
  const LibraryLog log;
  const HostTensors actual = run_call(*make_test_gpu(), call, Placement::accum_input_apart);
  call.inputs[0].dtype = call.inputs[1].dtype = call.outputs[0].dtype = DType::f32;
  const HostTensors exact = run_call(*make_cpu_device({.threads = 1}), call, Placement::accum_input_apart);
  for (size_t i = 0; i < exact.size(); ++i)
    expect_close(actual[i], exact[i], type == DType::bf16 && i < 2 ? bf16_rounding : f32_tolerance);
  return log.calls_of("cublasLtMatmul");
}

TEST(GpuMatmuls, AddUpTheLossOverChunksOfRows) {
  for (const DType type : {DType::f32, DType::bf16}) {
    // Two chunks, two ranges of ids, and three matmuls for each.
    EXPECT_EQ(check_loss_gradient(type, 8200, 3, 67).size(), LibraryLog::is_kept() ? 12 : 0);
  }
}

TEST(GpuMatmuls, KeepAnOddVocabularyOnTheAlignedKernels) {
  double all = 0, unaligned = 0;
  for (const std::string& call : check_loss_gradient(DType::bf16, 5, 8, 50257)) {
    const double terms = std::stod(call.substr(call.rfind(' ')));
    all += terms;
    if (call.starts_with("cublasLtMatmul unaligned")) unaligned += terms;
  }
  EXPECT_EQ(all, LibraryLog::is_kept() ? 3 * 5 * 8 * 50257 : 0);
  EXPECT_LE(unaligned, all / 1000);
}

}  // namespace
}  // namespace weft
