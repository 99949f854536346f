// Every reduction, as a fold over boxes of the input. The cut into tasks depends on the problem
// alone, and so do the bits.

#include <algorithm>
#include <cmath>

#include "kernels/activation.h"
#include "loops/copy.h"
#include "ops/checks.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/slabs.h"

namespace ranvier::ops {
namespace {

using kernels::Fold;

/// A reduction is the `root` of the fold of its terms. A term is an element as `type`, or else its
/// magnitude to a power.
struct Recipe {
  Fold fold;
  DataType type;
  double power = 0;  ///< Zero for the elements themselves.
  double root = 1;
};

Recipe norm_recipe(double ord) {
  constexpr DataType type = DataType::float32;
  if (ord == 0) return {Fold::nonzeros, type};
  if (ord == 2) return {.fold = Fold::squares, .type = type, .root = 2};
  if (std::isinf(ord)) return {ord > 0 ? Fold::greatest : Fold::least, type, 1};
  return {Fold::sum, type, ord, ord};
}

Recipe recipe_of(const Problem& problem, const Reduction& reduction) {
  const DataType given = problem.inputs[0].type();
  const DataType number = is_floating(given) ? DataType::float32 : DataType::int64;
  const bool bytes_do = given == DataType::boolean && reduction.indices_output < 0;
  const DataType ordered = bytes_do ? given : number;
  const bool is_short = is_floating(given) && reduction.count <= kernels::longest_chain;
  switch (problem.op) {
    case Operator::prod: return {Fold::product, number};
    case Operator::amin:
    case Operator::argmin: return {Fold::least, ordered};
    case Operator::amax:
    case Operator::argmax: return {Fold::greatest, ordered};
    case Operator::all: return {Fold::least, DataType::boolean};
    case Operator::any: return {Fold::greatest, DataType::boolean};
    case Operator::vector_norm: return norm_recipe(reduction.options.ord);
    default: return {is_short ? Fold::short_sum : Fold::sum, number};
  }
}

/// Few outputs make few tasks. Then the reduced dimensions are cut too, into parts whose states
/// are merged at the end.
loops::Grid cut_into_parts(const Split& split, Index kept_boxes) {
  constexpr Index most_tasks = 64;
  constexpr Index fewest_terms = 256;  // For each partial state, so that merging costs nothing.
  const Index tasks = std::min(product(split.shape) / task_elements, most_tasks);
  const Index parts = std::min(tasks / kept_boxes, product(split.combined) / fewest_terms);
  Dims granule = Dims::filled(split.shape.size(), 1);
  granule.back() = 64;
  return loops::Grid(split.combined, split.combined, granule).refined(parts);
}

/// Takes a part's position wherever its extreme is the overall one, and comes earlier.
template <class T>
void merge_positions(const T* extremes, Index* positions, const T* part, const Index* offered,
                     Index count) {
  for (Index i = 0; i < count; ++i) {
    if (part[i] == extremes[i] || std::isnan(part[i]))
      positions[i] = std::min(positions[i], offered[i]);
  }
}

class Folded final : public Computation {
 public:
  Folded(const Problem& problem, const runtime::Cpu& cpu)
      : isa_(cpu.isa),
        reduction_(problem),
        recipe_(recipe_of(problem, reduction_)),
        folder_(kernels::folder(isa_, recipe_.fold, recipe_.type)),
        split_(problem.inputs[0], reduction_.reduces),
        input_(Layout(problem.inputs[0]).select(split_.dims)),
        positions_(Layout(DataType::int64, reduction_.positions).select(split_.dims).strides),
        direct_(is_direct(input_, split_.shape, recipe_.type) && recipe_.power == 0),
        kept_(split_.kept_grid(input_)),
        box_states_(product(kept_.largest())) {
    for (const TensorDesc& output : problem.outputs)
      outputs_.push_back(reduction_.spread(output).select(split_.dims));
    if (problem.op == Operator::mean) factor_ = 1 / static_cast<double>(reduction_.count);
    if (reduction_.count > 0) parts_ = cut_into_parts(split_, kept_.count());

    runtime::ScratchLayout scratch;
    states_ = scratch.reserve<std::byte>((box_states_ + kernels::state_padding) * sizeof(double));
    if (searches()) found_ = scratch.reserve<Index>(box_states_);
    record_bytes_ = scratch.bytes();
    if (!direct_) staged_ = scratch.reserve<std::byte>(staged_elements * size_of(recipe_.type));
    const auto bytes = static_cast<double>(product(split_.shape) * size_of(recipe_.type));
    const int passes = (direct_ ? 1 : 2) * (searches() ? 2 : 1);
    needs_ = {.cycles = passes * loops::traffic_cycles(bytes) +
                        2 * static_cast<double>(product(split_.kept)),
              .worker_bytes = scratch.bytes(),
              .shared_bytes = parts_.count() > 1 ? tasks() * record_bytes_ : 0};
  }

  void run(const Call& call) const override {
    call.team.for_each(tasks(), [&](Index task, runtime::Worker& worker) {
      const loops::Box kept = kept_.box(task / parts_.count());
      std::byte* const record = parts_.count() > 1 ? record_of(call, task) : worker.scratch;
      reduce(call, kept, task % parts_.count(), record, staged_.in(worker.scratch));
      if (parts_.count() == 1) store(call, kept, record);
    });
    if (parts_.count() == 1) return;
    call.team.for_each(1, [&](Index, runtime::Worker& worker) {
      for (Index box = 0; box < kept_.count(); ++box) merge_parts(call, box, worker.scratch);
    });
  }

 private:
  bool searches() const { return reduction_.indices_output >= 0; }
  Index tasks() const { return kept_.count() * parts_.count(); }
  /// A record holds the states of a box, and the positions that were found for them.
  std::byte* record_of(const Call& call, Index task) const {
    return call.shared + task * record_bytes_;
  }

