// Softmax and log-softmax along one axis.

#include "kernels/softmax.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "kernels/copy.h"
#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/checks.h"
#include "ops/reference.h"
#include "runtime/scratch.h"

namespace ranvier::ops {
namespace {

using kernels::Softmax;

constexpr std::string_view input_names[] = {"input"};

int axis_of(const Problem& problem) {
  return checked_dim("dim", options_of<SoftmaxOptions>(problem).dim, problem.inputs[0].rank());
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  check_floating("input", problem.inputs[0]);
  axis_of(problem);
  return {dense_like(problem.inputs[0])};
}

/// The tensors as (lines..., axis), with the lines in the output's order and in as few dimensions
/// as they can be, but at least one.
struct Geometry {
  Dims shape;
  Layout input;
  Layout output;

  explicit Geometry(const Problem& problem) {
    const TensorDesc& from = problem.inputs[0];
    const TensorDesc& to = problem.outputs[0];
    const int along = from.rank() == 0 ? -1 : axis_of(problem);
    Dims dims;
    for (const Index each : storage_order(to)) {
      const auto dim = static_cast<int>(each);
      if (dim == along || to.size(dim) == 1) continue;
      const auto continues = [&](const TensorDesc& desc) {
        const Index span = desc.stride(dim) * desc.size(dim);
        return !desc.blocked() && desc.stride(static_cast<int>(dims.back())) == span;
      };
      if (!dims.empty() && continues(from) && continues(to)) {
        dims.back() = dim;
        shape.back() *= to.size(dim);
      } else {
        dims.push_back(dim);
        shape.push_back(to.size(dim));
      }
    }
    if (dims.empty()) {
      dims = {-1};
      shape = {1};
    }
    dims.push_back(along);
    shape.push_back(along < 0 ? 1 : to.size(along));
    input = Layout(from).select(dims);
    output = Layout(to).select(dims);
  }

  int axis() const { return shape.size() - 1; }
  int inner() const { return shape.size() - 2; }
  Index length() const { return shape.back(); }
  Index lines() const { return product(shape) / length(); }

  /// Whether a kernel whose vectors run along `dim` can work on both tensors as they lie.
  bool contiguous(int dim) const {
    return std::ranges::all_of(std::array{&input, &output}, [&](const Layout* layout) {
      return layout->type == DataType::float32 && !layout->blocked() && layout->strides[dim] == 1;
    });
  }
};

/// Takes a box of whole lines at a time, as the rows or the columns of a matrix. Any other layout
/// is copied to one of those, in cache.
class Lines final : public Computation {
 public:
  Lines(const Problem& problem, const runtime::Cpu& cpu) : geometry_(problem), isa_(cpu.isa) {
    const Geometry& g = geometry_;
    const Index lanes = kernels::copy_lanes(isa_);
    const auto nearer = [&](const Layout& layout) {
      return std::abs(layout.offset(g.inner(), 1)) < std::abs(layout.offset(g.axis(), 1));
    };
    columns_ = g.lines() >= lanes / 2 && (g.length() == 1 || nearer(g.input) || nearer(g.output));
    staged_ = columns_ ? !g.contiguous(g.inner()) || g.shape[g.inner()] < lanes / 2
                       : !g.contiguous(g.axis());
    kernel_ = kernels::softmax_kernel(isa_, problem.op == Operator::log_softmax, columns_);
    if (g.length() > (columns_ ? Softmax::max_column_length : Softmax::max_row_length))
      parts_ = ceil_div(g.length(), columns_ ? column_part : row_part);

    const Index part = ceil_div(g.length(), parts_);
    const Index fewest = columns_ ? Softmax::column_group : 1;
    const Index elements = staged_ ? cpu.l1_bytes / 8 : cpu.l2_bytes / 8;
    Dims block = g.shape;
    block.pop_back();
    block = loops::trailing_block(block, parts_ > 1 ? fewest : std::max(fewest, elements / part));
    const Index lines = product(block);
    block.push_back(g.length());
    Dims granule = Dims::filled(block.size(), 1);
    granule[g.inner()] = std::min(fewest, block[g.inner()]);
    granule.back() = g.length();
    grid_ = loops::Grid(g.shape, block, granule);

    runtime::ScratchLayout scratch;
    if (staged_) stage_ = scratch.reserve<float>(lines * part);
    if (parts_ > 1) {
      needs_.shared_bytes = 2 * parts_ * lines * Index{sizeof(float)};
      buffer_ = scratch.reserve<float>(2 * parts_ * lines);
    } else {
      buffer_ = scratch.reserve<float>(
          columns_ ? part * fewest : std::max(round_up(part, lanes), Softmax::row_group_elements));
    }
    const auto count = static_cast<double>(product(g.shape));
    needs_.cycles = count * (staged_ ? 16 : 8) / static_cast<double>(lanes);
    needs_.worker_bytes = scratch.bytes();
  }

  void run(const Call& call) const override {
    if (parts_ == 1) {
      const loops::Grid grid = grid_.refined(call.team.size());
      call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
        for_each_matrix(call, grid.box(task), worker, true, [&](const auto& lines, Index) {
          kernel_.whole(lines, buffer_.in(worker.scratch));
        });
      });
    } else if (grid_.count() >= call.team.wanted_tasks()) {
      call.team.for_each(grid_.count(), [&](Index task, runtime::Worker& worker) {
        const runtime::Team alone(nullptr, 1, worker.scratch, 0);
        run_in_parts(call, alone, grid_.box(task), buffer_.in(worker.scratch));
      });
    } else {
      for (Index task = 0; task < grid_.count(); ++task)
        run_in_parts(call, call.team, grid_.box(task), reinterpret_cast<float*>(call.shared));
    }
  }

