// cuBLASLt stores by columns, so it computes the output's transpose: b' a'.

#include "backends/cuda/cublas.h"

#include <cublasLt.h>

#include <algorithm>
#include <memory>

#include "backends/cuda/kernels/addressing.h"

namespace ranvier::backends::cuda {
namespace {

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail_device("cuBLASLt failed: ", cublasLtGetStatusString(status));
}

struct CublasHandle {
  cublasLtHandle_t handle = nullptr;

  CublasHandle() { check_cublas(cublasLtCreate(&handle)); }
};

cudaDataType_t cuda_type(DataType type) {
  if (type == DataType::float32) return CUDA_R_32F;
  return type == DataType::float16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// Whether dimension `inner` of (batch, rows, columns) is dense, and the other does not overlap it.
bool is_dense_along(const TensorDesc& desc, int inner) {
  const int outer = 3 - inner;
  return (desc.size(inner) == 1 || desc.stride(inner) == 1) &&
         (desc.size(outer) == 1 || desc.stride(outer) >= desc.size(inner));
}

template <class Object, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Object*, Attribute, const void*, std::size_t), Object& object,
         Attribute attribute, const Value& value) {
  check_cublas(setter(&object, attribute, static_cast<const void*>(&value), sizeof(value)));
}

cublasLtMatrixLayoutOpaque_t layout_of(const TensorDesc& desc) {
  const int inner = is_dense_along(desc, 2) ? 2 : 1;
  const int outer = 3 - inner;
  cublasLtMatrixLayoutOpaque_t layout{};
  check_cublas(
      cublasLtMatrixLayoutInit(&layout, cuda_type(desc.type()), desc.size(inner), desc.size(outer),
                               desc.size(outer) == 1 ? desc.size(inner) : desc.stride(outer)));
  if (desc.size(0) > 1) {
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<std::int32_t>(desc.size(0)));
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        desc.stride(0));
  }
  return layout;
}

cublasLtMatmulDescOpaque_t describe(const BatchedProduct& product) {
  const bool rounds = product.precision != Precision::full && product.a.type() == DataType::float32;
  cublasLtMatmulDescOpaque_t description{};
  check_cublas(cublasLtMatmulDescInit(
      &description, rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const auto transposition = [](const Operand& operand) {
    return is_dense_along(operand.desc, 2) ? CUBLAS_OP_N : CUBLAS_OP_T;
  };
  set(cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_TRANSA,
      transposition(product.b));
  set(cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_TRANSB,
      transposition(product.a));
  if (product.bias.present())
    set(cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_EPILOGUE,
        CUBLASLT_EPILOGUE_BIAS);
  return description;
}

cublasLtMatmulPreferenceOpaque_t preference() {
  constexpr std::uint64_t most_workspace = 32 << 20;
  cublasLtMatmulPreferenceOpaque_t result{};
  check_cublas(cublasLtMatmulPreferenceInit(&result));
  set(cublasLtMatmulPreferenceSetAttribute, result, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      most_workspace);
  // Parts of a sum are added in float32, and in a fixed order.
  set(cublasLtMatmulPreferenceSetAttribute, result, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    set(cublasLtMatmulPreferenceSetAttribute, result, operand, std::uint32_t{vector_bytes});
  return result;
}

struct CublasStage {
  cublasLtHandle_t handle;
  cublasLtMatmulDescOpaque_t description;
  cublasLtMatrixLayoutOpaque_t a_layout;
  cublasLtMatrixLayoutOpaque_t b_layout;
  cublasLtMatrixLayoutOpaque_t output_layout;
  cublasLtMatmulHeuristicResult_t kernel{};
  Place a;
  Place b;
  Place output;
  Place bias;
  Place residual;
  Place workspace{};
  float residual_scale;

  void operator()(const Frame& frame) const {
    CublasStage own = *this;  // The description holds a pointer, and other threads may be running.
    if (const void* row = frame[bias])
      set(cublasLtMatmulDescSetAttribute, own.description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, row);
    const float one = 1;
    check_cublas(cublasLtMatmul(handle, &own.description, &one, frame[b], &own.b_layout, frame[a],
                                &own.a_layout, &residual_scale, frame[residual], &own.output_layout,
                                frame[output], &own.output_layout, &kernel.algo, frame[workspace],
                                kernel.workspaceSize, frame.stream()));
  }
};

}  // namespace

bool BatchedProduct::is_matrix(const TensorDesc& desc, bool may_transpose) {
  constexpr Index most = std::numeric_limits<std::int32_t>::max();
  const auto fits = [&](int dim) { return desc.size(dim) == 1 || desc.stride(dim) <= most; };
  return (desc.size(0) == 1 || desc.stride(0) >= 0) && fits(1) && fits(2) &&
         (is_dense_along(desc, 2) || (may_transpose && is_dense_along(desc, 1)));
}

bool BatchedProduct::add_to(Pipeline& pipeline) const {
  if (std::max(std::ranges::max(output.shape()), a.desc.size(2)) >
      std::numeric_limits<std::int32_t>::max())
    return false;
  const bool adds = fusion.residual.present();
  CublasStage stage{.handle = handle_for<CublasHandle>(pipeline.problem().device).handle,
                    .description = describe(*this),
                    .a_layout = layout_of(a.desc),
                    .b_layout = layout_of(b.desc),
                    .output_layout = layout_of(output.desc),
                    .a = a.place,
                    .b = b.place,
                    .output = output.place,
                    .bias = bias.place,
                    .residual = adds ? fusion.residual.place : output.place,
                    .residual_scale = adds ? fusion.scale : 0};
  cublasLtMatmulPreferenceOpaque_t wishes = preference();
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      stage.handle, &stage.description, &stage.b_layout, &stage.a_layout, &stage.output_layout,
      &stage.output_layout, &wishes, 1, &stage.kernel, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status);
  if (found == 0) return false;
  stage.workspace = pipeline.scratch(static_cast<Index>(stage.kernel.workspaceSize));
  pipeline.add(stage);
  // cuBLASLt's own relu is max(x, 0), which need not keep a NaN.
  if (fusion.relu) add_relu_in_place(pipeline, output);
  return true;
}

}  // namespace ranvier::backends::cuda
