#pragma once

#include "kernels/pairs.h"
#include "ops/conv/geometry.h"

namespace ranvier::ops::conv {

/// The part of the input that a box of outputs reads, channels-last and in its kernel's type. It is
/// the input itself where that is so already, and else a copy in scratch memory.
class Patch {
 public:
  /// What a kernel reads.
  struct Format {
    DataType type;
    Index step = 1;  ///< The channels that it takes at once. Zeros fill a group's last step.

    static Format of(const kernels::Tile& tile) { return {tile.type, tile.step_elements()}; }
    /// Whether the input can be read where it is.
    bool fits(const Geometry& geometry) const {
      return geometry.channels_last() && geometry.input.type == type &&
             geometry.group_inputs() % step == 0;
    }
  };

  /// For boxes of outputs up to `largest`, and up to `channels` input channels at a time.
  /// A `padded` patch is always a copy, with zeros for its padding; any other stores no padding.
  Patch(const Geometry& geometry, Isa isa, const Format& format, const Dims& largest,
        Index channels, bool padded = false);

  bool staged() const { return staged_; }
  Index element_bytes() const { return size_of(layout_.type); }
  /// The scratch memory that it needs.
  Index buffer_bytes() const { return staged_ ? product(extent_) * element_bytes() : 0; }
  /// The expected cycles to stage the largest box.
  double cycles() const { return cycles_; }

  /// The elements between the windows of neighbouring outputs, in each dimension.
  const Dims& output_steps() const { return output_steps_; }
  /// The elements between neighbouring taps.
  Index tap_step(int axis) const { return tap_steps_[axis]; }

  struct Corner {
    const std::byte* data;  ///< The first of the channels.
    Index offset;           ///< To the first tap of the box's first output, which may be padding.
  };
  /// Where `channels` of the box are. A staged patch is there only after `stage`.
  Corner corner(const std::byte* input, const loops::Box& outputs, Index first_channel,
                const std::byte* buffer) const;
  void stage(const Geometry& geometry, const std::byte* input, const loops::Box& outputs,
             loops::Range channels, std::byte* buffer) const;

 private:
  void copy_pixels(Dims extent, const loops::Source& from, const loops::Destination& to) const;

  Isa isa_;
  bool flips_;  ///< The input's bytes have the other sign than the kernel's.
  kernels::PadPixels pad_pixels_;
  bool has_zeros_;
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
