#include "backends/cuda/kernels/pool.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "backends/cuda/builders.h"
#include "backends/cuda/fold.h"
#include "core/layout.h"
#include "ops/pool/geometry.h"

namespace ranvier::backends::cuda {
namespace {

using kernels::PoolReduction;

/// Whether there is one window, which is the whole image: the work of a fold.
bool is_global(const ops::pool::Geometry& geometry) {
  return geometry.reduction != PoolReduction::max_with_index && geometry.divisor == 0 &&
         std::ranges::all_of(geometry.axes, [&](const ops::pool::PoolWindow& axis) {
           if (axis.output != 1) return false;
           const auto reach = axis.reach(0, geometry.counts_padding);
           return reach.count == axis.input && reach.counted == axis.input;
         });
}

PoolArguments::Image image_of(const Operand& image, Index pack) {
  if (!image.present()) return {};
  PoolArguments::Image result;
  std::ranges::copy(image.desc.strides(), result.strides.begin());
  result.vectors =
      image.desc.size(1) % pack == 0 && image.desc.stride(1) == 1 &&
      Addressing(image.shape(), image.desc.strides(), {1}, static_cast<int>(pack)).access ==
          Access::vector;
  return result;
}

}  // namespace

Refusal build_pool(Pipeline& pipeline) {
  const ops::pool::Geometry geometry(pipeline.problem());
  const Dims dims = loops::image_dims(pipeline.output().desc.rank(), geometry.rank);
  const Operand input = pipeline.input(0).select(dims);
  const Operand output = pipeline.output().select(dims);
  const bool averages = geometry.reduction == PoolReduction::average;
  if (is_global(geometry)) {
    Fold{.kind = averages ? FoldKind::mean : FoldKind::maximum,
         .input = input,
         .folded = dims_between(5, 2, 5),
         .values = output}
        .add_to(pipeline);
    return {};
  }

  const bool indexed = geometry.reduction == PoolReduction::max_with_index;
  const Operand indices = pipeline.output(indexed ? 1 : -1).select(dims);
  const Index pack = vector_bytes / size_of(input.type());
  constexpr double longest_short_sum = 128;
  PoolArguments arguments{.type = input.type(),
                          .averages = averages,
                          .long_sums = averages && geometry.window_size() > longest_short_sum,
                          .counts_padding = geometry.counts_padding,
                          .divisor = geometry.divisor,
                          .channels = input.desc.size(1),
                          .threads = 1,
                          .axes = geometry.axes,
                          .input = image_of(input, pack),
                          .output = image_of(output, pack),
                          .indices = image_of(indices, pack)};
  // Neighbouring threads read neighbouring inputs.
  const Dims order = storage_order(input.desc);
  for (const Index each : std::views::reverse(order)) {
    const int dim = static_cast<int>(each);
    const Index size = ceil_div(output.desc.size(dim), dim == 1 ? pack : 1);
    arguments.coordinates[dim] = {Divisor(arguments.threads), Divisor(arguments.threads * size),
                                  size};
    arguments.threads *= size;
  }
  pipeline.add_kernel(arguments, [from = input.place, to = output.place, positions = indices.place](
                                     PoolArguments& copy, const Frame& frame) {
    const auto point = [&](PoolArguments::Image& image, const Place& place) {
      image.data = frame[place];
      image.vectors = image.vectors && is_aligned(image.data);
    };
    point(copy.input, from);
    point(copy.output, to);
    point(copy.indices, positions);
  });
  return {};
}

}  // namespace ranvier::backends::cuda
