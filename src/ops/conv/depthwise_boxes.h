#pragma once

#include <numeric>
#include <optional>

#include "ops/conv/conv.h"
#include "ops/conv/patch.h"
#include "ops/requantizer.h"
#include "runtime/scratch.h"

namespace ranvier::ops::conv {

/// With dilation, outputs that are this far apart read the same lattice of inputs.
inline Index period(const loops::Window& window) {
  return window.dilation / std::gcd(window.stride, window.dilation);
}

/// The taps by which a window moves in a period.
inline Index lattice_stride(const loops::Window& window) {
  return window.stride / std::gcd(window.stride, window.dilation);
}

/// What the depthwise algorithms share: they take a box of outputs at a time, whose inputs are
/// staged if need be, with all the panels of weights in one array. Square groups will do as well.
class DepthwiseBoxes : public Computation {
 public:
  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const final;
  void run(const Call& call) const final;

 protected:
  /// Gives the largest box for an image that is read and written in place. It has `one_pass`
  /// if the kernel does the whole epilogue.
  using ChooseBlock = FunctionRef<Dims(bool one_pass)>;

  /// The kernel reads `type`, and writes either that or float32, or what its requantizer says. It
  /// reads the weights as `tile` would; that is the lanewise one unless given.
  DepthwiseBoxes(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
                 DataType type, ChooseBlock choose_block,
                 const std::optional<kernels::Tile>& tile = {});

  struct Operands {
    Patch::Corner inputs;
    const float* weights;  ///< The windows' first tap, in the panel of the box's first channel.
    std::byte* values;     ///< Laid out as `values_`.
    kernels::Finish finish;
    kernels::IntegerEnding ending;
    std::byte* scratch;
  };

  bool rounds_in_kernel() const { return values_.type != DataType::float32; }

  /// In floats.
  Index panel_stride() const { return panels_.panel_stride_bytes() / kernels::step_bytes; }
  /// Between a window's taps. A transposed convolution meets its weights in reverse.
  Index weights_stride(int axis) const {
    return panels_.stride_bytes(first_axis_dim + axis) / kernels::step_bytes *
           (g_.transposed ? -1 : 1);
  }

  Geometry g_;
  loops::Finisher finisher_;
  Requantizer requantizer_;
  /// The kernel writes the output itself, with no buffer between them.
  bool writes_output_;
  loops::Panels panels_;
  loops::Grid grid_;
  Patch patch_;
  Layout values_;
  /// The CPU's prefetcher follows the kernels from the shared cache, but not from memory.
  bool from_memory_;

 private:
  virtual void convolve(const Call& call, const loops::Box& box,
                        const Operands& operands) const = 0;
  loops::Grid choose_grid(const runtime::Cpu& cpu, DataType type, ChooseBlock choose_block) const;

  Index first_weight_ = 0;  // In a panel, of a window's first tap.
  runtime::Slot<std::byte> stage_;
  runtime::Slot<float> buffer_;
};

}  // namespace ranvier::ops::conv
