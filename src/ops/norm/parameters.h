#pragma once

#include "kernels/moments.h"
#include "ops/norm/frame.h"
#include "runtime/scratch.h"

namespace ranvier::ops::norm {

/// A weight, a bias or a running statistic, as float32 in the order of one of the frame's axes.
class Parameter {
 public:
  /// `input` may be `Norm::none`. One that does not lie so already gets room in `shared`.
  Parameter(const Problem& problem, const Norm& norm, int input, const Axis& axis,
            runtime::ScratchLayout& shared);

  /// Copies it if need be. Null if it is left out.
  const float* stage(const Call& call, Isa isa) const;

 private:
  int input_;
  const Problem& problem_;
  Dims staged_strides_;  // Empty if it is read where it lies.
  runtime::Slot<float> room_;
};

/// Moves the running statistics towards the moments of `images` by `channels` lines of `length`
/// values. `room` holds two floats for each channel.
void update_running(const Call& call, const Problem& problem, const Norm& norm, Isa isa,
                    const float* mean, const float* variance, kernels::Moments moments,
                    Index images, Index length, float* room);

/// Writes `factor` times one value for each channel to an output.
void store_channels(const Call& call, const Problem& problem, int output, Isa isa,
                    const double* values, double factor, float* room);

}  // namespace ranvier::ops::norm
