// Pooling of narrow types with any kernel: a few channels at a time are widened into scratch memory
// for the float32 kernels, and their results are rounded on the way out.

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/checks.h"
#include "ops/pool/geometry.h"
#include "ops/pool/pool.h"
#include "runtime/scratch.h"

namespace ranvier::ops::pool {
namespace {

/// Bounds the scratch memory, since a box holds whole planes.
constexpr Index most_box_elements = Index{1} << 19;

/// Boxes of one image and some of its channels.
loops::Grid cut_into_boxes(const TensorDesc& input, int channel_dim, bool channels_inside,
                           const runtime::Cpu& cpu) {
  const Index plane = product({input.shape().begin() + channel_dim + 1, input.shape().end()});
  Dims block = input.shape();
  Dims granule = Dims::filled(input.rank(), 1);
  if (channels_inside) {
    granule[channel_dim] = std::clamp<Index>(
        static_cast<Index>(std::bit_floor(static_cast<std::size_t>(most_box_elements / plane))), 1,
        kernels::pool_vector_size(cpu.isa));
  }
  block[0] = 1;
  block[channel_dim] = std::max(cpu.l2_bytes / 16 / plane, granule[channel_dim]);
  return {input.shape(), block, granule};
}

/// The dimensions of `shape` before the spatial ones become those of `box`.
Dims with_channels_of(const Dims& box, Dims shape, int channel_dim) {
  std::copy_n(box.begin(), channel_dim + 1, shape.begin());
  return shape;
}

/// The float32 problem of one box.
Problem widen(Problem problem, const Dims& box, int channel_dim, bool channels_inside) {
  Dims order = all_dims(box.size());
  if (channels_inside) {
    std::rotate(order.begin() + channel_dim, order.begin() + channel_dim + 1, order.end());
  }
  problem.inputs[0] = TensorDesc::ordered(DataType::float32, box, order);
  for (TensorDesc& output : problem.outputs) {
    const DataType type = output.type() == DataType::int64 ? DataType::int64 : DataType::float32;
    output = TensorDesc::ordered(type, with_channels_of(box, output.shape(), channel_dim), order);
  }
  return problem;
}

class Widened final : public Computation {
 public:
  /// `tiled` computes `*wide`, and refers to it.
  Widened(const Problem& problem, Isa isa, int channel_dim, const loops::Grid& boxes,
          std::unique_ptr<const Problem> wide, Offer tiled)
      : problem_(problem),
        isa_(isa),
        channel_dim_(channel_dim),
        boxes_(boxes),
        wide_(std::move(wide)),
        tiled_(std::move(tiled.computation)) {
    runtime::ScratchLayout scratch;
    input_ = scratch.reserve<std::byte>(wide_->inputs[0].byte_count());
    for (std::size_t i = 0; i < wide_->outputs.size(); ++i) {
      outputs_[i] = scratch.reserve<std::byte>(wide_->outputs[i].byte_count());
    }
    const double box_cycles =
        tiled_->needs().cycles + loops::traffic_cycles(static_cast<double>(scratch.bytes()));
    const std::size_t descs = (1 + wide_->outputs.size()) * sizeof(TensorDesc);
    needs_ = {.cycles = static_cast<double>(boxes.count()) * box_cycles,
              .worker_bytes = scratch.bytes(),
              .heap_bytes = static_cast<Index>(sizeof(Problem) + descs + tiled.object_bytes)};
  }

  void run(const Call& call) const override {
    call.team.for_each(boxes_.count(), [&](Index task, runtime::Worker& worker) {
      run_box(call, boxes_.box(task), worker.scratch);
    });
  }

 private:
  /// A box with fewer channels than the largest pools stale ones too, and drops their results.
  void run_box(const Call& call, const loops::Box& box, std::byte* scratch) const {
    const TensorDesc& wide_input = wide_->inputs[0];
    loops::copy(isa_, box.extent, {call.input(0), Layout(problem_.inputs[0]), box.origin},
                {input_.in(scratch), Layout(wide_input)});
    const void* const input = input_.in(scratch);
    void* const outputs[] = {outputs_[0].in(scratch), outputs_[1].in(scratch)};
    tiled_->run({runtime::Pointers(&input), runtime::Pointers(outputs), nullptr,
                 runtime::Team(nullptr, 1, nullptr, 0)});
    for (std::size_t i = 0; i < problem_.outputs.size(); ++i) {
      const TensorDesc& output = problem_.outputs[i];
      loops::copy(isa_, with_channels_of(box.extent, output.shape(), channel_dim_),
                  {outputs[i], Layout(wide_->outputs[i])},
                  {call.output(static_cast<int>(i)), Layout(output), box.origin});
    }
  }

  const Problem& problem_;
  Isa isa_;
  int channel_dim_;
  loops::Grid boxes_;
  std::unique_ptr<const Problem> wide_;
  std::unique_ptr<const Computation> tiled_;
  runtime::Slot<std::byte> input_;
  std::array<runtime::Slot<std::byte>, 2> outputs_;  ///< Values, and any indices.
};

}  // namespace

Offer plan_widened(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& input = problem.inputs[0];
  const Geometry geometry(problem);
  const bool averages = geometry.reduction == kernels::PoolReduction::average;
  if (!is_narrow(input.type()) && (!is_8_bit(input.type()) || averages))
    return refuse("it takes only 16-bit floats, and maxima of 8 bits");
  const int channel_dim = geometry.channel_dim;
  const bool channels_inside = input.size(channel_dim) > 1 && input.offset(channel_dim, 1) == 1;
  const loops::Grid boxes = cut_into_boxes(input, channel_dim, channels_inside, cpu);
  const Dims box = boxes.largest();
  const Dims output_box = with_channels_of(box, problem.outputs[0].shape(), channel_dim);
  if (std::max(product(box), product(output_box)) > most_box_elements) {
    return refuse("its planes are too large to widen");
  }
  auto wide = std::make_unique<const Problem>(widen(problem, box, channel_dim, channels_inside));
  Offer tiled = plan_tiled(*wide, cpu);
  if (!tiled.computation) return tiled;
  return offer<Widened>(problem, cpu.isa, channel_dim, boxes, std::move(wide), std::move(tiled));
}

}  // namespace ranvier::ops::pool
