#pragma once

#include <optional>

#include "loops/grid.h"
#include "ops/conv_backward/conv_backward.h"
#include "ops/nested.h"
#include "runtime/scratch.h"

namespace ranvier::ops::conv_backward {

/// The factors that a block has at a box of positions, channels-last and in float32. They are read
/// where they lie if they are so already.
class Factors {
 public:
  Factors() = default;
  Factors(const Correlation& correlation, Isa isa, const Dims& largest, Index filters,
          runtime::ScratchLayout& scratch);

  const Dims& strides() const { return read_.strides; }
  const float* read(const Call& call, const loops::Box& block, const loops::Box& box,
                    std::byte* scratch) const;

 private:
  int input_ = 0;
  Isa isa_{};
  Layout given_;
  Layout read_;
  std::optional<runtime::Slot<float>> stage_;
};

/// A box of positions, with the filters of a block as its channels.
inline loops::Box with_filters(loops::Box box, const loops::Box& block) {
  box.origin[conv::channel_dim] = block.origin[conv::filter_dim];
  box.extent[conv::channel_dim] = block.extent[conv::filter_dim];
  return box;
}

/// The loop nest of every algorithm for the weights' gradient. A task sums one block of the weights
/// over one part of the positions, a box at a time. The parts depend on the problem alone, and are
/// added in order, in float64.
class Accumulation : public Computation {
 public:
  void run(const Call& call) const final;

 protected:
  Accumulation(const Problem& problem, const runtime::Cpu& cpu, const Correlation& correlation);

  struct Work {
    loops::Grid blocks;  ///< Of (groups, a group's filters, inputs, taps...).
    loops::Grid boxes;
    Index box_steps;  ///< The additions that a box makes to one sum.
    Index worker_bytes;
    double cycles;
    Index note_bytes = 0;  ///< What `take_notes` writes for one box.
  };
  /// Ends the constructor of an algorithm.
  void set_work(const Work& work);

  /// A block's sums, in the dimensions of weights.
  struct Sums {
    const float* values;
    Layout layout;
  };

  /// The shape that `Work::blocks` cuts.
  Dims grouped_shape() const;
  /// The channels of the image that a block reads.
  loops::Range channels_of(const loops::Box& block) const;
  /// Adds what a block reads at a box of positions.
  void foresee(kernels::Lookahead& lookahead, const Call& call, const loops::Box& block,
               const loops::Box& box) const;
  const loops::Grid& boxes() const { return boxes_; }
  const Correlation& correlation() const { return c_; }
  const conv::Geometry& geometry() const { return c_.geometry; }
  Isa isa() const { return isa_; }

 private:
  /// `block` is in the dimensions of weights.
  virtual Sums sum(const Call& call, const loops::Box& block, loops::Range boxes,
                   std::byte* scratch) const = 0;

  /// Spare threads take pieces of a block. Whatever an algorithm decides from a block as a whole,
  /// it first notes for each box, so that the pieces have the same bits.
  virtual void take_notes(const Call& /*call*/, const loops::Box& /*block*/, Index /*box*/,
                          std::byte* /*notes*/, std::byte* /*scratch*/) const {}
  virtual Sums sum_piece(const Call& call, const loops::Box& piece, loops::Range boxes,
                         const std::byte* /*notes*/, std::byte* scratch) const {
    return sum(call, piece, boxes, scratch);
  }

  loops::Box block_at(Index index) const;
  Dims count_pieces(Index wanted) const;
  void sum_parts(const Call& call, loops::Range parts) const;
  void add_parts(const Call& call, loops::Range parts) const;

  Correlation c_;
  Isa isa_;
  Layout output_;
  Layout partial_;  // Dense.
  std::optional<Nested> bias_;
  loops::Grid blocks_;
  loops::Grid boxes_;
  Index parts_ = 1;
  Index parts_at_once_ = 1;
  Index note_bytes_ = 0;
  runtime::Slot<std::byte> notes_;
  runtime::Slot<float> partials_;
  runtime::Slot<double> totals_;
};

}  // namespace ranvier::ops::conv_backward
