#include "ops/conv/winograd_filters.h"

#include <array>
#include <bit>
#include <cstdlib>

#include "loops/copy.h"

namespace ranvier::ops::conv {

void transform_filters(const Geometry& geometry, const kernels::Winograd& form, Isa isa,
                       const std::byte* weights, loops::Range filters, loops::Range steps,
                       Index width, Index point_stride, float* transformed) {
  // A piece of the weights at a time is gathered in L1, with the filters side by side.
  constexpr Index piece_size = max_plane_taps * 64;
  alignas(64) std::array<float, piece_size> piece;  // NOLINT(*-member-init)
  const Index rows = geometry.weights_shape[row_dim];
  const Index columns = geometry.weights_shape[column_dim];
  const Index taps = rows * columns;
  const Index most_inputs = std::bit_floor(static_cast<std::uint64_t>(piece_size / (taps * width)));
  const Layout& source = geometry.weights;
  const bool taps_inside = std::abs(source.strides.back()) < std::abs(source.strides[channel_dim]);
  const Index tap_stride = taps_inside ? width : most_inputs * width;
  const Layout gathered(DataType::float32, {1, taps_inside ? taps * width : width, 0,
                                            columns * tap_stride, tap_stride});
  const Index row_stride = gathered.strides[row_dim];

  for (Index step = steps.first; step < steps.end();) {
    const Index input = step % geometry.group_inputs();
    const Index inputs =
        std::min({most_inputs, geometry.group_inputs() - input, steps.end() - step});
    for (Index depth_phase = 0; depth_phase < geometry.phases(0); ++depth_phase) {
      const PhaseTaps deep = geometry.phase_taps(0, depth_phase);
      const Index slice = step / geometry.group_inputs() - deep.first_tap;
      if (slice < 0) continue;
      const Dims origin{filters.first, input, deep.first_weight + slice * deep.weight_step, 0, 0};
      loops::copy(isa, {filters.count, inputs, 1, rows, columns}, {weights, source, origin},
                  {piece.data(), gathered});
      for_each_index({geometry.phases(1), geometry.phases(2)}, [&](const Dims& at) {
        const PhaseTaps down = geometry.phase_taps(1, at[0]);
        const PhaseTaps across = geometry.phase_taps(2, at[1]);
        const Index phase = geometry.phase_index({depth_phase, at[0], at[1]});
        form.transform_filters(
            {piece.data() + down.first_weight * row_stride + across.first_weight * tap_stride,
             gathered.strides[channel_dim], down.weight_step * row_stride,
             across.weight_step * tap_stride, down.first_tap > 0, across.first_tap > 0, inputs,
             filters.count,
             transformed + phase * form.points() * point_stride + (step - steps.first) * width,
             point_stride, width});
      });
    }
    step += inputs;
  }
}

}  // namespace ranvier::ops::conv
