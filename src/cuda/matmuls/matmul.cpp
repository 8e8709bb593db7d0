#include "cuda/matmuls/matmul.h"

#include <array>
#include <numeric>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/shape.h"

namespace weft::cuda {
namespace {

void check_cublas(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt could not {}: {}", what, cublasLtGetStatusString(status));
}

struct CublasHandle {
  explicit CublasHandle(Context& /*context*/) { check_cublas(cublasLtCreate(&handle), "start"); }
  CublasHandle(const CublasHandle&) = delete;
  CublasHandle& operator=(const CublasHandle&) = delete;
  ~CublasHandle() { cublasLtDestroy(handle); }

  cublasLtHandle_t handle = nullptr;
};

/// Block scales came with cuBLASLt 12.9. They need sizes that are whole vectors.
Fp8Form fp8_form(const Gpu& gpu, const MatmulShape& shape) {
  if (!shape.rounds_to_fp8 || CUBLAS_VERSION < 120900 || shape.m % 4 != 0 || shape.n % 16 != 0) return Fp8Form::widened;
  return gpu.capability >= 100 ? Fp8Form::blackwell : Fp8Form::hopper;
}

/// Room for one rounded factor of so many rows in any form: bf16, or bytes and then their scales.
size_t rounded_factor_bytes(int64_t rows, int64_t k) { return 2 * round_up(rows, 128) * round_up(k, quantized_depth); }

/// cuBLASLt is column-major, so it is asked for resultᵀ = bᵀ · aᵀ: its A is our b, and its B our a.
struct MatmulDescriptors {
  MatmulDescriptors(MatmulShape shape, const void* bias, Fp8Form form, const void* a_scales, const void* b_scales) {
    if (shape.rounds_to_fp8) {
      // Both then lie along k, as cuBLASLt needs of fp8.
      shape.k = round_up(shape.k, quantized_depth);
      shape.a = {shape.k};
      shape.b = {shape.k, true};
    }
    check_cublas(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a matmul");
    set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{shape.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
    set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{shape.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
    if (shape.has_bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    if (form != Fp8Form::widened) {
      shape.factor_type = DType::i8;
      set_scales(form, a_scales, b_scales);
    }
    describe(a, shape.factor_type, shape.m, shape.k, shape.a);
    describe(b, shape.factor_type, shape.k, shape.n, shape.b);
    describe(result, shape.result_type, shape.m, shape.n, {shape.result_stride});
  }

  void set_scales([[maybe_unused]] Fp8Form form, const void* a_scales, const void* b_scales) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b_scales);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a_scales);
#if CUBLAS_VERSION >= 120900
    const int32_t mode =
        form == Fp8Form::hopper ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F : CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode);
#endif
  }

  template <typename Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check_cublas(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof value), "describe a matmul");
  }

  static void describe(cublasLtMatrixLayoutOpaque_t& layout, DType type, int64_t rows, int64_t columns,
                       FactorLayout stored) {
    if (stored.transposed) std::swap(rows, columns);
    const cudaDataType element = type == DType::i8 ? CUDA_R_8F_E4M3 : type == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
    check_cublas(cublasLtMatrixLayoutInit(&layout, element, columns, rows, stored.stride), "describe a matrix");
  }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a{}, b{}, result{};
};

}  // namespace

