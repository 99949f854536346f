#pragma once

#include <array>

#include "kernels/line_gradient.h"
#include "ops/norm/bands.h"
#include "runtime/scratch.h"

namespace ranvier::ops::norm {

/// The loop nest of the gradients that sum along lines in one pass and finish them in a second.
/// The problem's first input is the output's gradient, its second the forward pass's values, and
/// its first output the result.
class LineGradient {
 public:
  struct Work {
    kernels::LineRule rule;
    bool measures = false;    ///< A pass for the values' moments comes first.
    bool sums = true;         ///< If not, there is only the last pass.
    bool keeps_sums = false;  ///< They are wanted after the run.
    kernels::GateBounds bounds{};
    int gate_input = Norm::none;
    int gated_output = Norm::none;  ///< It gets the gated gradient, while that is summed.
  };

  /// What is known about some lines. Their moments are in `sums` until the summing starts.
  struct State {
    kernels::GradientTerms terms;
    kernels::LineSums sums;

    kernels::Moments moments() const { return {sums.first, sums.second}; }
  };
  /// Fills in a band's terms.
  using Hook = FunctionRef<void(const Band& band, const State& state)>;

  /// `lines` says which elements form a line. The problem is not empty.
  LineGradient(const Problem& problem, const Norm& lines, const Work& work, const runtime::Cpu& cpu,
               runtime::ScratchLayout& shared);

  const Frame& frame() const { return matrices_.frame(); }
  const Bands& bands() const { return bands_; }
  /// But for the shared bytes.
  Needs needs() const { return needs_; }

  /// `start` comes before the summing, and `settle` after it if the result depends on the sums.
  void run(const Call& call, Hook start, Hook settle) const;
  /// That of all lines, matrix by matrix.
  State kept(const Call& call) const { return state(call, {}, 0, nullptr); }

 private:
  enum Role : std::uint8_t { gradient, values, gate, result, gated, measured, roles };

  /// What the tasks of one run share.
  struct Job {
    const Call& call;
    Hook start;
    Hook settle;
    Bands::Deal deal;
  };

  using Tensors = std::array<Matrices::Tensor, roles>;
  Tensors tensors_of(const Problem& problem) const;
  bool stages() const;
  bool needs_sums_first() const;
  State state(const Call& call, const Band& band, Index part, std::byte* scratch) const;

  kernels::Strided<const void> read(const void* data, Role role, const Tile& tile, std::byte* room,
                                    bool there) const;
  /// With `there`, any buffers still hold the tile.
  kernels::GradientTile read(const Call& call, const Tile& tile, std::byte* scratch,
                             bool there) const;
  void write(void* data, Role role, const Tile& tile, std::byte* scratch,
             FunctionRef<void(kernels::Strided<void>)> fill) const;

  void measure(const Call& call, const Band& band, Index part, std::byte* scratch) const;
  void sum(const Call& call, const Band& band, Index part, std::byte* scratch) const;
  void apply(const Call& call, const Tile& tile, kernels::GradientTerms terms, std::byte* scratch,
             bool there) const;
  void run_bands(const Job& job, const runtime::Team& team, loops::Range some) const;

  Work work_;
  Matrices matrices_;
  Tensors tensors_;
  Bands bands_;
  kernels::LineGradientKernels kernels_;
  kernels::MomentsKernels moments_;
  kernels::MomentsRule rule_;
  Needs needs_;

  bool shares_state_;  // Otherwise a worker holds that of its band.
  Index state_lines_;
  runtime::Slot<float> terms_;
  runtime::Slot<double> sums_;
  std::array<runtime::Slot<std::byte>, 3> rooms_;  // Results take the gradient's.
};

}  // namespace ranvier::ops::norm