  void reduce(const Call& call, const loops::Box& kept, Index part, std::byte* record,
              std::byte* staged) const {
    std::byte* const states = states_.in(record);
    folder_.start(states, product(kept.extent));
    if (reduction_.count == 0) return;
    loops::Box box = parts_.box(part);
    for (int dim = 0; dim < box.extent.size(); ++dim) {
      box.origin[dim] += kept.origin[dim];
      box.extent[dim] *= kept.extent[dim];
    }
    const Dims no_positions = Dims::filled(box.extent.size(), 0);
    sweep(call, kept, box, no_positions, staged,
          [&](const kernels::Slab& slab, const std::byte* terms, Index state, Index) {
            folder_.fold(slab, terms, states + state * folder_.state_bytes);
          });
    if (!searches()) return;

    // Tracking indices would slow the fold by more than this second look, which is mostly in cache.
    Index* const found = found_.in(record);
    std::fill_n(found, product(kept.extent), max_size);
    const kernels::SearchKernel search = kernels::search_kernel(isa_, recipe_.type);
    sweep(call, kept, box, positions_, staged,
          [&](const kernels::Slab& slab, const std::byte* terms, Index state, Index first) {
            search(slab, terms, states + state * folder_.state_bytes, found + state, first);
          });
  }

  /// Calls `visit(slab, terms, state, position)` for slabs that cover `box`.
  void sweep(const Call& call, const loops::Box& kept, const loops::Box& box, const Dims& positions,
             std::byte* staged,
             FunctionRef<void(const kernels::Slab&, const std::byte*, Index, Index)> visit) const {
    const Index bytes = size_of(recipe_.type);
    const Dims states = split_.state_strides(kept.extent);
    const auto cover = [&](const loops::Box& piece, const std::byte* terms, const Dims& strides) {
      const Index state = dot(piece.origin, states) - dot(kept.origin, states);
      const Index position = dot(piece.origin, positions);
      for_each_slab(piece.extent, strides, states, positions,
                    [&](const kernels::Slab& slab, const SlabOffsets& at) {
                      visit(slab, terms + at.input * bytes, state + at.state,
                            position + at.position);
                    });
    };
    if (direct_) {
      cover(box, call.input(0) + input_.offset(box.origin) * bytes, input_.strides);
      return;
    }
    for_each_piece(box, input_, [&](const loops::Box& piece) {
      const Layout dense = row_major(recipe_.type, piece.extent);
      loops::copy(isa_, piece.extent, {call.input(0), input_, piece.origin}, {staged, dense});
      raise(staged, product(piece.extent));
      cover(piece, staged, dense.strides);
    });
  }

  /// Turns elements into the powers of their magnitudes, if the recipe has one.
  void raise(std::byte* terms, Index count) const {
    if (recipe_.power == 0) return;
    apply(Activation::abs, terms, count);
    if (recipe_.power != 1)
      apply({Activation::pow, static_cast<float>(recipe_.power)}, terms, count);
  }

  void apply(const ActivationFn& function, void* values, Index count) const {
    kernels::activation_kernel(isa_, function)({1, count, values, 0, 1, values, 0, 1},
                                               function.alpha, function.beta);
  }

  void merge_parts(const Call& call, Index box, std::byte* record) const {
    const loops::Box kept = kept_.box(box);
    const Index count = product(kept.extent);
    const auto part = [&](Index index) { return record_of(call, box * parts_.count() + index); };
    std::byte* const states = states_.in(record);
    folder_.start(states, count);
    for (Index i = 0; i < parts_.count(); ++i) folder_.merge(states, states_.in(part(i)), count);
    const auto merge_found = [&]<class T>(const T* extremes) {
      std::fill_n(found_.in(record), count, max_size);
      for (Index i = 0; i < parts_.count(); ++i) {
        merge_positions(extremes, found_.in(record),
                        reinterpret_cast<const T*>(states_.in(part(i))), found_.in(part(i)), count);
      }
    };
    if (searches() && recipe_.type == DataType::int64) {
      merge_found(reinterpret_cast<const Index*>(states));
    } else if (searches()) {
      merge_found(reinterpret_cast<const float*>(states));
    }
    store(call, kept, record);
  }

  void store(const Call& call, const loops::Box& kept, std::byte* record) const {
    const auto write = [&](int output, const void* values, DataType type) {
      if (output < 0) return;
      loops::copy(isa_, kept.extent, {values, row_major(type, kept.extent)},
                  {call.output(output), outputs_[output], kept.origin});
    };
    const Index count = product(kept.extent);
    if (folder_.state_bytes != size_of(recipe_.type)) {
      kernels::root_kernel(isa_)(states_.in(record), count, factor_, recipe_.root);
    } else if (factor_ != 1) {
      apply({Activation::linear, static_cast<float>(factor_), 0}, states_.in(record), count);
    }
    write(reduction_.values_output, states_.in(record), recipe_.type);
    write(reduction_.indices_output, found_.in(record), DataType::int64);
  }

  Isa isa_;
  Reduction reduction_;
  Recipe recipe_;
  kernels::Folder folder_;
  double factor_ = 1;
  Split split_;
  Layout input_;
  InlineVector<Layout, 2> outputs_;
  Dims positions_;
  bool direct_;
  loops::Grid kept_;
  loops::Grid parts_;
  Index box_states_;
  Index record_bytes_ = 0;
  runtime::Slot<std::byte> states_;
  runtime::Slot<Index> found_;
  runtime::Slot<std::byte> staged_;
};

}  // namespace

Offer plan_folded_reduction(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Folded>(problem, cpu);
}

}  // namespace ranvier::ops
