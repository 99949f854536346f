// Fused Winograd convolution. A task takes a box of tiles: it transforms their inputs, and then for
// each panel of filters does one product at each point and transforms the results back, all within
// the core's caches. A kernel's depth axis is not transformed; its slices lengthen the products.
//
// The phases of a transposed convolution share the transformed inputs, as more filters would.
//
// What Winograd cannot do within the accuracy contract is redone directly: a tile with a pixel
// that is not finite or dwarfs the others, and a filter that is not finite.

#include "ops/conv/conv.h"
#include "ops/conv/winograd_filters.h"
#include "ops/conv/winograd_task.h"

namespace ranvier::ops::conv {
namespace {

using loops::Range;

class Winograd final : public Computation {
 public:
  Winograd(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
           const kernels::Winograd& form, const kernels::Tile& tile)
      : plan_(problem, cpu, geometry, form, tile) {
    needs_ = plan_.needs;
  }

  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    const Index parts =
        std::min(ceil_div(team.wanted_tasks(), plan_.panels.count()), ceil_div(plan_.depth, 16));
    team.for_each(plan_.panels.count() * parts, [&](Index task, runtime::Worker&) {
      const Index panel = task / parts;
      const Range steps = loops::even_part(plan_.depth, parts, task % parts);
      transform_filters(plan_.geometry, plan_.form, plan_.isa, weights, plan_.panels.columns(panel),
                        steps, plan_.panels.width(), plan_.filters_stride,
                        reinterpret_cast<float*>(packed) + panel * plan_.panel_floats() +
                            steps.first * plan_.panels.width());
    });
  }

  void run(const Call& call) const override {
    const loops::ProductTasks tasks(
        plan_.grid, product(plan_.plane.shape(plan_.geometry.pixel_shape())),
        8 * plan_.product_tile.max_rows, plan_.panels.count(), call.team);
    call.team.for_each(tasks.count(), [&](Index task, runtime::Worker& worker) {
      run_winograd_task(plan_, call, tasks, task, worker);
    });
  }

 private:
  WinogradPlan plan_;
};

Offer plan_winograd(const Problem& problem, const runtime::Cpu& cpu, int outputs) {
  const TensorDesc& weights = problem.inputs[weights_input];
  if (weights.size(-1) != 3 && weights.size(-1) != 5)
    return refuse("the kernel is not 3 or 5 wide");
  return offer_winograd(problem, cpu, Geometry(problem), outputs);
}

}  // namespace

Offer offer_winograd(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
                     int outputs) {
  const auto axis = [&](const loops::Window& window) -> kernels::WinogradAxis {
    if (window.kernel == 1) return {};
    const auto small = [](Index value) { return static_cast<int>(std::min<Index>(value, 99)); };
    return {outputs, small(window.kernel), small(window.stride)};
  };
  const auto form =
      kernels::winograd(cpu.isa, axis(geometry.windows[1]), axis(geometry.windows[2]));
  if (!form) return refuse("it has no form for this kernel and stride");
  // Transformed values need all of float32's precision, whatever the operands' type.
  const kernels::Tile common = kernels::broadcast_tile(cpu.isa, DataType::float32);
  const kernels::Tile tile = geometry.windows[0].kernel == 1
                                 ? narrow_groups_tile(geometry, cpu.isa).value_or(common)
                                 : common;
  // With few channels the transforms cost more than they save.
  if (geometry.group_inputs() < 8) return refuse("a group has fewer than 8 input channels");
  for (const loops::Window& window : std::span(geometry.windows).last(2)) {
    if (window.stride > 1 && window.dilation > 1)
      return refuse("it has both a stride and a dilation");
    if (std::max(window.before, window.after) >= window.span() || window.input < window.dilation) {
      return refuse("some windows hold only padding");
    }
  }
  if (geometry.windows[1].dilation > max_box_tiles / 2 / geometry.windows[2].dilation)
    return refuse("the dilation is too large");
  if (geometry.weights_shape[row_dim] > max_plane_taps / geometry.weights_shape[column_dim])
    return refuse("the kernel is too large");
  if (geometry.is_too_small_for_winograd()) return refuse("some taps meet too few inputs");
  return offer<Winograd>(problem, cpu, geometry, *form, tile);
}

Offer plan_winograd_2(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_winograd(problem, cpu, 2);
}
Offer plan_winograd_4(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_winograd(problem, cpu, 4);
}

Offer plan_winograd_6(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_winograd(problem, cpu, 6);
}

}  // namespace ranvier::ops::conv
