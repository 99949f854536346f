#include "ops/map/passes.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "core/steps.h"
#include "kernels/activation.h"
#include "kernels/copy.h"
#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/checks.h"
#include "ops/map/space.h"
#include "runtime/scratch.h"

namespace ranvier::ops::map {
namespace {

using kernels::MapFunction;
using kernels::max_map_operands;

/// An operand of a pass, or its result.
struct Access {
  int input = previous;
  Layout stored{};
  /// The kernel works on a buffer, and not on the tensor itself.
  bool staged = false;
  Layout seen{};  ///< By the kernel.
  /// What the buffer holds of the largest box. Broadcasts are spelled out only along a row.
  Dims staged_shape{};
};

/// A pass, ready to run.
struct Leaf {
  kernels::MapKernel kernel = nullptr;
  kernels::ActivationKernel activate = nullptr;
  ActivationFn activation{};
  kernels::MapForm form{};
  int first_operand = 0;
  int operand_count = 0;
};

/// Which operand a buffer holds, and from which corner on. A pattern that repeats from box to box
/// is staged once.
struct Content {
  int operand = -1;
  Index corner = 0;

  bool operator==(const Content&) const = default;
};

using Pointers = std::array<const void*, max_map_operands>;

double cycles_per_vector(const Pass& pass) {
  if (pass.activation.kind != Activation::none) return 6;
  if (pass.function == MapFunction::pow) return 50;
  return pass.function >= MapFunction::div && pass.function <= MapFunction::fmod ? 10 : 2;
}

class Passes final : public Computation {
 public:
  Passes(const Problem& problem, const runtime::Cpu& cpu, const Space& space,
         const std::vector<Pass>& passes, ValueCheck* check)
      : problem_(problem),
        check_(check),
        isa_(cpu.isa),
        shape_(space.shape),
        row_dim_(space.row_dim) {
    list_accesses(space, passes);
    grid_ = cut(space, cpu, passes.size() > 1);
    lay_out_buffers(space);
    make_leaves(space, passes);

    const auto elements = static_cast<double>(product(space.shape));
    for (const Pass& pass : passes)
      needs_.cycles += cycles_per_vector(pass) * elements / kernels::copy_lanes(isa_);
    for (const auto* tensors : {&problem.inputs, &problem.outputs}) {
      for (const TensorDesc& desc : *tensors) {
        needs_.cycles += loops::traffic_cycles(static_cast<double>(desc.element_count()) *
                                               static_cast<double>(size_of(desc.type())));
      }
    }
    needs_.heap_bytes = static_cast<Index>(operands_.capacity() * sizeof(Access) +
                                           leaves_.capacity() * sizeof(Leaf));

    constexpr double too_short_for_threads = 10'000;
    if (needs_.cycles < too_short_for_threads && needs_.worker_bytes == 0 && shape_.size() == 2 &&
        row_dim_ == 0 && problem.inputs.size() == 2 && operands_.size() == 2 && check == nullptr) {
      needs_.shortcut = run_bare;
    }
  }

  void check_values(const Call& call) const override {
    if (check_ != nullptr) check_(problem_, call);
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      if (needs_.worker_bytes > 0 && std::exchange(worker.scratch_holds, 0) < 0)
        std::fill_n(contents_.in(worker.scratch), max_map_operands, Content{});
      run_box(call, grid.box(task), worker.scratch);
    });
  }

 private:
  void list_accesses(const Space& space, const std::vector<Pass>& passes) {
    const auto access = [&](int input, DataType type, bool written) {
      if (input == previous) return Access{.staged = true, .seen = {type, {}}};
      const Layout& stored = input == own_output ? space.layouts.back() : space.layouts[input];
      const bool direct = space.is_contiguous(stored) ||
                          (!written && !stored.blocked() && space.is_uniform(stored));
      return Access{input, stored, !direct || stored.type != type, {type, stored.strides}};
    };
    for (const Pass& pass : passes) {
      for (int i = 0; i < pass.operands.size(); ++i) {
        const bool is_condition = pass.function == MapFunction::where && i == 0;
        operands_.push_back(
            access(pass.operands[i], is_condition ? DataType::boolean : pass.type, false));
      }
    }
    const DataType type = space.layouts.back().type;
    result_ = access(own_output, is_floating(type) ? DataType::float32 : type, true);
    between_ = access(previous, passes[0].type, true);
  }

