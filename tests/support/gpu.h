#pragma once

// Runs cases on the first GPU. RANVIER_TEST_DEVICE is "cpu" or "cuda" to test that device alone.

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "support/check.h"

namespace ranvier::test {

inline constexpr Device gpu = Device::cuda();

bool tests_cpu();
bool tests_gpu();

/// A copy of an array on the GPU, gaps included. Its allocation holds nothing but its span and the
/// few bytes that misalign it, so that compute-sanitizer sees a stray access.
class GpuArray {
 public:
  /// It starts `shift` elements past a 16-byte boundary, or else as far as `array` does.
  explicit GpuArray(const Array& array, std::optional<Index> shift = {});

  operator View() const { return {span_.data() - desc_.first_byte(), desc_, gpu}; }
  operator ConstView() const { return View(*this); }
  std::span<std::byte> bytes() const { return span_; }

  void assign(const Array& array) const;
  /// Waits until the GPU is idle.
  Array to_host() const;

 private:
  TensorDesc desc_;
  std::shared_ptr<std::byte> allocation_;
  std::span<std::byte> span_;
};

/// A case's tensors on the GPU, with the scratch memory that `plan` asks for.
struct GpuCall {
  GpuCall(const Case& given, Plan planned, std::optional<Index> shift = {});

  std::vector<ConstView> input_views() const { return {inputs.begin(), inputs.end()}; }
  std::vector<View> output_views() const { return {outputs.begin(), outputs.end()}; }
  void queue(Stream stream = nullptr) const;
  /// Every output, once the GPU is idle.
  std::vector<Array> results() const;
  std::vector<Array> run() const;

  Plan plan;
  std::vector<GpuArray> inputs;
  std::vector<GpuArray> outputs;
  GpuArray scratch;
};

Problem on_gpu(Problem problem);

/// Calls `visit` with the plan of each of the GPU's candidates that accepts `problem`, if the GPU
/// is being tested. It is a failure if all refuse what the back end promises to compute.
void for_each_gpu_plan(const Problem& problem, const std::function<void(const Plan&)>& visit);

}  // namespace ranvier::test
