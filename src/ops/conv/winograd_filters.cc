#include "ops/conv/winograd_filters.h"

#include <array>
#include <bit>
#include <cstdlib>

#include "loops/copy.h"

namespace ranvier::ops::conv {

void transform_filters(const Geometry& geometry, const kernels::Winograd& form, Isa isa,
                       const float* weights, loops::Range filters, loops::Range steps, Index width,
                       Index point_stride, float* transformed) {
  // A piece of the weights at a time is gathered in L1, with the filters side by side.
  constexpr Index piece_size = 16 * 9 * 64;
  alignas(64) std::array<float, piece_size> piece;  // NOLINT(*-member-init)
  const Index taps = Index{form.rows.taps} * form.columns.taps;
  const Index most_inputs = std::bit_floor(static_cast<std::uint64_t>(piece_size / (taps * width)));
  const Layout& source = geometry.weights;
  const bool taps_inside = std::abs(source.strides.back()) < std::abs(source.strides[channel_dim]);
  const Index tap_stride = taps_inside ? width : most_inputs * width;
  const Layout gathered(DataType::float32, {1, taps_inside ? taps * width : width, 0,
                                            form.columns.taps * tap_stride, tap_stride});

  for (Index step = steps.first; step < steps.end();) {
    const Index input = step % geometry.group_inputs();
    const Index inputs =
        std::min({most_inputs, geometry.group_inputs() - input, steps.end() - step});
    const Dims origin{filters.first, input, step / geometry.group_inputs(), 0, 0};
    loops::copy(isa, {filters.count, inputs, 1, form.rows.taps, form.columns.taps},
                {weights, source, origin}, {piece.data(), gathered});
    form.transform_filters({piece.data(), gathered.strides[channel_dim],
                            gathered.strides[first_axis_dim + 1], tap_stride, inputs, filters.count,
                            transformed + (step - steps.first) * width, point_stride, width});
    step += inputs;
  }
}

}  // namespace ranvier::ops::conv
