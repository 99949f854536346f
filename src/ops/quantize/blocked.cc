// Quantize, dequantize and quantize_dynamic, a box at a time.

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/copy.h"
#include "kernels/quantize.h"
#include "loops/stage.h"
#include "ops/checks.h"
#include "ops/map/space.h"
#include "ops/quantize/quantize.h"

namespace ranvier::ops::quantize {
namespace {

using loops::Box;

/// What all three operators do once their scales and zero points are float32 arrays in shared
/// memory, which broadcast to the input as `parameters` does. It goes in the order of `model`.
class Conversion : public Computation {
 protected:
  Conversion(const Problem& problem, const runtime::Cpu& cpu, const TensorDesc& model,
             const TensorDesc& parameters, bool whole_rows)
      : problem_(problem),
        isa_(cpu.isa),
        kernels_(kernels::quantize_kernels(cpu.isa)),
        space_(model, std::array{problem.inputs[0], problem.outputs[0], parameters}),
        grid_(cut(space_, cpu, whole_rows)),
        input_(space_.layouts[0], grid_.largest(), scratch_),
        output_(space_.layouts[1], grid_.largest(), scratch_),
        scales_(shared_.reserve<float>(parameters.element_count())),
        zero_points_(shared_.reserve<float>(parameters.element_count())) {
    const auto elements = static_cast<double>(problem.inputs[0].element_count());
    needs_ = {
        .cycles = loops::traffic_cycles(5 * elements) + 2 * elements / kernels::copy_lanes(cpu.isa),
        .worker_bytes = scratch_.bytes(),
        .heap_bytes = static_cast<Index>(space_.layouts.capacity() * sizeof(Layout)),
        .shared_bytes = shared_.bytes()};
  }

  /// Calls `visit(plane, index of its first parameter)` for each plane of a box.
  template <class Visit>
  void for_each_plane(const Box& box, const std::byte* from, std::byte* to,
                      const Visit& visit) const {
    const Layout& source = input_.seen();
    const Layout& destination = output_.seen();
    const Layout& parameters = space_.layouts[2];
    const int row_dim = box.extent.size() - 2;
    const Index first = parameters.offset(box.origin);
    for_each_index({box.extent.begin(), box.extent.begin() + row_dim}, [&](const Dims& index) {
      visit(
          kernels::Plane{
              box.extent[row_dim], box.extent.back(),
              from + source.offset(index) * size_of(source.type), source.strides[row_dim], 1,
              to == nullptr ? to : to + destination.offset(index) * size_of(destination.type),
              destination.strides[row_dim], 1},
          first + parameters.offset(index));
    });
  }

  Index parameter_row_stride() const { return space_.layouts[2].strides[space_.shape.size() - 2]; }

  /// `from` is the box of the input, as `input_.read` gave it.
  void convert(const Call& call, const Box& box, const std::byte* from, std::byte* scratch) const {
    const DataType source = input_.seen().type;
    const DataType destination = output_.seen().type;
    const auto kernel = is_8_bit(destination) ? kernels_.quantize
                        : is_8_bit(source)    ? kernels_.dequantize
                                              : kernels_.dequantize_floats;
    output_.write(isa_, call.output(), box, scratch, [&](std::byte* to) {
      for_each_plane(box, from, to, [&](kernels::Plane plane, Index first) {
        const kernels::Scaling scaling{is_8_bit(source) ? source : destination,
                                       scales_.in(call.shared) + first,
                                       zero_points_.in(call.shared) + first, parameter_row_stride(),
                                       space_.layouts[2].strides.back()};
        // Staging may have joined short rows.
        if (scaling.row_stride == 0 && scaling.column_stride == 0 &&
            plane.source_row_stride == plane.columns &&
            plane.destination_row_stride == plane.columns) {
          plane.columns *= std::exchange(plane.rows, 1);
        }
        kernel(plane, scaling);
      });
    });
  }

  /// Calls `visit(box, its input, scratch)` for each box, on all threads.
  template <class Visit>
  void for_each_box(const Call& call, const Visit& visit) const {
    call.team.for_each(grid_.count(), [&](Index task, runtime::Worker& worker) {
      const Box box = grid_.box(task);
      visit(box, input_.read(isa_, call.input(0), box, worker.scratch), worker.scratch);
    });
  }

  void convert_all(const Call& call) const {
    for_each_box(call, [&](const Box& box, const std::byte* from, std::byte* scratch) {
      convert(call, box, from, scratch);
    });
  }

  const Problem& problem_;
  Isa isa_;
  const kernels::QuantizeKernels& kernels_;
  map::Space space_;
  loops::Grid grid_;
  runtime::ScratchLayout scratch_;
  runtime::ScratchLayout shared_;
  loops::Stage input_;
  loops::Stage output_;
  runtime::Slot<float> scales_;
  runtime::Slot<float> zero_points_;

