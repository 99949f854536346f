// Cumulative sums, on the loop nest of the reductions.

#include "loops/copy.h"
#include "ops/checks.h"
#include "ops/reduce/slabs.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace {

constexpr std::string_view input_names[] = {"input"};

int summed_dim(const Problem& problem) {
  return checked_dim("dim", options_of<DimOptions>(problem).dim, problem.inputs[0].rank());
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  summed_dim(problem);
  const TensorDesc dense = dense_like(problem.inputs[0]);
  const DataType type = is_floating(dense.type()) ? dense.type() : DataType::int64;
  return {{type, dense.shape(), dense.strides(), dense.blocks()}};
}

/// 1 for the summed dimension, and 0 for the others.
Dims summed_flags(const Problem& problem) {
  Dims flags = Dims::filled(max_rank, 0);
  flags[summed_dim(problem)] = 1;
  return flags;
}

class Scanned final : public Computation {
 public:
  Scanned(const Problem& problem, const runtime::Cpu& cpu)
      : isa_(cpu.isa),
        type_(is_floating(problem.inputs[0].type()) ? DataType::float32 : DataType::int64),
        scan_(kernels::scan_kernel(isa_, type_)),
        split_(problem.inputs[0], summed_flags(problem)),
        input_(Layout(problem.inputs[0]).select(split_.dims)),
        output_(Layout(problem.outputs[0]).select(split_.dims)),
        direct_(is_direct(input_, split_.shape, type_) && is_direct(output_, split_.shape, type_)),
        kept_(split_.kept_grid(input_)) {
    runtime::ScratchLayout scratch;
    states_ = scratch.reserve<Index>(product(kept_.largest()) + kernels::state_padding);
    if (!direct_) staged_ = scratch.reserve<std::byte>(staged_elements * size_of(type_));
    needs_ = {.cycles = (direct_ ? 0.5 : 1) * static_cast<double>(product(split_.shape)),
              .worker_bytes = scratch.bytes()};
  }

  void run(const Call& call) const override {
    // Staged rows are cut into pieces, which the bits follow, so their boxes stay as they are.
    const loops::Grid grid = direct_ ? kept_.refined(call.team.size()) : kept_;
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      scan_box(call, grid.box(task), states_.in(worker.scratch), staged_.in(worker.scratch));
    });
  }

 private:
  void scan_box(const Call& call, const loops::Box& kept, Index* sums, std::byte* staged) const {
    const Index bytes = size_of(type_);
    const Dims states = split_.state_strides(kept.extent);
    std::fill_n(sums, product(kept.extent) + kernels::state_padding, 0);
    const auto cover = [&](const loops::Box& piece, const std::byte* from, const Layout& source,
                           std::byte* to, const Layout& destination) {
      Index* const first = sums + dot(piece.origin, states) - dot(kept.origin, states);
      for_each_slab(piece.extent, source.strides, states, destination.strides,
                    [&](const kernels::Slab& slab, const SlabOffsets& at) {
                      scan_(slab, from + at.input * bytes, first + at.state,
                            to + at.position * bytes);
                    });
    };
    loops::Box box = kept;
    for (int dim = 0; dim < box.extent.size(); ++dim) box.extent[dim] *= split_.combined[dim];
    if (direct_) {
      cover(box, call.input(0) + input_.offset(box.origin) * bytes, input_,
            call.output() + output_.offset(box.origin) * bytes, output_);
      return;
    }
    for_each_piece(box, input_, [&](const loops::Box& piece) {
      const Layout dense = row_major(type_, piece.extent);
      loops::copy(isa_, piece.extent, {call.input(0), input_, piece.origin}, {staged, dense});
      cover(piece, staged, dense, staged, dense);
      loops::copy(isa_, piece.extent, {staged, dense}, {call.output(), output_, piece.origin});
    });
  }

  Isa isa_;
  DataType type_;
  kernels::ScanKernel scan_;
  Split split_;
  Layout input_;
  Layout output_;
  bool direct_;
  loops::Grid kept_;
  runtime::Slot<Index> states_;  // Or float64, whose zero has the same bits.
  runtime::Slot<std::byte> staged_;
};

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem) : problem_(problem), dim_(summed_dim(problem)) {
    needs_.cycles = 50 * static_cast<double>(problem.inputs[0].element_count());
  }

  void run(const Call& call) const override {
    const TensorDesc& input = problem_.inputs[0];
    const TensorDesc& output = problem_.outputs[0];
    Dims starts = input.shape();
    const Index length = input.rank() == 0 ? 1 : std::exchange(starts[dim_], 1);
    for_each_index(starts, [&](Dims index) {
      double sum = 0;
      std::uint64_t whole_sum = 0;
      for (Index at = 0; at < length; ++at) {
        if (input.rank() > 0) index[dim_] = at;
        if (input.type() == DataType::int64) {
          whole_sum += call.input<std::uint64_t>(0)[input.offset(index)];
          call.output<std::uint64_t>()[output.offset(index)] = whole_sum;
        } else {
          sum += load_element(call.input(0), input.type(), input.offset(index));
          store_element(call.output(), output.type(), output.offset(index), sum);
        }
      }
    });
  }

 private:
  const Problem& problem_;
  int dim_;
};

Offer plan_scanned(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Scanned>(problem, cpu);
}

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

constexpr Candidate candidates[] = {{"scanned", plan_scanned}};

}  // namespace

constexpr Family cumsum_family{.input_names = input_names,
                               .in_place = over_first_input,
                               .infer_outputs = infer_outputs,
                               .candidates = candidates,
                               .reference = plan_reference};

}  // namespace ranvier::ops
