#pragma once

#include "ops/conv/geometry.h"

namespace ranvier::ops::conv {

/// The part of the input that a box of outputs reads, channels-last. It is the input itself where
/// that is channels-last already, and else a copy in scratch memory.
class Patch {
 public:
  /// For boxes of outputs up to `largest`, and up to `channels` input channels at a time.
  /// A `padded` patch is always a copy, with zeros for its padding; any other stores no padding.
  Patch(const Geometry& geometry, Isa isa, const Dims& largest, Index channels,
        bool padded = false);

  bool staged() const { return staged_; }
  /// The floats of scratch memory that it needs.
  Index buffer_size() const { return staged_ ? product(extent_) : 0; }
  /// The expected cycles to stage the largest box.
  double cycles() const { return cycles_; }

  /// The floats between the windows of neighbouring outputs, in each dimension.
  const Dims& output_steps() const { return output_steps_; }
  /// The floats between neighbouring taps.
  Index tap_step(int axis) const { return tap_steps_[axis]; }

  struct Corner {
    const float* data;  ///< The first of the channels.
    Index offset;       ///< To the first tap of the box's first output, which may be padding.
  };
  /// Where `channels` of the box are. A staged patch is there only after `stage`.
  Corner corner(const float* input, const loops::Box& outputs, Index first_channel,
                const float* buffer) const;
  void stage(const Geometry& geometry, const float* input, const loops::Box& outputs,
             loops::Range channels, float* buffer) const;

 private:
  Isa isa_;
  bool padded_;
  bool staged_;
  Dims extent_;
  Layout layout_;
  Dims output_steps_;
  std::array<Index, 3> tap_steps_{};
  Index padding_offset_ = 0;
  double cycles_ = 0;
  /// On each axis: the room for one tap's inputs, if the taps are so far apart that each has its
  /// own run; else 0.
  std::array<Index, 3> run_{};
  /// On each axis: whether only the inputs that a lone strided tap reads are kept.
  std::array<bool, 3> sampled_{};
};

}  // namespace ranvier::ops::conv