 private:
  /// The lengths of a long line's parts, which stay in L1 between their two passes.
  static constexpr Index row_part = 4096;
  static constexpr Index column_part = 64;

  /// Calls `visit(lines, first)` for the matrices in a box, where `first` counts the lines before.
  void for_each_matrix(const Call& call, const loops::Box& box, runtime::Worker& worker,
                       bool writes,
                       FunctionRef<void(const kernels::SoftmaxLines&, Index)> visit) const {
    const Geometry& g = geometry_;
    const Index length = box.extent.back();
    if (staged_) {
      const Index count = product(box.extent) / length;
      Layout layout = Layout::dense(DataType::float32, box.extent, g.axis());
      if (columns_) {
        for (Index& stride : layout.strides) stride /= length;
        layout.strides.back() = count;
      }
      float* const stage = stage_.in(worker.scratch);
      const Index stride = columns_ ? count : length;
      loops::copy(isa_, box.extent, {call.input(0), g.input, box.origin}, {stage, layout});
      visit({count, length, stage, stride, stage, stride}, 0);
      if (writes)
        loops::copy(isa_, box.extent, {stage, layout}, {call.output(), g.output, box.origin});
      return;
    }
    const float* const from = call.input<float>(0) + dot(box.origin, g.input.strides);
    float* const to = call.output<float>() + dot(box.origin, g.output.strides);
    const int rows = columns_ ? g.axis() : g.inner();
    const Index count = box.extent[g.inner()];
    Index first = 0;
    for_each_index({box.extent.begin(), box.extent.begin() + g.inner()}, [&](const Dims& index) {
      visit({count, length, from + dot(index, g.input.strides), g.input.strides[rows],
             to + dot(index, g.output.strides), g.output.strides[rows]},
            first);
      first += count;
    });
  }

  /// `measures` has room for a maximum and a sum for each part of each line.
  void run_in_parts(const Call& call, const runtime::Team& team, const loops::Box& box,
                    float* measures) const {
    const Index lines = product(box.extent) / box.extent.back();
    float* const maxima = measures;
    float* const sums = measures + parts_ * lines;
    const auto box_of = [&](Index part) {
      const loops::Range range = loops::even_part(box.extent.back(), parts_, part);
      loops::Box result = box;
      result.origin.back() = range.first;
      result.extent.back() = range.count;
      return result;
    };
    team.for_each(parts_, [&](Index part, runtime::Worker& worker) {
      for_each_matrix(call, box_of(part), worker, false, [&](const auto& matrix, Index first) {
        kernel_.measure(matrix, maxima + part * lines + first, sums + part * lines + first);
      });
    });
    for (Index line = 0; line < lines; ++line) {
      float maximum = maxima[line];
      for (Index at = line; at < parts_ * lines; at += lines)
        maximum = std::max(maximum, maxima[at]);
      double sum = 0;
      for (Index at = line; at < parts_ * lines; at += lines)
        sum += sums[at] * std::exp(maxima[at] - maximum);
      maxima[line] = maximum;
      sums[line] = static_cast<float>(sum);
    }
    team.for_each(parts_, [&](Index part, runtime::Worker& worker) {
      for_each_matrix(call, box_of(part), worker, true, [&](const auto& matrix, Index first) {
        kernel_.finish(matrix, maxima + first, sums + first);
      });
    });
  }

  Geometry geometry_;
  Isa isa_;
  bool columns_ = false;
  bool staged_ = false;
  Index parts_ = 1;
  Softmax kernel_{};
  loops::Grid grid_;
  runtime::Slot<float> stage_;
  runtime::Slot<float> buffer_;
};

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem) : problem_(problem), axis_(axis_of(problem)) {
    needs_.cycles = 100 * static_cast<double>(problem.outputs[0].element_count());
  }

  void run(const Call& call) const override {
    const TensorDesc& input = problem_.inputs[0];
    const TensorDesc& output = problem_.outputs[0];
    Dims lines = input.shape();
    const Index length = lines.empty() ? 1 : std::exchange(lines[axis_], 1);
    for_each_index(lines, [&](Dims index) {
      const auto offset = [&](const TensorDesc& desc, Index at) {
        if (length > 1) index[axis_] = at;
        return desc.offset(index);
      };
      const auto x = [&](Index at) {
        return load_element(call.input(0), input.type(), offset(input, at));
      };
      double maximum = -std::numeric_limits<double>::infinity();
      for (Index at = 0; at < length; ++at) maximum = std::max(maximum, x(at));
      double sum = 0;
      for (Index at = 0; at < length; ++at) sum += std::exp(x(at) - maximum);
      for (Index at = 0; at < length; ++at) {
        const double logarithm = x(at) - maximum - std::log(sum);
        store_element(call.output(), output.type(), offset(output, at),
                      problem_.op == Operator::log_softmax ? logarithm : std::exp(logarithm));
      }
    });
  }

 private:
  const Problem& problem_;
  int axis_;
};

Offer plan_lines(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Lines>(problem, cpu);
}

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

constexpr Candidate candidates[] = {{"lines", plan_lines}};

}  // namespace

constexpr Family softmax_family{.input_names = input_names,
                                .in_place = over_first_input,
                                .infer_outputs = infer_outputs,
                                .candidates = candidates,
                                .reference = plan_reference};

}  // namespace ranvier::ops
