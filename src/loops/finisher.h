#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/activation.h"
#include "kernels/copy.h"
#include "kernels/finish.h"
#include "kernels/lookahead.h"
#include "kernels/quantize.h"
#include "loops/grid.h"
#include "loops/strided.h"
#include "ranvier/problem.h"
#include "runtime/call.h"

namespace ranvier::loops {

/// The step as a kernel's clamp, if it is one.
std::optional<kernels::Finish> as_clamp(const Step& step);

/// The plane from its destination to itself.
kernels::Plane in_destination(kernels::Plane plane);

/// Whether neither has blocks, and each element of `shape` has the same offset in both.
bool lie_alike(const Layout& a, const Layout& b, const Dims& shape);

/// Takes an operator's float32 values, a box at a time, through its bias and epilogue into the
/// output. A leading bias, residual and clamp are left to the kernel, to do in registers. Each
/// other step is one vector loop over the box while it is in cache.
///
/// The values are built in the output itself where that is possible, and else in a buffer. An int32
/// output has no steps, and takes the kernel's bits as if they were floats.
class Finisher {
 public:
  /// The operator's own view of its output.
  struct Frame {
    Dims dims;       ///< Its dimensions, as a choice among the output's: see `Layout::select`.
    int column_dim;  ///< The one along which the kernel writes vectors.
    Layout bias{};   ///< Of input 2 in those dimensions, if there is a bias.
    bool kernel_finishes = true;
  };

  Finisher(const Problem& problem, Isa isa, const Frame& frame);

  const Layout& output() const { return output_; }
  bool buffered() const { return buffered_; }
  int passes() const { return static_cast<int>(passes_.size()); }
  Index heap_bytes() const { return static_cast<Index>(passes_.capacity() * sizeof(Pass)); }
  double cycles(double elements) const;

  /// The layout of the values, for boxes up to `largest`. Its column stride is 1.
  Layout values_layout(const Dims& largest) const;

  /// Where the kernel writes the box at `origin`, and what it does first.
  struct Target {
    float* values;
    kernels::Finish finish;

    /// The target for the part of the box that starts at this offset and this column.
    Target moved(Index offset, Index column) const {
      return {values + offset + column, finish.moved(offset, column)};
    }
  };
  Target target(const runtime::Call& call, const Dims& origin, float* buffer) const;
  /// Whether the kernel has any step to do, and those steps for the whole output.
  bool fuses() const { return bias_input_ != nothing || addend_input_ != nothing || clamp_.clamps; }
  kernels::Finish fused(const runtime::Call& call) const {
    kernels::Finish finish = clamp_;
    if (bias_input_ != nothing) finish.bias = call.input<float>(bias_input_);
    if (addend_input_ != nothing)
      finish.addend =
          addend_input_ == own_output ? call.output<float>() : call.input<float>(addend_input_);
    return finish;
  }

  /// The steps after the kernel's own, if they are only these: a residual that lies as the output
  /// does, with or without a clamp, and rounding whole rows to a 16-bit type.
  struct Ending {
    int addend_input = nothing;
    kernels::Finish clamp{};

    const std::uint16_t* addend(const runtime::Call& call, Index offset) const {
      if (addend_input == nothing) return nullptr;
      return offset + (addend_input == own_output ? call.output<std::uint16_t>()
                                                  : call.input<std::uint16_t>(addend_input));
    }
  };
  std::optional<Ending> ending() const { return ending_; }

  /// Adds a box of the output, and of a residual.
  void foresee(kernels::Lookahead& lookahead, const runtime::Call& call, const Box& box) const;

  /// Runs the remaining steps on a box that the kernel wrote, and stores it.
  void finish(const runtime::Call& call, const Box& box, float* values,
              const Layout& layout) const {
    if (buffered_ || !passes_.empty()) finish_from(0, call, box, values, layout);
  }

  /// The same, for values that are still in `source`.
  void finish(const runtime::Call& call, const Box& box, const Source& source, float* values,
              const Layout& layout) const;

 private:
  /// Stands for the output, where the index of an input would be.
  static constexpr int own_output = -1;
  static constexpr int nothing = -2;

  struct Pass {
    Step step;
    int input = nothing;
    Layout operand{};
    kernels::ActivationKernel activation = nullptr;
    kernels::CombineKernel combine = nullptr;
    Quantization back{};  ///< For a quantize step: a dequantize step that follows it.

    bool has_operand() const { return input != nothing; }
  };

  void append(Pass pass, const Dims& shape, bool kernel_finishes);
  bool fuse(const Pass& pass, const Dims& shape);
  std::optional<Ending> find_ending(const Dims& shape) const;
  bool lies_as_output(const Layout& operand, const Dims& shape) const;
  void finish_from(std::size_t first_pass, const runtime::Call& call, const Box& box, float* values,
                   const Layout& layout) const;
  /// Runs a last pass that quantizes straight into the output, if both lie in rows.
  bool store_bytes(const runtime::Call& call, const Box& box, const Source& floats) const;
  void transform(const Pass& pass, const kernels::Plane& whole) const;
  void combine(const Pass& pass, const kernels::Plane& whole) const;

  Isa isa_;
  const kernels::QuantizeKernels* bytes_;
  int column_dim_;
  Layout output_;
  bool buffered_ = false;
  bool quantizes_rows_ = false;  // The last pass can write the output's bytes itself.
  int bias_input_ = nothing;
  int addend_input_ = nothing;
  kernels::Finish clamp_;
  std::vector<Pass> passes_;
  std::optional<Ending> ending_;
};

}  // namespace ranvier::loops