 private:
  static loops::Grid cut(const map::Space& space, const runtime::Cpu& cpu, bool whole_rows) {
    const Dims& shape = space.shape;
    if (whole_rows)
      return {shape, loops::trailing_block(shape, std::max(cpu.l1_bytes / 8, shape.back()))};
    return loops::streaming_grid(shape, space.layouts[0], space.layouts[1], cpu.l2_bytes / 32);
  }
};

TensorDesc given_parameters(const Problem& problem) {
  Dims shape = Dims::filled(problem.inputs[0].rank(), 1);
  if (const int dim = scaled_dim(problem); dim >= 0) shape[dim] = problem.inputs[0].size(dim);
  return {DataType::float32, shape};
}

/// It follows the floats, since bytes are the cheaper ones to transpose.
class GivenScales final : public Conversion {
 public:
  GivenScales(const Problem& problem, const runtime::Cpu& cpu, const TensorDesc& parameters)
      : Conversion(problem, cpu,
                   problem.op == Operator::quantize ? problem.inputs[0] : problem.outputs[0],
                   parameters, false),
        count_(parameters.element_count()) {}

  void run(const Call& call) const override {
    widen(call, 1, scales_.in(call.shared));
    widen(call, 2, zero_points_.in(call.shared));
    convert_all(call);
  }

 private:
  void widen(const Call& call, int input, float* to) const {
    const TensorDesc& desc = problem_.inputs[input];
    if (!desc.present()) {
      std::fill_n(to, count_, 0.0F);
      return;
    }
    const Index stride = desc.element_count() == 1 ? 0 : desc.stride(0);
    kernels::copy_kernel(isa_, desc.type(),
                         DataType::float32)({{1, count_, call.input(input), 0, stride, to, 0, 1}});
  }

  Index count_;
};

class ChosenScales final : public Conversion {
 public:
  ChosenScales(const Problem& problem, const runtime::Cpu& cpu, const TensorDesc& parameters,
               bool by_rows)
      : Conversion(
            problem, cpu,
            by_rows ? TensorDesc(DataType::float32, problem.inputs[0].shape()) : problem.inputs[0],
            parameters, by_rows),
        parameters_(parameters),
        by_rows_(by_rows) {
    needs_.cycles *= 1.5;
  }

  void run(const Call& call) const override {
    if (by_rows_) {
      convert_rows(call);
    } else {
      choose(call, 0, whole_range(call));
      convert_all(call);
    }
    for (const int output : {1, 2}) {
      const TensorDesc& desc = problem_.outputs[output];
      loops::copy(isa_, desc.shape(),
                  {(output == 1 ? scales_ : zero_points_).in(call.shared), parameters_},
                  {call.output(output), Layout(desc)});
    }
  }

 private:
  /// Each box is measured, and converted while it is in cache.
  void convert_rows(const Call& call) const {
    for_each_box(call, [&](const Box& box, const std::byte* from, std::byte* scratch) {
      for_each_plane(box, from, nullptr, [&](const kernels::Plane& plane, Index first) {
        choose_rows(call, plane, first);
      });
      convert(call, box, from, scratch);
    });
  }

  void choose_rows(const Call& call, const kernels::Plane& plane, Index first) const {
    kernels::Plane line = plane;
    line.rows = 1;
    for (Index row = 0; row < plane.rows; ++row) {
      line.source = static_cast<const float*>(plane.source) + row * plane.source_row_stride;
      choose(call, first + row * parameter_row_stride(), kernels_.range(line));
    }
  }

  kernels::FloatRange whole_range(const Call& call) const {
    std::array<kernels::FloatRange, 64> ranges{};
    const Index parts = std::min(grid_.count(), std::ssize(ranges));
    call.team.for_each(parts, [&](Index part, runtime::Worker& worker) {
      const loops::Range boxes = loops::even_part(grid_.count(), parts, part);
      for (Index each = boxes.first; each < boxes.end(); ++each) {
        const Box box = grid_.box(each);
        for_each_plane(box, input_.read(isa_, call.input(0), box, worker.scratch), nullptr,
                       [&](const kernels::Plane& plane, Index) {
                         ranges[part].include(kernels_.range(plane));
                       });
      }
    });
    kernels::FloatRange whole;
    for (const kernels::FloatRange& range : ranges) whole.include(range);
    return whole;
  }

  void choose(const Call& call, Index place, const kernels::FloatRange& range) const {
    const bool symmetric = problem_.outputs[0].type() == DataType::int8;
    const float width = range.high() - range.low();
    float scale =
        symmetric && !std::isnan(width) ? std::max(range.high(), -range.low()) / 127 : width / 255;
    if (scale == 0) scale = 1;
    const float below = -range.low() / scale;
    scales_.in(call.shared)[place] = scale;
    zero_points_.in(call.shared)[place] =
        symmetric || std::isnan(below) ? 0 : std::rint(std::min(below, 255.0F));
  }

  Layout parameters_;
  bool by_rows_;
};

}  // namespace

Offer plan_blocked(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.inputs[2].type() == DataType::int32)
    return refuse("float32 cannot hold every int32 zero point");
  return offer<GivenScales>(problem, cpu, given_parameters(problem));
}

Offer plan_dynamic(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& input = problem.inputs[0];
  if (input.element_count() == 0) return refuse("the input is empty");
  const TensorDesc parameters(DataType::float32, problem.outputs[1].shape());
  const bool by_rows = parameters.element_count() > 1;
  // A whole row may have to be staged.
  constexpr Index longest_row = Index{1} << 22;
  if (by_rows && (input.size(-1) == 1 || input.size(-1) > longest_row))
    return refuse("a row does not have 2 to 2^22 elements");
  return offer<ChosenScales>(problem, cpu, parameters, by_rows);
}

}  // namespace ranvier::ops::quantize
