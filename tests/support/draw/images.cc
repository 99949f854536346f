// Pooling and resampling, and their gradients.

#include <algorithm>

#include "ops/checks.h"
#include "support/draw/draw.h"
#include "support/quantized.h"

namespace ranvier::test {
namespace {

/// (N, C, spatial...)
Dims image_shape(Draw& draw, int rank, Index cost) {
  Dims usual{2, draw.pick({5, 20, 70, 200})};
  for (int axis = 0; axis < rank; ++axis) usual.push_back(std::array{200, 30, 8}.at(rank - 1));
  return draw.sizes(usual, cost);
}

PerAxis spatial_sizes(const Dims& shape, int rank) {
  return PerAxis(Dims(shape.end() - rank, shape.end()));
}

AdaptivePoolOptions adaptive_options(Draw& draw, PerAxis sizes, bool indices) {
  const bool global = draw.chance(0.4);
  for (Index& size : sizes.values)
    size = global ? 1 : draw.between(1, draw.pick<Index>({4, size + 2}));
  return {.output_size = sizes, .return_indices = indices};
}

PoolOptions sliding_options(Draw& draw, const PerAxis& sizes, bool average, bool indices) {
  const double usual_share = draw.pick({0.0, 0.9});
  const auto [usual_kernel, usual_stride] =
      draw.pick<std::pair<Index, Index>>({{2, 2}, {3, 2}, {3, 1}, {5, 1}});
  PoolOptions options{.padding = Padding::asymmetric({}, {}),
                      .dilation = PerAxis(),
                      .ceil_mode = draw.chance(0.5),
                      .count_include_pad = draw.chance(0.5),
                      .divisor_override = average ? draw.pick({0, 0, 0, 2, -7}) : 0,
                      .return_indices = indices};
  for (const Index size : sizes.values) {
    const bool usual = draw.chance(usual_share);
    const Index dilation = usual ? 1 : draw.pick({1, 1, 2, 3});
    const Index taps = usual ? usual_kernel : draw.between(1, draw.pick({3, 6, 40}));
    const Index kernel = std::clamp<Index>(ceil_div(size, dilation), 1, taps);
    const Index before = draw.between(0, (kernel - 1) * dilation);
    options.kernel_size.values.push_back(kernel);
    options.stride.values.push_back(usual ? usual_stride : draw.between(1, draw.pick({2, 4, 20})));
    options.dilation.values.push_back(dilation);
    options.padding.before.values.push_back(before);
    options.padding.after.values.push_back(draw.between(0, (kernel - 1) * dilation - before));
  }
  if (draw.chance(0.15)) options.padding = Padding::same();
  return options;
}

/// The mode, and the rules that it can have at this rank.
InterpolateOptions resampling_rules(Draw& draw, int rank) {
  using enum Interpolation;
  InterpolateOptions options{.mode = draw.pick({nearest, linear, linear, bicubic}),
                             .coordinates = draw.any<Coordinates>()};
  const bool blends = options.mode != nearest;
  options.antialias = blends && rank < 3 && draw.chance(0.3);
  if (draw.chance(0.6) && options.coordinates != Coordinates::pytorch) {
    options.nearest_mode = draw.any<NearestRounding>();
    options.cubic_coeff_a = draw.pick({-0.75F, -0.5F});
    options.exclude_outside = draw.sometimes(0.3);
    return options;
  }
  options.coordinates = Coordinates::pytorch;
  options.align_corners = blends && draw.chance(0.4);
  if (!blends) options.mode = draw.pick({nearest, nearest_exact, area});
  if (blends && (options.mode == linear || rank != 2))
    options.mode = std::array{linear, bilinear, trilinear}.at(rank - 1);
  return options;
}

}  // namespace

Case draw_pool(Draw& draw, Operator op) {
  const int rank = ops::spatial_rank(op);
  const bool average = name(op).find("avg") != std::string_view::npos;
  const bool indices = !average && draw.chance(0.5);
  Dims shape = image_shape(draw, rank, Draw::element_cost);
  if (draw.chance(0.2)) shape = {shape.begin() + 1, shape.end()};
  const PerAxis sizes = spatial_sizes(shape, rank);
  const DataType type = draw.sometimes(0.25) ? byte_type(draw) : draw.float_type(0.3);
  return {op,
          op >= Operator::adaptive_max_pool1d ? Options(adaptive_options(draw, sizes, indices))
                                              : sliding_options(draw, sizes, average, indices),
          // Whole numbers make maxima tie.
          {draw.sometimes(0.5) ? draw.tensor(type, shape)
                               : draw.integers(draw.layout(type, shape), -9, 6)}};
}

Case draw_pool_backward(Draw& draw, Operator op) {
  using enum Operator;
  const bool average = op == avg_pool_backward || op == adaptive_avg_pool_backward;
  const bool adaptive = op == adaptive_max_pool_backward || op == adaptive_avg_pool_backward;
  const int rank = draw.pick({1, 2, 2, 3});
  const Array image = draw.tensor(draw.float_type(0.3), image_shape(draw, rank, 60));
  const PerAxis sizes = spatial_sizes(image.shape(), rank);
  Case forward{
      operators(max_pool1d, adaptive_avg_pool3d)[6 * int{adaptive} + 3 * int{average} + rank - 1],
      adaptive_options(draw, sizes, !average),
      {image}};
  Case given{op,
             AdaptivePoolBackwardOptions{std::get<AdaptivePoolOptions>(forward.options), sizes}};
  if (!adaptive) {
    forward.options = sliding_options(draw, sizes, average, !average);
    given.options = PoolBackwardOptions{std::get<PoolOptions>(forward.options), sizes};
  }
  const Dims shape = forward.inferred_output().shape();
  given.inputs = {draw.tensor(image.desc().type(), shape)};
  if (average) return given;
  // Any index within the plane is valid, though a forward pass gives those of the window.
  const TensorDesc layout = draw.layout(DataType::int64, shape);
  given.inputs.push_back(draw.chance(0.3)
                             ? draw.integers(layout, 0, product(sizes.values))
                             : forward.run_all(Plan(forward.problem()))[1].converted(
                                   layout, [](double index) { return std::max(index, 0.0); }));
  return given;
}

Case draw_interpolate(Draw& draw, Operator op) {
  const int rank = draw.pick({1, 2, 2, 3});
  InterpolateOptions options = resampling_rules(draw, rank);
  const int tap_bits = options.mode == Interpolation::bicubic ? 2 : 1;
  Dims shape = image_shape(draw, rank, Draw::element_cost << (rank * tap_bits));
  const bool sized = draw.chance(0.6);
  for (int axis = 0; axis < rank; ++axis) {
    Index& size = shape[axis + 2];
    const Index other = draw.pick({draw.between(1, size + 3), size / 8 + 1, size});
    const double factor = draw.pick({2.0, 2.0, 3.0, 1.0, 1.3, size < 3 ? 4.0 : 0.4});
    if (!sized) options.scale_factor.push_back(factor);
    // Either side may be the larger.
    if (sized) options.size.values.push_back(draw.chance(0.5) ? std::exchange(size, other) : other);
  }
  options.recompute_scale_factor = !sized && draw.sometimes(0.2);
  const bool forward = op == Operator::interpolate;
  const bool bytes = forward && options.mode <= Interpolation::nearest_exact && draw.sometimes(0.3);
  Case given{Operator::interpolate,
             options,
             {draw.tensor(bytes ? byte_type(draw) : draw.float_type(0.25), shape)}};
  if (forward && !bytes && draw.chance(0.5)) add_random_steps(draw, given);
  if (forward) return given;
  return {op,
          InterpolateBackwardOptions{options, spatial_sizes(shape, rank)},
          {draw.tensor(given.inputs[0].desc().type(), given.inferred_output().shape())}};
}

}  // namespace ranvier::test
