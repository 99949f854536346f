#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/activation.h"
#include "kernels/copy.h"
#include "kernels/finish.h"
#include "kernels/lookahead.h"
#include "loops/grid.h"
#include "loops/strided.h"
#include "ranvier/problem.h"
#include "runtime/call.h"

namespace ranvier::loops {

/// Takes an operator's float32 values, a box at a time, through its bias and epilogue into the
/// output. A leading bias, residual and clamp are left to the kernel, to do in registers. Each
/// other step is one vector loop over the box while it is in cache.
///
/// The values are built in the output itself where that is possible, and else in a buffer.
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
  };

  bool fuse(const Pass& pass, const Dims& shape);
  std::optional<Ending> find_ending(const Dims& shape) const;
  bool lies_as_output(const Layout& operand, const Dims& shape) const;
  void finish_from(std::size_t first_pass, const runtime::Call& call, const Box& box, float* values,
                   const Layout& layout) const;
  static void activate(const Pass& pass, const kernels::Plane& whole);
  void combine(const Pass& pass, const kernels::Plane& whole) const;

  Isa isa_;
  int column_dim_;
  Layout output_;
  bool buffered_ = false;
  int bias_input_ = nothing;
  int addend_input_ = nothing;
  kernels::Finish clamp_;
  std::vector<Pass> passes_;
  std::optional<Ending> ending_;
};

}  // namespace ranvier::loops