  loops::Grid cut(const Space& space, const runtime::Cpu& cpu, bool several_passes) const {
    const Dims& shape = space.shape;
    const int first_in_row = row_dim_ + 1;
    bool buffered = several_passes || result_.staged;
    const Layout* crossing = result_.stored.blocked() ? &result_.stored : nullptr;
    for (const Access& operand : operands_) {
      if (operand.input == previous || !operand.staged) continue;
      const Layout& stored = operand.stored;
      buffered |= std::ranges::count(stored.strides, 0) < shape.size() || stored.blocked();
      if (stored.blocked() || std::abs(stored.strides.back()) > 2) crossing = &stored;
    }
    // Without buffers there is nothing to keep in L1, and the cut is only for the threads' sake.
    const Index elements = buffered ? cpu.l1_bytes / 16 : cpu.l2_bytes / 8;
    if (crossing != nullptr && first_in_row == shape.size() - 1)
      return loops::streaming_grid(shape, *crossing, result_.stored, elements);

    const Dims block = loops::trailing_block(shape, std::max<Index>(elements, 1024));
    Dims granule = shape;
    std::fill_n(granule.begin(), first_in_row, 1);
    granule[first_in_row] = block[first_in_row] >= 16 ? 16 : 1;
    return {shape, block, granule};
  }

  void lay_out_buffers(const Space& space) {
    const Dims largest = grid_.largest();
    runtime::ScratchLayout scratch;
    const auto shape_buffer = [&](Access& access) {
      Dims& shape = access.staged_shape = largest;
      if (access.input != previous) {
        const int spelled_from = space.is_uniform(access.stored) ? shape.size() : row_dim_ + 1;
        for (int dim = 0; dim < spelled_from; ++dim)
          shape[dim] = access.stored.varies(dim) ? shape[dim] : 1;
      }
      access.seen = Layout::dense(access.seen.type, shape, shape.size() - 1);
      for (int dim = 0; dim < shape.size(); ++dim) access.seen.strides[dim] *= shape[dim] > 1;
      return product(shape) * size_of(access.seen.type);
    };

    // A pass's operands are neighbours in the list, so they can take turns in the buffers.
    std::array<Index, max_map_operands> bytes{};
    bool chained = false;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (!operands_[i].staged) continue;
      const Index needed = shape_buffer(operands_[i]);
      chained |= operands_[i].input == previous;
      Index& most = bytes[i % max_map_operands];
      if (operands_[i].input != previous) most = std::max(most, needed);
    }
    for (int i = 0; i < max_map_operands; ++i) buffers_[i] = scratch.reserve<std::byte>(bytes[i]);
    if (chained) between_buffer_ = scratch.reserve<std::byte>(shape_buffer(between_));
    if (result_.staged) result_buffer_ = scratch.reserve<std::byte>(shape_buffer(result_));
    if (scratch.bytes() > 0) contents_ = scratch.reserve<Content>(max_map_operands);
    needs_.worker_bytes = scratch.bytes();
  }

  void make_leaves(const Space& space, const std::vector<Pass>& passes) {
    const auto row_stride = [&](const Access& access) {
      return row_dim_ < 0 ? 0 : access.seen.strides[row_dim_];
    };
    int next_operand = 0;
    leaves_.reserve(passes.size());
    for (const Pass& pass : passes) {
      Leaf leaf{
          .activation = pass.activation,
          .form = {.result_row_stride = row_stride(&pass == &passes.back() ? result_ : between_),
                   .constants = pass.constants},
          .first_operand = next_operand,
          .operand_count = pass.operands.size()};
      if (pass.activation.kind != Activation::none) {
        leaf.activate = kernels::activation_kernel(isa_, pass.activation);
      } else {
        leaf.kernel = pass.type == DataType::float32
                          ? kernels::float_map_kernel(isa_, pass.function)
                          : kernels::integer_map_kernel(isa_, pass.function, pass.type);
      }
      for (int i = 0; i < leaf.operand_count; ++i) {
        const Access& operand = operands_[next_operand++];
        leaf.form.row_strides[i] = row_stride(operand);
        leaf.form.varies[i] = !space.is_uniform(operand.seen);
      }
      leaves_.push_back(leaf);
    }
  }

  static void run_bare(const void* state, const void* const* inputs, void* const* outputs) {
    const auto& self = static_cast<const Passes&>(*static_cast<const Computation*>(state));
    const Leaf& leaf = self.leaves_[0];
    const void* const operands[] = {inputs[self.operands_[0].input],
                                    inputs[self.operands_[1].input]};
    leaf.kernel(leaf.form, operands, outputs[0], self.shape_[0], self.shape_[1]);
  }

  void run_box(const Call& call, const loops::Box& box, std::byte* scratch) const {
    std::byte* const result =
        result_.staged ? result_buffer_.in(scratch) : call.output() + first_byte(result_, box);
    for (const Leaf& leaf : leaves_) {
      Pointers operands{};
      for (int i = 0; i < leaf.operand_count; ++i)
        operands[i] = fetch(leaf.first_operand + i, call, box, scratch);
      const bool last = &leaf == &leaves_.back();
      sweep(leaf, box.extent, 0, operands, last ? result_ : between_,
            last ? result : between_buffer_.in(scratch));
    }
    if (result_.staged) {
      loops::copy(isa_, box.extent, {result, result_.seen},
                  {call.output(), result_.stored, box.origin});
    }
  }

  static Index first_byte(const Access& access, const loops::Box& box) {
    return dot(box.origin, access.stored.strides) * size_of(access.stored.type);
  }

  const void* fetch(int index, const Call& call, const loops::Box& box, std::byte* scratch) const {
    const Access& operand = operands_[index];
    if (operand.input == previous) return between_buffer_.in(scratch);
    const std::byte* const data =
        operand.input == own_output ? call.output() : call.input(operand.input);
    if (!operand.staged) return data + first_byte(operand, box);

    Dims extent = operand.staged_shape;
    Content wanted{.operand = index};
    for (int dim = 0; dim < extent.size(); ++dim) {
      if (!operand.stored.varies(dim)) continue;
      extent[dim] = box.extent[dim];
      wanted.corner = wanted.corner * shape_[dim] + box.origin[dim];
    }
    const int turn = index % max_map_operands;
    std::byte* const buffer = buffers_[turn].in(scratch);
    if (std::exchange(contents_.in(scratch)[turn], wanted) != wanted)
      loops::copy(isa_, extent, {data, operand.stored, box.origin}, {buffer, operand.seen});
    return buffer;
  }

  /// Runs a leaf on each plane of a box, from `dim` inwards.
  void sweep(const Leaf& leaf, const Dims& extent, int dim, Pointers operands, const Access& target,
             std::byte* result) const {
    if (dim >= row_dim_) {
      const Index rows = row_dim_ < 0 ? 1 : extent[row_dim_];
      Index columns = 1;
      for (int inner = row_dim_ + 1; inner < extent.size(); ++inner) columns *= extent[inner];
      if (leaf.kernel != nullptr) {
        leaf.kernel(leaf.form, operands.data(), result, rows, columns);
      } else {
        leaf.activate({rows, columns, operands[0], leaf.form.row_strides[0], 1, result,
                       leaf.form.result_row_stride, 1},
                      leaf.activation.alpha, leaf.activation.beta);
      }
      return;
    }
    const auto step = [dim](const Access& access) {
      return access.seen.strides[dim] * size_of(access.seen.type);
    };
    for (Index left = extent[dim]; left > 0; --left, result += step(target)) {
      sweep(leaf, extent, dim + 1, operands, target, result);
      for (int i = 0; i < leaf.operand_count; ++i) {
        operands[i] =
            static_cast<const std::byte*>(operands[i]) + step(operands_[leaf.first_operand + i]);
      }
    }
  }

  const Problem& problem_;
  ValueCheck* check_;
  Isa isa_;
  Dims shape_;
  int row_dim_;
  loops::Grid grid_;
  std::vector<Leaf> leaves_;
  std::vector<Access> operands_;
  Access between_;  ///< What one pass hands to the next.
  Access result_;
  std::array<runtime::Slot<std::byte>, max_map_operands> buffers_;
  runtime::Slot<Content> contents_;
  runtime::Slot<std::byte> between_buffer_;
  runtime::Slot<std::byte> result_buffer_;
};

