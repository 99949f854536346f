// What the CUDA library gives the main one: memory, and each operator's candidates.

#include <new>

#include "backends/cuda/builders.h"
#include "runtime/gpu.h"

namespace ranvier::backends::cuda {
namespace {

std::byte* allocate(std::size_t bytes, Device device) {
  const CurrentGpu current(device);
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw std::bad_alloc();
  }
  check(status, "allocating memory");
  return static_cast<std::byte*>(memory);
}

/// An address names its GPU. A failure means that CUDA is broken, which the next call reports.
void release(std::byte* memory) noexcept { cudaFree(memory); }

void wait(Device device) {
  const CurrentGpu current(device);
  check(cudaDeviceSynchronize(), "waiting for the GPU");
}

template <Builder* Build>
ops::Offer plan(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer_pipeline(problem, Build);
}

constexpr ops::Candidate for_maps[] = {{"mapped", plan<build_elementwise>}};
constexpr ops::Candidate for_binaries[] = {{"mapped", plan<build_binary>}};
constexpr ops::Candidate for_reductions[] = {{"folded", plan<build_reduction>}};
constexpr ops::Candidate for_pools[] = {{"windows", plan<build_pool>}};
constexpr ops::Candidate for_norms[] = {{"rows", plan<build_row_norm>},
                                        {"folded", plan<build_folded_norm>}};
constexpr ops::Candidate for_gradients[] = {{"rows", plan<build_row_norm_backward>},
                                            {"folded", plan<build_folded_norm_backward>}};
constexpr ops::Candidate for_softmax[] = {{"rows", plan<build_row_softmax>},
                                          {"folded", plan<build_folded_softmax>}};
constexpr ops::Candidate for_matmul[] = {{"cublaslt", plan<build_matmul>}};
constexpr ops::Candidate for_conv[] = {{"cudnn", plan<build_conv>}};

struct FamilyRow {
  std::string_view family;
  std::span<const ops::Candidate> candidates;
};

constexpr FamilyRow family_rows[] = {
    {"conv", for_conv},           {"conv_transpose", for_conv}, {"matmul", for_matmul},
    {"linear", for_matmul},       {"pool", for_pools},          {"elementwise", for_maps},
    {"reorder", for_maps},        {"softmax", for_softmax},     {"unary", for_binaries},
    {"binary", for_binaries},     {"prelu", for_binaries},      {"where", for_binaries},
    {"scaled_sum", for_binaries}, {"reduce", for_reductions},   {"layer_norm", for_norms},
    {"group_norm", for_norms},    {"batch_norm", for_norms},    {"norm_backward", for_gradients}};

#define RANVIER_FAMILY_NAME(name, options, family) #family,
constexpr std::string_view family_names[] = {RANVIER_OPERATORS(RANVIER_FAMILY_NAME)};
#undef RANVIER_FAMILY_NAME

std::span<const ops::Candidate> candidates(Operator op) {
  const auto* const row =
      std::ranges::find(family_rows, family_names[static_cast<int>(op)], &FamilyRow::family);
  return row == std::end(family_rows) ? std::span<const ops::Candidate>() : row->candidates;
}

}  // namespace

extern "C" RANVIER_API const runtime::GpuBackend ranvier_gpu_backend{gpu_count, allocate, release,
                                                                     wait, candidates};

}  // namespace ranvier::backends::cuda