Matmul::Matmul(Context& context, const MatmulShape& shape, size_t workspace_limit)
    : context_(&context),
      handle_(context.shared<CublasHandle>().handle),
      shape_(shape),
      form_(fp8_form(context.gpu, shape)) {
  if (shape.m == 0 || shape.n == 0 || shape.k == 0) return;
  if (shape.rounds_to_fp8 && form_ == Fp8Form::widened) {
    context.slow_paths.insert(
        "some fp8 matmuls run at bf16's speed, since block scales need cuBLASLt 12.9, a multiple of 4 tokens and a "
        "multiple of 16 columns");
  }
  cublasLtMatmulPreferenceOpaque_t preference{};
  check_cublas(cublasLtMatmulPreferenceInit(&preference), "take preferences");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
                 "take preferences");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_limit});
  // Where k is split, the other schemes round each part to the result's type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  const auto alignment = [&](DType type) {
    return static_cast<uint32_t>(std::gcd(64, shape.offset_unit * static_cast<int64_t>(byte_size(type))));
  };
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(shape.factor_type));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(shape.factor_type));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(shape.result_type));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(shape.result_type));
  // The search reads only the alignment of the bias's address. The real one might be better aligned by chance.
  const auto* const any_bias =
      reinterpret_cast<const void*>(uintptr_t{alignment(shape.result_type)});    // NOLINT(*-int-to-ptr)
  const auto* const any_scales = reinterpret_cast<const void*>(uintptr_t{256});  // NOLINT(*-int-to-ptr)
  MatmulDescriptors described(shape, any_bias, form_, any_scales, any_scales);
  int found = 0;
  check_cublas(cublasLtMatmulAlgoGetHeuristic(handle_, &described.operation, &described.b, &described.a,
                                              &described.result, &described.result, &preference, 1, &choice_, &found),
               "choose an algorithm");
  if (found == 0 || choice_.state != CUBLAS_STATUS_SUCCESS) {
    fail("cuBLASLt has no algorithm for {}[{}, {}] times [{}, {}]", to_string(shape.factor_type), shape.m, shape.k,
         shape.k, shape.n);
  }
}

size_t Matmul::rounded_bytes(const MatmulShape& shape) {
  return shape.rounds_to_fp8 ? rounded_factor_bytes(shape.m, shape.k) + rounded_factor_bytes(shape.n, shape.k) : 0;
}

void Matmul::run(const MatmulData& data, std::byte* workspace) const {
  if (shape_.m == 0 || shape_.n == 0) return;
  if (shape_.k == 0) return run_without_terms(data);
  std::array<const std::byte*, 2> factors{data.a, data.b}, scales{};
  for (size_t side = 0; shape_.rounds_to_fp8 && side < 2; ++side) {
    const FactorLayout& layout = side == 0 ? shape_.a : shape_.b;
    const int64_t rows = side == 0 ? shape_.m : shape_.n;
    const bool lies_along_k = layout.transposed == (side == 1);
    const size_t bytes = rounded_factor_bytes(rows, shape_.k);
    std::byte* const own_scales = workspace + bytes / 2;
    // The rows that pad a tile of scales must be zero.
    if (form_ == Fp8Form::blackwell)
      check(cudaMemsetAsync(own_scales, 0, bytes / 64, context_->stream), "clearing scales");
    cuda::run(Fp8Rounding{{const_cast<std::byte*>(factors[side]), true},
                          rows,
                          shape_.k,
                          lies_along_k ? layout.stride : 1,
                          lies_along_k ? 1 : layout.stride,
                          form_,
                          workspace,
                          own_scales},
              context_->stream);
    scales[side] = own_scales;
    factors[side] = std::exchange(workspace, workspace + bytes);
  }
  MatmulDescriptors described(shape_, data.bias, form_, scales[0], scales[1]);
  const float alpha = 1, beta = data.accum_input != nullptr ? 1 : 0;
  check_cublas(cublasLtMatmul(handle_, &described.operation, &alpha, factors[1], &described.b, factors[0], &described.a,
                              &beta, data.accum_input != nullptr ? data.accum_input : data.result, &described.result,
                              data.result, &described.result, &choice_.algo,
                              choice_.workspaceSize > 0 ? workspace : nullptr, choice_.workspaceSize, context_->stream),
               "multiply");
}

// Only a dense result can have no terms.
void Matmul::run_without_terms(const MatmulData& data) const {
  const size_t bytes = shape_.m * shape_.n * byte_size(shape_.result_type);
  if (data.accum_input == nullptr) {
    check(cudaMemsetAsync(data.result, 0, bytes, context_->stream), "clearing an empty sum");
  } else if (data.accum_input != data.result) {
    check(cudaMemcpyAsync(data.result, data.accum_input, bytes, cudaMemcpyDeviceToDevice, context_->stream),
          "copying C");
  }
}

}  // namespace weft::cuda