/// Leaves a relu or a clip to the kernel of the pass before, if that has none yet.
bool fold_clamp(const ActivationFn& function, Pass& pass) {
  const kernels::MapConstants unbounded;
  const bool relu = function.kind == Activation::relu;
  const bool clips = function.kind == Activation::clip && function.alpha <= function.beta;
  if (!(relu || clips) || pass.activation.kind != Activation::none ||
      pass.constants.lower != unbounded.lower || pass.constants.upper != unbounded.upper) {
    return false;
  }
  pass.constants.lower = relu ? 0 : function.alpha;
  if (clips) pass.constants.upper = function.beta;
  return true;
}

}  // namespace

void add_steps(const Problem& problem, std::vector<Pass>& passes) {
  const Steps steps(problem.options);
  steps.for_each(steps.first_operand(problem.inputs), [&](const Step& step, int input) {
    Pass pass{.function = step.kind == StepKind::mul ? MapFunction::mul : MapFunction::add,
              .operands = {previous}};
    if (step.kind == StepKind::activation) {
      if (step.activation.kind == Activation::none || fold_clamp(step.activation, passes.back()))
        return;
      pass.activation = step.activation;
    } else if (step.kind == StepKind::accumulate) {
      pass.operands.push_back(own_output);
      pass.constants.scales[0] = step.scale;
    } else {
      pass.operands.push_back(input);
    }
    passes.push_back(pass);
  });
}

Offer offer_passes(const Problem& problem, const runtime::Cpu& cpu,
                   const std::vector<TensorDesc>& inputs, const std::vector<Pass>& passes,
                   ValueCheck* check) {
  return offer<Passes>(problem, cpu, Space(problem.outputs[0], inputs), passes, check);
}

}  // namespace ranvier::ops::map
