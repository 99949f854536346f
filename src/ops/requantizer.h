#pragma once

#include <cstdint>

#include "kernels/requantize.h"
#include "loops/finisher.h"
#include "ops/operator.h"
#include "runtime/scratch.h"

namespace ranvier::ops {

/// Takes a quantized product from its sums to its values, with its scales, zero points and bias.
/// Where the steps are only clamps, quantizations and a quantized residual, it also stores the
/// output, and the finisher does not run.
class Requantizer {
 public:
  /// For a product that is not quantized.
  Requantizer() = default;
  /// The kernel sees the input as `input_type`, and the weights as int8. `frame` has no bias.
  Requantizer(const Problem& problem, Isa isa, const loops::Finisher::Frame& frame,
              DataType input_type);

  explicit operator bool() const { return problem_ != nullptr; }
  bool stores_output() const { return stores_output_; }
  /// Whether the input can have a zero point as the kernel sees it, which needs the weights' sums.
  bool shifts_input() const;
  Index shared_bytes() const { return shared_bytes_; }
  /// A worker's scratch memory for the terms of that many rows.
  Index row_bytes(Index rows) const;

  /// Derives each column's terms into the call's shared memory, before any task.
  void prepare(const Call& call) const;

  /// The ending for a box of the output, which is in the frame's dimensions. Its rows' offsets
  /// count from the box's origin. The panel's own fields are left to `loops::Panels`.
  kernels::IntegerEnding at(const Call& call, const loops::Box& box,
                            std::byte* row_scratch = nullptr) const;

 private:
  /// What a run finds in its tensors.
  struct Zeros {
    std::int32_t input;
    bool any_weight;
  };

  bool plan_steps(const loops::Finisher::Frame& frame);
  bool per_row(int input) const { return problem_->inputs[input].element_count() > 1; }
  template <class T>
  void read(const Call& call, int input, Index count, T* values, T otherwise) const;

  const Problem* problem_ = nullptr;
  Isa isa_{};
  int column_dim_ = 0;
  Index columns_ = 0;
  Layout output_;
  std::int32_t input_shift_ = 0;
  bool stores_output_ = false;
  float output_scale_ = 1;
  int addend_input_ = -1;
  kernels::ByteSteps steps_;
  kernels::Requantize kernel_ = nullptr;
  Index shared_bytes_ = 0;
  runtime::Slot<Zeros> zeros_;
  runtime::Slot<float> multipliers_;
  runtime::Slot<float> biases_;
  runtime::Slot<std::int32_t> weight_zeros_;
};

}  // namespace ranvier::ops
